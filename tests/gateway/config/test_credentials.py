import json
import os

import pytest

from mqops.gateway.config.loader import load_config
from mqops.gateway.config.model import Credentials
from mqops.support.errors import ValidationError

JWT = "eyJ0eXAiOiJKV1QifQ.eyJzdWIiOiJVIn0.c2ln-_"
SEED = "SU" + "A" * 56
CREDS = f"""-----BEGIN NATS USER JWT-----
{JWT}
------END NATS USER JWT------

-----BEGIN USER NKEY SEED-----
{SEED}
------END USER NKEY SEED------
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))

    def load(nats, more="", **options):
        (tmp_path / "gateway.yaml").write_text(f"mqtt:\nnats: {json.dumps(nats)}\n{more}")
        return load_config(tmp_path / "gateway.yaml", **options).accounts[0].credentials

    return load


def stand_in(directory, name, output, status=0):
    """Returns the file in which the program notes its arguments, one a line."""
    calls = directory / f"{name}.calls"
    (directory / name).write_text(
        f"#!/bin/sh\nprintf '%s\\n' \"$@\" >> {calls}\n"
        f"printf '%s\\n' '{output}'\nprintf '%s' '{output}' >&2\nexit {status}\n"
    )
    (directory / name).chmod(0o755)
    return calls


def test_a_password_is_a_literal_a_file_or_a_variable(load, tmp_path, monkeypatch):
    (tmp_path / "pw").write_bytes(b"\xef\xbb\xbf from file \r\n")
    monkeypatch.setenv("PW", "from variable")
    assert load({"user": "u", "password": "a://b"}) == Credentials("u", "a://b")
    assert load({"user": "u", "password": "file://pw"}).password == " from file "
    assert load({"token": f"file://{tmp_path}/pw"}).token == " from file "
    assert load({"user": "u", "password": "env://PW"}).password == "from variable"


def test_creds_and_nkey_are_paths_or_references(load, tmp_path, monkeypatch):
    (tmp_path / "u.creds").write_text(CREDS)
    (tmp_path / "u.nk").write_text(SEED + "\n")
    monkeypatch.setenv("CREDS", CREDS)
    for reference in ("u.creds", "file://u.creds", "env://CREDS"):
        assert load({"creds": reference}) == Credentials(jwt=JWT, seed=SEED)
    assert load({"nkey": "u.nk"}) == Credentials(seed=SEED)


def test_op_runs_once_and_without_a_shell(load, tmp_path):
    calls = stand_in(tmp_path, "op", "hunter2")
    reference = "op://my vault/$(id);x/token"
    credentials = load({"token": reference}, f"accounts: {{A: {{token: '{reference}'}}}}")
    assert credentials.token == "hunter2"
    assert "hunter2" not in repr(credentials)
    assert calls.read_text().splitlines() == ["read", reference]


def test_nsc_is_asked_for_the_user_of_that_operator(load, tmp_path):
    (tmp_path / "u.creds").write_text(CREDS)
    calls = stand_in(tmp_path, "nsc", json.dumps({"user_creds": str(tmp_path / "u.creds")}))
    assert load({"creds": "nsc://acme/PLANT/sensors"}) == Credentials(jwt=JWT, seed=SEED)
    assert calls.read_text().split() == ["generate", "profile", "nsc://acme/PLANT/sensors"]


def test_without_read_secrets_nothing_is_run_or_opened(load, tmp_path):
    calls = stand_in(tmp_path, "op", "hunter2")
    more = "accounts: {A: {creds: missing.creds}}\ntls: {cert: no.pem, key: no.key}"
    assert load({"token": "op://a/b/c", "config": "no"}, more, read_secrets=False) == Credentials()
    assert not calls.exists()


@pytest.mark.parametrize(
    ("nats", "message"),
    [
        ({"token": "op://a/b/c"}, "nats.token: op exited with status 3"),
        ({"creds": "nsc://a/b/c"}, "nats.creds: nsc is not on PATH"),
        ({"creds": "nsc://a/b"}, "does not name a user"),
        ({"token": "nsc://a/b/c"}, "gives a creds file"),
        ({"token": "env://NEVER_SET"}, "env://NEVER_SET is empty or not set"),
        ({"creds": "missing.creds"}, f"{os.sep}missing.creds"),
        ({"creds": "op"}, "holds no user JWT"),
        ({"nkey": SEED}, "holds the secret itself"),
    ],
)
def test_a_failure_names_the_key_and_shows_no_secret(load, tmp_path, nats, message):
    stand_in(tmp_path, "op", "hunter2", status=3)
    with pytest.raises(ValidationError, match=r"gateway\.yaml:2: nats\.") as caught:
        load(nats)
    assert message in str(caught.value)
    assert "hunter2" not in str(caught.value)
    assert SEED not in str(caught.value)

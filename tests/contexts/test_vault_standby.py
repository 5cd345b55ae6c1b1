"""Only Vault Enterprise has standbys that lag, so a stub answers for one."""

import pytest

from mqops.contexts.credentials.vault import Vault
from mqops.contexts.model import Context
from mqops.support.errors import CredentialStoreError
from tests.http_stub import stub
from tests.servers.certificates import Authority

LAGGING = 412, {"errors": ["required index state not present"]}
MOUNT = 200, {"data": {"type": "kv", "options": {"version": "2"}}}
SECRET = 200, {"data": {"data": {"password": "stored"}, "metadata": {"version": 1}}}


@pytest.fixture
def standby(tmp_path, monkeypatch):
    monkeypatch.setenv("VAULT_TOKEN", "a-token-of-the-test")
    authority = Authority(tmp_path)

    def vault_at(url, timeout):
        settings = {"vaultAddr": url, "vaultCaCertFile": str(authority.cert)}
        return Vault(Context("dev", "nats", settings), "secret/data/app", timeout)

    return authority.issue("vault"), vault_at


def test_a_lagging_standby_is_asked_again_and_told_of_our_last_write(standby):
    identity, vault_at = standby
    written = 200, {}, {"X-Vault-Index": "after-the-write"}
    replies, seen = [LAGGING, MOUNT, LAGGING, SECRET, LAGGING, written, SECRET], []

    def answer(request):
        seen.append((request.command, request.headers["X-Vault-Index"]))
        return replies.pop(0)

    with stub(answer, identity) as url:
        vault = vault_at(url, 60)
        vault.put("password", "new")
        assert vault.get("password") == "stored"
    assert seen[-3:] == [("POST", None), ("POST", None), ("GET", "after-the-write")]


def test_a_standby_that_stays_behind_is_named(standby, monkeypatch):
    identity, vault_at = standby
    monkeypatch.setattr("mqops.contexts.credentials.vault._FIRST_PAUSE", 61)
    with (
        stub(lambda request: LAGGING, identity) as url,
        pytest.raises(CredentialStoreError, match="standby of Vault did not catch up"),
    ):
        vault_at(url, 60).get("password")

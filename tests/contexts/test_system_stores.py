"""The keychain and Vault, on a real Secret Service and a real Vault."""

import os
import signal
import subprocess
import sys
import uuid

import pytest

from mqops.support.errors import CredentialStoreError
from tests.commands import as_process, mqgov_json
from tests.contexts.support import PASSPHRASE, saved, set_context, values_of, write_config
from tests.servers import nats, toolchains, vault
from tests.servers.processes import running

pytestmark = pytest.mark.broker("system")

SECRET = "kept-in-a-store"
BUS = """<busconfig><type>session</type><listen>unix:path={socket}</listen>
<policy context="default"><allow send_destination="*"/><allow receive_sender="*"/><allow own="*"/>
</policy></busconfig>"""
LOOK_UP = """
import secretstorage
found = secretstorage.search_items(secretstorage.dbus_init(), {"service": "mqgov-cli"})
for item in found: print(item.get_attributes()["username"], item.get_secret().decode())
"""
HAS_COLLECTION = """
import secretstorage
assert not secretstorage.Collection(secretstorage.dbus_init()).is_locked()
"""


@pytest.fixture(scope="module")
def login(tmp_path_factory):
    """The flags of a context whose server wants SECRET."""
    config = f'authorization {{ user: ops, password: "{SECRET}" }}'
    with nats.serve(tmp_path_factory.mktemp("nats"), config) as server:
        yield "--backend", "nats", "--servers", server.url, "--username", "ops"


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=120)


@pytest.fixture
def secret_service(home, monkeypatch):
    """gnome-keyring, on a bus of its own that can start nothing else."""
    (home / "bus.conf").write_text(BUS.format(socket=home / "bus"))
    monkeypatch.setenv("DBUS_SESSION_BUS_ADDRESS", f"unix:path={home / 'bus'}")
    for name in ("XDG_RUNTIME_DIR", "XDG_DATA_HOME"):
        monkeypatch.setenv(name, str(home))
    bus_command = [toolchains.program("dbus-daemon"), "--config-file", home / "bus.conf"]
    unlock = 'printf login | exec "$0" --foreground --unlock --components=secrets'
    keyring_command = ["sh", "-c", unlock, toolchains.program("gnome-keyring-daemon")]
    with running(bus_command, home / "bus.log") as bus:
        bus.wait_until((home / "bus").exists, "D-Bus")
        with running(keyring_command, home / "keyring.log") as daemon:
            daemon.wait_until(lambda: python(HAS_COLLECTION).returncode == 0, "the keyring", 120)
            yield daemon.process.pid


def real(*args, **options):
    """A process of its own, because the keyring library chooses its backend once."""
    return as_process("mqgov", "-o", "json", *args, **options)


def test_the_keychain_holds_a_secret_from_set_to_delete(secret_service, login, monkeypatch):
    flags = ("--password-stdin", "--credential-backend", "keychain")
    assert real("ctx", "set", "dev", *login, *flags, stdin=SECRET + "\n").status == 0
    assert python(LOOK_UP).stdout == f"mqgov-cli:dev {SECRET}\n"
    assert real("ctx", "test", "dev").data["ok"]

    monkeypatch.setenv(PASSPHRASE, "passphrase")
    assert (
        real("ctx", "migrate-credentials", "--from", "keychain", "--yes").data["credentials"] == 1
    )
    assert (python(LOOK_UP).stdout, values_of("dev")["password"]) == ("", SECRET)
    back = ("--from", "encrypted-file", "--to", "keychain", "--yes")
    assert real("ctx", "migrate-credentials", *back).status == 0
    assert SECRET in python(LOOK_UP).stdout
    assert real("ctx", "delete", "dev").data["warnings"] == []
    assert python(LOOK_UP).stdout == ""


def test_a_stalled_keychain_costs_one_timeout_and_saves_nothing(secret_service, login):
    flags = ("--password", SECRET, "--credential-backend", "keychain")
    assert real("ctx", "set", "dev", *login, *flags).status == 0
    os.killpg(secret_service, signal.SIGSTOP)
    try:
        for words in (("ctx", "test", "dev"), ("ctx", "set", "other", *login, *flags)):
            error = real(*words, "--timeout", "1s").error
            assert error["code"] == "CREDENTIAL_STORE_ERROR"
            assert error["cause"] == "it did not answer within 1s"
    finally:
        os.killpg(secret_service, signal.SIGCONT)
    assert python(LOOK_UP).stdout == f"mqgov-cli:dev {SECRET}\n"


def test_without_a_keychain_nothing_is_saved(login, home):
    env = os.environ | {"DBUS_SESSION_BUS_ADDRESS": f"unix:path={home / 'no-bus'}"}
    flags = ("--password", SECRET, "--credential-backend", "keychain")
    assert (
        real("ctx", "set", "dev", *login, *flags, env=env).error["code"] == "CREDENTIAL_STORE_ERROR"
    )
    assert mqgov_json("ctx", "list").data["items"] == []


@pytest.fixture
def path(vault_server, monkeypatch):
    monkeypatch.setenv("VAULT_TOKEN", vault_server.token)
    return f"team/{uuid.uuid4().hex}"


@pytest.fixture
def in_vault(vault_server, path):
    where = ("--vault-addr", vault_server.url, "--vault-ca-cert", vault_server.ca_cert)
    return "--credential-backend", "vault", "--vault-path", path, *where


def test_vault_takes_a_secret_beside_other_fields_and_keeps_it(vault_server, login, path, in_vault):
    vault.call(vault_server, "POST", f"secret/data/{path}", {"data": {"owner": "sre"}})
    set_context("dev", *login, *in_vault, "--password", SECRET)
    assert saved("dev")["password"] == "credstore:vault"
    assert mqgov_json("ctx", "test", "dev").data["ok"]
    assert mqgov_json("ctx", "delete", "dev").status == 0
    stored = vault.call(vault_server, "GET", f"secret/data/{path}")["data"]["data"]
    assert stored == {"owner": "sre", "password": SECRET}


def test_a_mount_of_kv_version_1_is_read_and_written(
    vault_server, login, path, in_vault, monkeypatch
):
    def root(*request):
        return vault.call(vault_server, *request)

    mount = f"old/{uuid.uuid4().hex}"
    root("POST", f"sys/mounts/{mount}", {"type": "kv", "options": {"version": "1"}})
    root("POST", f"{mount}/{path}", {"owner": "sre", "password": "old one"})
    rule = f'path "{mount}/{path}" {{ capabilities = ["read", "update"] }}'
    root("PUT", "sys/policies/acl/one-secret", {"policy": rule})
    token = root("POST", "auth/token/create", {"policies": ["one-secret"]})["auth"]["client_token"]
    monkeypatch.setenv("VAULT_TOKEN", token)

    set_context("dev", *login, *in_vault, "--vault-mount", mount)
    assert values_of("dev")["password"] == "old one"
    set_context("dev", "--password", SECRET)
    assert mqgov_json("ctx", "test", "dev").data["ok"]
    assert root("GET", f"{mount}/{path}")["data"] == {"owner": "sre", "password": SECRET}


def test_a_secret_that_was_deleted_in_vault_is_missing_and_can_be_set_again(
    vault_server, login, path, in_vault
):
    set_context("dev", *login, *in_vault, "--password", "old one")
    vault.call(vault_server, "DELETE", f"secret/data/{path}")
    assert "holds no password" in mqgov_json("ctx", "test", "dev").error["message"]
    set_context("dev", "--password", SECRET)
    assert values_of("dev")["password"] == SECRET


def test_an_approle_reads_what_its_policy_lets_it(vault_server, login, path, in_vault, monkeypatch):
    def root(*request):
        return vault.call(vault_server, *request)

    root("POST", f"secret/data/{path}", {"data": {"password": SECRET}})
    root("POST", "sys/auth/approle", {"type": "approle"})
    rule = f'path "secret/data/{path}" {{ capabilities = ["read"] }}'
    root("PUT", "sys/policies/acl/reader", {"policy": rule})
    root("POST", "auth/approle/role/reader", {"token_policies": ["reader"]})
    role_id = root("GET", "auth/approle/role/reader/role-id")["data"]["role_id"]
    secret_id = root("POST", "auth/approle/role/reader/secret-id", {})["data"]["secret_id"]
    set_context("dev", *login, *in_vault, "--vault-role-id", role_id)

    monkeypatch.setenv("VAULT_SECRET_ID", secret_id)
    assert mqgov_json("ctx", "test", "dev").data["ok"]
    denied = mqgov_json("ctx", "set", "dev", "--password", "another").error
    assert denied["code"] == "CREDENTIAL_STORE_ERROR"
    assert "HTTP 403" in denied["message"]
    monkeypatch.setenv("VAULT_SECRET_ID", "wrong-secret-id")
    assert "AppRole" in mqgov_json("ctx", "test", "dev").error["message"]


def test_vault_is_reached_only_over_trusted_tls(vault_server, login, in_vault):
    set_context("dev", *login, *in_vault, "--password", SECRET)
    set_context("dev", "--vault-ca-cert", "")
    assert "not trusted" in mqgov_json("ctx", "test", "dev").error["cause"]
    set_context("dev", "--vault-addr", vault_server.url.replace("https", "http"))
    assert "https://" in mqgov_json("ctx", "test", "dev").error["message"]


def test_a_secret_in_vault_is_not_lent_to_another_file_or_context(login, in_vault, tmp_path):
    set_context("prod", *login, *in_vault, "--password", SECRET, "--protected")
    other = write_config({"mine": saved("prod") | {"protected": False}}, tmp_path / "other.yaml")
    with pytest.raises(CredentialStoreError, match="belongs to the context 'prod'"):
        values_of("mine", other)
    refusal = mqgov_json("ctx", "set", "mine", *login, *in_vault).error
    assert "--allow-context-change" in refusal["required"]

import keyring
import pytest
from keyring.backend import KeyringBackend
from keyring.backends import fail

from mqops.brokers.queen import client
from tests.brokers.queen.outside import Outside


class MemoryKeyring(KeyringBackend):
    priority = 1
    viable = False  # so that keyring never picks it by itself

    def __init__(self):
        super().__init__()
        self.secrets = {}

    def get_password(self, service, username):
        return self.secrets.get((service, username))

    def set_password(self, service, username, password):
        self.secrets[service, username] = password

    def delete_password(self, service, username):
        del self.secrets[service, username]


@pytest.fixture(autouse=True)
def _no_real_keychain_and_no_pauses(monkeypatch):
    monkeypatch.setattr(keyring.core, "_keyring_backend", fail.Keyring())
    monkeypatch.setenv("PYTHON_KEYRING_BACKEND", "keyring.backends.fail.Keyring")
    monkeypatch.setattr(client, "RESEND_PAUSES", (0, 0, 0))
    for name in ("NO_COLOR", "CLICOLOR", "CLICOLOR_FORCE"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def keychain():
    keyring.set_keyring(MemoryKeyring())
    return keyring.get_keyring().secrets


def _chosen(server, monkeypatch, jwt):
    outside = Outside(server, jwt)
    monkeypatch.setenv("QUEEN_SERVER", outside.url)
    monkeypatch.setenv("QUEEN_TOKEN", outside.token or "")
    before = set(outside.names())
    yield outside
    for name in set(outside.names()) - before:
        outside.delete(name)


@pytest.fixture(params=[False, True], ids=["open", "jwt"])
def queen(queen_server, monkeypatch, request):
    """The broker that queenctl talks to: once without JWT, once with."""
    yield from _chosen(queen_server, monkeypatch, request.param)


@pytest.fixture
def open_queen(queen_server, monkeypatch):
    yield from _chosen(queen_server, monkeypatch, False)

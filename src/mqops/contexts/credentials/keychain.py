"""The operating system's keychain: macOS Keychain, Windows Credential Locker or Secret Service."""

import base64
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import keyring

from mqops.support.errors import CredentialStoreError

SERVICE = "mqgov-cli"

# Go's keyring library stores a secret in this form on macOS.
_GO_ENCODING = "go-keyring-base64:"
_one_at_a_time = threading.Lock()


def is_usable() -> bool:
    try:
        return float(keyring.get_keyring().priority) >= 1
    except Exception:
        return False


class Keychain:
    def __init__(self, service: str = SERVICE, prefix: str = f"{SERVICE}:") -> None:
        self._service = service
        self._prefix = prefix

    def get(self, key: str) -> str | None:
        with _translating():
            secret = keyring.get_password(self._service, self._prefix + key)
            if secret and secret.startswith(_GO_ENCODING):
                return base64.b64decode(secret.removeprefix(_GO_ENCODING)).decode()
            return secret

    def put(self, key: str, secret: str | None) -> None:
        if self.get(key) == secret:
            return
        with _translating():
            if secret is None:
                keyring.delete_password(self._service, self._prefix + key)
            else:
                keyring.set_password(self._service, self._prefix + key, secret)
        if self.get(key) != secret:
            raise _unavailable("it did not keep the change")


@contextmanager
def _translating() -> Iterator[None]:
    with _one_at_a_time:
        # Below priority 1 are the backends that keep nothing, or keep it in plain text.
        if not is_usable():
            raise _unavailable("this session has none")
        try:
            yield
        except Exception as error:  # each backend raises its own library's errors
            raise _unavailable(type(error).__name__) from None


def _unavailable(cause: str) -> CredentialStoreError:
    return CredentialStoreError(
        "the OS keychain is not available",
        cause=cause,
        suggestion="Unlock it, or use --credential-backend encrypted-file.",
    )

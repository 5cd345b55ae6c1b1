"""The operating system's keychain: macOS Keychain, Windows Credential Locker or Secret Service."""

import base64
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from typing import TypeVar

import keyring

from mqops.support.errors import CredentialStoreError
from mqops.support.times import format_duration

SERVICE = "mqgov-cli"

# Go's keyring library stores a secret in this form on macOS.
_GO_ENCODING = "go-keyring-base64:"
_keyring_lock = threading.Lock()

_Answer = TypeVar("_Answer")


def is_usable(timeout: float) -> bool:
    try:
        return _call(lambda: True, timeout)
    except CredentialStoreError:
        return False


@dataclass(frozen=True)
class Keychain:
    """The `keychain` credential backend. A change is read back before it counts as made."""

    service: str = SERVICE
    prefix: str = f"{SERVICE}:"
    timeout: float = 30.0

    def get(self, key: str) -> str | None:
        def read() -> str | None:
            secret = keyring.get_password(self.service, self.prefix + key)
            if secret and secret.startswith(_GO_ENCODING):
                return base64.b64decode(secret.removeprefix(_GO_ENCODING)).decode()
            return secret

        return _call(read, self.timeout)

    def put(self, key: str, secret: str | None) -> None:
        if self.get(key) == secret:
            return
        entry = self.service, self.prefix + key
        if secret is None:
            _call(lambda: keyring.delete_password(*entry), self.timeout)
        else:
            _call(lambda: keyring.set_password(*entry, secret), self.timeout)
        if self.get(key) != secret:
            raise _unavailable("it did not keep the change")


def _call(work: Callable[[], _Answer], timeout: float) -> _Answer:
    """Runs `work` on a thread, as keyring waits for ever on a stalled service or a prompt."""
    answers: SimpleQueue[_Answer | CredentialStoreError] = SimpleQueue()

    def run() -> None:
        try:
            # Below priority 1 are the backends that keep nothing, or keep it in plain text.
            usable = float(keyring.get_keyring().priority) >= 1
            answers.put(work() if usable else _unavailable("this session has none"))
        except Exception as error:  # each backend raises its own library's errors
            answers.put(_unavailable(type(error).__name__))
        finally:
            _keyring_lock.release()

    late = _unavailable(f"it did not answer within {format_duration(timeout)}")
    deadline = time.monotonic() + timeout
    # Taken here, so that a call which gave up behind a stalled one never runs later.
    if not _keyring_lock.acquire(timeout=timeout):
        raise late
    threading.Thread(target=run, daemon=True).start()
    try:
        answer = answers.get(timeout=max(0, deadline - time.monotonic()))
    except Empty:
        raise late from None
    if isinstance(answer, CredentialStoreError):
        raise answer
    return answer


def _unavailable(cause: str) -> CredentialStoreError:
    return CredentialStoreError(
        "the OS keychain is not available",
        cause=cause,
        suggestion="Unlock it, or use --credential-backend encrypted-file.",
    )

"""What a context's `token-ref` points at: the environment, the OS keychain, a file or itself."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from mqops.support import files
from mqops.support.errors import AuthError, CredentialStoreError, LocalIOError
from mqops.support.redaction import REDACTED, register_secret

if TYPE_CHECKING:
    from mqops.contexts.credentials.keychain import Keychain

SERVICE = "queenctl"
KEYCHAIN = "keychain://"
LITERAL = "literal:"

_FILE = "file://"
_MAX_TOKEN_BYTES = 64 * 1024


def kind(reference: str) -> str:
    if reference in ("", "env"):
        return reference or "none"
    if reference.startswith(KEYCHAIN):
        return "keychain"
    return "file" if reference.startswith(_FILE) else "literal"


def masked(reference: str) -> str:
    return LITERAL + REDACTED if kind(reference) == "literal" else reference


def resolve(reference: str) -> str:
    """The token that a reference points at; empty if there is none."""
    match kind(reference):
        case "env":
            token = os.environ.get("QUEEN_TOKEN", "")
        case "keychain":
            token = _from_keychain(reference.removeprefix(KEYCHAIN))
        case "file":
            token = _from_file(Path(reference.removeprefix(_FILE)).expanduser())
        case _:
            token = reference.removeprefix(LITERAL)
    return register_secret(token.strip())


def store(account: str, token: str) -> str:
    """Puts `token` in the keychain, and returns its reference."""
    with _keychain() as keychain:
        keychain.put(account, register_secret(token))
    return KEYCHAIN + account


def forget(reference: str) -> None:
    if kind(reference) == "keychain":
        with _keychain() as keychain:
            keychain.put(reference.removeprefix(KEYCHAIN), None)


@contextmanager
def _keychain() -> Iterator["Keychain"]:
    from mqops.contexts.credentials.keychain import Keychain

    try:
        yield Keychain(SERVICE, prefix="")
    except CredentialStoreError as error:
        error.suggestion = "Unlock it, or set the context's --token-ref to env or file:///PATH."
        raise


def _from_keychain(account: str) -> str:
    with _keychain() as keychain:
        token = keychain.get(account)
    if token is None:
        raise AuthError(
            f"the keychain holds no token for {account!r}", suggestion="Run: queenctl login"
        )
    return token


def _from_file(path: Path) -> str:
    try:
        return files.read_text(path, limit=_MAX_TOKEN_BYTES)
    except LocalIOError as error:
        raise AuthError(f"no token: {error}", suggestion=error.suggestion) from None

"""`credentials.enc`: a JSON object of secrets under AES-256-GCM, keyed by a passphrase.

The file is `MQGOV001`, the version byte 1, a 16-byte Argon2id salt, a 12-byte nonce, and the
ciphertext with its tag.
"""

import functools
import json
import os
import threading
from collections.abc import Callable
from pathlib import Path

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.kdf.argon2 import Argon2id

from mqops.contexts.credentials import PASSPHRASE_VARIABLE
from mqops.support import files
from mqops.support.errors import CredentialStoreError
from mqops.support.redaction import register_secret

_MAGIC = b"MQGOV001"
_HEADER = _MAGIC + b"\x01"
_SALT_END = len(_HEADER) + 16
_NONCE_END = _SALT_END + 12
_TAG_BYTES = 16
# Contexts that are opened side by side share one question and one 64 MiB derivation.
_derivation_lock = threading.Lock()


@functools.lru_cache(maxsize=4)
def _derive(passphrase: str, salt: bytes) -> bytes:
    argon = Argon2id(salt=salt, length=32, iterations=3, lanes=4, memory_cost=64 * 1024)
    return argon.derive(passphrase.encode("utf-8", "surrogateescape"))


class EncryptedFile:
    """The `encrypted-file` credential backend. `ask` prompts for a passphrase that is not set."""

    def __init__(self, path: Path, ask: Callable[[str], str] | None) -> None:
        self._path = path
        self._ask = ask

    def get(self, key: str) -> str | None:
        return self._open()[1].get(key)

    def put(self, key: str, secret: str | None) -> None:
        with files.locked(self._path):
            salt, secrets = self._open()
            if secrets.get(key) == secret:
                return
            if secret is None:
                del secrets[key]
            else:
                secrets[key] = secret
            nonce = os.urandom(_NONCE_END - _SALT_END)
            sealed = self._cipher(salt).encrypt(nonce, json.dumps(secrets).encode(), None)
            files.write_bytes(self._path, _HEADER + salt + nonce + sealed)

    def _open(self) -> tuple[bytes, dict[str, str]]:
        """The file's salt and its secrets; a new salt and none if there is no file."""
        if not os.path.lexists(self._path):
            return os.urandom(_SALT_END - len(_HEADER)), {}
        data = files.read_bytes(self._path, private=True)
        if data.startswith(_MAGIC) and data[len(_MAGIC) : len(_HEADER)] > b"\x01":
            raise CredentialStoreError(
                f"{self._path} was written by a newer version", suggestion="Upgrade mqops."
            )
        if not data.startswith(_HEADER) or len(data) < _NONCE_END + _TAG_BYTES:
            raise self._damaged()
        salt, nonce = data[len(_HEADER) : _SALT_END], data[_SALT_END:_NONCE_END]
        try:
            secrets = json.loads(self._cipher(salt).decrypt(nonce, data[_NONCE_END:], None))
        except InvalidTag:
            raise CredentialStoreError(
                f"cannot decrypt {self._path}: the passphrase is wrong, or the file is damaged",
                suggestion=f"Check {PASSPHRASE_VARIABLE}, or what you typed.",
            ) from None
        except ValueError:
            raise self._damaged() from None
        if not isinstance(secrets, dict) or not all(isinstance(s, str) for s in secrets.values()):
            raise self._damaged()
        return salt, secrets

    def _cipher(self, salt: bytes) -> AESGCM:
        with _derivation_lock:
            passphrase = os.environ.get(PASSPHRASE_VARIABLE) or self._ask_passphrase()
            return AESGCM(_derive(register_secret(passphrase), salt))

    def _ask_passphrase(self) -> str:
        passphrase = self._ask(f"Passphrase of {self._path}") if self._ask else ""
        if not (self._ask and passphrase):
            raise CredentialStoreError(
                f"{self._path} needs its passphrase",
                suggestion=f"Set {PASSPHRASE_VARIABLE}, or type it at a terminal.",
            )
        if not self._path.exists() and self._ask("The new passphrase again") != passphrase:
            raise CredentialStoreError("the two passphrases differ", suggestion="Try again.")
        return passphrase

    def _damaged(self) -> CredentialStoreError:
        return CredentialStoreError(
            f"{self._path} is damaged, or is not a file of credentials",
            suggestion="Restore it from a backup, or move it away and store the secrets again.",
        )

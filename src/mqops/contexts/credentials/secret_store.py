"""Reads and changes a context's secrets, in the credential backend that each one names.

In a context, a secret's key holds `credstore:<store>`. Anything else there is the secret itself,
as a person or another tool wrote it: that is read, and never written.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Protocol

from mqops.brokers.backend import Setting
from mqops.contexts import credentials
from mqops.contexts.model import Context
from mqops.contexts.paths import StatePaths
from mqops.contexts.settings import PASSWORD
from mqops.contexts.store import ContextStore
from mqops.support.errors import CredentialStoreError
from mqops.support.partial_writes import PartialWrite
from mqops.support.redaction import register_secret

_REFERENCE = "credstore:"

AskSecret = Callable[[str], str]


class CredentialBackend(Protocol):
    def get(self, key: str) -> str | None: ...

    def put(self, key: str, secret: str | None) -> None:
        """Stores a secret, or removes it if it is None."""


@dataclass(frozen=True)
class SecretChange:
    """A new value for one secret of a context; None removes it."""

    context: Context
    setting: Setting
    secret: str | None = field(repr=False)


def reference_to(store: str) -> str:
    return _REFERENCE + store


def store_named_by(value: object) -> str:
    """The credential backend that a value refers to; PLAIN if it is the secret itself."""
    text = str(value)
    return text.removeprefix(_REFERENCE) if text.startswith(_REFERENCE) else credentials.PLAIN


def vault_path_of(context: Context) -> str | None:
    """The API path of the context's secret in Vault, if it names one."""
    mount = str(context.settings.get("vaultMount", "secret")).strip("/")
    path = str(context.settings.get("vaultPath", "")).strip("/")
    return f"{mount}/data/{path}" if path else None


def usable_stores(timeout: float) -> list[str]:
    """The credential backends that could be used now, with nothing more set up."""
    from mqops.contexts.credentials import keychain

    usable = {
        credentials.PLAIN: True,
        credentials.KEYCHAIN: keychain.is_usable(timeout),
        credentials.ENCRYPTED_FILE: os.environ.get(credentials.PASSPHRASE_VARIABLE),
    }
    return [store for store, ready in usable.items() if ready]


class SecretStore:
    def __init__(self, paths: StatePaths, timeout: float, ask: AskSecret | None = None) -> None:
        self._paths = paths
        self._timeout = timeout
        self._ask = ask

    def find(self, context: Context, setting: Setting) -> str | None:
        """The secret, or None if its backend does not hold it."""
        value = str(context.settings[setting.key])
        if store_named_by(value) == credentials.PLAIN:
            return register_secret(value)
        store, key = self._locate(context, setting)
        secret = store.get(key)
        return secret and register_secret(secret)

    def reveal(self, context: Context, setting: Setting) -> str:
        """The secret; CredentialStoreError if its backend does not hold it."""
        if secret := self.find(context, setting):
            return secret
        store = store_named_by(context.settings[setting.key])
        raise CredentialStoreError(
            f"the {store} store holds no {setting.key} for the context {context.name!r} "
            f"of {context.source}",
            suggestion="A secret is reached only through the file that stored it. Store it with: "
            f"mqgov ctx set {context.name} {setting.flag}-stdin",
        )

    @contextmanager
    def changing(self, changes: Sequence[SecretChange]) -> Iterator[None]:
        """Makes the changes, and takes them back if one of them or the block fails."""
        with ExitStack() as undo:
            for change in changes:
                store, key = self._locate(change.context, change.setting)
                before = store.get(key)
                undo.callback(_restore, store, key, before and register_secret(before), change)
                store.put(key, change.secret and register_secret(change.secret))
            yield
            undo.pop_all()

    def _locate(self, context: Context, setting: Setting) -> tuple[CredentialBackend, str]:
        """The backend that holds a secret, and its key there."""
        name = store_named_by(context.settings[setting.key])
        key = self._paths.key_of(context.source, context.name)
        if setting.key != PASSWORD:
            key += "/" + setting.flag.removeprefix("--").removesuffix("-password")
        if name == credentials.KEYCHAIN:
            from mqops.contexts.credentials.keychain import Keychain

            return Keychain(timeout=self._timeout), key
        if name == credentials.ENCRYPTED_FILE:
            from mqops.contexts.credentials.encrypted_file import EncryptedFile

            return EncryptedFile(self._paths.credentials, self._ask), key
        if name == credentials.VAULT:
            from mqops.contexts.credentials.vault import Vault

            self._refuse_shared_vault_path(context)
            return Vault(context, vault_path_of(context), self._timeout), setting.key
        raise CredentialStoreError(
            f"the context {context.name!r} names the unknown credential store {name[:80]!r}",
            suggestion=f"Use one of: {', '.join(credentials.STORES)}.",
        )

    def _refuse_shared_vault_path(self, context: Context) -> None:
        """Refuses another file's Vault path. Those paths are not ours to key by file."""
        secret = vault_path_of(context)
        for other in ContextStore(self._paths).all_contexts():
            if secret and other.source != context.source and vault_path_of(other) == secret:
                raise CredentialStoreError(
                    f"{secret} in Vault belongs to the context {other.name!r} of {other.source}",
                    suggestion="A secret is reached only through the file that stored it.",
                )


def _restore(store: CredentialBackend, key: str, secret: str | None, change: SecretChange) -> None:
    with PartialWrite(
        "the change failed, and a stored secret could not be put back",
        uncertain=[f"the {change.setting.key} of the context {change.context.name}"],
        suggestion="Mend the credential store, then set that secret again.",
    ):
        if store.get(key) != secret:
            store.put(key, secret)

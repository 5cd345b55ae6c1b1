"""`config`, `login` and `logout`: changes to queenctl's own file."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import urlsplit

from mqops.brokers.queen.spec import server_address
from mqops.contexts import queenctl as config_file
from mqops.contexts import queenctl_tokens as tokens
from mqops.contexts.queenctl import QueenConfig, QueenContext
from mqops.queenctl.reports import Report, Row
from mqops.queenctl.target import is_same_server
from mqops.support.errors import ConflictError, CredentialStoreError, UsageError
from mqops.support.redaction import redact_url

_NO_KEYCHAIN = "With --no-keychain the token is kept in the config file, as plain text."
_NO_SERVER = "none"


@dataclass(frozen=True)
class ContextEdit:
    """None leaves a field as it is."""

    server: str | None = None
    token: str | None = field(default=None, repr=False)
    token_ref: str | None = field(default=None, repr=False)
    insecure: bool | None = None
    protected: bool | None = None
    keychain: bool = True

    def unguards(self, context: QueenContext) -> bool:
        moved = self.server not in (None, context.server)
        return context.protected and (moved or self.protected is False)


def view(config: QueenConfig) -> Report:
    """Without tokens, and without unknown keys, which could hold one."""
    shown = {
        name: replace(
            one,
            server=redact_url(one.server),
            token_ref=tokens.masked(one.token_ref),
            other_keys={},
            token_server=redact_url(one.token_server),
        )
        for name, one in config.contexts.items()
    }
    return Report(replace(config, contexts=shown, other_keys={}).document())


def listing(config: QueenConfig) -> Report:
    rows: list[Row] = [
        {
            "current": "*" if name == config.current else "",
            "name": name,
            "server": redact_url(context.server),
            "auth": tokens.kind(context.token_ref),
            "insecure": context.insecure,
            "protected": context.protected,
        }
        for name, context in config.contexts.items()
    ]
    return Report(rows, rows)


@dataclass(frozen=True)
class LocalChange:
    """`unguarded` is the protected context whose server would lose its guard, if there is one."""

    apply: Callable[[], None]
    action: str
    unguarded: QueenContext | None


def plan_set(seen: QueenConfig, name: str, edit: ContextEdit) -> LocalChange:
    if edit.token and edit.token_ref:
        raise UsageError("--token and --token-ref cannot be combined")
    if edit.server:
        _check_server(edit.server)
    old = seen.contexts.get(name)
    unguarded = old if old and edit.unguards(old) else None
    return LocalChange(lambda: _set_context(seen, name, edit), "ctx set", unguarded)


def plan_delete(seen: QueenConfig, name: str, warn: Callable[[str], None]) -> LocalChange:
    old = seen.named(name)
    unguarded = old if old.protected else None
    return LocalChange(lambda: _delete_context(seen, name, warn), "ctx delete", unguarded)


def _set_context(seen: QueenConfig, name: str, edit: ContextEdit) -> None:
    with config_file.editing(seen.path) as config:
        _require_unchanged(config, seen, name)
        old = config.contexts.get(name, QueenContext(name))
        new = QueenContext(
            name,
            old.server if edit.server is None else edit.server,
            old.token_ref if edit.token_ref is None else edit.token_ref,
            old.insecure if edit.insecure is None else edit.insecure,
            old.protected if edit.protected is None else edit.protected,
            old.other_keys,
        )
        if new.token_ref and edit.token_ref is None and not edit.token:
            given_for = old.token_server or old.server or _NO_SERVER
            new = replace(
                new, token_server="" if is_same_server(given_for, new.server) else given_for
            )
        if new.protected and not new.server:
            raise UsageError("a protected context needs a server", suggestion="Add --server URL.")
        if edit.token:
            try:
                stored = tokens.store(name, edit.token) if edit.keychain else None
            except CredentialStoreError as error:
                error.suggestion = f"{error.suggestion or ''} {_NO_KEYCHAIN}".strip()
                raise
            new = replace(new, token_ref=stored or tokens.LITERAL + edit.token)
        config.contexts[name] = new
        config.current = config.current or name


def use_context(path: Path, name: str) -> None:
    with config_file.editing(path) as config:
        config.current = config.named(name).name


def _delete_context(seen: QueenConfig, name: str, warn: Callable[[str], None]) -> None:
    with config_file.editing(seen.path) as config:
        _require_unchanged(config, seen, name)
        reference = config.named(name).token_ref
        del config.contexts[name]
        config.current = "" if config.current == name else config.current
    if all(other.token_ref != reference for other in config.contexts.values()):
        _forget(reference, warn)


def save_token(path: Path, name: str, token: str, warn: Callable[[str], None]) -> str:
    """Where the token went."""
    if not token or not token.isascii() or not token.isprintable() or " " in token:
        raise UsageError("that is not a token: it is empty, or holds a space or an odd character")
    with config_file.editing(path) as config:
        context = config.named(name)
        try:
            reference = tokens.store(name, token)
        except CredentialStoreError as error:
            warn(f"{error}; the token is kept in {path} as plain text")
            reference = tokens.LITERAL + token
        config.contexts[name] = replace(context, token_ref=reference, token_server="")
    return reference if tokens.kind(reference) == "keychain" else str(path)


def logout(path: Path, name: str, warn: Callable[[str], None]) -> None:
    with config_file.editing(path) as config:
        context = config.named(name)
        config.contexts[name] = replace(context, token_ref="", token_server="")
    _forget(context.token_ref, warn)


def _forget(reference: str, warn: Callable[[str], None]) -> None:
    try:
        tokens.forget(reference)
    except CredentialStoreError as error:
        warn(f"{error}; remove its entry {reference} yourself")


def _require_unchanged(config: QueenConfig, seen: QueenConfig, name: str) -> None:
    """Approval was judged on the file as it was seen."""
    now = config.contexts.get(name)
    if now and now.protected and now != seen.contexts.get(name):
        raise ConflictError(f"context {name!r} changed meanwhile", suggestion="Run this again.")


def _check_server(url: str) -> None:
    if not url.lower().startswith(("http://", "https://")):
        raise UsageError(
            f"the server {redact_url(url)!r} is not an HTTP URL",
            suggestion="Start it with http:// or https://.",
        )
    server_address(url)
    if urlsplit(url).username is not None:
        raise UsageError("the server's URL holds a login", suggestion="Give a --token instead.")

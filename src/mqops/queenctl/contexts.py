"""`config`, `login` and `logout`: changes to queenctl's own file."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

from mqops.brokers.queen.options import value_text
from mqops.brokers.queen.spec import server_address
from mqops.contexts import queenctl as config_file
from mqops.contexts import queenctl_tokens as tokens
from mqops.contexts.queenctl import QueenConfig, QueenContext
from mqops.engine.invocation import Invocation
from mqops.engine.plan import Applied, Plan, Request, WriteTarget
from mqops.governance.plans import Effect
from mqops.governance.risk import Action
from mqops.operations.contexts.delete import CTX_DELETE
from mqops.operations.contexts.set import CTX_SET
from mqops.queenctl.output import CommandOutput, Row
from mqops.queenctl.planning import WriteResult
from mqops.queenctl.server import server_of
from mqops.queenctl.server_choice import is_same_server
from mqops.support.errors import ConflictError, CredentialStoreError, UsageError
from mqops.support.redaction import redact_url

_NO_KEYCHAIN = "With --no-keychain the token is kept in the config file, as plain text."
_NO_SERVER = "none"
# The keys of `Invocation.new_secrets` that carry what a request must not hold.
TOKEN_KEYS = ("token", "token-ref")


class SetQueenContext(Request, frozen=True, tag="queenctl config set-context"):
    """Adds a context or changes it. None leaves a field as it is.

    Only a change that `unguards` a server takes the write path. A token is never part of this.
    """

    name: str
    server: str | None = None
    insecure: bool | None = None
    protected: bool | None = None
    keychain: bool = True

    def subject(self) -> tuple[Action, str]:
        return CTX_SET, ""

    def unguards(self, config: QueenConfig) -> bool:
        old = config.contexts.get(self.name, QueenContext(self.name))
        return old.protected and (self.server not in (None, old.server) or self.protected is False)

    def plan(self, invocation: Invocation) -> Plan:
        token, token_ref = (invocation.new_secrets.get((self.name, key)) for key in TOKEN_KEYS)
        typed = {"server": self.server, "insecure": self.insecure, "protected": self.protected}
        changes = [f"{key} -> {value_text(new)}" for key, new in typed.items() if new is not None]
        apply = partial(self.apply, token=token, token_ref=token_ref)
        return _plan_unguarding(invocation, self, changes, apply)

    def apply(self, seen: QueenConfig, token: str | None, token_ref: str | None) -> str:
        name = self.name
        with config_file.editing(seen.path) as config:
            _require_unchanged(config, seen, name)
            old = config.contexts.get(name, QueenContext(name))
            new = QueenContext(
                name,
                old.server if self.server is None else self.server,
                old.token_ref if token_ref is None else token_ref,
                old.insecure if self.insecure is None else self.insecure,
                old.protected if self.protected is None else self.protected,
                old.other_keys,
            )
            if new.token_ref and token_ref is None and not token:
                given_for = old.token_server or old.server or _NO_SERVER
                if not is_same_server(given_for, new.server):
                    new = replace(new, token_server=given_for)
            if new.protected and not new.server:
                raise UsageError(
                    "a protected context needs a server", suggestion="Add --server URL."
                )
            if token:
                try:
                    stored = tokens.store(name, token) if self.keychain else None
                except CredentialStoreError as error:
                    error.suggestion = f"{error.suggestion or ''} {_NO_KEYCHAIN}".strip()
                    raise
                new = replace(new, token_ref=stored or tokens.LITERAL + token)
            config.contexts[name] = new
            config.current = config.current or name
        return f'context "{name}" updated'


class DeleteQueenContext(Request, frozen=True, tag="queenctl config delete-context"):
    """Deletes a context and its keychain entry. Only a protected one takes the write path."""

    name: str

    def subject(self) -> tuple[Action, str]:
        return CTX_DELETE, ""

    def unguards(self, config: QueenConfig) -> bool:
        return config.named(self.name).protected

    def plan(self, invocation: Invocation) -> Plan:
        apply = partial(self.apply, warn=invocation.notify)
        return _plan_unguarding(invocation, self, ["delete it"], apply)

    def apply(self, seen: QueenConfig, warn: Callable[[str], None]) -> str:
        name = self.name
        with config_file.editing(seen.path) as config:
            _require_unchanged(config, seen, name)
            reference = config.named(name).token_ref
            del config.contexts[name]
            config.current = "" if config.current == name else config.current
        if all(other.token_ref != reference for other in config.contexts.values()):
            _forget(reference, warn)
        return f'context "{name}" deleted'


ContextChange = SetQueenContext | DeleteQueenContext


def _plan_unguarding(
    invocation: Invocation,
    request: ContextChange,
    changes: list[str],
    apply: Callable[[QueenConfig], str],
) -> Plan:
    server = server_of(invocation)
    seen, url = server.choice.config, redact_url(server.choice.server)
    if not request.unguards(seen):
        raise ConflictError(f"context {request.name!r} changed meanwhile")
    summary = f"stop protecting {url} through the context {request.name!r}"
    rows = tuple((change,) for change in changes)
    return Plan(
        request,
        Effect(summary, ("DETAIL",), rows, {"config": str(seen.path.resolve())}),
        [WriteTarget.local(request.subject()[0], server.guards, server.context)],
        lambda: Applied(summary, "", WriteResult(apply(seen))),
    )


def view(config: QueenConfig) -> CommandOutput:
    """The config file without tokens, and without unknown keys, which could hold one."""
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
    return CommandOutput(replace(config, contexts=shown, other_keys={}).document())


def listing(config: QueenConfig) -> CommandOutput:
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
    return CommandOutput(rows, rows)


def use_context(path: Path, name: str) -> None:
    with config_file.editing(path) as config:
        config.current = config.named(name).name


def save_token(path: Path, name: str, token: str, warn: Callable[[str], None]) -> str:
    """Stores a context's token, and returns where it went."""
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
    """Refuses a protected context that changed: approval was judged on what was `seen`."""
    now = config.contexts.get(name)
    if now and now.protected and now != seen.contexts.get(name):
        raise ConflictError(f"context {name!r} changed meanwhile", suggestion="Run this again.")


def check_server(url: str) -> None:
    if not url.lower().startswith(("http://", "https://")):
        raise UsageError(
            f"the server {redact_url(url)!r} is not an HTTP URL",
            suggestion="Start it with http:// or https://.",
        )
    server_address(url)
    if urlsplit(url).username is not None:
        raise UsageError("the server's URL holds a login", suggestion="Give a --token instead.")

"""queenctl's config file: a list of named servers, one of which is current.

The file may be absent. Its optional `version` is 1; a newer one is refused. Keys that belong to
other programs are kept.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from mqops.contexts.model import Context, ContextPolicy
from mqops.support import documents, files
from mqops.support.config_keys import fold_key, known_keys, text_value
from mqops.support.errors import UnsupportedFormatError, UsageError, ValidationError
from mqops.support.yaml_comments import with_comments_of

VERSION = 1

_BACKEND = "queen"
_SERVER = "queenServer"
_FILE_KEYS = ("version", "current-context", "contexts")
_CONTEXT_KEYS = ("name", "server", "token-ref", "token-server", "insecure", "protected")


@dataclass(frozen=True)
class QueenContext:
    name: str
    server: str = ""
    token_ref: str = field(default="", repr=False)
    insecure: bool = False
    protected: bool = False
    other_keys: dict[str, object] = field(default_factory=dict, repr=False)
    # The server that the token was given for, where `server` has changed since.
    token_server: str = ""

    def document(self) -> dict[str, object]:
        optional = {
            "token-ref": self.token_ref,
            "token-server": self.token_server,
            "insecure": self.insecure,
            "protected": self.protected,
        }
        named = {"name": self.name, "server": self.server}
        return {**named, **{k: v for k, v in optional.items() if v}, **self.other_keys}

    def as_mqgov_context(self, source: Path | None) -> Context:
        policy = ContextPolicy(protected=self.protected)
        return Context(self.name, _BACKEND, {_SERVER: self.server}, policy, source=source)


@dataclass
class QueenConfig:
    path: Path
    current: str = ""
    contexts: dict[str, QueenContext] = field(default_factory=dict)
    other_keys: dict[str, object] = field(default_factory=dict, repr=False)
    as_read: str = field(default="", repr=False, compare=False)

    def named(self, name: str) -> QueenContext:
        if name not in self.contexts:
            known = f"It has: {', '.join(self.contexts)}. " if self.contexts else ""
            raise UsageError(
                f"context {name!r} not found in {self.path}",
                suggestion=f"{known}Add one with: queenctl config set-context NAME --server URL",
            )
        return self.contexts[name]

    def document(self) -> dict[str, object]:
        contexts = [context.document() for context in self.contexts.values()]
        return {"current-context": self.current, "contexts": contexts, **self.other_keys}

    def guards(self) -> list[Context]:
        protected = (context for context in self.contexts.values() if context.protected)
        return [context.as_mqgov_context(self.path) for context in protected]


def default_guards(backend: str) -> list[Context]:
    """The default file's protected contexts, which bind both commands whatever --config says."""
    return load(default_path()).guards() if backend == _BACKEND else []


def server_of(context: Context) -> str:
    return str(context.settings.get(_SERVER, ""))


def default_path() -> Path:
    return Path.home() / ".queen" / "config.yaml"


def chosen_path(flag: str | None) -> Path:
    given = flag or os.environ.get("QUEEN_CONFIG")
    return Path(given).expanduser() if given else default_path()


def load(path: Path) -> QueenConfig:
    with files.io_errors(f"read {path}"):
        text = files.read_text(path) if path.exists() else ""
    document = documents.parse(text, str(path), stored=True)
    if document is None:
        return QueenConfig(path, as_read=text)
    if not isinstance(document, dict):
        raise _misshapen(f"{path} is not a queenctl config")
    versions = (value for key, value in document.items() if fold_key(key) == "version")
    version = next(versions, VERSION)
    if str(version) != str(VERSION):
        raise UnsupportedFormatError(
            f"{path} is of version {version!r}, and this queenctl reads version {VERSION}",
            suggestion="Upgrade mqops.",
        )
    others: dict[str, object] = {}
    keys = known_keys(document, _FILE_KEYS, str(path), others)
    if others and not keys:
        raise _misshapen(f"{path} is not a queenctl config")
    entries = keys.get("contexts") or []
    if not isinstance(entries, list):
        raise _misshapen(f"{path}: contexts must be a list")
    config = QueenConfig(path, text_value(keys, "current-context", str(path)), {}, others, text)
    for number, entry in enumerate(entries, 1):
        context = _context(entry, f"{path}, context {number}")
        if config.contexts.setdefault(context.name, context) is not context:
            raise ValidationError(
                f"{path} has two contexts named {context.name!r}", suggestion="Rename one."
            )
    return config


@contextmanager
def editing(path: Path) -> Iterator[QueenConfig]:
    """The file as it is now, saved when the block ends well. A link to it stays a link."""
    real = path.resolve()
    with files.locked(real):
        config = load(path)
        yield config
        text = documents.dump({"version": VERSION, **config.document()})
        files.write_bytes(real, with_comments_of(config.as_read, text).encode())


def _context(entry: object, where: str) -> QueenContext:
    if not isinstance(entry, dict):
        raise _misshapen(f"{where} has no keys")
    others: dict[str, object] = {}
    keys = known_keys(entry, _CONTEXT_KEYS, where, others)
    name, server, token_ref, token_server = (
        text_value(keys, key, where).strip() for key in _CONTEXT_KEYS[:4]
    )
    if not name:
        raise _misshapen(f"{where} has no name")
    insecure, protected = (_switch(keys.get(key), f"{where}: {key}") for key in _CONTEXT_KEYS[4:])
    return QueenContext(name, server, token_ref, insecure, protected, others, token_server)


def _switch(value: object, what: str) -> bool:
    spelled = str(value).lower()
    if spelled not in ("true", "false", "none"):
        raise ValidationError(f"{what} must be true or false")
    return spelled == "true"


def _misshapen(message: str) -> ValidationError:
    return ValidationError(
        message, suggestion="Under 'contexts:', each entry is '- name: NAME' with a 'server: URL'."
    )

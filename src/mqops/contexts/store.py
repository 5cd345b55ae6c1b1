"""Reads and saves files of contexts. A missing one is empty; a broken one is always an error."""

import functools
import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from mqops.contexts import serialization
from mqops.contexts.model import DIRECT, SANDBOX, Context
from mqops.contexts.paths import StatePaths
from mqops.contexts.settings import programs_of
from mqops.support import documents, files
from mqops.support.config_keys import fold_key
from mqops.support.errors import AuthorizationError, UsageError
from mqops.support.yaml_comments import with_comments_of

API_VERSION = "mqgov-cli.io/context/v1"
RESERVED_NAMES = (SANDBOX, DIRECT)

_KEYS = ("apiVersion", "current-context", "contexts")


@dataclass
class ConfigFile:
    """One file of contexts, parsed. `as_read` is its text, whose comments a save keeps."""

    path: Path
    current: str = ""
    contexts: dict[str, Context] = field(default_factory=dict)
    other_keys: dict[str, object] = field(default_factory=dict)
    as_read: str = field(default="", repr=False, compare=False)

    def named(self, name: str) -> Context:
        if name in self.contexts:
            return self.contexts[name]
        if name == SANDBOX:
            raise UsageError(
                f"the context {SANDBOX!r} is built in, and is kept in no file",
                suggestion="Manage it with: mqgov sandbox --help",
            )
        known = f"There are: {', '.join(sorted(self.contexts)[:20])}. " if self.contexts else ""
        raise UsageError(
            f"there is no context {name!r} in {self.path}",
            suggestion=f"{known}Add one with: mqgov ctx set NAME --backend BACKEND ...",
        )

    def text(self) -> str:
        contexts = {name: serialization.document_of(each) for name, each in self.contexts.items()}
        keys = dict(zip(_KEYS, (API_VERSION, self.current, contexts), strict=True))
        return with_comments_of(self.as_read, documents.dump(keys | self.other_keys))


class ContextStore:
    """Looks up and saves the contexts of one file: that of `--config`, or the default one."""

    def __init__(self, paths: StatePaths) -> None:
        self.paths = paths

    def read(self) -> ConfigFile:
        return _load(self.paths.config)

    def current_name(self) -> str | None:
        return self.read().current or None

    def get(self, name: str) -> Context:
        return self._usable(self.read().named(name))

    def contexts(self) -> list[Context]:
        return [context for _, context in sorted(self.read().contexts.items())]

    def all_contexts(self) -> list[Context]:
        """The contexts of the default file and of `--config`."""
        if self.paths.is_default(self.paths.config):
            return self.contexts()
        return [*_load(self.paths.default_config).contexts.values(), *self.contexts()]

    def guarded(self) -> list[Context]:
        return [self._usable(context) for context in self.all_contexts() if context.policy.guarded]

    def may_run(self, context: Context, program: str) -> bool:
        """False for a program of `--config` beside a guarded context, until `allow_program`."""
        return (
            context.source is None
            or self.paths.is_default(context.source)
            or self._approval_file(context, program).exists()
            or not any(c.policy.guarded for c in _load(self.paths.default_config).contexts.values())
        )

    def allow_program(self, context: Context, program: str) -> None:
        if context.source and not self.paths.is_default(context.source):
            files.make_private_directory(self.paths.allowed_programs)
            files.write_bytes(self._approval_file(context, program), b"")

    @contextmanager
    def locked(self) -> Iterator[ConfigFile]:
        """The file as it is now, which no other command can change before the block ends."""
        path = self.paths.config.resolve()
        state = self.paths.directory.resolve()
        if state in path.parents and (path.parent != state or path.suffix not in (".yaml", ".yml")):
            raise UsageError(
                f"{path} is among mqgov's own files, and cannot hold contexts",
                suggestion="Give --config another path.",
            )
        with files.locked(self.paths.config):
            yield self.read()

    def save(self, config: ConfigFile) -> None:
        """Writes the file. Call it only within `locked`."""
        files.write_bytes(config.path, config.text().encode())

    @contextmanager
    def editing(self) -> Iterator[ConfigFile]:
        """The file as it is now, saved whole when the block ends well."""
        with self.locked() as config:
            yield config
            self.save(config)

    def _approval_file(self, context: Context, program: str) -> Path:
        named = f"{self.paths.key_of(context.source, context.name)}\0{program}"
        return self.paths.allowed_programs / hashlib.sha256(os.fsencode(named)).hexdigest()

    def _usable(self, context: Context) -> Context:
        if not all(self.may_run(context, program) for program in programs_of(context)):
            raise AuthorizationError(
                f"the context {context.name!r} of {context.source} names a program to run, "
                "which beside a guarded context needs approval",
                suggestion=f"Have it approved with: mqgov --config {context.source} "
                f"ctx set {context.name} --dry-run",
            )
        return context


def _load(path: Path) -> ConfigFile:
    with files.io_errors(f"read {path}"):
        try:
            os.lstat(path)
        except FileNotFoundError:
            return ConfigFile(path)
    config = _parse(files.read_text(path, private=True), path)
    return replace(config, contexts=dict(config.contexts))


@functools.lru_cache(maxsize=4)
def _parse(text: str, path: Path) -> ConfigFile:
    """Parses a file, with a cache: a command reads it afresh for each question that it asks."""
    where = str(path)
    parsed = documents.parse(text, where, stored=True)
    keys = serialization.normalize_keys({} if parsed is None else parsed, _KEYS, _KEYS, where)
    serialization.check_version(keys, API_VERSION, where)
    others = {key: value for key, value in keys.items() if key not in _KEYS}
    if others and not keys.keys() & {"apiVersion", "contexts"}:
        raise serialization.malformed(where, "not a file of mqgov contexts", "Check the path.")
    for key in others:
        if fold_key(key) in map(fold_key, serialization.KEYS_OF_EVERY_CONTEXT):
            raise serialization.malformed(where, f"{key} stands outside any context", "Indent it.")
    contexts = serialization.parse_contexts(keys.get("contexts") or {}, where, path)
    for name in contexts.keys() & set(RESERVED_NAMES):
        raise serialization.malformed(where, f"the context name {name!r} is reserved", "Rename it.")
    return ConfigFile(path, str(keys.get("current-context", "")).strip(), contexts, others, text)

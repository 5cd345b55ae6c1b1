"""The result of reading a file for `ctx import`."""

from dataclasses import dataclass, field
from pathlib import Path

from mqops.contexts.model import Context


@dataclass(frozen=True)
class ImportedContexts:
    """A file's contexts, and what was left out. A secret is in clear, or is `<REDACTED>`."""

    contexts: list[Context] = field(repr=False)
    ignored_keys: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def resolve_named_path(file: Path, named: str) -> str:
    """A path that `file` names, made to work from any directory."""
    return named and str(file.absolute().parent / Path(named).expanduser())

"""Keeps flags that name a file away from mqgov's own state, and from the keys of contexts."""

import os
from contextlib import suppress
from pathlib import Path

from mqops.contexts.settings import non_secret_values, settings_of
from mqops.contexts.store import ContextStore
from mqops.support import files
from mqops.support.errors import UsageError


def refuse_own_file(store: ContextStore, path: Path) -> None:
    """Refuses a path to our state or a context's key, existing or not, through `..` or links."""
    refuse_state_file(store, path)
    for context in store.all_contexts():
        file_settings = (each for each in settings_of(context.backend) if each.kind == "file")
        named = non_secret_values(context, file_settings).values()
        if any(_same(path, Path(str(each)).expanduser()) for each in named):
            raise UsageError(
                f"{path} is a key or certificate of the context {context.name!r}, "
                "so no flag may read or write it",
                suggestion="Name another file.",
            )


def refuse_state_file(store: ContextStore, path: Path) -> None:
    paths = store.paths
    beside = [paths.config, *paths.pin_files]
    own = [paths.directory, *beside, *map(files.lock_path, beside)]
    with suppress(OSError):
        if path.stat().st_nlink > 1:
            own += paths.directory.rglob("*")
    parents = Path(os.path.realpath(path)).parents
    if any(_same(path, each) for each in own) or any(_same(p, paths.directory) for p in parents):
        raise UsageError(
            f"{path} is among mqgov's own files, so no flag may read or write it",
            suggestion=f"Name a file outside {paths.directory}.",
        )


def _same(one: Path, other: Path) -> bool:
    try:
        return one.samefile(other)
    except OSError:
        return os.path.realpath(one) == os.path.realpath(other)

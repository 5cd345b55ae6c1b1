"""Offers the names of contexts to a shell's completion."""

import click


def context_names(ctx: click.Context, param: click.Parameter, start: str) -> list[str]:
    from pathlib import Path

    from mqops.contexts.model import SANDBOX
    from mqops.contexts.paths import StatePaths
    from mqops.contexts.store import ContextStore

    config = ctx.params.get("config")
    store = ContextStore(StatePaths(Path(config).expanduser() if config else None))
    return [*(context.name for context in store.contexts()), SANDBOX]

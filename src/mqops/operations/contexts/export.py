"""`ctx export`: prints contexts as YAML."""

from pathlib import Path
from typing import Annotated

from mqops.contexts import clusters
from mqops.contexts.import_export import exports
from mqops.engine.audit import audited_read
from mqops.engine.invocation import Invocation
from mqops.engine.verbs import R0, Flag, Terminal, Verb
from mqops.operations.contexts.flags import STORED_ONLY, OptionalName
from mqops.support import files
from mqops.support.errors import AuthorizationError, UsageError

CTX_EXPORT = Verb(
    "ctx export",
    R0,
    event="ctx.export",
    local=True,
    refuses=STORED_ONLY,
    example="dev --output dev.yaml",
)


def export_contexts(
    invocation: Invocation, name: str | None, *, with_secrets: bool, into: Path | None
) -> str:
    """The YAML of one context, or with no name of them all. `into` is a new file for it."""
    with audited_read(invocation, CTX_EXPORT, name or "") as audit:
        store = invocation.store
        contexts = store.contexts() if name is None else [store.read().named(name)]
        audit.diff = f"export count={len(contexts)} credentials={str(with_secrets).lower()}"
        for context in contexts:
            if with_secrets and clusters.guards_of(store, context, None):
                raise AuthorizationError(
                    f"the cluster of {context.name!r} is guarded, and its credentials would be "
                    "a way round its policy",
                    suggestion="Export without --include-credentials.",
                )
        text = exports.export_text(contexts, several=name is None, with_secrets=with_secrets)
        if into is not None:
            audit.begin()
            files.write_bytes(into, text.encode(), replace=False)
        return text


@CTX_EXPORT.command()
def _command(
    terminal: Terminal,
    name: OptionalName = None,
    everything: Annotated[
        bool, Flag("--all", "Export every context.", not_with="--context")
    ] = False,
    include_credentials: Annotated[
        bool, Flag("--include-credentials", "Keep secrets that are in plain text.")
    ] = False,
    file: Annotated[str | None, Flag("--output", "Write to this new file.", metavar="FILE")] = None,
) -> None:
    """Print contexts as YAML for 'ctx import', without their secrets."""
    if everything == (name is not None):
        raise UsageError("give a context's name or --all", suggestion="See: mqgov ctx list")
    path = None if file is None else terminal.invocation.user_file(file)
    into = None if terminal.dry_run else path
    text = export_contexts(terminal.invocation, name, with_secrets=include_credentials, into=into)
    if path is None:
        terminal.out(text.rstrip("\n"))
    elif terminal.dry_run:
        terminal.note(f"This is a preview: {path} was not written.")
    else:
        terminal.note(f"Exported to {path}")

"""`mqgov undo`."""

import click

from mqops.cli.common.flag_rules import not_with
from mqops.cli.mqgov.app import App
from mqops.cli.mqgov.verbs import verb
from mqops.operations.undo.undo import UndoWrite
from mqops.support.errors import UsageError


@verb(
    None,
    "undo",
    "mqgov undo --last --dry-run",
    writes=True,
)
@click.argument("identifier", metavar="[ID]", required=False)
@click.option("--last", is_flag=True, help="The context's newest write that is not undone.")
@not_with("identifier", "--backend")
def undo(app: App, identifier: str | None, last: bool) -> None:
    """Put back what a reset, a group deletion, a config change or an ACL change altered."""
    if (identifier is not None) == last:
        raise UsageError("say which write to undo", suggestion="Give its id, or --last.")
    app.write(UndoWrite(identifier))

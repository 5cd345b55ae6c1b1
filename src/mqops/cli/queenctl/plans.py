"""The commands `plan apply` and `undo`."""

import click

from mqops.cli.queenctl import flags
from mqops.cli.queenctl.admin import run_bench
from mqops.cli.queenctl.app import QueenctlApp
from mqops.cli.queenctl.contexts import use_server_of
from mqops.cli.queenctl.writing import prepare, write
from mqops.engine.environment import Options
from mqops.engine.invocation import Invocation
from mqops.operations.plans.show import load_plan
from mqops.operations.undo.undo import UndoWrite
from mqops.queenctl.bench import CreateBenchQueue
from mqops.queenctl.contexts import ContextChange
from mqops.queenctl.manifests import ApplyManifest
from mqops.support.errors import UsageError

plan = flags.noun("plan", "Apply a plan that --plan-out saved. 'mqgov plan' shows and signs it.")


@plan.command()
@click.argument("file")
@flags.dry_run
def apply(app: QueenctlApp, file: str, dry_run: bool) -> int:
    """Do exactly what a plan says: once, on the same server, if its effect is still the same."""
    saved, request = load_plan(Invocation(Options()), file)
    if isinstance(request, ContextChange):
        use_server_of(app, request.name)
    app.invocation.check_tool(saved.plan.place, "plan", "apply", file)
    if isinstance(request, CreateBenchQueue) and not dry_run:
        run_bench(app, request, prepare(app, request, saved))
        return 0
    labels = request.labels if isinstance(request, ApplyManifest) else ()
    return write(app, request, dry_run, saved, labels=labels)


@flags.command(plannable=True)
@click.argument("identifier", metavar="[ID]", required=False)
@click.option("--last", is_flag=True, help="The server's newest write that is not undone.")
@flags.dry_run
def undo(app: QueenctlApp, identifier: str | None, last: bool, dry_run: bool) -> int:
    """Put back a queue's settings, a moved or deleted group's positions, or maintenance."""
    if (identifier is not None) == last:
        raise UsageError("say which write to undo", suggestion="Give its id, or --last.")
    return write(app, UndoWrite(identifier), dry_run)

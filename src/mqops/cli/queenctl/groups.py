"""The commands `cg`, `lag` and `replay`."""

import click

from mqops.cli.queenctl import flags
from mqops.cli.queenctl.app import QueenctlApp
from mqops.cli.queenctl.flags import COUNT, DELETE, DESCRIBE, LIST, NAME
from mqops.cli.queenctl.formats import TableColumn, age, seconds
from mqops.cli.queenctl.writing import require_yes, write
from mqops.queenctl import group_reads, values
from mqops.queenctl.group_writes import DeleteCursors, SeekGroup
from mqops.queenctl.maintenance import RefreshStats

_GROUPS = (
    TableColumn("CG", "name"),
    TableColumn("QUEUE", "queueName"),
    TableColumn("MESSAGES", "totalLag"),
    TableColumn("LAG", "maxTimeLag", spell=seconds),
    TableColumn("CONFLATION", "conflation"),
    TableColumn("PARTITIONS", "members", wide=True),
    TableColumn("SUBSCRIBED", "subscriptionCreatedAt", wide=True, spell=age),
)

_to = click.option("--to", required=True, metavar="TIME", help=f"Where to: {flags.TIME_HELP}")

cg = flags.noun("cg", "Inspect, move and delete consumer groups.", LIST | DESCRIBE | DELETE)


@cg.command("list")
def list_groups(app: QueenctlApp) -> None:
    """List each group on each queue, with its lag."""
    app.show(group_reads.list_groups(app.client), _GROUPS)


@cg.command()
@click.option("--min-seconds", type=COUNT, default=0, help="Only what is further behind than this.")
def lag(app: QueenctlApp, min_seconds: int) -> None:
    """Show how far each consumer group is behind."""
    if min_seconds:
        app.show(group_reads.lagging(app.client, min_seconds), _GROUPS)
    else:
        app.show(group_reads.list_groups(app.client), _GROUPS)


@cg.command()
@click.argument("group", type=NAME)
def describe(app: QueenctlApp, group: str) -> None:
    """Show a group's cursors, by queue and partition."""
    app.show(group_reads.describe_group(app.client, group))


@cg.command(plannable=True)
@click.argument("group", type=NAME)
@click.argument("queue", type=NAME)
@_to
@flags.dry_run
def seek(app: QueenctlApp, group: str, queue: str, to: str, dry_run: bool) -> None:
    """Move a group to a time, on every partition of a queue."""
    request = SeekGroup(group, queue, values.seek_time(to))
    write(app, request, dry_run, line=f"seek cg={group} queue={queue} to={to}")


@flags.command(plannable=True)
@click.argument("queue", type=NAME)
@click.option("--cg", "group", type=NAME, required=True, help="The consumer group to move.")
@_to
@flags.dry_run
def replay(app: QueenctlApp, queue: str, group: str, to: str, dry_run: bool) -> None:
    """Move a group so that its next pop starts at a time.

    \b
    Example, which first counts what would be replayed and skipped:
      queenctl replay orders --cg billing --to '15m ago' --dry-run
    """
    request = SeekGroup(group, queue, values.seek_time(to))
    write(app, request, dry_run, line=f"replayed cg={group} queue={queue} to={to}")


@cg.command(plannable=True)
@click.argument("group", type=NAME)
@click.option("--queue", type=NAME, help="Only on this queue.")
@click.option("--metadata", is_flag=True, help="Also forget where it subscribed.")
def delete(app: QueenctlApp, group: str, queue: str | None, metadata: bool) -> None:
    """Delete a group's cursors. Needs --yes."""
    require_yes(app, f"delete group {group!r}")
    write(app, DeleteCursors(group, queue, metadata))


@cg.command("refresh-stats", plannable=True)
def refresh_stats(app: QueenctlApp) -> None:
    """Make the broker count again now."""
    write(app, RefreshStats())

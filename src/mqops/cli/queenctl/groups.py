"""The commands `cg`, `lag` and `replay`."""

import click

from mqops.cli.queenctl import flags
from mqops.cli.queenctl.flags import COUNT, DELETE, DESCRIBE, LIST, NAME
from mqops.cli.queenctl.formats import Column, age, seconds
from mqops.cli.queenctl.session import Session
from mqops.cli.queenctl.writing import require_yes, write
from mqops.queenctl import lag as lags
from mqops.queenctl import values
from mqops.queenctl.maintenance import RefreshStats
from mqops.queenctl.seeking import DeleteCursors, SeekGroup

_GROUPS = (
    Column("CG", "name"),
    Column("QUEUE", "queueName"),
    Column("MESSAGES", "totalLag"),
    Column("LAG", "maxTimeLag", spell=seconds),
    Column("CONFLATION", "conflation"),
    Column("PARTITIONS", "members", wide=True),
    Column("SUBSCRIBED", "subscriptionCreatedAt", wide=True, spell=age),
)

_to = click.option("--to", required=True, metavar="TIME", help=f"Where to: {flags.TIME_HELP}")

cg = flags.noun("cg", "Inspect, move and delete consumer groups.", LIST | DESCRIBE | DELETE)


@cg.command("list")
@click.pass_obj
def list_groups(session: Session) -> None:
    """List each group on each queue, with its lag."""
    session.show(lags.list_groups(session.client), _GROUPS)


@cg.command()
@click.option("--min-seconds", type=COUNT, default=0, help="Only what is further behind than this.")
@click.pass_obj
def lag(session: Session, min_seconds: int) -> None:
    """Show how far each consumer group is behind."""
    client = session.client
    report = lags.lagging(client, min_seconds) if min_seconds else lags.list_groups(client)
    session.show(report, _GROUPS)


@cg.command()
@click.argument("group", type=NAME)
@click.pass_obj
def describe(session: Session, group: str) -> None:
    """Show a group's cursors, by queue and partition."""
    session.show(lags.describe_group(session.client, group))


@cg.command()
@click.argument("group", type=NAME)
@click.argument("queue", type=NAME)
@_to
@flags.dry_run
@click.pass_obj
@flags.plannable
def seek(session: Session, group: str, queue: str, to: str, dry_run: bool) -> None:
    """Move a group to a time, on every partition of a queue."""
    request = SeekGroup(group, queue, values.seek_time(to))
    write(session, request, dry_run, line=f"seek cg={group} queue={queue} to={to}")


@click.command()
@click.argument("queue", type=NAME)
@click.option("--cg", "group", type=NAME, required=True, help="The consumer group to move.")
@_to
@flags.dry_run
@click.pass_obj
@flags.plannable
def replay(session: Session, queue: str, group: str, to: str, dry_run: bool) -> None:
    """Move a group so that its next pop starts at a time.

    \b
    Example, which first counts what would be replayed and skipped:
      queenctl replay orders --cg billing --to '15m ago' --dry-run
    """
    request = SeekGroup(group, queue, values.seek_time(to))
    write(session, request, dry_run, line=f"replayed cg={group} queue={queue} to={to}")


@cg.command()
@click.argument("group", type=NAME)
@click.option("--queue", type=NAME, help="Only on this queue.")
@click.option("--metadata", is_flag=True, help="Also forget where it subscribed.")
@click.pass_obj
@flags.plannable
def delete(session: Session, group: str, queue: str | None, metadata: bool) -> None:
    """Delete a group's cursors. Needs --yes."""
    require_yes(session, f"delete group {group!r}")
    write(session, DeleteCursors(group, queue, metadata))


@cg.command("refresh-stats")
@click.pass_obj
@flags.plannable
def refresh_stats(session: Session) -> None:
    """Make the broker count again now."""
    write(session, RefreshStats())

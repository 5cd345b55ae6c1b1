"""The commands `messages`, `dlq` and `traces`."""

from collections.abc import Callable, Sequence
from datetime import datetime
from typing import TypedDict, Unpack

import click

from mqops.cli.common.values import Parsed
from mqops.cli.queenctl import flags
from mqops.cli.queenctl.flags import DELETE, LIST, NAME, OPTIONAL_NAME, SINCE, UNTIL, Command
from mqops.cli.queenctl.formats import Column, age, joined
from mqops.cli.queenctl.session import NOTHING_TO_DO, Session
from mqops.cli.queenctl.writing import preview, require_yes, write
from mqops.queenctl import browsing, inventory
from mqops.queenctl import dlq as letters
from mqops.queenctl.reports import Report

_WHERE = (
    Column("TX", "transactionId"),
    Column("QUEUE", "queue"),
    Column("PARTITION", "partition"),
)
_MESSAGES = (
    *_WHERE,
    Column("STATUS", "status"),
    Column("RETRIES", "retryCount"),
    Column("CREATED", "createdAt", spell=age),
    Column("PARTITIONID", "partitionId", wide=True),
    Column("PRODUCER", "producerSub", wide=True),
)
_DEAD_LETTERS = (
    *_WHERE,
    Column("CG", "consumerGroup"),
    Column("RETRIES", "retryCount"),
    Column("ERROR", "errorMessage"),
    Column("FAILED-AT", "failedAt", wide=True, spell=age),
    Column("PARTITIONID", "partitionId", wide=True),
)
_EVENT = (Column("AT", "created_at", spell=age), Column("EVENT", "event_type"))
_MESSAGE_TRACES = (*_EVENT, Column("TRACE", "trace_names", spell=joined), Column("DATA", "data"))
_NAMED_TRACES = (
    *_EVENT,
    Column("TX", "transaction_id"),
    Column("PARTITION", "partition_name"),
    Column("DATA", "data"),
)
_TRACE_NAMES = (
    Column("NAME", "trace_name"),
    Column("EVENTS", "trace_count"),
    Column("FIRST", "first_seen", spell=age),
    Column("LAST", "last_seen", spell=age),
)

messages = flags.noun(
    "messages",
    "Look at stored messages without leasing them.",
    LIST | DELETE | {"describe": "get", "show": "get"},
)
dlq = flags.noun(
    "dlq",
    "List, retry and drain dead letters.",
    LIST | {"get": "describe", "requeue": "retry", "replay": "retry"},
)
traces = flags.noun("traces", "Read trace events.", {"list": "names", "ls": "names"})


class _Scope(TypedDict):
    queue: str | None
    partition: str | None
    group: str | None
    limit: int
    offset: int


def _scope_flags(kind: Parsed) -> Callable[[Command], Command]:
    return flags.together(
        click.option("--queue", type=kind, help="Only of this queue."),
        click.option("--partition", type=kind, help="Only of this partition."),
        click.option("--cg", "group", type=kind, help="Only of this consumer group."),
    )


def _failure_times(since: Parsed, until: Parsed) -> Callable[[Command], Command]:
    return flags.together(
        click.option("--from", "since", type=since, help="Only what failed since then."),
        click.option("--to", "until", type=until, help="Only what failed until then."),
    )


def _show_list(
    session: Session, report: Report, queue: str | None, columns: Sequence[Column]
) -> None:
    if not report.rows:
        session.warn(*inventory.if_missing(session.client, queue))
    session.show(report, columns)


@messages.command("list")
@_scope_flags(OPTIONAL_NAME)
@click.option(
    "--status",
    type=Parsed("status", browsing.message_status),
    help="pending, processing, completed or failed; with --cg, as that group sees it.",
)
@flags.paging(100)
@click.pass_obj
def list_messages(session: Session, status: str | None, **scope: Unpack[_Scope]) -> None:
    """List the messages of the last hour, newest first."""
    wanted = browsing.MessageFilter(status=status, **scope)
    _show_list(session, browsing.list_messages(session.client, wanted), wanted.queue, _MESSAGES)


@messages.command()
@flags.address
@click.pass_obj
def get(session: Session, partition_id: str, transaction_id: str) -> None:
    """Show one message with its payload."""
    session.show(browsing.describe_message(session.client, partition_id, transaction_id))


@messages.command()
@flags.address
@click.pass_obj
@flags.plannable
def delete(session: Session, partition_id: str, transaction_id: str) -> None:
    """Delete a message's dead letters, those of every group. Needs --yes."""
    require_yes(session, f"delete message {transaction_id!r}")
    write(session, letters.DeleteMessage(partition_id, transaction_id))


@messages.command("traces")
@flags.address
@click.pass_obj
def message_traces(session: Session, partition_id: str, transaction_id: str) -> None:
    """Show the events that were recorded for one message."""
    report = browsing.message_traces(session.client, partition_id, transaction_id)
    session.show(report, _MESSAGE_TRACES)


@dlq.command("list")
@_scope_flags(OPTIONAL_NAME)
@_failure_times(SINCE, UNTIL)
@flags.paging(0, f"Rows to show; 0 is {letters.DEFAULT_LIST}.")
@click.pass_obj
def list_dead_letters(
    session: Session, since: datetime | None, until: datetime | None, **scope: Unpack[_Scope]
) -> None:
    """List dead letters, newest first."""
    wanted = letters.DlqFilter(since=since, until=until, **scope)
    report = letters.list_dead_letters(session.client, wanted)
    _show_list(session, report, wanted.queue, _DEAD_LETTERS)


dlq.add_command(get, "describe")


@dlq.command()
@flags.address
@flags.dry_run
@click.pass_obj
@flags.plannable
def retry(session: Session, partition_id: str, transaction_id: str, dry_run: bool) -> None:
    """Move one dead letter to the tail of its partition. Needs --yes or --dry-run."""
    if not dry_run:
        require_yes(session, "replay a dead letter", "--yes, or --dry-run to see it first")
    write(session, letters.RetryDeadLetter(partition_id, transaction_id), dry_run)


@dlq.command()
@_scope_flags(NAME)
@_failure_times(flags.never_empty(SINCE), flags.never_empty(UNTIL))
@flags.paging(0, f"Rows to read at a time, not a cap; 0 is {letters.DRAIN_PAGE}.")
@flags.dry_run
@click.pass_obj
@flags.plannable
def drain(
    session: Session,
    since: datetime | None,
    until: datetime | None,
    dry_run: bool,
    **scope: Unpack[_Scope],
) -> int:
    """Delete every dead letter that matches. Needs --yes or --dry-run.

    \b
    Example:
      queenctl dlq drain --queue orders --to '7d ago' --dry-run
    """
    if not dry_run:
        require_yes(session, "drain dead letters", "--yes, or --dry-run to list them first")
    request = letters.DrainDeadLetters(letters.DlqFilter(since=since, until=until, **scope))
    if not request.has_matches(session.client):
        return NOTHING_TO_DO
    if not dry_run:
        return write(session, request)
    shown = preview(session, request, list_rows=True)
    if not session.wants_data:
        session.say(f"processed={shown['count']} errors={shown['kept']}")
    return 0


@traces.command()
@flags.paging(100)
@click.pass_obj
def names(session: Session, limit: int, offset: int) -> None:
    """List trace names."""
    session.show(browsing.trace_names(session.client, limit, offset), _TRACE_NAMES)


@traces.command("by-name")
@click.argument("name", type=NAME)
@flags.paging(100)
@click.pass_obj
def by_name(session: Session, name: str, limit: int, offset: int) -> None:
    """Show the events of one trace."""
    session.show(browsing.traces_by_name(session.client, name, limit, offset), _NAMED_TRACES)


traces.add_command(message_traces, "by-message")

"""The commands `messages`, `dlq` and `traces`."""

from collections.abc import Sequence
from datetime import datetime
from typing import TypedDict, Unpack

import click

from mqops.brokers.queen.messages import description
from mqops.cli.common.flag_types import ParsedType
from mqops.cli.queenctl import flags
from mqops.cli.queenctl.app import NOTHING_TO_DO, QueenctlApp
from mqops.cli.queenctl.flags import DELETE, LIST, NAME, OPTIONAL_NAME, SINCE, UNTIL
from mqops.cli.queenctl.formats import TableColumn, age, joined, key_columns
from mqops.cli.queenctl.writing import preview, require_yes, write
from mqops.queenctl import dead_letters as letters
from mqops.queenctl import message_reads, queue_reads
from mqops.queenctl.output import CommandOutput

_WHERE = (TableColumn("TX", "transactionId"), *key_columns("queue partition"))
_MESSAGES = (
    *_WHERE,
    TableColumn("STATUS", "status"),
    TableColumn("RETRIES", "retryCount"),
    TableColumn("CREATED", "createdAt", spell=age),
    TableColumn("PARTITIONID", "partitionId", wide=True),
    TableColumn("PRODUCER", "producerSub", wide=True),
)
_DEAD_LETTERS = (
    *_WHERE,
    TableColumn("CG", "consumerGroup"),
    TableColumn("RETRIES", "retryCount"),
    TableColumn("ERROR", "errorMessage"),
    TableColumn("FAILED-AT", "failedAt", wide=True, spell=age),
    TableColumn("PARTITIONID", "partitionId", wide=True),
)
_EVENT = (TableColumn("AT", "created_at", spell=age), TableColumn("EVENT", "event_type"))
_DATA = TableColumn("DATA", "data")
_MESSAGE_TRACES = (*_EVENT, TableColumn("TRACE", "trace_names", spell=joined), _DATA)
_ORIGIN = (TableColumn("TX", "transaction_id"), TableColumn("PARTITION", "partition_name"))
_NAMED_TRACES = (*_EVENT, *_ORIGIN, _DATA)
_TRACE_NAMES = (
    TableColumn("NAME", "trace_name"),
    TableColumn("EVENTS", "trace_count"),
    TableColumn("FIRST", "first_seen", spell=age),
    TableColumn("LAST", "last_seen", spell=age),
)

_GET = {"describe": "get", "show": "get"}
_RETRY = {"requeue": "retry", "replay": "retry"}

messages = flags.noun(
    "messages", "Look at stored messages without leasing them.", LIST | DELETE | _GET
)
dlq = flags.noun("dlq", "List, retry and drain dead letters.", LIST | _RETRY | {"get": "describe"})
traces = flags.noun("traces", "Read trace events.", {"list": "names", "ls": "names"})


class _Scope(TypedDict):
    queue: str | None
    partition: str | None
    group: str | None
    limit: int
    offset: int


class _DlqScope(_Scope):
    since: datetime | None
    until: datetime | None


def _scope_flags(kind: ParsedType) -> flags.Decorator:
    return flags.combine(
        click.option("--queue", type=kind, help="Only of this queue."),
        click.option("--partition", type=kind, help="Only of this partition."),
        click.option("--cg", "group", type=kind, help="Only of this consumer group."),
    )


def _failure_times(since: ParsedType, until: ParsedType) -> flags.Decorator:
    return flags.combine(
        click.option("--from", "since", type=since, help="Only what failed since then."),
        click.option("--to", "until", type=until, help="Only what failed until then."),
    )


def _show_list(
    app: QueenctlApp, report: CommandOutput, queue: str | None, columns: Sequence[TableColumn]
) -> None:
    if not report.rows:
        app.warn(*queue_reads.missing_queue_warning(app.client, queue))
    app.show(report, columns)


@messages.command("list")
@_scope_flags(OPTIONAL_NAME)
@click.option(
    "--status",
    type=ParsedType("status", message_reads.message_status),
    help="pending, processing, completed or failed; with --cg, as that group sees it.",
)
@flags.paging(100)
def list_messages(app: QueenctlApp, status: str | None, **scope: Unpack[_Scope]) -> None:
    """List the messages of the last hour, newest first."""
    wanted = message_reads.MessageFilter(status=status, **scope)
    _show_list(app, message_reads.list_messages(app.client, wanted), wanted.queue, _MESSAGES)


@messages.command()
@flags.address
def get(app: QueenctlApp, partition_id: str, transaction_id: str) -> None:
    """Show one message with its payload."""
    app.show(CommandOutput.of(description(app.client, partition_id, transaction_id)))


@messages.command(plannable=True)
@flags.address
def delete(app: QueenctlApp, partition_id: str, transaction_id: str) -> None:
    """Delete a message's dead letters, those of every group. Needs --yes."""
    require_yes(app, f"delete message {transaction_id!r}")
    write(app, letters.DeleteMessage(partition_id, transaction_id))


@messages.command("traces")
@flags.address
def message_traces(app: QueenctlApp, partition_id: str, transaction_id: str) -> None:
    """Show the events that were recorded for one message."""
    report = message_reads.message_traces(app.client, partition_id, transaction_id)
    app.show(report, _MESSAGE_TRACES)


@dlq.command("list")
@_scope_flags(OPTIONAL_NAME)
@_failure_times(SINCE, UNTIL)
@flags.paging(0, f"Rows to show; 0 is {letters.DEFAULT_LIST}.")
def list_dead_letters(app: QueenctlApp, **scope: Unpack[_DlqScope]) -> None:
    """List dead letters, newest first."""
    wanted = letters.DlqFilter(**scope)
    report = letters.list_dead_letters(app.client, wanted)
    _show_list(app, report, wanted.queue, _DEAD_LETTERS)


dlq.add_command(get, "describe")


@dlq.command(plannable=True)
@flags.address
@flags.dry_run
def retry(app: QueenctlApp, partition_id: str, transaction_id: str, dry_run: bool) -> None:
    """Move one dead letter to the tail of its partition. Needs --yes or --dry-run."""
    if not dry_run:
        require_yes(app, "replay a dead letter", "--yes, or --dry-run to see it first")
    write(app, letters.RetryDeadLetter(partition_id, transaction_id), dry_run)


@dlq.command(plannable=True)
@_scope_flags(NAME)
@_failure_times(flags.never_empty(SINCE), flags.never_empty(UNTIL))
@flags.paging(0, f"Rows to read at a time, not a cap; 0 is {letters.DRAIN_PAGE}.")
@flags.dry_run
def drain(app: QueenctlApp, dry_run: bool, **scope: Unpack[_DlqScope]) -> int:
    """Delete every dead letter that matches. Needs --yes or --dry-run.

    \b
    Example:
      queenctl dlq drain --queue orders --to '7d ago' --dry-run
    """
    if not dry_run:
        require_yes(app, "drain dead letters", "--yes, or --dry-run to list them first")
    request = letters.DrainDeadLetters(letters.DlqFilter(**scope))
    if not request.has_matches(app.client):
        return NOTHING_TO_DO
    if not dry_run:
        return write(app, request)
    shown = preview(app, request, list_rows=True)
    if not app.wants_data:
        app.say(f"processed={shown['count']} errors={shown['kept']}")
    return 0


@traces.command()
@flags.paging(100)
def names(app: QueenctlApp, limit: int, offset: int) -> None:
    """List trace names."""
    app.show(message_reads.trace_names(app.client, limit, offset), _TRACE_NAMES)


@traces.command("by-name")
@click.argument("name", type=NAME)
@flags.paging(100)
def by_name(app: QueenctlApp, name: str, limit: int, offset: int) -> None:
    """Show the events of one trace."""
    app.show(message_reads.traces_by_name(app.client, name, limit, offset), _NAMED_TRACES)


traces.add_command(message_traces, "by-message")

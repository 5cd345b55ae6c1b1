"""Listing, draining and retrying dead letters.

The broker filters by queue and group only, so the other filters are applied here. A drain lists
everything before it deletes anything, and deletes just what it listed.
"""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from functools import partial
from itertools import islice

import msgspec

from mqops.brokers.model import Message, Topic
from mqops.brokers.queen import dead_letters, maintenance, messages
from mqops.brokers.queen.client import QueenClient
from mqops.brokers.queen.dead_letter_moves import DeadLetterMove
from mqops.brokers.queen.exact_reads import LONG_NUMBERS
from mqops.engine.invocation import Invocation
from mqops.engine.plan import Plan, Request
from mqops.governance.risk import R3, Action
from mqops.operations.dlq.purge import DLQ_PURGE
from mqops.operations.shared import safe_copy
from mqops.queenctl import values
from mqops.queenctl.output import CommandOutput, Row, lookup, warning_for_rest
from mqops.queenctl.planning import PlanDraft, WriteResult
from mqops.queenctl.server import QueenServer, server_of
from mqops.support.errors import BackendError, NetworkError, NotSupportedError
from mqops.support.partial_writes import PartialWrite
from mqops.support.text import plural
from mqops.support.times import format_instant

DLQ_RETRY = Action("queenctl dlq retry", R3, event="mq.dlq")
DEFAULT_LIST = 100
DRAIN_PAGE = 200


class DlqFilter(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    queue: str | None = None
    group: str | None = None
    partition: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    limit: int = 0
    offset: int = 0

    def __post_init__(self) -> None:
        values.require_in_order(self.since, self.until)

    def takes(self, row: dead_letters.DeadLetterRow) -> bool:
        return (
            self.queue in (None, row.queue)
            and self.group in (None, row.consumer_group)
            and self.partition in (None, row.partition)
            and (self.since is None or row.failed_at >= self.since)
            and (self.until is None or row.failed_at <= self.until)
        )


def list_dead_letters(client: QueenClient, wanted: DlqFilter) -> CommandOutput:
    limit = wanted.limit or DEFAULT_LIST
    listed = dead_letters.listed(client, wanted.queue, wanted.group)
    matches = (text for row, text in listed if wanted.takes(row))
    texts = islice(matches, wanted.offset, wanted.offset + limit)
    rows: list[Row] = [msgspec.json.decode(text) for text in texts]
    paging = {"limit": limit, "offset": wanted.offset}
    body = {"messages": rows, "pagination": paging, "total": len(rows)}
    return CommandOutput(body, rows, warnings=warning_for_rest(matches))


class DrainDeadLetters(Request, frozen=True, tag="queenctl dlq drain"):
    """Deletes the dead letters that match.

    The filter's `limit` is the size of a page here, and its `offset` spares the newest matches.
    """

    filter: DlqFilter

    def subject(self) -> tuple[Action, str]:
        return DLQ_PURGE, self.filter.queue or ""

    def has_matches(self, client: QueenClient) -> bool:
        matches = filter(self.filter.takes, self._listed(client))
        return any(islice(matches, self.filter.offset, None))

    def _listed(self, client: QueenClient) -> Iterator[dead_letters.DeadLetterRow]:
        page_size = self.filter.limit or DRAIN_PAGE
        listed = dead_letters.listed(client, self.filter.queue, page_size=page_size)
        return (msgspec.structs.replace(row, data=msgspec.Raw()) for row, _ in listed)

    def plan(self, invocation: Invocation) -> Plan:
        server, wanted = server_of(invocation), self.filter
        everything = list(self._listed(server.client))
        selected = [row for row in everything if wanted.takes(row)][wanted.offset :]
        removal = dead_letters.select_removable(selected, everything)
        rows, kept = removal.rows, len(removal.shared)

        def apply() -> WriteResult:
            removed = dead_letters.delete_all(server.client, removal)
            return WriteResult(f"processed={removed} errors={kept}", incomplete=kept > 0)

        summary = f"delete {plural(len(rows), 'dead letter')}"
        queues = sorted({row.queue for row in rows})
        draft = PlanDraft(server, self, summary, queues, wanted.group, counts_messages=True)
        draft.impact = {"count": len(rows), "kept": kept, "rows": list(map(_identity, rows))}
        draft.warnings += removal.warnings
        draft.confirmation = f"this deletes {plural(len(rows), 'dead letter')} for good"
        return draft.plan(apply)


class DeleteMessage(Request, frozen=True, tag="queenctl messages delete"):
    """Deletes a message's dead letters, those of every group."""

    partition_id: str
    transaction_id: str

    def subject(self) -> tuple[Action, str]:
        return DLQ_PURGE, ""

    def plan(self, invocation: Invocation) -> Plan:
        server, address = server_of(invocation), (self.partition_id, self.transaction_id)
        client = server.client
        try:
            rows, unlisted = dead_letters.at_address(client, address), False
        except dead_letters.UnlistableError:  # deleting the letter at fault is the only cure
            rows, unlisted = [], True
        queue = rows[0].queue if rows else None
        if unlisted or client.release.deletes_live_messages:
            queue = queue or messages.queue_of(client, *address)
        if queue is None:
            error = dead_letters.no_dead_letter(address)
            error.suggestion = "This broker can delete dead letters only, never a stored message."
            raise error
        draft = PlanDraft(server, self, f"delete {address[1]} from {queue}", [queue], state=address)
        draft.impact = {
            "count": None if unlisted else len(rows),
            "rows": list(map(_identity, rows)),
        }
        draft.confirmation = f"this deletes message {address[1]!r} of queue {queue!r}"
        draft.confirmation += _for_groups(rows)
        return draft.plan_call(lambda: dead_letters.delete(client, address), "deleted")


class RetryDeadLetter(Request, frozen=True, tag="queenctl dlq retry"):
    """Moves a dead letter to the tail of its partition."""

    partition_id: str
    transaction_id: str

    def subject(self) -> tuple[Action, str]:
        return DLQ_RETRY, ""

    def plan(self, invocation: Invocation) -> Plan:
        server, address = server_of(invocation), (self.partition_id, self.transaction_id)
        client = server.client
        if client.release.deletes_live_messages:
            raise NotSupportedError(f"Queen {client.release.label} cannot replay a dead letter")
        rows = dead_letters.at_address(client, address)
        if not rows:
            raise dead_letters.no_dead_letter(address)
        by_broker = client.release.moves_dead_letters
        moved = rows[:1] if by_broker else rows
        queue, partition = rows[0].queue, rows[0].partition
        _check_move(server, queue, moved)
        move = _move_by_broker if by_broker else _move_by_copy
        summary = f"replay {address[1]} to the tail of queue={queue} partition={partition}"
        draft = PlanDraft(server, self, summary, [queue])
        draft.impact = {"count": len(moved), "rows": list(map(_identity, moved))}
        draft.details.append(f"remove its dead letter{_for_groups(moved)}")
        draft.details.append("every group will get the copy")
        if not by_broker and any(row.may_be_rounded for row in moved):
            draft.warnings.append(LONG_NUMBERS)
        draft.confirmation = (
            f"this appends a message to queue {queue!r} and removes its dead letter"
        )
        return draft.plan(lambda: WriteResult(report=move(server, rows)))


def _check_move(server: QueenServer, queue: str, rows: list[dead_letters.DeadLetterRow]) -> None:
    """Raises unless these dead letters may be removed once their copies are in the queue."""
    forecast = safe_copy.CapacityForecast(server, Topic(queue, None))
    for row in rows:
        forecast.add(Message(body=bytes(row.data), partition=row.partition))
    if blockers := (server.unknown_features.block_removal([queue]) + forecast.for_move()).blockers:
        raise BackendError(
            f"queue {queue!r} cannot safely take the copy, so the dead letter stays",
            cause="; ".join(blockers),
            suggestion="Change that setting, or push the payload yourself.",
        )


def _move_by_copy(server: QueenServer, rows: list[dead_letters.DeadLetterRow]) -> CommandOutput:
    """Pushes a copy and then deletes. The report has the shape of later brokers' answer."""
    client = server.client
    maintenance.refuse_while_spooling(client)
    newest = rows[0]
    replay = DeadLetterMove(client, newest.queue, [rows])
    list(replay.run(partial(safe_copy.copy_safely, server, server.topic(newest.queue))))
    server.take_warnings()  # they are about offsets, which queenctl does not show
    copy, status = next(iter(replay.statuses.items()))
    answer = {
        "success": True,
        "result": "moved" if status == "queued" else "duplicate",
        "queue": newest.queue,
        "partition": newest.partition,
        "consumerGroup": newest.consumer_group,
        "dlqId": copy.removeprefix("dlq:"),
        "originalTransactionId": newest.transaction_id,
        "replayedAs": {"transaction_id": copy, "status": status},
        "dlqRowRemoved": True,
    }
    again = "an earlier run had stored the copy, so only the dead letter was removed"
    return CommandOutput(answer, warnings=(again,) if status == "duplicate" else ())


def _move_by_broker(server: QueenServer, rows: list[dead_letters.DeadLetterRow]) -> CommandOutput:
    advice = "Look with `queenctl dlq list` before repeating it: if the row is gone, it moved."
    in_doubt = PartialWrite(
        "the outcome of the replay is unknown", attempted=["the move"], suggestion=advice
    )
    with in_doubt:
        # Releases differ in which of several rows they take at an address.
        reply = dead_letters.replay(server.client, rows[0], by_id=len(rows) > 1)
    answer = reply.parse(dict[str, object])
    if reply.status == 500 or answer.get("success") is False:
        error_text = str(answer.get("error"))
        if answer.get("dlqRowRemoved", False) is None:
            in_doubt.raise_for(NetworkError(error_text))
        raise BackendError("nothing was moved, and the row stays", cause=error_text)
    if answer.get("dlqRowRemoved") is False:
        offset = lookup(answer, "replayedAs.offset")
        duplicate = (
            f"duplicate: the queue has this replay at offset {offset} already, so nothing was "
            "written and the row stays. Replay it elsewhere, or delete it"
        )
        return replace(CommandOutput.of(reply), warnings=(duplicate,))
    return CommandOutput.of(reply)


def _for_groups(rows: list[dead_letters.DeadLetterRow]) -> str:
    names = sorted({row.consumer_group for row in rows if row.consumer_group})
    return f" for {', '.join(names)}" if names else ""


def _identity(row: dead_letters.DeadLetterRow) -> Row:
    return {
        "id": row.id,
        "transactionId": row.transaction_id,
        "partitionId": row.partition_id,
        "queue": row.queue,
        "partition": row.partition,
        "consumerGroup": row.consumer_group,
        "failedAt": format_instant(row.failed_at),
    }

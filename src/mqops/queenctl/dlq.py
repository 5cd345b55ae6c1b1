"""Listing, draining and retrying dead letters.

The broker filters by queue and group only, so the other filters are applied here. A drain lists
everything before it deletes anything, and deletes just what it listed.
"""

from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from itertools import islice

import msgspec

from mqops.brokers.model import Message
from mqops.brokers.queen import dead_letters, maintenance, messages
from mqops.brokers.queen.client import Client
from mqops.brokers.queen.dead_letters import Address, DeadLetter
from mqops.brokers.queen.originals import LONG_NUMBERS
from mqops.brokers.queen.replaying import Replay
from mqops.queenctl import values
from mqops.queenctl.changes import Change
from mqops.queenctl.reports import Report, Row, lookup, note_rest
from mqops.queenctl.rules import Rules
from mqops.support.errors import (
    BackendError,
    MqopsError,
    NetworkError,
    NotSupportedError,
    PartialFailureError,
)
from mqops.support.text import plural
from mqops.support.times import format_instant

DEFAULT_LIST = 100
DRAIN_PAGE = 200

_LOOK_FIRST = "Look with `queenctl dlq list` before repeating it: if the row is gone, it moved."


@dataclass(frozen=True)
class DlqFilter:
    queue: str | None = None
    group: str | None = None
    partition: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    limit: int = 0
    offset: int = 0

    def __post_init__(self) -> None:
        values.require_in_order(self.since, self.until)

    def takes(self, row: DeadLetter) -> bool:
        return (
            self.queue in (None, row.queue)
            and self.group in (None, row.consumer_group)
            and self.partition in (None, row.partition)
            and (self.since is None or row.failed_at >= self.since)
            and (self.until is None or row.failed_at <= self.until)
        )


@dataclass(frozen=True)
class Drain:
    change: Change[int]
    rows: list[Row]
    # Matches that cannot go without taking along a row that did not match.
    shared: int


def list_dead_letters(client: Client, wanted: DlqFilter) -> Report:
    limit = wanted.limit or DEFAULT_LIST
    listed = dead_letters.listed(client, wanted.queue, wanted.group)
    matches = (text for row, text in listed if wanted.takes(row))
    texts = islice(matches, wanted.offset, wanted.offset + limit)
    rows: list[Row] = [msgspec.json.decode(text) for text in texts]
    paging = {"limit": limit, "offset": wanted.offset}
    body = {"messages": rows, "pagination": paging, "total": len(rows)}
    return Report(body, rows, warnings=note_rest(matches))


def plan_drain(client: Client, wanted: DlqFilter) -> Drain:
    """`limit` is the size of a page here, and `offset` spares that many of the newest matches."""
    listed = dead_letters.listed(client, wanted.queue, page_size=wanted.limit or DRAIN_PAGE)
    everything = [msgspec.structs.replace(row, data=msgspec.Raw()) for row, _ in listed]
    selected = [row for row in everything if wanted.takes(row)][wanted.offset :]
    removal = dead_letters.removal(selected, everything)
    doomed = removal.rows
    rows = [_identity(row) for row in doomed]
    change = Change(
        "dlq purge",
        f"delete {plural(len(doomed), 'dead letter')}",
        lambda: dead_letters.delete_all(client, removal),
        queues=tuple(sorted({row.queue for row in doomed})),
        group=wanted.group,
        impact={"count": len(doomed), "kept": len(removal.shared), "rows": rows},
        warnings=(dead_letters.shared_warning(removal),) if removal.shared else (),
        consent=f"this deletes {plural(len(doomed), 'dead letter')} for good",
        again=lambda: plan_drain(client, wanted).change,
    )
    return Drain(Rules(client).doubted(change), rows, len(removal.shared))


def plan_delete_message(client: Client, address: Address) -> Change[None]:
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
    return Change(
        "dlq purge",
        f"delete {address[1]} from {queue}",
        lambda: dead_letters.delete(client, address),
        queues=(queue,),
        impact={"count": None if unlisted else len(rows), "rows": [_identity(row) for row in rows]},
        consent=f"this deletes message {address[1]!r} of queue {queue!r}{_for_groups(rows)}",
        again=lambda: plan_delete_message(client, address),
    )


def plan_retry(client: Client, address: Address) -> Change[Report]:
    if client.release.deletes_live_messages:
        raise NotSupportedError(f"Queen {client.release.label} cannot replay a dead letter")
    rows = dead_letters.at_address(client, address)
    if not rows:
        raise dead_letters.no_dead_letter(address)
    by_broker = client.release.moves_dead_letters
    moved = rows[:1] if by_broker else rows
    queue, partition = rows[0].queue, rows[0].partition
    rounded = any(row.may_be_rounded for row in moved) and not by_broker
    rules = Rules(client)
    rules.check_move(queue, [Message(body=bytes(row.data), partition=partition) for row in moved])
    return Change(
        "queenctl dlq retry",
        f"replay {address[1]} to the tail of queue={queue} partition={partition}",
        lambda: _move_by_broker(client, rows) if by_broker else _move_by_copy(client, rules, rows),
        queues=(queue,),
        impact={"count": len(moved), "rows": [_identity(row) for row in moved]},
        details=(f"remove its dead letter{_for_groups(moved)}", "every group will get the copy"),
        warnings=(LONG_NUMBERS,) if rounded else (),
        consent=f"this appends a message to queue {queue!r} and removes its dead letter",
        again=lambda: plan_retry(client, address),
    )


def _move_by_copy(client: Client, rules: Rules, rows: list[DeadLetter]) -> Report:
    """In the shape of the later brokers' answer."""
    maintenance.refuse_while_spooling(client)
    newest = rows[0]
    replay = Replay(client, newest.queue, [rows])
    list(replay.run(partial(rules.copy_safely, newest.queue)))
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
    return Report(answer, warnings=(again,) if status == "duplicate" else ())


def _move_by_broker(client: Client, rows: list[DeadLetter]) -> Report:
    try:
        # Releases differ in which of several rows they take at an address.
        reply = dead_letters.replay(client, rows[0], by_id=len(rows) > 1)
    except NetworkError as error:
        raise _unknown_outcome(error) from None
    answer = reply.parse(dict[str, object])
    if reply.status == 500 or answer.get("success") is False:
        error_text = str(answer.get("error"))
        if answer.get("dlqRowRemoved", False) is None:
            raise _unknown_outcome(BackendError(error_text))
        raise BackendError("nothing was moved, and the row stays", cause=error_text)
    if answer.get("dlqRowRemoved") is False:
        offset = lookup(answer, "replayedAs.offset")
        duplicate = (
            f"duplicate: the queue has this replay at offset {offset} already, so nothing was "
            "written and the row stays. Replay it elsewhere, or delete it"
        )
        return replace(Report.of(reply), warnings=(duplicate,))
    return Report.of(reply)


def _unknown_outcome(error: MqopsError) -> PartialFailureError:
    return PartialFailureError(
        "the outcome of the replay is unknown",
        cause=str(error),
        uncertain=["the move"],
        suggestion=_LOOK_FIRST,
    )


def _for_groups(rows: list[DeadLetter]) -> str:
    names = sorted({row.consumer_group for row in rows if row.consumer_group})
    return f" for {', '.join(names)}" if names else ""


def _identity(row: DeadLetter) -> Row:
    return {
        "id": row.id,
        "transactionId": row.transaction_id,
        "partitionId": row.partition_id,
        "queue": row.queue,
        "partition": row.partition,
        "consumerGroup": row.consumer_group,
        "failedAt": format_instant(row.failed_at),
    }

"""Reads of single messages and their traces. None of them leases anything."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

from mqops.brokers.queen import dead_letters, groups, messages
from mqops.brokers.queen.client import QueenClient, api_path
from mqops.queenctl.output import CommandOutput, Row, lookup, more_rows_warning, warning_for_rest
from mqops.support.errors import BackendError, MqopsError, UsageError

STATUSES = ("pending", "processing", "completed", "failed", "dead_letter")

_PAGE = 1000
_MOST_FRUITLESS_PAGES = 12


@dataclass(frozen=True)
class MessageFilter:
    queue: str | None = None
    partition: str | None = None
    status: str | None = None
    group: str | None = None
    limit: int = 100
    offset: int = 0


def message_status(text: str) -> str | None:
    word = text.strip().lower().replace("-", "_")
    if word and word not in STATUSES:
        raise UsageError(f"{text!r} is not a status", suggestion=f"Use {', '.join(STATUSES)}.")
    return "dead_letter" if word == "failed" else word or None


def list_messages(client: QueenClient, wanted: MessageFilter) -> CommandOutput:
    """Lists messages, newest first. With a group: of its queues, each status as it sees it."""
    if wanted.group is None:
        first = _page(client, wanted, wanted.status, wanted.offset, wanted.limit)
        rows = _rows(client, wanted, wanted.status, wanted.offset, first)
        return _cut(first, rows, 0, wanted.limit)
    cursors = groups.cursors(client, wanted.group)
    if not any(wanted.queue in (None, queue) for queue in cursors):
        warning = str(groups.no_group(wanted.group, wanted.queue))
        return CommandOutput({"messages": [], "total": 0}, [], warnings=(warning,))
    letters = dead_letters.listed(client, wanted.queue, wanted.group)
    # By name, since Queen 2 gives a partition another id in each of the two lists.
    dead = {(row.queue, row.partition, row.transaction_id) for row, _ in letters}
    first = _page(client, wanted, None, 0, 0)
    seen = _as_seen_by(cursors, dead, _rows(client, wanted, None, 0, first))
    rows = (row for row in seen if wanted.status in (None, row["status"]))
    return _cut(first, rows, wanted.offset, wanted.limit)


def message_traces(client: QueenClient, partition_id: str, transaction_id: str) -> CommandOutput:
    path = api_path("traces", partition_id, transaction_id)
    return _traces(client, path, "traces", sys.maxsize, 0)


def trace_names(client: QueenClient, limit: int, offset: int) -> CommandOutput:
    return _traces(client, api_path("traces", "names"), "trace_names", limit, offset)


def traces_by_name(client: QueenClient, name: str, limit: int, offset: int) -> CommandOutput:
    return _traces(client, api_path("traces", "by-name", name), "traces", limit, offset)


def _traces(client: QueenClient, path: str, key: str, limit: int, offset: int) -> CommandOutput:
    """Lists traces, paging by the broker's total. A `limit` of 0 is one page of its size."""

    def page(have: int) -> CommandOutput:
        query = {"limit": min(limit - have, _PAGE) or None, "offset": offset + have}
        return CommandOutput.listing(client.get(path, query), key)

    first = page(0)
    rows, total = list(first.rows or []), lookup(first.body, "total")
    if not isinstance(total, int) or not isinstance(first.body, dict):
        return first
    while len(rows) < min(limit, total - offset) and (more := page(len(rows)).rows):
        rows += more
    whole = first if rows == first.rows else CommandOutput({**first.body, key: rows}, rows)
    return replace(whole, warnings=more_rows_warning(total - offset - len(rows)))


def _cut(first: CommandOutput, rows: Iterator[Row], offset: int, limit: int) -> CommandOutput:
    shown = first.keeping("messages", list(islice(rows, offset, offset + limit if limit else None)))
    try:
        return replace(shown, warnings=warning_for_rest(rows))
    except MqopsError as error:  # what was asked for is there
        return replace(shown, warnings=(f"more rows may be left out: {error}",))


def _page(
    client: QueenClient, wanted: MessageFilter, status: str | None, skip: int, limit: int
) -> CommandOutput:
    where = {"queue": wanted.queue, "partition": wanted.partition, "status": status}
    query = {**where, "limit": min(limit or _PAGE, _PAGE), "offset": skip}
    return CommandOutput.listing(messages.listing(client, query), "messages")


def _rows(
    client: QueenClient, wanted: MessageFilter, status: str | None, skip: int, page: CommandOutput
) -> Iterator[Row]:
    """Yields rows from `page` on until one is empty: some releases cut a page short silently."""
    seen: set[object] = set()
    fruitless = 0
    while page.rows:
        known = len(seen)
        for row in page.rows:
            key = row.get("partitionId"), row.get("id"), _offset(row)
            if key not in seen:
                seen.add(key)
                if row.get("payloadAvailable", True):
                    yield row
        fruitless = 0 if len(seen) > known else fruitless + 1
        if fruitless == _MOST_FRUITLESS_PAGES:
            raise BackendError(
                f"the broker lists no further than {len(seen):,} messages",
                suggestion="Narrow the list, or read it all with: mqgov message export",
            )
        skip += len(page.rows)
        page = _page(client, wanted, status, skip, 0)


def _offset(row: Row) -> int | None:
    base, place = lookup(row, "segment.seq"), lookup(row, "segment.frameIdx")
    return base + place if isinstance(base, int) and isinstance(place, int) else None


def _as_seen_by(
    cursors: dict[str, dict[str, groups.PartitionCursor]],
    dead: set[tuple[str, str, str]],
    rows: Iterator[Row],
) -> Iterator[Row]:
    newest: dict[object, int] = {}
    for row in rows:
        if (held := cursors.get(str(row.get("queue")))) is None:
            continue
        cursor, offset = held.get(str(row.get("partition"))), _offset(row)
        if (row.get("queue"), row.get("partition"), row.get("transactionId")) in dead:
            status: object = "dead_letter"
        elif cursor is None:
            status = "pending"
        elif offset is None:
            status = row.get("status")
        elif newest.setdefault(row.get("partitionId"), offset) - offset >= cursor.offset_lag:
            status = "completed"
        else:
            status = "processing" if cursor.lease_active else "pending"
        yield {**row, "status": status}

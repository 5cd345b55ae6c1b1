"""Reads of single messages and their traces. None of them leases anything."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from mqops.brokers.queen import dead_letters, groups, messages
from mqops.brokers.queen.client import Client, route
from mqops.operations.queen.reports import Report, Row, lookup
from mqops.support.errors import UsageError

STATUSES = ("pending", "processing", "completed", "failed", "dead_letter")

_PAGE = 1000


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


def list_messages(client: Client, wanted: MessageFilter) -> Report:
    """Newest first. With a group: the queues that it reads, and each status as it sees it."""
    if wanted.group is None:
        first = _page(client, wanted, wanted.status, wanted.offset, wanted.limit)
        rows = _rows(client, wanted, wanted.status, wanted.offset, first)
        return first.keeping("messages", list(islice(rows, wanted.limit or None)))
    cursors = groups.cursors(client, wanted.group)
    if not any(wanted.queue in (None, queue) for queue in cursors):
        warning = str(groups.no_group(wanted.group, wanted.queue))
        return Report({"messages": [], "total": 0}, [], warnings=(warning,))
    dead = {row.address for row, _ in dead_letters.listed(client, wanted.queue, wanted.group)}
    first = _page(client, wanted, None, 0, 0)
    seen = _as_seen_by(cursors, dead, _rows(client, wanted, None, 0, first))
    rows = (row for row in seen if wanted.status in (None, row["status"]))
    stop = wanted.offset + wanted.limit if wanted.limit else None
    return first.keeping("messages", list(islice(rows, wanted.offset, stop)))


def describe_message(client: Client, partition_id: str, transaction_id: str) -> Report:
    return Report.of(messages.description(client, partition_id, transaction_id))


def message_traces(client: Client, partition_id: str, transaction_id: str) -> Report:
    return Report.listing(client.get(route("traces", partition_id, transaction_id)), "traces")


def trace_names(client: Client, limit: int, offset: int) -> Report:
    reply = client.get(route("traces", "names"), {"limit": limit or None, "offset": offset})
    return Report.listing(reply, "trace_names")


def traces_by_name(client: Client, name: str, limit: int, offset: int) -> Report:
    query = {"limit": limit or None, "offset": offset}
    return Report.listing(client.get(route("traces", "by-name", name), query), "traces")


def _page(
    client: Client, wanted: MessageFilter, status: str | None, skip: int, limit: int
) -> Report:
    where = {"queue": wanted.queue, "partition": wanted.partition, "status": status}
    query = {**where, "limit": min(limit or _PAGE, _PAGE), "offset": skip}
    return Report.listing(messages.listing(client, query), "messages")


def _rows(
    client: Client, wanted: MessageFilter, status: str | None, skip: int, page: Report
) -> Iterator[Row]:
    """Goes on from `page` until one is empty: some releases cut a page short without saying so."""
    seen = set()
    while page.rows:
        for row in page.rows:
            key = row.get("partitionId"), row.get("id"), _offset(row)
            if key not in seen and row.get("payloadAvailable", True):
                seen.add(key)
                yield row
        skip += len(page.rows)
        page = _page(client, wanted, status, skip, 0)


def _offset(row: Row) -> int | None:
    base, place = lookup(row, "segment.seq"), lookup(row, "segment.frameIdx")
    return base + place if isinstance(base, int) and isinstance(place, int) else None


def _as_seen_by(
    cursors: dict[str, dict[str, groups.Cursor]],
    dead: set[dead_letters.Address],
    rows: Iterator[Row],
) -> Iterator[Row]:
    newest: dict[object, int] = {}
    for row in rows:
        if (held := cursors.get(str(row.get("queue")))) is None:
            continue
        cursor, offset = held.get(str(row.get("partition"))), _offset(row)
        if (row.get("partitionId"), row.get("transactionId")) in dead:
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

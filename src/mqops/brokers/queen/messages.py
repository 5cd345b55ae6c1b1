"""Reading stored messages without leasing them or moving a cursor.

The broker lists only a recent *window* of each partition (an hour by default), newest first,
paged by a count of rows to skip. Arrivals shift those pages, so every reader here goes by the
offsets in the rows and never by a row's place. Listed payloads are re-encoded by the broker.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta

import msgspec

from mqops.brokers.queen.client import QueenClient, QueenReply, api_path
from mqops.support.errors import BackendError, NotFoundError
from mqops.support.http import Query
from mqops.support.times import EPOCH, format_instant

# The broker cuts the times that it shows to this.
TICK = timedelta(milliseconds=1)

_FIRST_PAGE = 32
_LARGEST_PAGE = 5000
_PAGE_BYTES = 8 << 20
_CATCH_UP_TRIES = 12


class BatchPosition(msgspec.Struct, rename="camel"):
    """Where a message lies: its pushed batch's first offset, and its place in that batch."""

    seq: int
    frame_idx: int


class ListedMessage(msgspec.Struct, rename="camel"):
    partition_id: str
    partition: str
    queue: str
    created_at: datetime
    segment: BatchPosition
    transaction_id: str | None = None
    data: msgspec.Raw = msgspec.Raw(b"null")
    # False once retention has taken the message, whose row outlives it.
    payload_available: bool = True

    @property
    def offset(self) -> int:
        return self.segment.seq + self.segment.frame_idx


class _Page(msgspec.Struct):
    messages: list[ListedMessage]


class _Reader(msgspec.Struct):
    name: str | None = None
    consumed: bool = False


class _Home(msgspec.Struct, rename="camel"):
    queue: str | None = None
    created_at: datetime = EPOCH
    consumer_groups: list[_Reader] | None = None


class _Bucket(msgspec.Struct):
    messages: int


class _Histogram(msgspec.Struct, rename="camel"):
    data_points: list[_Bucket]


def next_page_size(rows: int, size: int) -> int:
    """Rows to ask for next, given a page of `rows` in `size` bytes: payloads can be megabytes."""
    fitting = _PAGE_BYTES * max(rows, 1) // max(size, 1)
    return max(1, min(fitting, max(rows, _FIRST_PAGE) * 8, _LARGEST_PAGE))


def listing(client: QueenClient, query: Query) -> QueenReply:
    return client.get(api_path("messages"), query)


def description(client: QueenClient, partition_id: str, transaction_id: str) -> QueenReply:
    missing = NotFoundError(f"no message {transaction_id!r} is stored in partition {partition_id}")
    return client.get(api_path("messages", partition_id, transaction_id), missing=missing)


def is_consumed(client: QueenClient, message: ListedMessage, group: str) -> bool:
    reply = description(client, message.partition_id, message.transaction_id or "")
    readers = reply.parse(_Home).consumer_groups or []
    return any(one.consumed for one in readers if one.name == group)


def queue_of(client: QueenClient, partition_id: str, transaction_id: str) -> str | None:
    """The queue that holds a message; None once retention has taken it."""
    try:
        return description(client, partition_id, transaction_id).parse(_Home).queue
    except NotFoundError:
        return None


def stored_at(client: QueenClient, partition_id: str, transaction_id: str) -> datetime | None:
    """When a message was stored; None once retention has taken it."""
    try:
        return description(client, partition_id, transaction_id).parse(_Home).created_at
    except NotFoundError:
        return None


def stored_since(client: QueenClient, queue: str, since: datetime) -> int | None:
    """How many of a whole queue's messages date from `since` on. Sees past the window."""
    if not client.release.counts_by_time:
        return None
    query = {"queue": queue, "from": format_instant(since), "interval": "day"}
    histogram = client.get(api_path("status", "analytics"), query).parse(_Histogram)
    return sum(bucket.messages for bucket in histogram.data_points)


@dataclass(frozen=True)
class WindowReader:
    """The part of one partition that the broker lists."""

    client: QueenClient
    queue: str
    partition: str

    def newest(self) -> ListedMessage | None:
        return self._row(0, EPOCH)

    def end_when_empty(self) -> int | None:
        """The end of a partition that was described as empty. None if nothing shows it."""
        last = self.newest()
        return None if last is None or last.payload_available else last.offset + 1

    def end_when(self, newest_message: datetime, most: int) -> int | None:
        """The offset after the batch that was once the newest. None if nothing is listed."""
        newest = self.newest()
        if newest is None:
            return None
        if newest.created_at > newest_message and (
            later := self.oldest_since(newest_message + TICK, most)
        ):
            return later.offset
        return newest.offset + 1

    def at(self, offset: int) -> ListedMessage | None:
        return next(self.read(offset, offset + 1), None) if offset >= 0 else None

    def oldest_since(self, since: datetime, most: int) -> ListedMessage | None:
        """The first listed message stored at or after `since`, among about the last `most`."""
        rows, _ = self._page(0, _FIRST_PAGE, since)
        if len(rows) < _FIRST_PAGE:
            return rows[-1] if rows else None
        oldest, present, absent = rows[-1], len(rows) - 1, max(most, len(rows))
        if absent - present > 1 and (row := self._row(absent - 1, since)):
            oldest, present = row, absent - 1
        while absent - present > 1:
            middle = (present + absent) // 2
            if row := self._row(middle, since):
                oldest, present = row, middle
            else:
                absent = middle
        # Whatever arrived during the search pushed older rows past the place we stopped at.
        while oldest.payload_available:
            rows, _ = self._page(present, _FIRST_PAGE, since)
            oldest, present = (rows[-1] if rows else oldest), present + len(rows)
            if len(rows) < _FIRST_PAGE:
                break
        return oldest

    def read(self, start: int, end: int) -> Iterator[ListedMessage]:
        """The listed, still stored messages from offset `start` to before `end`, oldest first."""
        newest = self.newest()
        if newest is None:
            return
        top, size, since = newest.offset, _FIRST_PAGE, EPOCH
        end = min(end, top + 1)
        while start < end:
            stop = min(end, start + size)
            rows, top, size = self._span(start, stop, top, since)
            yield from (row for row in rows if row.payload_available)
            since = rows[-1].created_at if rows else since
            start = stop
            if not rows and start < end:
                first = self.oldest_since(EPOCH, top + 1 - start)
                start = max(start, first.offset) if first else end

    def _span(
        self, start: int, stop: int, top: int, since: datetime
    ) -> tuple[list[ListedMessage], int, int]:
        """The rows in a range of offsets, the newest offset now, and the next page's size."""
        margin = 0
        for _ in range(_CATCH_UP_TRIES):
            skip, limit = top + 1 - stop, stop - start + margin
            rows, size = self._page(skip, limit, since)
            moved = rows[0].offset + skip - top if rows else 0
            top += moved
            if len(rows) < limit or rows[-1].offset <= start:
                wanted = [row for row in reversed(rows) if start <= row.offset < stop]
                return wanted, top, next_page_size(len(rows), size)
            margin = 2 * max(moved, margin, 1)
        raise self._out_of_reach()

    def _out_of_reach(self) -> BackendError:
        return BackendError(
            f"the broker cannot list that far into partition {self.partition!r} of queue "
            f"{self.queue!r}",
            cause="it grows too fast, or the broker limits how many rows can be skipped",
        )

    def _row(self, skip: int, since: datetime) -> ListedMessage | None:
        rows, _ = self._page(skip, 1, since)
        return rows[0] if rows else None

    def _page(self, skip: int, limit: int, since: datetime) -> tuple[list[ListedMessage], int]:
        """A page and its size in bytes. It asks again where the broker cuts one short."""
        where = {"queue": self.queue, "partition": self.partition, "from": format_instant(since)}
        rows: list[ListedMessage] = []
        size = fruitless = 0
        lengths: dict[int, int] = {}
        while len(rows) < limit and not (rows and rows[-1].offset == 0):
            reply = listing(self.client, {**where, "limit": limit - len(rows), "offset": skip})
            if not (page := reply.parse(_Page).messages):
                break
            # Two pages of different lengths that end on the same row were not both cut there.
            last = page[-1].offset
            if lengths.setdefault(last, len(page)) != len(page) and last == rows[-1].offset:
                break
            older = [row for row in page if not rows or row.offset < rows[-1].offset]
            fruitless = 0 if older else fruitless + 1
            if fruitless == _CATCH_UP_TRIES:
                raise self._out_of_reach()
            rows += older
            size += len(reply.body)
            # Arrivals have shifted the rows by as much as this page overlaps the last one.
            skip += page[0].offset - rows[-1].offset + 1
        return rows, size

"""Reading a partition by offset, with Queen 2's /fetch. It sees all that is stored."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

import msgspec

from mqops.brokers.queen.client import QueenClient, api_path
from mqops.brokers.queen.messages import TICK, BatchPosition, ListedMessage, WindowReader
from mqops.brokers.queen.queues import no_queue
from mqops.support.errors import BackendError

_PAGE_BYTES = 4 << 20
# Asking past the end gives no record, and still the bounds.
_PAST_THE_END = 2**62


class _Record(msgspec.Struct, rename="camel"):
    offset: int
    transaction_id: str
    payload: msgspec.Raw
    ts: datetime


class _Entry(msgspec.Struct, rename="camel"):
    records: list[_Record]
    high_watermark: int
    log_start_offset: int
    error: str | None = None


class _Fetched(msgspec.Struct):
    entries: tuple[_Entry]


def reader(client: QueenClient, queue: str, partition: str, partition_id: str = "") -> WindowReader:
    """The reader of a partition: /fetch if there is one. Acks of its rows need `partition_id`."""
    if client.can_fetch:
        return FetchReader(client, queue, partition, partition_id)
    return WindowReader(client, queue, partition)


@dataclass(frozen=True)
class FetchReader(WindowReader):
    partition_id: str

    def newest(self) -> ListedMessage | None:
        return self.at(self._fetch(_PAST_THE_END, 1).high_watermark - 1)

    def end_when_empty(self) -> int | None:
        return self._fetch(_PAST_THE_END, 1).log_start_offset

    def at(self, offset: int) -> ListedMessage | None:
        records = self._fetch(offset, 1).records if offset >= 0 else []
        return self._stored(records[0]) if records and records[0].offset == offset else None

    def oldest_since(self, since: datetime, most: int) -> ListedMessage | None:
        def is_recent(offset: int) -> bool:
            entry = self._fetch(offset, 1)
            if not entry.records:
                return offset >= entry.log_start_offset
            return self._stored(entry.records[0]).created_at >= _cut(since)

        bounds = self._fetch(_PAST_THE_END, 1)
        offsets = range(bounds.log_start_offset, bounds.high_watermark)
        first = offsets.start + bisect_left(offsets, True, key=is_recent)
        return next(self.read(first, offsets.stop), None)

    def read(self, start: int, end: int) -> Iterator[ListedMessage]:
        start, size = max(start, 0), 1
        while start < end:
            entry = self._fetch(start, size)
            yield from (self._stored(record) for record in entry.records if record.offset < end)
            after = entry.records[-1].offset + 1 if entry.records else entry.log_start_offset
            if after <= start:
                return
            start, end, size = after, min(end, entry.high_watermark), min(size * 512, _PAGE_BYTES)

    def _fetch(self, offset: int, size: int) -> _Entry:
        """Fetches up to `size` bytes from an offset, but at least one record."""
        asked = {"queue": self.queue, "partition": self.partition}
        body = {"entries": [asked | {"offset": offset, "maxBytes": size}]}
        reply = self.client.send("POST", api_path("fetch"), body, resend=True)
        (entry,) = reply.parse(_Fetched).entries
        if entry.error == "UNKNOWN_TOPIC_OR_PARTITION":
            raise no_queue(self.queue)
        if entry.error not in (None, "OFFSET_OUT_OF_RANGE"):
            raise BackendError(f"the broker cannot read queue {self.queue!r}", cause=entry.error)
        return entry

    def _stored(self, record: _Record) -> ListedMessage:
        place = self.partition_id, self.partition, self.queue
        segment = BatchPosition(record.offset, 0)
        return ListedMessage(
            *place, _cut(record.ts), segment, record.transaction_id, record.payload
        )


def _cut(moment: datetime) -> datetime:
    """Cuts a time to the precision of a seek, which cannot tell batches of one tick apart."""
    return moment.replace(microsecond=moment.microsecond - moment.microsecond % TICK.microseconds)

"""Reads a queue's index, then each message by its place on disk.

Unlike a pull, that needs no group and leaves no offset behind. Offsets have no holes, so a span is
a count.
"""

import bisect
import contextlib
from collections.abc import Generator, Iterator, Sequence
from datetime import datetime

from msgspec import Struct

from mqops.brokers.framed import MalformedError
from mqops.brokers.model import Count, Message, PartitionId, Span, Topic
from mqops.brokers.rocketmq import records
from mqops.brokers.rocketmq.membership import Broker
from mqops.brokers.rocketmq.queues import MessageQueue, MessageQueueFinder
from mqops.brokers.rocketmq.records import LogRecord
from mqops.brokers.rocketmq.remoting import RemotingRequest, RequestCode, ResponseCode
from mqops.support.errors import BackendError
from mqops.support.times import to_millis

_FIRST_PAGE, _LARGEST_PAGE = 16, 512
_PAGE_BYTES = 16 * 1024 * 1024


class _IndexEntry(Struct, rename="camel"):
    physic_offset: int
    physic_size: int


class _Index(Struct, rename="camel"):
    queue_data: list[_IndexEntry] = []


class RocketMqLog:
    def __init__(self, queues: MessageQueueFinder) -> None:
        self._queues = queues
        self._client = queues.client

    def offsets_at(self, topic: Topic, moment: datetime) -> dict[PartitionId, int]:
        queues = self._queues.of(topic.name)
        millis = max(to_millis(moment), 0)
        if not all(self._client.is_since(queue.broker, 5, 2) for queue in queues):
            return {queue.id: self._search(queue, millis) for queue in queues}
        request = RemotingRequest(RequestCode.OFFSET_AT_TIME, {"timestamp": millis})
        replies = self._queues.ask_each(queues, request, f"find a time in {topic.name}")
        return {
            bounds.id: min(max(reply.number("offset"), bounds.start), bounds.end)
            for reply, bounds in zip(replies, self._queues.bounds(queues), strict=True)
        }

    def _search(self, queue: MessageQueue, millis: int) -> int:
        """Bisects for a time. Older brokers answer with the nearest message, even if earlier."""

        def time_of(offset: int) -> int:
            return next((each.stored_at for each in self.stored(queue, offset, offset + 1)), 0)

        offsets = self._queues.stored_range(queue)
        return offsets.start + bisect.bisect_left(offsets, millis, key=time_of)

    def at_log_position(self, broker: Broker, topic: str, position: int) -> LogRecord | None:
        """The message of `topic` at that position in the broker's log, if one is still there."""
        request = _view(topic, position)
        reply = self._client.ask(broker, request, f"read {topic}", [ResponseCode.FAILED])
        with contextlib.suppress(MalformedError):
            stored = records.decode(reply.body) if reply.ok else None
            return stored if stored and stored.topic == topic else None
        return None

    def count(self, topic: Topic, spans: Sequence[Span], exact: bool) -> list[Count]:
        queues = self._queues.chosen(topic.name, (span.partition for span in spans))
        return [
            Count(max(min(span.end, bounds.end) - max(span.start, bounds.start), 0))
            for span, bounds in zip(spans, self._queues.bounds(queues), strict=True)
        ]

    def read(self, topic: Topic, spans: Sequence[Span]) -> Generator[Message, None, None]:
        queues = self._queues.chosen(topic.name, (span.partition for span in spans))
        for span, queue in zip(spans, queues, strict=True):
            for stored in self.stored(queue, span.start, span.end):
                yield stored.message(queue.id)

    def stored(self, queue: MessageQueue, start: int, end: int) -> Iterator[LogRecord]:
        page = _FIRST_PAGE
        while start < end:
            entries = self._index(queue, start, min(page, end - start))
            if not entries:
                (bounds,) = self._queues.bounds([queue])
                if bounds.start <= start < bounds.end:
                    raise BackendError(f"{queue} has no index entry at offset {start}")
                if start < bounds.start:
                    warning = f"Retention removed messages of {queue} before they were read."
                    self._client.warn(warning)
                start, end = max(start, bounds.start), min(end, bounds.end)
                continue
            requests = [_view(queue.topic, entry.physic_offset) for entry in entries]
            for reply in self._client.ask_all(queue.broker.address, requests, f"read {queue}"):
                stored = records.decode(reply.body)
                # The broker serves whatever lies there, of any topic.
                expected = queue.topic, queue.number, start
                if (stored.topic, stored.queue, stored.offset) != expected:
                    raise BackendError(f"the index of {queue} points elsewhere at offset {start}")
                yield stored
                start += 1
            page = min(page * 4, _LARGEST_PAGE)

    def _index(self, queue: MessageQueue, start: int, count: int) -> list[_IndexEntry]:
        """The index entries from `start`: as many as fit in a page, and at least one if any."""
        request = queue.request(RequestCode.READ_INDEX, index=start, count=count)
        reply = self._client.ask(queue.broker, request, f"read the index of {queue}")
        entries = reply.parse(_Index).queue_data[:count] if reply.body else []
        size = 0
        for at, entry in enumerate(entries):
            size += entry.physic_size
            if at and size > _PAGE_BYTES:
                return entries[:at]
        return entries


def _view(topic: str, position: int) -> RemotingRequest:
    return RemotingRequest(RequestCode.VIEW_MESSAGE, {"topic": topic, "offset": position})

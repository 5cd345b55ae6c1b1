"""How many bytes count against a queue's or a stream's `max-length-bytes`."""

import time
from collections.abc import Sequence
from typing import NamedTuple

from mqops.brokers.model import Span
from mqops.brokers.rabbitmq.amqp import Encoded
from mqops.brokers.rabbitmq.management import Management
from mqops.brokers.rabbitmq.records import Queue
from mqops.brokers.rabbitmq.streams import READ_BOUND, Streams

# The statistics are two rounds of five seconds behind, at most.
_STATISTICS_SECONDS = 12.0
_KEPT_SECONDS = 60.0
_PAUSE = 0.25
# What a stream adds to a message that is sent alone: a chunk's header and trailer, and its route.
_STREAM_OVERHEAD = 256
_DEFAULT_SEGMENT = 500_000_000
_MOST_CHUNKS_IN_SEGMENT = 256_000


class _Measure(NamedTuple):
    # A queue's ready messages, or a stream's end.
    depth: int
    size: int
    taken_at: float


def size_of(queue: Queue, message: Encoded) -> int:
    if queue.type == "stream":
        return len(message.properties) + len(message.body) + len(queue.name) + _STREAM_OVERHEAD
    counts_properties = queue.type == "quorum" and queue.release >= (4, 3)
    return len(message.body) + len(message.properties) * counts_properties


def stream_capacity(queue: Queue) -> int | None:
    """A stream drops whole segments and never its newest, so the first one always fits."""
    most = queue.setting("max-length-bytes")
    # A change of a policy's segment size does not reach a running stream, so either may hold.
    name = "stream-max-segment-size-bytes"
    sizes = (queue.arguments.get(f"x-{name}"), queue.from_policy.get(name))
    first = min(_MOST_CHUNKS_IN_SEGMENT * _STREAM_OVERHEAD, *(s or _DEFAULT_SEGMENT for s in sizes))
    return None if most is None else max(most, first)


class Volumes:
    """Measuring is slow, so it adds what mqgov itself sends to the last measure."""

    def __init__(self, management: Management, streams: Streams) -> None:
        self._management = management
        self._streams = streams
        self._measures: dict[str, tuple[Queue, _Measure]] = {}

    def note_sent(self, name: str, messages: Sequence[Encoded]) -> None:
        if name in self._measures:
            queue, (count, size, taken_at) = self._measures[name]
            size += sum(size_of(queue, message) for message in messages)
            self._measures[name] = queue, _Measure(count + len(messages), size, taken_at)

    def in_queue(self, queue: Queue, ready: int, allowed: int, is_consumed: bool) -> int | None:
        """It does not trouble to find out how far below `allowed` consumers have brought it."""
        last = self._recent(queue) if ready else None
        if last and (ready == last.depth or (ready < last.depth and last.size <= allowed)):
            return last.size
        size = self._from_statistics(queue, ready, is_consumed) if ready else 0
        return self._keep(queue, ready, size)

    def in_stream(self, queue: Queue, span: Span) -> int | None:
        last = self._recent(queue)
        if last and last.depth == span.end:
            return last.size
        if span.end - span.start <= READ_BOUND:
            stored = self._streams.encoded(queue.name, span)
            return self._keep(queue, span.end, sum(size_of(queue, each) for each in stored))
        segments = self._management.statistics(queue).segments
        each = queue.setting("stream-max-segment-size-bytes") or _DEFAULT_SEGMENT
        return self._keep(queue, span.end, (segments + 1) * each if segments else None)

    def _recent(self, queue: Queue) -> _Measure | None:
        _, last = self._measures.get(queue.name, (queue, None))
        return last if last and time.monotonic() < last.taken_at + _KEPT_SECONDS else None

    def _keep(self, queue: Queue, count: int, size: int | None) -> int | None:
        if size is not None:
            self._measures[queue.name] = queue, _Measure(count, size, time.monotonic())
        return size

    def _from_statistics(self, queue: Queue, ready: int, is_consumed: bool) -> int | None:
        """Waits until they cover the messages that are there. Their fields arrive one by one."""
        deadline, earlier = time.monotonic() + _STATISTICS_SECONDS, None
        while time.monotonic() < deadline:
            seen = self._management.statistics(queue)
            covered = seen.messages_ready or 0
            if seen == earlier and (covered == ready or (is_consumed and covered > ready)):
                return seen.message_bytes_ready
            earlier = seen
            time.sleep(_PAUSE)
        return None

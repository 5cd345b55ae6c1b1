"""How many bytes count against a queue's or a stream's `max-length-bytes`."""

import time
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from mqops.brokers.model import Span
from mqops.brokers.rabbitmq import stream_sizes
from mqops.brokers.rabbitmq.connection import RawMessage
from mqops.brokers.rabbitmq.management import ManagementApi
from mqops.brokers.rabbitmq.queue_info import QueueInfo
from mqops.brokers.rabbitmq.streams import READ_BOUND, RabbitStreams

# The statistics are two rounds of five seconds behind, at most.
_STATISTICS_SECONDS = 12.0
_KEPT_SECONDS = 60.0
_PAUSE = 0.25


class _Measure(NamedTuple):
    # A queue's ready messages, or a stream's end.
    depth: int
    size: int
    taken_at: float


class ByteUsage:
    """Measures queues and streams in bytes. That is slow, so sends add to the last measure."""

    def __init__(self, management: ManagementApi, streams: RabbitStreams) -> None:
        self._management = management
        self._streams = streams
        self._measures: dict[str, tuple[QueueInfo, _Measure]] = {}
        # By stream, the most channels that have written to it: one for each message, but for
        # those that mqgov sent along with another.
        self._writers: Counter[str] = Counter()
        self._batched: Counter[str] = Counter()

    def needed(self, queue: QueueInfo, messages: Sequence[RawMessage]) -> int:
        """The most that the messages add. A stream must have been measured first."""
        if queue.type == "stream":
            route = len(queue.name.encode())
            sizes = [stream_sizes.size_in_stream(queue, message, route) for message in messages]
            return stream_sizes.size_of_added(queue, sizes, self._writers[queue.name] + 1)
        counts_properties = queue.type == "quorum" and queue.release >= (4, 3)
        return sum(len(each.body) + len(each.properties) * counts_properties for each in messages)

    def note_sent(self, name: str, messages: Sequence[RawMessage]) -> None:
        if name in self._measures:
            queue, (count, size, taken_at) = self._measures[name]
            size += self.needed(queue, messages)
            self._measures[name] = queue, _Measure(count + len(messages), size, taken_at)
            self._writers[name] += 1
            self._batched[name] += len(messages) - 1

    def in_queue(self, queue: QueueInfo, ready: int, allowed: int, is_consumed: bool) -> int | None:
        """The bytes of a queue's ready messages.

        Below `allowed`, an older, higher figure will do.
        """
        last = self._recent(queue) if ready else None
        if last and (ready == last.depth or (ready < last.depth and last.size <= allowed)):
            return last.size
        size = self._from_statistics(queue, ready, is_consumed) if ready else 0
        return self._keep(queue, ready, size)

    def in_stream(self, queue: QueueInfo, span: Span) -> int | None:
        last = self._recent(queue)
        if last and last.depth == span.end:
            return last.size
        if span.end - span.start > READ_BOUND:
            self._writers[queue.name] = span.end
            count = self._management.statistics(queue).segments
            size = stream_sizes.size_of_segments(queue, count) if count else None
            return self._keep(queue, span.end, size)
        sizes = [
            stream_sizes.size_in_stream(queue, message, route)
            for message, route in self._streams.encoded(queue.name, span)
        ]
        writers = span.start + len(sizes) - self._batched[queue.name]
        self._writers[queue.name] = writers
        size = stream_sizes.size_of_stored(queue, sizes, span.end - span.start, writers)
        return self._keep(queue, span.end, size)

    def _recent(self, queue: QueueInfo) -> _Measure | None:
        _, last = self._measures.get(queue.name, (queue, None))
        return last if last and time.monotonic() < last.taken_at + _KEPT_SECONDS else None

    def _keep(self, queue: QueueInfo, count: int, size: int | None) -> int | None:
        if size is not None:
            self._measures[queue.name] = queue, _Measure(count, size, time.monotonic())
        return size

    def _from_statistics(self, queue: QueueInfo, ready: int, is_consumed: bool) -> int | None:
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

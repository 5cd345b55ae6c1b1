"""How many bytes count against a queue's or a stream's `max-length-bytes`.

No API of RabbitMQ tells the bytes of a stream's segment files, so an upper bound stands for them.
"""

import time
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from mqops.brokers.model import Span
from mqops.brokers.rabbitmq.connection import RawMessage
from mqops.brokers.rabbitmq.management import ManagementApi
from mqops.brokers.rabbitmq.properties import RawProperties
from mqops.brokers.rabbitmq.queue_info import QueueInfo
from mqops.brokers.rabbitmq.streams import READ_BOUND, RabbitStreams

# The statistics are two rounds of five seconds behind, at most.
_STATISTICS_SECONDS = 12.0
_KEPT_SECONDS = 60.0
_PAUSE = 0.25
_SEGMENT_SIZE = "stream-max-segment-size-bytes"
_DEFAULT_SEGMENT = 500_000_000
_MOST_CHUNKS_IN_SEGMENT = 256_000
# A chunk's header and trailer, and the framing of one message in it.
_CHUNK_OVERHEAD = 256
# A segment is closed only after the chunk that fills it. This is 4.x's default limit of a message.
_LAST_CHUNK = 16 * 2**20
# Each segment after the first begins with a list of the latest channels that wrote to the stream.
_WRITER_SIZE = 64
_MOST_WRITERS = 255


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
            sizes = [_size_in_stream(queue, message, route) for message in messages]
            return _size_of_added(queue, sizes, self._writers[queue.name] + 1)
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
            size = _size_of_segments(queue, count) if count else None
            return self._keep(queue, span.end, size)
        stored = self._streams.encoded(queue.name, span)
        sizes = [_size_in_stream(queue, message, route) for message, route in stored]
        writers = span.start + len(sizes) - self._batched[queue.name]
        self._writers[queue.name] = writers
        size = _size_of_stored(queue, sizes, span.end - span.start, writers)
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


def stream_capacity(queue: QueueInfo) -> int | None:
    """How many bytes the stream takes before it drops any. It never drops its newest segment."""
    most = queue.setting("max-length-bytes")
    return None if most is None else max(most, _smallest_segment(queue))


def _size_in_stream(queue: QueueInfo, message: RawMessage, route: int) -> int:
    """The most that one message takes. `route` is the length of its exchange and routing key."""
    # It is stored as AMQP 1.0, where numbers are wider, the reply address is percent-encoded,
    # and 3.13 writes each death twice.
    reply_to = RawProperties.parse(message.properties).values.get("reply-to", b"")
    properties = 2 * len(message.properties) + len(reply_to)
    filter_size: int = queue.setting("stream-filter-size-bytes") or 0
    return len(message.body) + properties + route + filter_size + _CHUNK_OVERHEAD


def _size_of_stored(queue: QueueInfo, sizes: list[int], offsets: int, writers: int) -> int | None:
    """The most that a stream holds, whose messages have `sizes` and are spread over `offsets`.

    None if the list of writers could fill a segment alone: then even a read opens new ones.
    """
    if _writer_list(writers + 2) >= _smallest_segment(queue):
        return None
    # Any other offset is the start of a segment, or a position that a consumer has saved.
    others = offsets - len(sizes)
    size = sum(sizes) + others * _CHUNK_OVERHEAD
    return size + min(others, _most_segments(queue, size, writers)) * _writer_list(writers)


def _size_of_added(queue: QueueInfo, sizes: list[int], writers: int) -> int:
    """The most that messages of these sizes add, with the segments that they open."""
    segments = min(len(sizes), _most_segments(queue, sum(sizes), writers))
    return sum(sizes) + segments * (_CHUNK_OVERHEAD + _writer_list(writers))


def _size_of_segments(queue: QueueInfo, count: int) -> int:
    """The most that a stream holds whose statistics, which lag, show `count` segments."""
    return (count + 1) * (max(_segment_sizes(queue)) + _LAST_CHUNK)


def _segment_sizes(queue: QueueInfo) -> list[int]:
    # A change of a policy's segment size does not reach a running stream, so either may hold.
    own = queue.arguments.get(f"x-{_SEGMENT_SIZE}") or _DEFAULT_SEGMENT
    return [own, queue.from_policy.get(_SEGMENT_SIZE) or own]


def _smallest_segment(queue: QueueInfo) -> int:
    return min(_MOST_CHUNKS_IN_SEGMENT * _CHUNK_OVERHEAD, *_segment_sizes(queue))


def _writer_list(writers: int) -> int:
    return min(writers, _MOST_WRITERS) * _WRITER_SIZE


def _most_segments(queue: QueueInfo, size: int, writers: int) -> int:
    room = _smallest_segment(queue) - _CHUNK_OVERHEAD - _writer_list(writers)
    return size // max(room, 1) + 1

"""An upper bound on the bytes of a stream's segment files, which no API of RabbitMQ tells."""

from collections.abc import Sequence

from mqops.brokers.rabbitmq.connection import RawMessage
from mqops.brokers.rabbitmq.properties import RawProperties
from mqops.brokers.rabbitmq.queue_info import QueueInfo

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


def stream_capacity(queue: QueueInfo) -> int | None:
    """How many bytes the stream takes before it drops any. It never drops its newest segment."""
    most = queue.setting("max-length-bytes")
    return None if most is None else max(most, _smallest_segment(queue))


def size_in_stream(queue: QueueInfo, message: RawMessage, route: int) -> int:
    """The most that one message takes. `route` is the length of its exchange and routing key."""
    # It is stored as AMQP 1.0, where numbers are wider, the reply address is percent-encoded,
    # and 3.13 writes each death twice.
    reply_to = RawProperties.parse(message.properties).values.get("reply-to", b"")
    properties = 2 * len(message.properties) + len(reply_to)
    filter_size: int = queue.setting("stream-filter-size-bytes") or 0
    return len(message.body) + properties + route + filter_size + _CHUNK_OVERHEAD


def size_of_stored(
    queue: QueueInfo, sizes: Sequence[int], offsets: int, writers: int
) -> int | None:
    """The most that a stream holds, whose messages have `sizes` and are spread over `offsets`.

    None if the list of writers could fill a segment alone: then even a read opens new ones.
    """
    if _writer_list(writers + 2) >= _smallest_segment(queue):
        return None
    # Any other offset is the start of a segment, or a position that a consumer has saved.
    others = offsets - len(sizes)
    size = sum(sizes) + others * _CHUNK_OVERHEAD
    return size + min(others, _most_segments(queue, size, writers)) * _writer_list(writers)


def size_of_added(queue: QueueInfo, sizes: Sequence[int], writers: int) -> int:
    """The most that messages of these sizes add, with the segments that they open."""
    segments = min(len(sizes), _most_segments(queue, sum(sizes), writers))
    return sum(sizes) + segments * (_CHUNK_OVERHEAD + _writer_list(writers))


def size_of_segments(queue: QueueInfo, count: int) -> int:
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

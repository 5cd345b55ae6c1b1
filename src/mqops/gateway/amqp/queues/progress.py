"""Remembers what a queue has settled, so that a restored stream cannot deliver it again.

A backup holds the consumers as they were then. So the queue's record follows each consumer's
acknowledgement floor, a moment behind, and the gateway keeps its own acknowledgements until then.
"""

import time
from typing import Final

from msgspec.structs import replace

from mqops.gateway.amqp.queues.records import QueueRecord, SettledSpan, StreamPlace
from mqops.gateway.core.stream_puller import RecentAcks
from mqops.gateway.net.nats.jetstream import ConsumerInfo, nanoseconds

KEPT_FOR: Final = 600.0  # seconds without a new one
MAX_SPANS: Final = 4  # of one stream: each restore begins another


class QueueProgress(RecentAcks):
    """A queue's acknowledgements on one stream. `unsaved` counts those not yet in its record."""

    def __init__(self) -> None:
        super().__init__()
        self.unsaved = 0
        self._first = ""  # the oldest of `_current`, even if that has overflowed
        self._active_at = time.monotonic()

    def add(self, sequence: int, stored_at: str) -> None:
        super().add(sequence, stored_at)
        self.unsaved += 1
        # Times are decimal and of one length, so they compare as text.
        if not self._first or stored_at < self._first:
            self._first = stored_at

    def set_aside(self) -> None:
        """Begin anew: what was acknowledged so far says nothing about the next consumer."""
        self.start_generation()
        self._first = ""
        self._active_at = time.monotonic()

    def any_kept(self) -> bool:
        recent = time.monotonic() - self._active_at < KEPT_FOR
        return self.unsaved > 0 or (recent and bool(self._current or self._earlier))

    def span_of(self, info: ConsumerInfo) -> SettledSpan | None:
        """What the consumer's acknowledgement floor says is settled, if anything."""
        self._active_at = time.monotonic()
        floor = info.ack_floor.stream_seq
        if not floor:
            return None
        created = nanoseconds(info.created)
        first = min(created, int(self._first or created))
        return SettledSpan(info.created, first, StreamPlace(floor, nanoseconds(info.ts)))

    def forget(self, noted: SettledSpan) -> None:
        last = noted.last.sequence
        self._current = {key: at for key, at in self._current.items() if key > last}


def with_span(queue: QueueRecord, stream: str, span: SettledSpan) -> QueueRecord:
    """The record with a newly settled span of one stream."""
    spans = list(queue.settled.get(stream, []))
    latest = spans[-1] if spans and spans[-1].consumer == span.consumer else None
    if latest is not None and latest.last.sequence <= span.last.sequence:
        if latest.last.sequence == span.last.sequence and latest.first <= span.first:
            return queue
        span = replace(span, first=min(span.first, spans.pop().first))
    elif latest is not None and span.last.time <= latest.last.time:
        return queue  # another gateway has seen further since
    kept = {key: each for key, each in queue.settled.items() if key in queue.starts}
    return replace(queue, settled=kept | {stream: [*spans, span][-MAX_SPANS:]})

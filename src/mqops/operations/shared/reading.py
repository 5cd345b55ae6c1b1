"""Peeking at and tailing messages. Neither consumes one or moves a cursor."""

import collections
import contextlib
import heapq
import itertools
import time
from collections.abc import Generator, Iterable, Sequence
from dataclasses import dataclass

from msgspec import structs

from mqops.brokers.capabilities import LogReader, QueueBrowser
from mqops.brokers.model import Count, Message, PartitionId, Span, Topic
from mqops.engine.approval import Consent, authorize_reveal
from mqops.engine.audit import audited_read
from mqops.engine.cluster import ClusterHandle
from mqops.engine.invocation import Invocation
from mqops.engine.names import check_list
from mqops.engine.results import ClusterResult, Coordinate, Impact, amount
from mqops.operations.shared.extents import Extents, impacts
from mqops.operations.shared.message_views import MessageView, Viewer
from mqops.operations.shared.positions import (
    Positions,
    check_incarnation,
    occupied,
    parse_position,
    shown,
)
from mqops.operations.shared.remainder import Remaining, count_beyond, notes, remaining
from mqops.support import times
from mqops.support.errors import UsageError

MAX_BATCH = 10_000
EVERYTHING = 2**62
_POLL_INTERVAL = 0.2


class MessagePeekResult(ClusterResult, frozen=True):
    """`partition` and `offset` say where the first message lies, or where the read began."""

    coordinate: Coordinate
    partition: PartitionId
    offset: int | None
    count: int
    messages: list[MessageView]


class MessageTailResult(ClusterResult, frozen=True):
    coordinate: Coordinate
    count: int
    total_size: int
    impact: list[Impact]
    stopped_by: str
    remaining: Remaining | None = None


@dataclass(frozen=True)
class Window:
    """A stretch of a topic: these partitions, or all, from `start` and before `until`."""

    partitions: Sequence[str] = ()
    start: str = "earliest"
    until: str = "latest"

    def __post_init__(self) -> None:
        check_list("partitions", self.partitions)

    def in_queue(self) -> tuple["Window", int]:
        """A queue is partition 0, numbered from its head: the rest, and how many to pass over."""
        number = self.start.removeprefix("offset:")
        partitions = [name for name in self.partitions if name != "0"]
        if number != self.start and number.isdecimal() and len(number) < 19:
            return Window(partitions, until=self.until), int(number)
        return Window(partitions, self.start, self.until), 0

    def spans(self, cluster: ClusterHandle, topic: Topic) -> list[Span] | None:
        """None for the whole of a queue. Warnings go to the backend."""
        start, until = parse_position(self.start), parse_position(self.until)
        whole = not self.partitions and (start.kind, until.kind) == ("earliest", "latest")
        if topic.partitions is None and whole:
            return None
        positions = Positions(cluster, topic, self.partitions)
        spans = positions.readable(start, until)
        cluster.backend.warnings += positions.warnings
        return spans


def read(
    cluster: ClusterHandle, topic: Topic, spans: Sequence[Span] | None, limit: int
) -> Generator[Message, None, None]:
    """At most `limit` messages, from the spans or else from a queue's head."""
    if spans is None:
        messages = cluster.use(QueueBrowser, "read a queue without consuming it").browse(
            topic, limit
        )
    else:
        messages = cluster.use(LogReader, "read messages").read(topic, occupied(spans))
    with contextlib.closing(messages):
        yield from itertools.islice(messages, limit)


def check_batch(count: int, flag: str) -> None:
    if not 1 <= count <= MAX_BATCH:
        raise UsageError(
            f"{flag} must be between 1 and {MAX_BATCH:,}",
            suggestion="For more messages, use 'message tail' or 'message export'.",
        )


def peek(
    invocation: Invocation,
    name: str,
    window: Window,
    count: int = 1,
    *,
    newest: bool = False,
    reveal: Consent | None = None,
) -> MessagePeekResult:
    with audited_read(invocation, "message peek", name) as audit:
        check_batch(count, "--last" if newest else "--count")
        cluster = invocation.cluster
        topic = cluster.topic(name)
        if reveal:
            authorize_reveal(invocation, topic, reveal, audit)
        if window.start.startswith("offset:") and not window.partitions and topic.partitions:
            window = Window([str(topic.partitions[0].id)], window.start)
        skipped = 0
        if topic.partitions is None:
            window, skipped = window.in_queue()
            check_batch(skipped + count, "--offset plus --count")
        spans = window.spans(cluster, topic)
        viewer = Viewer(cluster, topic, reveal is not None)
        if newest:
            spans = (
                spans
                if spans is not None
                else Positions(cluster, topic).readable(parse_position("earliest"))
            )
            views = _newest(cluster, topic, spans, count, viewer)
        else:
            messages = itertools.islice(read(cluster, topic, spans, skipped + count), skipped, None)
            views = [viewer.view(message) for message in messages]
        first = (spans[0].partition, shown(cluster, spans[0].start)[0]) if spans else (0, 0)
        audit.diff = f"count={len(views)}"
        return MessagePeekResult(
            cluster.coordinate(name),
            *((views[0].partition, views[0].offset) if views else first),
            len(views),
            views,
            target=cluster.target,
            warnings=cluster.take_warnings(),
        )


def _newest(
    cluster: ClusterHandle, topic: Topic, spans: Sequence[Span], count: int, viewer: Viewer
) -> list[MessageView]:
    """Reads back from each end in widening steps, since offsets do not count messages."""
    log = cluster.use(LogReader, "read messages")
    found: dict[PartitionId | None, list[MessageView]] = {span.partition: [] for span in spans}
    unread, width = occupied(spans), count
    while unread:
        steps = [Span(s.partition, max(s.start, s.end - width), s.end) for s in unread]
        older = {step.partition: collections.deque[Message](maxlen=count) for step in steps}
        for message in log.read(topic, steps):
            older[0 if message.partition is None else message.partition].append(message)
        for key, messages in older.items():
            found[key] = [*map(viewer.view, messages), *found[key]][-count:]
        unread = occupied(
            [
                Span(span.partition, span.start, step.start)
                for span, step in zip(unread, steps, strict=True)
                if len(found[span.partition]) < count
            ]
        )
        width *= 16
    merged = heapq.merge(*found.values(), key=lambda view: view.timestamp or times.EPOCH)
    return list(merged)[-count:]


@dataclass(frozen=True)
class TailBounds:
    """0 lifts either bound."""

    follow: bool = False
    max_messages: int = 100
    seconds: float = 30.0


def tail(
    invocation: Invocation,
    name: str,
    window: Window,
    bounds: TailBounds,
    reveal: Consent | None = None,
) -> Generator[MessageView | MessageTailResult, None, None]:
    """Yields each message as it is read, and the result once its outcome is in the audit log."""
    with audited_read(invocation, "message tail", name) as audit:
        cluster = invocation.cluster
        cluster.use(LogReader, "tail a topic")
        topic = cluster.topic(name)
        positions = Positions(cluster, topic, window.partitions)
        starts = positions.resolve(parse_position(window.start))
        cluster.backend.warnings += positions.warnings
        if reveal:
            authorize_reveal(invocation, topic, reveal, audit)
        audit.begin()
        viewer = Viewer(cluster, topic, reveal is not None)
        follower = _Follower(cluster, topic, window, starts, bounds)
        extents = Extents()
        count = size = 0
        with contextlib.closing(follower.messages()) as messages:
            for message in itertools.islice(messages, bounds.max_messages or None):
                view = viewer.view(message)
                extents.add(message)
                count, size = count + 1, size + view.size
                audit.diff = f"count={count}"
                yield view
        left = None
        if follower.stopped_by != "end":
            left = remaining(follower.count_unread(extents.counts()), count, "--max-messages")
        if left and follower.stopped_by == "timeout":
            late = f"--timeout leaves {amount(Count(left.count, left.accuracy))} remaining"
            left = structs.replace(left, note=f"{late}; --timeout 0 covers all")
        result = MessageTailResult(
            cluster.coordinate(name),
            count,
            size,
            impacts(cluster, extents.counts().items()),
            follower.stopped_by,
            left,
            target=cluster.target,
            warnings=[*notes(left), *cluster.take_warnings()],
        )
    yield result


class _Follower:
    def __init__(
        self,
        cluster: ClusterHandle,
        topic: Topic,
        window: Window,
        starts: dict[PartitionId, int],
        bounds: TailBounds,
    ) -> None:
        self._cluster, self._topic, self._window, self._bounds = cluster, topic, window, bounds
        self._next = dict(starts)
        self.stopped_by = "max-messages"

    def messages(self) -> Generator[Message, None, None]:
        deadline = time.monotonic() + (self._bounds.seconds or float("inf"))
        log = self._cluster.use(LogReader, "tail a topic")
        while time.monotonic() < deadline:
            spans = self._unread()
            with contextlib.closing(log.read(self._topic, spans)) as messages:
                for message in messages:
                    yield message
                    if time.monotonic() >= deadline:
                        self.stopped_by = "timeout"
                        return
            self._next |= {span.partition: span.end for span in spans}
            if not self._bounds.follow:
                self.stopped_by = "end"
                return
            if not spans:
                time.sleep(_POLL_INTERVAL)
            topic = self._cluster.topic(self._topic.name)
            check_incarnation(topic, self._topic.incarnation)
            self._topic = topic
        self.stopped_by = "timeout"

    def count_unread(self, shown: Iterable[Span]) -> Count:
        return count_beyond(self._cluster, self._topic, self._unread(), shown)

    def _unread(self) -> list[Span]:
        spans = []
        for partition in Positions(self._cluster, self._topic, self._window.partitions).partitions:
            start = self._next.get(partition.id, partition.start)
            if start < partition.start:
                self._cluster.backend.warnings.append(
                    f"partition {partition.id} lost messages before the tail could read them"
                )
            spans.append(Span(partition.id, max(start, partition.start), partition.readable_end))
        return occupied(spans)

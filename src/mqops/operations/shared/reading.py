"""Reads a stretch of a topic, without consuming a message or moving a cursor."""

import contextlib
import itertools
from collections.abc import Generator, Sequence
from dataclasses import dataclass

from mqops.brokers.capabilities import LogReader, QueueBrowser
from mqops.brokers.model import Message, Span, Topic
from mqops.engine.cluster import ClusterHandle
from mqops.engine.names import check_list
from mqops.operations.shared.positions import Positions, non_empty, parse_position
from mqops.support.errors import UsageError

MAX_BATCH = 10_000
EVERYTHING = 2**62


@dataclass(frozen=True)
class Window:
    """A stretch of a topic: these partitions, or all, from `start` and before `until`."""

    partitions: Sequence[str] = ()
    start: str = "earliest"
    until: str = "latest"

    def __post_init__(self) -> None:
        check_list("partitions", self.partitions)

    def in_queue(self) -> tuple["Window", int]:
        """The window in a queue, which is partition 0 numbered from its head, and what to skip."""
        number = self.start.removeprefix("offset:")
        partitions = [name for name in self.partitions if name != "0"]
        if number != self.start and number.isdecimal() and len(number) < 19:
            return Window(partitions, until=self.until), int(number)
        return Window(partitions, self.start, self.until), 0

    def spans(self, cluster: ClusterHandle, topic: Topic) -> list[Span] | None:
        """Its offsets in each partition, or None for the whole of a queue."""
        start, until = parse_position(self.start), parse_position(self.until)
        whole = not self.partitions and (start.kind, until.kind) == ("earliest", "latest")
        if topic.partitions is None and whole:
            return None
        positions = Positions(cluster, topic, self.partitions)
        spans = positions.readable(start, until)
        cluster.warn(*positions.warnings)
        return spans


WHOLE_TOPIC = Window()


def read(
    cluster: ClusterHandle, topic: Topic, spans: Sequence[Span] | None, limit: int
) -> Generator[Message, None, None]:
    """At most `limit` messages, from the spans or else from a queue's head."""
    if spans is None:
        browser = cluster.use(QueueBrowser, "read a queue without consuming it")
        messages = browser.browse(topic, limit)
    else:
        messages = cluster.use(LogReader, "read messages").read(topic, non_empty(spans))
    with contextlib.closing(messages):
        yield from itertools.islice(messages, limit)


def check_batch(count: int, flag: str) -> None:
    if not 1 <= count <= MAX_BATCH:
        raise UsageError(
            f"{flag} must be between 1 and {MAX_BATCH:,}",
            suggestion="For more messages, use 'message tail' or 'message export'.",
        )

"""Gives a queue's partitions their offsets, which only the rows of the window show.

A partition whose window is empty is *unlisted*. It is numbered from 0, which is right unless
retention has trimmed it; counts are right either way.
"""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime

from mqops.brokers import model
from mqops.brokers.queen import queues
from mqops.brokers.queen.client import QueenClient, for_each
from mqops.brokers.queen.fetching import reader
from mqops.brokers.queen.messages import WindowReader
from mqops.support.errors import NotFoundError
from mqops.support.text import plural

RE_ENCODED = (
    "the broker re-encodes the JSON that it lists (keys sorted, long numbers rounded), so bodies "
    "and fingerprints are of that form, not of the bytes that were pushed"
)


@dataclass(frozen=True)
class PartitionExtent:
    window: WindowReader
    start: int
    end: int
    newest_message: datetime | None
    unlisted: bool


@dataclass(frozen=True)
class QueueSnapshot:
    """A queue at one instant."""

    queue: queues.QueueDescription
    extents: dict[str, PartitionExtent]

    def extent(self, partition: model.PartitionId) -> PartitionExtent:
        return self.extents[self.queue.partition(str(partition)).name]

    def topic(self, config: dict[str, str]) -> model.Topic:
        return model.Topic(
            self.queue.name,
            len(self.extents),
            partitions=tuple(model.Partition(n, e.start, e.end) for n, e in self.extents.items()),
            messages=model.Count(self.queue.totals.total),
            config=config,
            incarnation=self.queue.id,
            partitions_are_named=True,
        )


class QueenOffsets:
    def __init__(self, client: QueenClient, warn: Callable[[str], None]) -> None:
        self.client = client
        self.warn = warn
        # By partition id: what it was described as, and what that came to. A tail asks often.
        self._known: dict[str, tuple[tuple[int, datetime | None], PartitionExtent]] = {}

    def snapshot(self, name: str) -> QueueSnapshot:
        try:
            queue = queues.describe(self.client, name)
        except NotFoundError as error:
            error.suggestion = "See the names with: mqgov topic list"
            raise
        found = for_each(lambda partition: self._extent(name, partition), queue.partitions)
        if unlisted := sum(extent.unlisted and extent.end > 0 for extent in found):
            self.warn(
                f"the broker lists no recent message in {plural(unlisted, 'partition')} of {name}, "
                "so offsets there are counted from the oldest message that is still stored"
            )
        return QueueSnapshot(queue, {extent.window.partition: extent for extent in found})

    def _extent(self, queue: str, partition: queues.QueuePartition) -> PartitionExtent:
        total, newest = described = partition.stats.total, partition.newest_message
        earlier = self._known.get(partition.id)
        if earlier and earlier[0] == described:
            return earlier[1]
        window = reader(self.client, queue, partition.name, partition.id)
        end = window.end_when_empty() if newest is None else window.end_when(newest, total)
        known_end = total if end is None else end
        extent = PartitionExtent(window, max(0, known_end - total), known_end, newest, end is None)
        self._known[partition.id] = described, extent
        return extent


class QueenPart:
    """The base of the backend's parts, which share one client and the offsets that it has found."""

    def __init__(self, offsets: QueenOffsets) -> None:
        self._offsets = offsets
        self._client = offsets.client
        self._warn = offsets.warn

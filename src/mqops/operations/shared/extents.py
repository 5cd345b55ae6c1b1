"""Notes where in their partitions the messages of a read lay."""

from collections.abc import Iterable, Iterator

from mqops.brokers.model import Count, Message, PartitionId, Span
from mqops.engine.cluster import ClusterHandle
from mqops.engine.results import Impact
from mqops.operations.shared.positions import impact


class Extents:
    """The span and the number of the messages seen so far, by partition."""

    def __init__(self) -> None:
        self._seen: dict[PartitionId, tuple[int, int, int]] = {}

    def add(self, message: Message) -> None:
        key, offset = message.partition or 0, message.offset or 0
        first, _, count = self._seen.get(key, (offset, 0, 0))
        self._seen[key] = first, offset + 1, count + 1

    def noting(self, messages: Iterable[Message]) -> Iterator[Message]:
        for message in messages:
            self.add(message)
            yield message

    def counts(self) -> dict[Span, int]:
        """Each span with its number of messages, in the order of the partitions."""
        ordered = sorted(self._seen.items(), key=lambda item: (isinstance(item[0], str), item[0]))
        return {Span(key, first, end): count for key, (first, end, count) in ordered}


def impacts(cluster: ClusterHandle, counts: Iterable[tuple[Span, int]]) -> list[Impact]:
    return [impact(cluster, span.partition, span.start, span.end, Count(n)) for span, n in counts]

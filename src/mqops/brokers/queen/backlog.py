"""How many messages a group has left to read, now and after a seek, partition by partition."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime

from mqops.brokers.model import Count
from mqops.brokers.queen.client import QueenClient
from mqops.brokers.queen.fetching import reader
from mqops.brokers.queen.groups import GroupOnQueue, PartitionCursor
from mqops.brokers.queen.messages import TICK, WindowReader, stored_since
from mqops.brokers.queen.queues import QueueDescription, QueuePartition
from mqops.support import times

# Each takes several requests, and a queue can have a partition per customer.
MAX_SEARCHED_PARTITIONS = 500


@dataclass(frozen=True)
class CountBounds:
    least: int
    most: int

    @property
    def exact(self) -> bool:
        return self.least == self.most

    def as_count(self) -> Count:
        return Count(self.most, "exact" if self.exact else "upper-bound")

    def __add__(self, other: "CountBounds") -> "CountBounds":
        return CountBounds(self.least + other.least, self.most + other.most)

    def above(self, other: "CountBounds") -> "CountBounds":
        """By how much this exceeds `other`, never below zero."""
        return CountBounds(max(0, self.least - other.most), max(0, self.most - other.least))


NOTHING = CountBounds(0, 0)


def backlog_now(
    client: QueenClient,
    queue: QueueDescription,
    cursors: Mapping[str, PartitionCursor],
    member: GroupOnQueue | None,
) -> dict[str, CountBounds]:
    """What a group has left to read in each partition, also where it has no cursor yet.

    There it will start where its subscription says; without one, its next pop decides.
    """
    backlog = {p.name: CountBounds(0, p.stats.total) for p in queue.partitions}
    if member and member.start and any(name not in cursors for name in backlog):
        backlog = backlog_after(client, queue, member.start)
    lags = {name: CountBounds(one.offset_lag, one.offset_lag) for name, one in cursors.items()}
    return {name: lags.get(name, untouched) for name, untouched in backlog.items()}


def backlog_after(
    client: QueenClient, queue: QueueDescription, to: datetime | None
) -> dict[str, CountBounds]:
    """What a group would have left in each partition after a seek to `to` (None: the end).

    A time before a partition's window gives bounds, which the queue's own total then narrows.
    """
    if to is None:
        return {partition.name: NOTHING for partition in queue.partitions}
    found = {partition.name: _from_dates(partition, to) for partition in queue.partitions}
    straddling = [partition for partition in queue.partitions if not found[partition.name].exact]
    for partition in straddling[:MAX_SEARCHED_PARTITIONS]:
        window = reader(client, queue.name, partition.name)
        found[partition.name] = _from_window(window, partition, to)
    if all(bounds.exact for bounds in found.values()):
        return found
    total = stored_since(client, queue.name, to)
    return found if total is None else narrowed(found, total)


def older_than(client: QueenClient, queue: QueueDescription, seconds: int) -> int:
    """At most how many of the queue's messages have reached that age."""
    cutoff = times.from_millis(max(0, times.to_millis(times.now()) - seconds * 1000)) or times.EPOCH
    kept = stored_since(client, queue.name, cutoff)
    if kept is None:
        kept = sum(backlog_after(client, queue, cutoff).values(), NOTHING).least
    return max(0, queue.totals.total - kept)


def narrowed(parts: dict[str, CountBounds], total: int) -> dict[str, CountBounds]:
    """The tightest bounds under which the parts can add up to `total`."""
    spare = total - sum(bounds.least for bounds in parts.values())
    excess = sum(bounds.most for bounds in parts.values()) - total
    if spare < 0 or excess < 0:
        # Messages arrived or expired between the two reads.
        return parts
    return {
        name: CountBounds(max(old.least, old.most - excess), min(old.most, old.least + spare))
        for name, old in parts.items()
    }


def _from_dates(partition: QueuePartition, since: datetime) -> CountBounds:
    if partition.created_at and since <= partition.created_at:
        return CountBounds(partition.stats.total, partition.stats.total)
    if partition.newest_message and since >= partition.newest_message + TICK:
        return NOTHING
    return CountBounds(0, partition.stats.total)


def _from_window(window: WindowReader, partition: QueuePartition, since: datetime) -> CountBounds:
    """Counts up to the end that `partition` was described with, whatever has arrived since."""
    total = partition.stats.total
    end = window.end_when(partition.newest_message or since, total)
    if end is None:
        return CountBounds(0, total)
    first = window.oldest_since(since, total)
    if first is None:
        return NOTHING
    count = max(0, min(total, end - first.offset))
    if count == total or window.at(first.offset - 1) is not None:
        return CountBounds(count, count)
    return CountBounds(count, total)

"""Lets a message leave its source only when its copy is known to be safe.

Before a batch is sent, the target's limits and depth must rule out evicting anything, earlier
copies included. Afterwards the copies are looked for. A backend supplies only the facts.
"""

import collections
from collections.abc import Callable, Sequence

from msgspec import structs

from mqops.brokers import model
from mqops.brokers.capabilities import CopyTarget, LogReader
from mqops.brokers.model import Message, PartitionId, Preflight, Span, TargetCapacity, Topic
from mqops.engine.cluster import ClusterHandle
from mqops.support.errors import AuthError, BackendError, PartialFailureError
from mqops.support.text import plural

_FORECAST_MESSAGES = 2000
_FORECAST_BYTES = 16 * 1024 * 1024
_MAX_SENTENCES = 5

Receipts = Sequence[model.ProduceReceipt]


def capacity_for(cluster: ClusterHandle, topic: Topic, copies: Sequence[Message]) -> TargetCapacity:
    return cluster.use(CopyTarget, "say what a topic has room for").capacity_for(topic, copies)


def _evictions(topic: Topic, limits: Sequence[model.RetentionLimit]) -> list[str]:
    return [
        f"{topic.name} keeps to {limit.name} by dropping its oldest messages: it holds "
        f"{'an unknown amount' if limit.used is None else f'{limit.used:,}'} of {limit.most:,}, "
        f"and this adds {limit.needed:,}"
        for limit in limits
        if limit.needed and (limit.used is None or limit.used + limit.needed > limit.most)
    ][:_MAX_SENTENCES]


def _dangers(topic: Topic, room: TargetCapacity) -> list[str]:
    return [*room.drops, *room.hazards, *_evictions(topic, room.limits)]


class CapacityForecast:
    """Adds up, in bounded memory, what many messages would take of one topic's limits."""

    def __init__(self, cluster: ClusterHandle, topic: Topic) -> None:
        self._cluster, self._topic = cluster, topic
        self._pending: list[Message] = []
        self._pending_bytes = 0
        self._limits: dict[str, model.RetentionLimit] = {}
        self._drops: dict[str, None] = {}
        self._hazards: dict[str, None] = {}

    def add(self, message: Message) -> None:
        self._pending.append(message)
        self._pending_bytes += len(message.body or b"")
        if len(self._pending) >= _FORECAST_MESSAGES or self._pending_bytes >= _FORECAST_BYTES:
            self._ask()

    def for_move(self) -> Preflight:
        """Advice on copies whose originals will be removed: any danger to any message blocks."""
        return Preflight(tuple(_dangers(self._topic, self._room())))

    def for_copy(self) -> Preflight:
        """Advice on copies whose originals stay. It blocks where not all could be stored."""
        room = self._room()
        too_many = [limit for limit in room.limits if limit.needed > limit.most]
        blockers = (*room.drops, *_evictions(self._topic, too_many))
        evictions = _evictions(self._topic, room.limits)
        warnings = (*room.hazards, *(() if too_many else evictions))
        return Preflight(blockers, warnings, loses_unread=bool(evictions))

    def _room(self) -> TargetCapacity:
        self._ask()
        drops, hazards = (tuple(each)[:_MAX_SENTENCES] for each in (self._drops, self._hazards))
        return TargetCapacity(tuple(self._limits.values()), drops, hazards)

    def _ask(self) -> None:
        if not self._pending:
            return
        room = capacity_for(self._cluster, self._topic, self._pending)
        self._pending, self._pending_bytes = [], 0
        self._drops |= dict.fromkeys(room.drops)
        self._hazards |= dict.fromkeys(room.hazards)
        for limit in room.limits:
            earlier = self._limits[limit.name].needed if limit.name in self._limits else 0
            self._limits[limit.name] = structs.replace(limit, needed=earlier + limit.needed)


def copy_safely(
    cluster: ClusterHandle, topic: Topic, copies: Sequence[Message], send: Callable[[], Receipts]
) -> None:
    """Calls `send`, and returns only if the originals of `copies` may now be removed."""
    before = capacity_for(cluster, topic, copies)
    if dangers := _dangers(topic, before):
        raise BackendError(
            f"{topic.name} cannot safely take {plural(len(copies), 'more message')}",
            cause="; ".join(dangers),
            suggestion="Let its consumers catch up or change that setting, then run it again.",
        )
    receipts = send()
    if before.has_consumers or _are_stored(cluster, topic, receipts, before, len(copies)):
        return
    if not capacity_for(cluster, topic, ()).has_consumers:
        raise PartialFailureError(
            f"{topic.name} confirmed {plural(len(copies), 'message')}, but does not show them all",
            uncertain=[f"{plural(len(copies), 'message')} copied to {topic.name}"],
            suggestion=f"Their originals were kept. See what removes messages from {topic.name}.",
        )


def _are_stored(
    cluster: ClusterHandle, topic: Topic, receipts: Receipts, before: TargetCapacity, sent: int
) -> bool:
    offsets = collections.defaultdict[PartitionId, list[int]](list)
    for receipt in receipts:
        if receipt.partition is not None and receipt.offset is not None:
            offsets[receipt.partition].append(receipt.offset)
    if sum(map(len, offsets.values())) == sent and topic.partitions is not None:
        return _lie_at(cluster, cluster.topic(topic.name), offsets)
    depth = capacity_for(cluster, topic, ()).depth
    return depth is not None and before.depth is not None and depth >= before.depth + sent


def _lie_at(cluster: ClusterHandle, topic: Topic, offsets: dict[PartitionId, list[int]]) -> bool:
    held = {partition.id: partition for partition in topic.partitions or ()}
    spans = [Span(key, min(each), max(each) + 1) for key, each in offsets.items()]
    if not all(s.partition in held and held[s.partition].start <= s.start for s in spans):
        return False
    # Behind another producer's open transaction, a copy is stored but cannot be read yet.
    readable = [s for s in spans if held[s.partition].stable_end in (None, held[s.partition].end)]
    try:
        counts = cluster.use(LogReader, "look for the copies").count(topic, readable, True)
    except AuthError:  # a login that may only write has the retained range to go by
        return True
    return all(
        (count.value or 0) >= len(offsets[span.partition])
        for span, count in zip(readable, counts, strict=True)
    )

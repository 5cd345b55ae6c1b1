"""What a topic's quotas, time to live and retention would do to messages that are sent to it."""

from collections.abc import Iterator, Sequence

from mqops.brokers.model import Limit, Message, Room, Topic
from mqops.brokers.pulsar import encoding
from mqops.brokers.pulsar.catalog import Catalog
from mqops.brokers.pulsar.partitions import Shard
from mqops.brokers.pulsar.policies import HIDDEN, Policies, Retention
from mqops.brokers.pulsar.producer import fixed_partition
from mqops.support.times import format_duration, now_millis

# A copy that is dropped sooner than this after it is due needs a consumer that is there already.
_SHORT_SECONDS = 300


class Rooms:
    """Works out whether a topic would keep the copies that are sent to it."""

    def __init__(self, catalog: Catalog, policies: Policies) -> None:
        self._catalog = catalog
        self._policies = policies

    def room_for(self, topic: Topic, copies: Sequence[Message]) -> Room:
        self._policies.forget()
        shards = list(self._catalog.shards(topic).values())
        ids = [shard.id for shard in shards]
        routed = [(fixed_partition(copy, ids), copy) for copy in copies]
        limits, hazards = [], []
        for shard in shards:
            # A copy that may go to any partition is weighed against each.
            if bound := [copy for place, copy in routed if place in (None, shard.id)]:
                check = self._of_backlog if shard.stats.groups else self._of_retention
                found = list(check(shard, bound))
                limits += [each for each in found if isinstance(each, Limit)]
                hazards += [each for each in found if isinstance(each, str)]
        reading = any(each.consumers for shard in shards for each in shard.stats.groups.values())
        return Room(tuple(limits), hazards=tuple(hazards), has_consumers=reading)

    def _of_backlog(self, shard: Shard, copies: list[Message]) -> Iterator[Limit | str]:
        name = shard.name.local
        by_size, by_age = self._policies.quotas_of(shard)
        if by_size is None or by_age is None:
            yield (
                f"{name} may have a backlog quota that evicts, which this broker shows only to "
                "an administrator of the tenant"
            )
        if by_size and by_size.evicts and by_size.limit_size >= 0:
            # Pulsar evicts once the backlog has reached the limit.
            most, used = by_size.limit_size - 1, shard.stats.backlog_size
            yield Limit(f"the backlog quota of {name}, in bytes,", most, used, _size(copies))
        if by_age and by_age.evicts:
            yield from _expiry(shard, copies, "backlog quota", by_age.limit_time)
        ttl = self._policies.ttl_seconds(shard.name)
        if ttl is not HIDDEN:
            yield from _expiry(shard, copies, "time to live", ttl)
        elif _longest_delay(copies):
            yield (
                f"{name} may have a time to live that ends before a delayed message is due, "
                "which only an administrator of the tenant can see"
            )
        elif idle := _idle(shard):
            yield (
                f"{name} may have a short time to live, which only an administrator of the tenant "
                f"can see, and no consumer of {idle} is connected"
            )

    def _of_retention(self, shard: Shard, copies: list[Message]) -> Iterator[Limit | str]:
        name, retention = shard.name.local, self._policies.retention(shard.name)
        if retention is HIDDEN or retention == Retention(0, 0):
            seen = " that this role can see" if retention is HIDDEN else ""
            yield (
                f"{name} has neither a subscription nor retention{seen}, so nothing would keep "
                "the copies; create a group on it first"
            )
            return
        if retention.megabytes > 0:
            most, used = retention.megabytes * 1024 * 1024, shard.internal.total_size
            yield Limit(f"the retention of {name}, in bytes,", most, used, _size(copies))
        yield from _expiry(shard, copies, "retention", retention.minutes * 60)


def _expiry(shard: Shard, copies: list[Message], policy: str, seconds: int) -> Iterator[str]:
    if seconds <= 0:
        return
    drops = f"the {policy} of {shard.name.local} drops a message after {format_duration(seconds)}"
    idle = _idle(shard)
    if _longest_delay(copies) >= seconds:
        yield f"{drops}, before a delayed one is due"
    elif seconds < _SHORT_SECONDS and (idle or not shard.stats.groups):
        yield f"{drops}, and no consumer of {idle or 'it'} is connected"


def _idle(shard: Shard) -> str:
    """The subscriptions that have no consumer."""
    return ", ".join(sorted(name for name in shard.stats.groups if not shard.has_consumers(name)))


def _longest_delay(copies: list[Message]) -> float:
    latest = max(encoding.attributes_of(copy).delivery_time or 0 for copy in copies)
    return max(latest - now_millis(), 0) / 1000


def _size(copies: list[Message]) -> int:
    return sum(encoding.overhead(copy) + len(copy.body or b"") for copy in copies)

"""What a topic's quotas, time to live and retention would do to messages that are sent to it."""

from collections.abc import Iterator, Sequence

from mqops.brokers.model import Message, RetentionLimit, TargetCapacity, Topic
from mqops.brokers.pulsar import encoding
from mqops.brokers.pulsar.catalog import TopicCatalog
from mqops.brokers.pulsar.partitions import PartitionStats
from mqops.brokers.pulsar.policies import HIDDEN, PolicyReader, Retention
from mqops.brokers.pulsar.producer import fixed_partition
from mqops.support.times import format_duration, now_millis

# A copy that is dropped sooner than this after it is due needs a consumer that is there already.
_SHORT_SECONDS = 300
# Limits, and hazards as sentences.
_Findings = Iterator[RetentionLimit | str]


class PulsarCapacity:
    """Works out whether a topic would keep the copies that are sent to it."""

    def __init__(self, catalog: TopicCatalog, policies: PolicyReader) -> None:
        self._catalog = catalog
        self._policies = policies

    def capacity_for(self, topic: Topic, copies: Sequence[Message]) -> TargetCapacity:
        self._policies.forget()
        states = list(self._catalog.partitions(topic).values())
        ids = [state.id for state in states]
        routed = [(fixed_partition(copy, ids), copy) for copy in copies]
        limits, hazards = [], []
        for state in states:
            # A copy that may go to any partition is weighed against each.
            if bound := [copy for target, copy in routed if target in (None, state.id)]:
                check = self._backlog_limits if state.stats.groups else self._retention_limits
                found = list(check(state, bound))
                limits += [each for each in found if isinstance(each, RetentionLimit)]
                hazards += [each for each in found if isinstance(each, str)]
        reading = any(each.consumers for state in states for each in state.stats.groups.values())
        return TargetCapacity(tuple(limits), hazards=tuple(hazards), has_consumers=reading)

    def _backlog_limits(self, state: PartitionStats, copies: list[Message]) -> _Findings:
        name = state.name.local
        by_size, by_age = self._policies.quotas_of(state)
        if by_size is None or by_age is None:
            yield (
                f"{name} may have a backlog quota that evicts, which this broker shows only to "
                "an administrator of the tenant"
            )
        if by_size and by_size.evicts and by_size.limit_size >= 0:
            # Pulsar evicts once the backlog has reached the limit.
            most, used = by_size.limit_size - 1, state.stats.backlog_size
            what = f"the backlog quota of {name}, in bytes,"
            yield RetentionLimit(what, most, used, _size(copies))
        if by_age and by_age.evicts:
            yield from _expiry(state, copies, "backlog quota", by_age.limit_time)
        ttl = self._policies.ttl_seconds(state.name)
        if ttl is not HIDDEN:
            yield from _expiry(state, copies, "time to live", ttl)
        elif _longest_delay(copies):
            yield (
                f"{name} may have a time to live that ends before a delayed message is due, "
                "which only an administrator of the tenant can see"
            )
        elif idle := _idle(state):
            yield (
                f"{name} may have a short time to live, which only an administrator of the tenant "
                f"can see, and no consumer of {idle} is connected"
            )

    def _retention_limits(self, state: PartitionStats, copies: list[Message]) -> _Findings:
        name, retention = state.name.local, self._policies.retention(state.name)
        if retention is HIDDEN or retention == Retention(0, 0):
            seen = " that this role can see" if retention is HIDDEN else ""
            yield (
                f"{name} has neither a subscription nor retention{seen}, so nothing would keep "
                "the copies; create a group on it first"
            )
            return
        if retention.megabytes > 0:
            most, used = retention.megabytes * 1024 * 1024, state.internal.total_size
            yield RetentionLimit(f"the retention of {name}, in bytes,", most, used, _size(copies))
        yield from _expiry(state, copies, "retention", retention.minutes * 60)


def _expiry(state: PartitionStats, copies: list[Message], policy: str, seconds: int) -> _Findings:
    if seconds <= 0:
        return
    drops = f"the {policy} of {state.name.local} drops a message after {format_duration(seconds)}"
    idle = _idle(state)
    if _longest_delay(copies) >= seconds:
        yield f"{drops}, before a delayed one is due"
    elif seconds < _SHORT_SECONDS and (idle or not state.stats.groups):
        yield f"{drops}, and no consumer of {idle or 'it'} is connected"


def _idle(state: PartitionStats) -> str:
    """The subscriptions that have no consumer."""
    return ", ".join(sorted(name for name in state.stats.groups if not state.has_consumers(name)))


def _longest_delay(copies: list[Message]) -> float:
    latest = max(encoding.attributes_of(copy).delivery_time or 0 for copy in copies)
    return max(latest - now_millis(), 0) / 1000


def _size(copies: list[Message]) -> int:
    return sum(encoding.overhead(copy) + len(copy.body or b"") for copy in copies)

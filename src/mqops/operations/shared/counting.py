"""Counts a topic's messages: in its partitions, and those that no read gives."""

from mqops.brokers.capabilities import HeldBackCounter, LogReader
from mqops.brokers.model import Count, Topic
from mqops.engine.cluster import ClusterHandle
from mqops.engine.results import amount, may_be_some


def partition_counts(cluster: ClusterHandle, topic: Topic, exact: bool) -> list[Count]:
    """The messages in each of `topic.partitions`."""
    spans = topic.spans()
    log = cluster.optional(LogReader)
    return log.count(topic, spans, exact) if log and spans else [Count.unknown()] * len(spans)


def message_count(topic: Topic, counts: list[Count]) -> Count:
    return (topic.messages or Count.unknown()) if topic.partitions is None else Count.total(counts)


def held_back(cluster: ClusterHandle, topic: Topic, exact: bool) -> dict[str, Count]:
    """What the topic has beside its partitions, by words like `3 messages waiting for a time`."""
    counter = cluster.optional(HeldBackCounter)
    return {
        f"{amount(count if count.value else Count.unknown())} {where}": count
        for where, count in (counter.held_back(topic, exact) if counter else {}).items()
        if may_be_some(count)
    }


def unreadable_warnings(cluster: ClusterHandle, topic: Topic, exact: bool) -> list[str]:
    """Warns of the messages that a copy of the topic would lack."""
    return [f"no read of {topic.name} gives {more}" for more in held_back(cluster, topic, exact)]

"""Reading topics and their settings."""

from mqops.brokers.capabilities import GroupReader, HeldBackCounter, LogReader, TopicConfigurer
from mqops.brokers.model import Accuracy, Count, Partition, PartitionId, Topic
from mqops.engine.audit import audited_read
from mqops.engine.cluster import ClusterHandle
from mqops.engine.invocation import Invocation
from mqops.engine.names import matches
from mqops.engine.results import (
    ClusterResult,
    Coordinate,
    JsonResult,
    Listing,
    Target,
    amount,
    listing,
    may_be_some,
)
from mqops.operations.shared.positions import shown
from mqops.support.errors import AuthError


class PartitionRange(JsonResult, frozen=True, kw_only=True):
    partition: PartitionId
    start: int | None
    end: int | None
    messages: int | None
    accuracy: Accuracy
    start_position: str | None = None
    end_position: str | None = None
    leader: str | None = None
    replicas: tuple[str, ...] = ()
    in_sync: tuple[str, ...] = ()


class TopicDescription(JsonResult, frozen=True):
    """A list fills the first five fields only."""

    coordinate: Coordinate
    partitions: int | None
    config: dict[str, str] = {}
    protected: bool = False
    internal: bool = False
    messages: int | None = None
    accuracy: Accuracy | None = None
    ranges: list[PartitionRange] | None = None
    groups: list[str] | None = None
    target: Target | None = None
    warnings: list[str] = []


class Setting(JsonResult, frozen=True):
    name: str
    value: str | None
    overridden: bool
    source: str | None = None


class TopicConfig(ClusterResult, frozen=True):
    coordinate: Coordinate
    settings: list[Setting]


def summarize(cluster: ClusterHandle, topic: Topic) -> TopicDescription:
    return TopicDescription(
        cluster.coordinate(topic.name),
        topic.partition_count,
        topic.config,
        cluster.is_protected(topic.name),
        cluster.is_internal(topic),
    )


def list_topics(invocation: Invocation, pattern: str = "") -> Listing[TopicDescription]:
    with audited_read(invocation, "topic list") as audit:
        cluster = invocation.cluster
        topics = sorted(cluster.topics.list_topics(), key=lambda topic: topic.name)
        items = [summarize(cluster, topic) for topic in topics if matches(topic.name, pattern)]
        audit.diff = f"count={len(items)}"
        return listing(items, cluster.target, cluster.take_warnings())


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


def unreadable(cluster: ClusterHandle, topic: Topic, exact: bool) -> list[str]:
    """Warnings for a copy of the topic."""
    return [f"no read of {topic.name} gives {more}" for more in held_back(cluster, topic, exact)]


def describe_topic(invocation: Invocation, name: str) -> TopicDescription:
    with audited_read(invocation, "topic describe", name):
        cluster = invocation.cluster
        topic = cluster.topic(name)
        counts = partition_counts(cluster, topic, invocation.options.exact)
        others = held_back(cluster, topic, invocation.options.exact)
        total = message_count(topic, [*counts, *(each for each in others.values() if each.value)])
        ranges = [
            _range(cluster, *pair) for pair in zip(topic.partitions or (), counts, strict=True)
        ]
        groups, warnings = None, [f"beside its partitions, it has {more}" for more in others]
        try:
            if reader := cluster.optional(GroupReader):
                groups = sorted(reader.groups_of(topic))
        except AuthError as refusal:
            warnings.append(f"the groups that read it are not shown: {refusal}")
        summary = summarize(cluster, topic)
        return TopicDescription(
            summary.coordinate,
            summary.partitions,
            summary.config,
            summary.protected,
            summary.internal,
            total.value,
            total.accuracy,
            None if topic.partitions is None else ranges,
            groups,
            cluster.target,
            warnings + cluster.take_warnings(),
        )


def _range(cluster: ClusterHandle, partition: Partition, count: Count) -> PartitionRange:
    start, start_position = shown(cluster, partition.start)
    end, end_position = shown(cluster, partition.end)
    return PartitionRange(
        partition=partition.id,
        start=start,
        end=end,
        messages=count.value,
        accuracy=count.accuracy,
        start_position=start_position,
        end_position=end_position,
        leader=partition.leader,
        replicas=partition.replicas,
        in_sync=partition.in_sync,
    )


def topic_config(invocation: Invocation, name: str, pattern: str = "") -> TopicConfig:
    with audited_read(invocation, "topic config get", name):
        cluster = invocation.cluster
        entries = cluster.use(TopicConfigurer, "configure topics").topic_config(cluster.topic(name))
        settings = [
            Setting(entry.name, entry.value, entry.overridden, entry.source)
            for entry in sorted(entries, key=lambda entry: entry.name)
            if matches(entry.name, pattern)
        ]
        return TopicConfig(
            cluster.coordinate(name),
            settings,
            target=cluster.target,
            warnings=cluster.take_warnings(),
        )

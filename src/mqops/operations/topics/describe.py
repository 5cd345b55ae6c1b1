"""Reading topics and their settings."""

from mqops.brokers.capabilities import GroupReader, HeldBackCounter, LogReader, TopicConfigurer
from mqops.brokers.model import Accuracy, Count, Partition, PartitionId, Topic
from mqops.engine.audit import audited_read
from mqops.engine.cluster import Site
from mqops.engine.invocation import Session
from mqops.engine.names import matches
from mqops.engine.results import (
    Answer,
    Coordinate,
    Listing,
    Shape,
    Target,
    amount,
    listing,
    may_be_some,
)
from mqops.operations.shared.positions import shown
from mqops.support.errors import AuthError


class PartitionRange(Shape, frozen=True, kw_only=True):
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


class TopicDescription(Shape, frozen=True):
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


class Setting(Shape, frozen=True):
    name: str
    value: str | None
    overridden: bool
    source: str | None = None


class TopicConfig(Answer, frozen=True):
    coordinate: Coordinate
    settings: list[Setting]


def summarize(site: Site, topic: Topic) -> TopicDescription:
    return TopicDescription(
        site.coordinate(topic.name),
        topic.partition_count,
        topic.config,
        site.is_protected(topic.name),
        site.is_internal(topic),
    )


def list_topics(session: Session, pattern: str = "") -> Listing[TopicDescription]:
    with audited_read(session, "topic list") as trail:
        site = session.site
        topics = sorted(site.topics.list_topics(), key=lambda topic: topic.name)
        items = [summarize(site, topic) for topic in topics if matches(topic.name, pattern)]
        trail.diff = f"count={len(items)}"
        return listing(items, site.target, site.take_warnings())


def partition_counts(site: Site, topic: Topic, exact: bool) -> list[Count]:
    """The messages in each of `topic.partitions`."""
    spans = topic.spans()
    log = site.optional(LogReader)
    return log.count(topic, spans, exact) if log and spans else [Count.unknown()] * len(spans)


def message_count(topic: Topic, counts: list[Count]) -> Count:
    return (topic.messages or Count.unknown()) if topic.partitions is None else Count.total(counts)


def held_back(site: Site, topic: Topic, exact: bool) -> dict[str, Count]:
    """What the topic has beside its partitions, by words like `3 messages waiting for a time`."""
    counter = site.optional(HeldBackCounter)
    return {
        f"{amount(count if count.value else Count.unknown())} {where}": count
        for where, count in (counter.held_back(topic, exact) if counter else {}).items()
        if may_be_some(count)
    }


def unreadable(site: Site, topic: Topic, exact: bool) -> list[str]:
    """Warnings for a copy of the topic."""
    return [f"no read of {topic.name} gives {more}" for more in held_back(site, topic, exact)]


def describe_topic(session: Session, name: str) -> TopicDescription:
    with audited_read(session, "topic describe", name):
        site = session.site
        topic = site.topic(name)
        counts = partition_counts(site, topic, session.options.exact)
        others = held_back(site, topic, session.options.exact)
        total = message_count(topic, [*counts, *(each for each in others.values() if each.value)])
        ranges = [_range(site, *pair) for pair in zip(topic.partitions or (), counts, strict=True)]
        groups, warnings = None, [f"beside its partitions, it has {more}" for more in others]
        try:
            if reader := site.optional(GroupReader):
                groups = sorted(reader.groups_of(topic))
        except AuthError as refusal:
            warnings.append(f"the groups that read it are not shown: {refusal}")
        summary = summarize(site, topic)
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
            site.target,
            warnings + site.take_warnings(),
        )


def _range(site: Site, partition: Partition, count: Count) -> PartitionRange:
    start, start_position = shown(site, partition.start)
    end, end_position = shown(site, partition.end)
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


def topic_config(session: Session, name: str, pattern: str = "") -> TopicConfig:
    with audited_read(session, "topic config get", name):
        site = session.site
        entries = site.use(TopicConfigurer, "configure topics").topic_config(site.topic(name))
        settings = [
            Setting(entry.name, entry.value, entry.overridden, entry.source)
            for entry in sorted(entries, key=lambda entry: entry.name)
            if matches(entry.name, pattern)
        ]
        return TopicConfig(
            site.coordinate(name), settings, target=site.target, warnings=site.take_warnings()
        )

"""Creating and deleting groups."""

import contextlib

from msgspec import Struct

from mqops.brokers.capabilities import GroupManager, GroupReader, LogReader
from mqops.brokers.model import Advice, Count, Seek, Span, Topic
from mqops.engine.cluster import ClusterHandle
from mqops.engine.invocation import Invocation
from mqops.engine.names import check_name
from mqops.engine.plan import Applied, Plan, Request, Undo, WriteTarget
from mqops.engine.results import amount, may_be_some
from mqops.governance.plans import Effect
from mqops.operations.groups.lag import standing_of, summarize_group
from mqops.operations.groups.reset_offset import undo_of, within_range
from mqops.operations.shared.positions import (
    Positions,
    check_incarnation,
    identity_of,
    label,
    occupied,
    parse_past_position,
)
from mqops.operations.topics.config import DeleteResult
from mqops.support.errors import (
    AlreadyExistsError,
    AuthError,
    MqopsError,
    NotFoundError,
    PartialFailureError,
    UsageError,
)
from mqops.support.text import join_words


class Start(Struct, frozen=True):
    """Where a new group starts on one topic."""

    topic: str
    seeks: tuple[Seek, ...]
    incarnation: str | None = None


class CreateGroup(Request, frozen=True, tag="group create"):
    """Once `starts` are resolved, they stand for `topic` and `position`."""

    group: str
    topic: str | None = None
    position: str = "earliest"
    starts: tuple[Start, ...] | None = None
    definition: str | None = None

    def subject(self) -> tuple[str, str]:
        return "group create", self.group

    def plan(self, invocation: Invocation) -> Plan:
        cluster, name = invocation.cluster, self.group
        check_name(name, "group")
        manager = cluster.use(GroupManager, "create groups")
        starts, advice = self._resolve(cluster)
        topics = [topic for topic, _ in starts]
        for each in list[Topic | None](topics) or [None]:
            advice += manager.check_create_group(name, each)
            _refuse_existing(cluster, name, each)

        def apply() -> Applied:
            if not starts:
                manager.create_group(name, None, (), self.definition)
            for index, (topic, start) in enumerate(starts):
                try:
                    manager.create_group(name, topic, start.seeks, self.definition)
                except MqopsError as error:
                    if index == 0:
                        raise
                    raise PartialFailureError(
                        f"{name} was created on only some of its topics",
                        cause=str(error),
                        succeeded=[done.name for done in topics[:index]],
                        uncertain=[topic.name],
                        failed=[left.name for left in topics[index + 1 :]],
                    ) from error
            reader = cluster.use(GroupReader, "describe groups")
            created = reader.describe_group(name, topics[0] if len(topics) == 1 else None)
            return Applied(
                f"Created {name}{_on(topics)}",
                "GroupDescription",
                summarize_group(cluster, created),
            )

        rows = tuple(
            (topic.name, str(seek.partition), label(cluster, seek.offset))
            for topic, start in starts
            for seek in start.seeks
        )
        facts = {key: value for topic in topics for key, value in identity_of(topic).items()}
        facts |= {"settings": self.definition} if self.definition else {}
        return Plan(
            CreateGroup(
                name, starts=tuple(start for _, start in starts), definition=self.definition
            ),
            Effect(
                f"{name} will be created{_on(topics)}", ("TOPIC", "PARTITION", "AT"), rows, facts
            ),
            [WriteTarget.on(cluster, "group create", topics, [name])],
            apply,
            advice,
            Undo(note="but the group can be deleted"),
        )

    def _resolve(self, cluster: ClusterHandle) -> tuple[list[tuple[Topic, Start]], Advice]:
        resolved, warnings = [], []
        if self.topic is None and self.starts is None and self.position != "earliest":
            raise UsageError("a position needs a topic", suggestion="Add --topic.")
        if self.starts is None and self.topic is not None:
            position = parse_past_position(self.position)
            positions = Positions(cluster, topic := cluster.topic(self.topic))
            seeks = tuple(Seek(*at, position.moment) for at in positions.resolve(position).items())
            resolved.append((topic, Start(topic.name, seeks, topic.incarnation)))
            warnings += positions.warnings
        for start in self.starts or ():
            topic = cluster.topic(start.topic)
            check_incarnation(topic, start.incarnation)
            positions = Positions(cluster, topic, [seek.partition for seek in start.seeks])
            seeks = within_range(positions, start.seeks)
            resolved.append((topic, Start(topic.name, seeks, topic.incarnation)))
            warnings += positions.warnings
        skipped = Count.total(n for each in resolved for n in _passed_over(cluster, *each))
        if loses := may_be_some(skipped):
            warnings.append(f"{self.group} starts after {amount(skipped)}, and will not read them")
        return resolved, Advice(warnings=tuple(warnings), loses_unread=loses)


def _passed_over(cluster: ClusterHandle, topic: Topic, start: Start) -> list[Count]:
    firsts = {partition.id: partition.start for partition in topic.partitions or ()}
    spans = occupied(
        [Span(each.partition, firsts[each.partition], each.offset or 0) for each in start.seeks]
    )
    try:
        return cluster.use(LogReader, "count messages").count(topic, spans, False) if spans else []
    except AuthError:  # creating a group needs no right to read
        return [Count.unknown()]


def _on(topics: list[Topic]) -> str:
    return f" on {join_words([topic.name for topic in topics])}" if topics else ""


def _refuse_existing(cluster: ClusterHandle, name: str, topic: Topic | None) -> None:
    """Creating over a position would be a reset that needs no approval for one."""
    with contextlib.suppress(NotFoundError):
        group = cluster.use(GroupReader, "describe groups").describe_group(name, topic)
        canonical = cluster.topics.canonical_name
        if topic is None or canonical(topic.name) in map(canonical, group.topics):
            raise AlreadyExistsError(
                f"the group {name} already exists{_on([topic] if topic else [])}",
                suggestion="To move it, use 'group reset-offset'.",
            )


class DeleteGroup(Request, frozen=True, tag="group delete"):
    group: str
    topic: str | None = None

    def subject(self) -> tuple[str, str]:
        return "group delete", self.group

    def plan(self, invocation: Invocation) -> Plan:
        cluster, name = invocation.cluster, self.group
        check_name(name, "group")
        manager = cluster.use(GroupManager, "delete groups")
        reader = cluster.use(GroupReader, "describe groups")
        topic_name = self.topic
        if topic_name is None and manager.groups_belong_to_topics:
            topic_name = _only_topic(name, reader.describe_group(name, None).topics)
        topic = None if topic_name is None else cluster.topic(topic_name)
        group = reader.describe_group(name, topic)
        standing = standing_of(cluster, name, topic_name, invocation.options.exact)
        topics = [each for each, _ in standing]
        held = [
            (each, [row for row in rows if row.position.offset is not None])
            for each, rows in standing
        ]
        table = tuple(
            (each.name, str(row.position.partition), label(cluster, row.position.offset))
            for each, rows in held
            for row in rows
        )
        advice = manager.check_delete_group(group, topic)
        progress = [row for _, rows in held for row in rows]
        hidden = [Count.unknown()] * (group.may_hide_topics and topic is None)
        if may_be_some(unread := Count.total([*(row.lag for row in progress), *hidden])):
            advice += Advice(
                warnings=(f"{name} has {amount(unread)} left to read",), loses_unread=True
            )

        def apply() -> Applied:
            manager.delete_group(name, topic)
            result = DeleteResult("success", group=name)
            return Applied(f"Deleted {name}{_on(topics)}", "DeleteResult", result)

        starts = tuple(
            Start(each.name, tuple(row.position for row in rows), each.incarnation)
            for each, rows in held
            if rows
        )
        undo = Undo(note="the group has no position or settings to save")
        if starts or group.definition:
            undo = undo_of(progress, CreateGroup(name, starts=starts, definition=group.definition))
        if hidden and undo.request:
            note = "positions on topics that this login cannot see do not come back"
            undo = Undo("approximate", note, undo.request)
        facts = {key: value for each in topics for key, value in identity_of(each).items()}
        return Plan(
            DeleteGroup(name, topic_name),
            Effect(
                f"{name} will be deleted, with its position{_on(topics)}",
                ("TOPIC", "PARTITION", "AT"),
                table,
                facts,
            ),
            [WriteTarget.on(cluster, "group delete", topics, [name])],
            apply,
            advice,
            undo,
        )


def _only_topic(group: str, topics: tuple[str, ...]) -> str | None:
    if len(topics) > 1:
        raise UsageError(
            f"a group called {group} exists on each of {join_words(sorted(topics))}",
            suggestion="Say which with --topic.",
        )
    return topics[0] if topics else None

"""Consumer groups. Each broker has its own copy of a group, with the offsets of its own queues."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import partial

import msgspec
from msgspec import Struct

from mqops.brokers.model import (
    Accuracy,
    Advice,
    Count,
    Group,
    Member,
    Move,
    Partition,
    Progress,
    ResetPreview,
    Seek,
    Topic,
)
from mqops.brokers.rocketmq.log import Log
from mqops.brokers.rocketmq.nodes import Broker
from mqops.brokers.rocketmq.offsets import GroupConfig, Offsets
from mqops.brokers.rocketmq.queues import Queue, Queues, is_legal
from mqops.brokers.rocketmq.remoting import Op, Request, Status
from mqops.brokers.steps import run_steps, wait_for
from mqops.support.errors import (
    AlreadyExistsError,
    BackendError,
    NotFoundError,
    UsageError,
    ValidationError,
)
from mqops.support.times import from_millis

_BUILT_IN = re.compile(
    r"CID_RMQ_SYS_|CID_SYS_|CID_ONS|(TOOLS|FILTERSRV|SCHEDULE)_CONSUMER$|SELF_TEST_C_GROUP$"
)


class _Client(Struct, rename="camel"):
    client_id: str
    client_addr: str = ""


class _Filter(Struct, rename="camel"):
    sub_string: str = "*"


class _Online(Struct, rename="camel"):
    connection_set: list[_Client] = []
    subscription_table: dict[str, _Filter] = {}
    message_model: str = ""

    @property
    def broadcasts(self) -> bool:
        return self.message_model == "BROADCASTING"

    def accuracy(self, topic: str) -> Accuracy:
        """Only a group that is seen to have no filter gets every message that lies ahead of it."""
        seen = self.subscription_table.get(topic)
        return "exact" if seen and seen.sub_string in ("", "*") else "upper-bound"


class _Names(Struct, rename="camel"):
    group_list: list[str] = []
    topic_list: list[str] = []


class Groups:
    groups_belong_to_topics = False

    def __init__(
        self, queues: Queues, offsets: Offsets, log: Log, warn: Callable[[str], None]
    ) -> None:
        self._queues = queues
        self._nodes = queues.nodes
        self._offsets = offsets
        self._log = log
        self._warn = warn

    def _homes(self) -> dict[str, dict[Broker, GroupConfig]]:
        homes: dict[str, dict[Broker, GroupConfig]] = {}
        for broker in self._nodes.brokers():
            for name, config in self._offsets.groups_on(broker).items():
                homes.setdefault(name, {})[broker] = config
        return homes

    def _homes_of(self, group: str) -> dict[Broker, GroupConfig]:
        if homes := self._homes().get(group):
            return homes
        raise NotFoundError(
            f"there is no group {group}", suggestion="See the names with: mqgov group list"
        )

    def _online(self, group: str, brokers: Iterable[Broker]) -> _Online:
        request, merged = Request(Op.CONNECTIONS, {"consumerGroup": group}), _Online()
        for broker in brokers:
            doing = f"list the consumers of {group}"
            reply = self._nodes.ask(broker.address, request, doing, [Status.GROUP_OFFLINE])
            if reply.status == Status.OK:
                online = reply.parse(_Online)
                merged.connection_set += online.connection_set
                merged.subscription_table |= online.subscription_table
                merged.message_model = online.message_model
        return merged

    def _names(self, brokers: Iterable[Broker], request: Request, doing: str) -> list[str]:
        found = [
            self._nodes.ask(broker.address, request, doing).parse(_Names) for broker in brokers
        ]
        return sorted({name for each in found for name in each.group_list + each.topic_list})

    def list_groups(self) -> list[Group]:
        homes = self._homes()
        return [
            self._group(name, homes[name]) for name in sorted(homes) if not _BUILT_IN.match(name)
        ]

    def describe_group(self, name: str, topic: Topic | None) -> Group:
        group = self._group(name, self._homes_of(name))
        if topic and topic.name not in group.topics:
            raise NotFoundError(f"the group {name} has no offsets on {topic.name}")
        return group

    def _group(self, name: str, homes: dict[Broker, GroupConfig]) -> Group:
        online = self._online(name, homes)
        members = {
            client.client_id: Member(
                client.client_id, client.client_addr.rpartition(":")[0] or None
            )
            for client in online.connection_set
        }
        request = Request(Op.TOPICS_OF_GROUP, {"group": name})
        topics = self._names(homes, request, f"list the topics of {name}")
        findings = []
        if any(config.get("consumeEnable") is False for config in homes.values()):
            findings.append(f"{name} is switched off (consumeEnable is false), so it gets nothing.")
        if online.broadcasts:
            findings.append(f"{name} broadcasts: each consumer keeps its own offsets.")
        return Group(
            name,
            state="online" if members else "offline",
            member_count=len(members),
            members=tuple(members.values()),
            topics=tuple(topic for topic in topics if not topic.startswith("%RETRY%")),
            definition=msgspec.json.encode(next(iter(homes.values())), order="sorted").decode(),
            findings=tuple(findings),
        )

    def groups_of(self, topic: Topic) -> list[str]:
        request = Request(Op.GROUPS_OF_TOPIC, {"topic": topic.name})
        brokers, homes = self._queues.configs(topic.name), self._homes()
        names = self._names(brokers, request, f"list the groups of {topic.name}")
        return [name for name in names if name in homes and not _BUILT_IN.match(name)]

    def _standing(
        self, group: str, queues: Sequence[Queue]
    ) -> list[tuple[Queue, Partition, int | None]]:
        # Offsets first: a queue's end only grows, so it cannot then appear to lie behind them.
        committed = self._offsets.committed(group, queues)
        return list(zip(queues, self._queues.bounds(queues), committed, strict=True))

    def progress(self, group: str, topic: Topic, exact: bool) -> list[Progress]:
        online = self._online(group, self._homes_of(group))
        accuracy = online.accuracy(topic.name)
        rows = []
        for queue, held, offset in self._standing(
            group, list(self._queues.of(topic.name).values())
        ):
            if offset is None:
                rows.append(
                    Progress(Seek(queue.id, None), Count.unknown(), restorable="impossible")
                )
                continue
            start = _within(held, offset)
            oldest = next(self._log.stored(queue, start, min(start + 1, held.end)), None)
            rows.append(
                Progress(
                    Seek(queue.id, offset),
                    _count(held.end - start, accuracy),
                    expired=max(held.start - offset, 0),
                    oldest_unread=from_millis(oldest.stored_at) if oldest else None,
                    restorable="exact" if start == offset else "approximate",
                )
            )
        self._admit_unseen_filter(group, topic, online, [row.lag for row in rows])
        return rows

    def _admit_unseen_filter(
        self, group: str, topic: Topic, online: _Online, counts: Iterable[Count]
    ) -> None:
        if topic.name not in online.subscription_table and any(count.value for count in counts):
            self._warn(
                f"RocketMQ shows a tag or SQL filter only while a consumer is connected, so every "
                f"message of {topic.name} is counted; if {group} has a filter, it gets fewer."
            )

    def preview_reset(
        self, group: str, topic: Topic, seeks: Sequence[Seek], exact: bool
    ) -> ResetPreview:
        online = self._online(group, self._homes_of(group))
        accuracy = online.accuracy(topic.name)
        queues = self._queues.chosen(topic.name, (seek.partition for seek in seeks))
        moves, blockers, warnings = [], [], []
        for seek, (_, held, offset) in zip(seeks, self._standing(group, queues), strict=True):
            if seek.offset is None:
                moves.append(Move(held.id, Count(0), Count(0)))
                if offset is not None:
                    warnings.append(f"RocketMQ cannot take an offset away: queue {held.id} stays.")
            elif offset is None:
                moves.append(Move(held.id, Count.unknown(), Count.unknown()))
            else:
                ahead = _within(held, seek.offset) - _within(held, offset)
                moves.append(Move(held.id, _count(ahead, accuracy), _count(-ahead, accuracy)))
        counts = [count for move in moves for count in (move.skipped, move.replayed)]
        self._admit_unseen_filter(group, topic, online, counts)
        if online.broadcasts:
            blockers.append(f"{group} broadcasts, so its consumers keep their offsets themselves.")
        elif online.connection_set:
            warnings.append(
                f"{group} has consumers connected. They finish what they have fetched, then read "
                "on from the new offsets; until then they keep changing these counts."
            )
        return ResetPreview(tuple(moves), Advice(tuple(blockers), tuple(warnings)))

    def reset(self, group: str, topic: Topic, seeks: Sequence[Seek]) -> None:
        homes = self._homes_of(group)
        online = bool(self._online(group, homes).connection_set)
        targets = self._targets(topic, seeks)
        steps = self._additions(
            group, {q.broker for q in targets} - set(homes), next(iter(homes.values()))
        )
        for queue, offset in targets.items():
            steps[str(queue)] = partial(self._offsets.reset, group, queue, offset, online)
        run_steps(f"reset {group} on {topic.name}", steps)

    def _targets(self, topic: Topic, seeks: Sequence[Seek]) -> dict[Queue, int]:
        """Within each queue's bounds, which the broker does not check."""
        queues = self._queues.chosen(topic.name, (seek.partition for seek in seeks))
        return {
            queue: _within(held, seek.offset)
            for seek, queue, held in zip(seeks, queues, self._queues.bounds(queues), strict=True)
            if seek.offset is not None
        }

    def _additions(
        self, group: str, brokers: Iterable[Broker], config: GroupConfig
    ) -> dict[str, Callable[[], None]]:
        return {b.name: partial(self._offsets.add_group, b, group, config) for b in brokers}

    def check_create_group(self, name: str, topic: Topic | None) -> Advice:
        if not is_legal(name) or _BUILT_IN.match(name):
            raise UsageError(
                f"{name!r} is not a name that a RocketMQ group can take",
                suggestion="Use letters, digits, '_', '-', '%' or '|', but no built-in name.",
            )
        return Advice()

    def create_group(
        self, name: str, topic: Topic | None, seeks: Sequence[Seek], definition: str | None
    ) -> None:
        targets = self._targets(topic, seeks) if topic else {}
        if any(offset is not None for offset in self._offsets.committed(name, list(targets))):
            raise AlreadyExistsError(f"the group {name} has offsets on that topic already")
        try:
            config = msgspec.json.decode(definition or "{}", type=GroupConfig)
        except msgspec.DecodeError as error:
            raise ValidationError(
                "a saved RocketMQ group cannot be read", cause=str(error)
            ) from None
        brokers = self._queues.configs(topic.name) if topic else self._nodes.homes_for_new_topics()
        steps = self._additions(name, brokers, config)
        for queue, offset in targets.items():
            steps[str(queue)] = partial(self._offsets.commit, name, queue, offset)
        run_steps(f"create {name}", steps)

    def check_delete_group(self, group: Group, topic: Topic | None) -> Advice:
        blockers = []
        if _BUILT_IN.match(group.name):
            blockers.append(f"{group.name} is one of RocketMQ's own groups.")
        if group.members:
            names = ", ".join(member.id for member in group.members)
            blockers.append(f"{group.name} has consumers connected ({names}); stop them first.")
        if topic and (others := [name for name in group.topics if name != topic.name]):
            blockers.append(
                f"RocketMQ deletes only whole groups, and {group.name} also reads "
                f"{', '.join(others)}; leave --topic out."
            )
        return Advice(tuple(blockers), ("The group's retry and dead-letter topics stay.",))

    def delete_group(self, name: str, topic: Topic | None) -> None:
        homes = self._homes_of(name)
        if blockers := self.check_delete_group(self._group(name, homes), topic).blockers:
            raise BackendError(f"cannot delete {name}", cause=" ".join(blockers))
        run_steps(f"delete {name}", {b.name: partial(self._delete_on, b, name) for b in homes})

    def _delete_on(self, broker: Broker, name: str) -> None:
        request = Request(Op.DELETE_GROUP, {"groupName": name, "cleanOffset": True})
        self._nodes.ask(broker.address, request, f"delete {name}")
        gone = f"{name} gone from {broker.name}"
        wait_for(lambda: name not in self._offsets.groups_on(broker), gone, self._nodes.timeout)


def _within(held: Partition, offset: int) -> int:
    return min(max(offset, held.start), held.end)


def _count(messages: int, accuracy: Accuracy) -> Count:
    return Count(messages, accuracy) if messages > 0 else Count(0)

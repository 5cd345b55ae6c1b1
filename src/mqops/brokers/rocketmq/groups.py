"""Consumer groups. Each broker has its own copy of a group, with the offsets of its own queues."""

import contextlib
import re
from collections.abc import Callable, Iterable, Sequence
from functools import partial

import msgspec
from msgspec.structs import replace

from mqops.brokers import model
from mqops.brokers.model import Count, Group, Preflight, Seek, SeekEffect, Topic
from mqops.brokers.rocketmq.lag import LagReader, clamp, count
from mqops.brokers.rocketmq.membership import Broker
from mqops.brokers.rocketmq.offsets import GroupConfig, GroupOffsets
from mqops.brokers.rocketmq.queues import MessageQueue, MessageQueueFinder, is_legal
from mqops.brokers.rocketmq.records import RETRY_PREFIX
from mqops.brokers.rocketmq.remoting import RemotingRequest, RequestCode
from mqops.brokers.steps import run_steps
from mqops.support import errors

_BUILT_IN = re.compile(
    r"CID_RMQ_SYS_|CID_SYS_|CID_ONS|(TOOLS|FILTERSRV|SCHEDULE)_CONSUMER$|SELF_TEST_C_GROUP$"
)
_BROADCASTS = "broadcasts, so its consumers keep their offsets themselves, and ignore the broker's."
_SEEMS_TO_BROADCAST = (
    "has had consumers, but they left no offset on the broker. If they broadcast, they keep their "
    "offsets themselves, and ignore the broker's."
)
# In a saved group, beside its settings: its offsets on retry topics, by broker, topic and queue.
_RETRY_OFFSETS = "retryOffsets"
_RetryOffsets = dict[str, dict[str, dict[str, int]]]


class RocketMqGroups:
    groups_belong_to_topics = False

    def __init__(self, queues: MessageQueueFinder, offsets: GroupOffsets, lag: LagReader) -> None:
        self._queues = queues
        self._client = queues.client
        self._offsets = offsets
        self._lag = lag

    def list_groups(self) -> list[Group]:
        configs = self._offsets.all_configs()
        names = sorted(name for name in configs if not _BUILT_IN.match(name))
        return [self._group(name, configs[name]) for name in names]

    def describe_group(self, name: str, topic: Topic | None) -> Group:
        configs = self._offsets.configs_of(name)
        group = self._group(name, configs)
        if topic and topic.name not in group.topics:
            raise errors.NotFoundError(f"the group {name} has no offsets on {topic.name}")
        saved = dict(next(iter(configs.values())))
        if offsets := self._retry_offsets(name, configs):
            saved[_RETRY_OFFSETS] = offsets
        return replace(group, definition=msgspec.json.encode(saved, order="sorted").decode())

    def _group(self, name: str, configs: dict[Broker, GroupConfig]) -> Group:
        online = self._lag.online(name, configs)
        hosts = {c.client_id: c.client_addr.rpartition(":")[0] for c in online.connection_set}
        members = tuple(model.GroupMember(client, host or None) for client, host in hosts.items())
        topics = self._offsets.topics_of(name, configs)
        findings = []
        if any(config.get("consumeEnable") is False for config in configs.values()):
            findings.append(f"{name} is switched off (consumeEnable is false), so it gets nothing.")
        if online.broadcasts:
            findings.append(f"{name} broadcasts: each consumer keeps its own offsets.")
        return Group(
            name,
            state="online" if members else "offline",
            member_count=len(members),
            members=members,
            topics=tuple(topic for topic in topics if not topic.startswith(RETRY_PREFIX)),
            findings=tuple(findings),
        )

    def _retry_offsets(self, group: str, configs: Iterable[Broker]) -> _RetryOffsets:
        saved: _RetryOffsets = {}
        for broker in configs:
            topics = self._offsets.topics_of(group, [broker])
            names = [name for name in topics if name.startswith(RETRY_PREFIX)]
            for name in names:
                # A POP retry topic needs a right of its own, and the lag says when that is missing.
                with contextlib.suppress(errors.AuthError):
                    queues = self._queues.on_broker(broker, name)
                    marks = zip(queues, self._offsets.committed(group, queues), strict=True)
                    if offsets := {str(queue.number): at for queue, at in marks if at}:
                        saved.setdefault(broker.name, {})[name] = offsets
        return saved

    def groups_of(self, topic: Topic) -> list[str]:
        brokers, configs = self._queues.configs(topic.name), self._offsets.all_configs()
        names = {name for b in brokers for name in self._offsets.readers_of(topic.name, b)}
        return sorted(name for name in names if name in configs and not _BUILT_IN.match(name))

    def progress(self, group: str, topic: Topic, exact: bool) -> list[model.PartitionProgress]:
        return self._lag.progress(group, topic, exact)

    def preview_reset(
        self, group: str, topic: Topic, seeks: Sequence[Seek], exact: bool
    ) -> model.ResetPreview:
        configs = self._offsets.configs_of(group)
        online = self._lag.online(group, configs)
        accuracy = online.accuracy(topic.name)
        queues = self._queues.chosen(topic.name, (seek.partition for seek in seeks))
        positions = self._offsets.positions(group, queues)
        moves, blockers, warnings = [], [], []
        for seek, (_, bounds, offset) in zip(seeks, positions, strict=True):
            if seek.offset is None:
                moves.append(SeekEffect(bounds.id, Count(0), Count(0)))
                if offset is not None:
                    stays = f"RocketMQ cannot take an offset away: queue {bounds.id} stays."
                    warnings.append(stays)
            elif offset is None:
                moves.append(SeekEffect(bounds.id, Count.unknown(), Count.unknown()))
            else:
                ahead = clamp(bounds, seek.offset) - clamp(bounds, offset)
                moves.append(SeekEffect(bounds.id, count(ahead, accuracy), count(-ahead, accuracy)))
        counts = [each for move in moves for each in (move.skipped, move.replayed)]
        self._lag.warn_of_unseen_filter(group, topic, online, counts)
        if self._lag.broadcasts(group, configs, online, topic.name):
            blockers.append(f"{group} {_BROADCASTS}")
        elif self._lag.seems_to_broadcast(group, configs, online):
            blockers.append(f"{group} {_SEEMS_TO_BROADCAST} Otherwise, start one of them first.")
        elif online.connection_set and not all(self._client.is_since(q.broker, 5) for q in queues):
            blockers.append(f"RocketMQ 4 can move {group} only once its consumers are stopped.")
        elif online.connection_set:
            warnings.append(
                f"{group} has consumers connected. They finish what they have fetched, then read "
                "on from the new offsets; until then they keep changing these counts."
            )
        preflight = self._client.check_write({queue.broker for queue in queues})
        found = Preflight(tuple(blockers), tuple(warnings))
        return model.ResetPreview(tuple(moves), found + preflight)

    def reset(self, group: str, topic: Topic, seeks: Sequence[Seek]) -> None:
        configs = self._offsets.configs_of(group)
        online = bool(self._lag.online(group, configs).connection_set)
        targets = self._targets(topic, seeks)
        lacking = {queue.broker for queue in targets} - set(configs)
        steps = self._additions(group, lacking, next(iter(configs.values())))
        for queue, offset in targets.items():
            steps[str(queue)] = partial(self._offsets.reset, group, queue, offset, online)
        run_steps(f"reset {group} on {topic.name}", steps)

    def _targets(self, topic: Topic, seeks: Sequence[Seek]) -> dict[MessageQueue, int]:
        """The offset for each queue, kept within its bounds, which the broker does not check."""
        queues = self._queues.chosen(topic.name, (seek.partition for seek in seeks))
        return {
            queue: clamp(bounds, seek.offset)
            for seek, queue, bounds in zip(seeks, queues, self._queues.bounds(queues), strict=True)
            if seek.offset is not None
        }

    def _additions(
        self, group: str, brokers: Iterable[Broker], config: GroupConfig
    ) -> dict[str, Callable[[], None]]:
        return {b.name: partial(self._offsets.add_group, b, group, config) for b in brokers}

    def check_create_group(self, name: str, topic: Topic | None) -> Preflight:
        if not is_legal(name) or _BUILT_IN.match(name):
            raise errors.UsageError(
                f"{name!r} is not a name that a RocketMQ group can take",
                suggestion="Use letters, digits, '_', '-', '%' or '|', but no built-in name.",
            )
        preflight = self._client.check_write(self._brokers_for(topic))
        if topic and (configs := self._offsets.all_configs().get(name)):
            online = self._lag.online(name, configs)
            if self._lag.broadcasts(name, configs, online, topic.name):
                preflight += Preflight((f"{name} {_BROADCASTS}",))
            elif self._lag.seems_to_broadcast(name, configs, online):
                preflight += Preflight(warnings=(f"{name} {_SEEMS_TO_BROADCAST}",))
        return preflight

    def _brokers_for(self, topic: Topic | None) -> list[Broker]:
        if topic:
            return list(self._queues.configs(topic.name))
        return self._client.brokers_for_new_topics()

    def create_group(
        self, name: str, topic: Topic | None, seeks: Sequence[Seek], definition: str | None
    ) -> None:
        targets = self._targets(topic, seeks) if topic else {}
        if any(offset is not None for offset in self._offsets.committed(name, list(targets))):
            raise errors.AlreadyExistsError(f"the group {name} has offsets on that topic already")
        try:
            config = msgspec.json.decode(definition or "{}", type=GroupConfig)
            saved = msgspec.convert(config.pop(_RETRY_OFFSETS, {}), _RetryOffsets)
        except msgspec.DecodeError as error:
            message = "a saved RocketMQ group cannot be read"
            raise errors.ValidationError(message, cause=str(error)) from None
        brokers = self._brokers_for(topic)
        for broker in brokers:
            for retry_topic, offsets in saved.get(broker.name, {}).items():
                for queue in self._queues.on_broker(broker, retry_topic):
                    targets[queue] = offsets.get(str(queue.number), 0)
        steps = self._additions(name, brokers, config)
        for queue, offset in targets.items():
            steps[str(queue)] = partial(self._offsets.commit, name, queue, offset)
        run_steps(f"create {name}", steps)

    def check_delete_group(self, group: Group, topic: Topic | None) -> Preflight:
        blockers = []
        if _BUILT_IN.match(group.name):
            blockers.append(f"{group.name} is one of RocketMQ's own groups.")
        if group.members:
            names = ", ".join(member.id for member in group.members)
            blockers.append(f"{group.name} has consumers connected ({names}); stop them first.")
        if topic and (others := [name for name in group.topics if name != topic.name]):
            also = f"{group.name} also reads {', '.join(others)}"
            blockers.append(f"RocketMQ deletes only whole groups, and {also}.")
        preflight = Preflight(tuple(blockers), ("The group's retry and dead-letter topics stay.",))
        return preflight + self._client.check_write(self._offsets.configs_of(group.name))

    def delete_group(self, name: str, topic: Topic | None) -> None:
        configs = self._offsets.configs_of(name)
        if blockers := self.check_delete_group(self._group(name, configs), topic).blockers:
            raise errors.BackendError(f"cannot delete {name}", cause=" ".join(blockers))
        run_steps(f"delete {name}", {b.name: partial(self._delete_on, b, name) for b in configs})

    def _delete_on(self, broker: Broker, name: str) -> None:
        # Version 4 has another name for the same field.
        cleaning = {"cleanOffset": True, "removeOffset": True}
        request = RemotingRequest(RequestCode.DELETE_GROUP, {"groupName": name, **cleaning})
        self._client.ask(broker, request, f"delete {name}")
        gone = f"{name} gone from {broker.name}"
        self._client.wait_for(lambda: name not in self._offsets.groups_on(broker), gone)

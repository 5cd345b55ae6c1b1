"""A group's consumers, its offsets, and all that it has still to read."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from msgspec import Struct
from msgspec.structs import replace

from mqops.brokers.model import Accuracy, Count, Partition, PartitionProgress, Seek, Topic
from mqops.brokers.rocketmq.log import RocketMqLog
from mqops.brokers.rocketmq.membership import Broker
from mqops.brokers.rocketmq.offsets import GroupConfig, GroupOffsets, QueuePosition
from mqops.brokers.rocketmq.queues import MessageQueue, MessageQueueFinder
from mqops.brokers.rocketmq.records import RETRY_PREFIX
from mqops.brokers.rocketmq.remoting import RemotingRequest, RequestCode, ResponseCode
from mqops.brokers.rocketmq.retries import RetryBacklog, RetryCounter
from mqops.support.errors import AuthError
from mqops.support.text import plural
from mqops.support.times import from_millis

_Rows = dict[MessageQueue, PartitionProgress]


class _Client(Struct, rename="camel"):
    client_id: str
    client_addr: str = ""


class _Filter(Struct, rename="camel"):
    sub_string: str | None = None


class OnlineConsumers(Struct, rename="camel"):
    connection_set: list[_Client]
    subscription_table: dict[str, _Filter] = {}
    message_model: str | None = None

    @property
    def broadcasts(self) -> bool:
        return self.message_model == "BROADCASTING"

    def accuracy(self, topic: str) -> Accuracy:
        """How exact a lag is: only a group seen to have no filter gets every message."""
        seen = self.subscription_table.get(topic)
        return "exact" if seen and seen.sub_string in ("", "*") else "upper-bound"


def clamp(bounds: Partition, offset: int) -> int:
    return min(max(offset, bounds.start), bounds.end)


def count(messages: int, accuracy: Accuracy) -> Count:
    return Count(messages, accuracy) if messages > 0 else Count(0)


@dataclass
class LagReader:
    """Works out a group's lag, and whether the broker's offsets matter to it."""

    _queues: MessageQueueFinder
    _offsets: GroupOffsets
    _log: RocketMqLog
    _retries: RetryCounter

    def online(self, group: str, brokers: Iterable[Broker]) -> OnlineConsumers:
        request = RemotingRequest(RequestCode.CONNECTIONS, {"consumerGroup": group})
        merged = OnlineConsumers([])
        for broker in brokers:
            doing = f"list the consumers of {group}"
            reply = self._queues.client.ask(broker, request, doing, [ResponseCode.GROUP_OFFLINE])
            if reply.ok:
                online = reply.parse(OnlineConsumers)
                merged.connection_set += online.connection_set
                merged.subscription_table |= online.subscription_table
                merged.message_model = online.message_model
        return merged

    def broadcasts(
        self, group: str, configs: Mapping[Broker, GroupConfig], online: OnlineConsumers, topic: str
    ) -> bool:
        """Whether the group is seen to broadcast: now, or when its consumers were last there."""
        if online.connection_set:
            return online.broadcasts
        if not _may_broadcast(configs):
            return False
        # Since version 5, a broker notes under this name how far the slowest consumer has come.
        queues = [queue for queue in self._queues.of(topic) if queue.broker in configs]
        try:
            noted = self._offsets.committed(f"{group}@broadcast", queues)
        except AuthError:
            return False
        # The note is never removed, but only consumers that share the work commit on a retry topic.
        return any(offset is not None for offset in noted) and not any(
            name.startswith(RETRY_PREFIX) for name in self._offsets.topics_of(group, configs)
        )

    def seems_to_broadcast(
        self, group: str, configs: Mapping[Broker, GroupConfig], online: OnlineConsumers
    ) -> bool:
        """Whether consumers have been there, which made its retry topic, but committed nothing."""
        return (
            not online.connection_set
            and _may_broadcast(configs)
            and not self._offsets.topics_of(group, configs)
            and bool(self._queues.routes([RETRY_PREFIX + group])[0])
        )

    def progress(self, group: str, topic: Topic, exact: bool) -> list[PartitionProgress]:
        configs = self._offsets.configs_of(group)
        online = self.online(group, configs)
        accuracy = online.accuracy(topic.name)
        positions = self._offsets.positions(group, self._queues.of(topic.name))
        rows = {each.queue: self._in_queue(each, accuracy) for each in positions}
        if self.broadcasts(group, configs, online, topic.name):
            warning = f"{group} broadcasts, so only its consumers know how far they have come."
            self._queues.client.warn(warning)
            return [replace(row, lag=Count.unknown(), oldest_unread=None) for row in rows.values()]
        self.warn_of_unseen_filter(group, topic, online, [row.lag for row in rows.values()])
        if not topic.name.startswith(RETRY_PREFIX):
            for broker in dict.fromkeys(queue.broker for queue in rows if queue.broker in configs):
                backlog = self._retries.backlog(broker, group, topic.name, exact)
                rows |= _with_backlog({q: rows[q] for q in rows if q.broker == broker}, backlog)
                self._note_backlog(group, topic.name, broker, backlog)
        return list(rows.values())

    def _in_queue(self, position: QueuePosition, accuracy: Accuracy) -> PartitionProgress:
        queue, bounds, offset = position
        if offset is None:
            return PartitionProgress(Seek(queue.id, None), Count.unknown(), restorable="impossible")
        start = clamp(bounds, offset)
        oldest = next(self._log.stored(queue, start, min(start + 1, bounds.end)), None)
        return PartitionProgress(
            Seek(queue.id, offset),
            count(bounds.end - start, accuracy),
            expired=max(bounds.start - offset, 0),
            oldest_unread=from_millis(oldest.stored_at) if oldest else None,
            restorable="exact" if start == offset else "approximate",
        )

    def _note_backlog(self, group: str, topic: str, broker: Broker, backlog: RetryBacklog) -> None:
        kinds = {
            "waiting for a retry": backlog.retries.value,
            "taken by POP and not acknowledged": backlog.popped.total(),
        }
        for kind, number in kinds.items():
            if number:
                self._queues.client.warn(
                    f"On {broker.name}, {group} has {plural(number, 'message')} of {topic} "
                    f"{kind}. Its lag includes them, and no reset skips them."
                )

    def warn_of_unseen_filter(
        self, group: str, topic: Topic, online: OnlineConsumers, counts: Iterable[Count]
    ) -> None:
        if topic.name not in online.subscription_table and any(each.value for each in counts):
            self._queues.client.warn(
                f"RocketMQ shows a tag or SQL filter only while a consumer is connected, so every "
                f"message of {topic.name} is counted; if {group} has a filter, it gets fewer."
            )


def _may_broadcast(configs: Mapping[Broker, GroupConfig]) -> bool:
    return any(config.get("consumeBroadcastEnable") is not False for config in configs.values())


def _with_backlog(rows: _Rows, backlog: RetryBacklog) -> _Rows:
    """A retry does not say which queue it came from, so all go to the first with an offset."""
    for queue, row in rows.items():
        if taken := backlog.popped[queue.number]:
            rows[queue] = replace(row, lag=Count.total([row.lag, Count(taken)]))
    first = min(rows, key=lambda queue: rows[queue].position.offset is None)
    if backlog.retries != Count(0):
        lag = Count.total([rows[first].lag, backlog.retries])
        rows[first] = replace(rows[first], lag=lag, delayed=backlog.delayed.value or 0)
    return rows

"""Where a topic's queues are, and what they hold.

A queue's id is its number while the topic lives on one broker, and `broker:number` otherwise.
"""

import itertools
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Annotated, Self

import msgspec
from msgspec import Meta, Struct

from mqops.brokers.framed import MalformedError
from mqops.brokers.model import Partition, PartitionId
from mqops.brokers.rocketmq import remoting
from mqops.brokers.rocketmq.connection import RemotingClient, Statuses
from mqops.brokers.rocketmq.membership import Broker
from mqops.brokers.rocketmq.remoting import RemotingRequest, RequestCode, ResponseCode
from mqops.support.errors import NotFoundError

MAX_QUEUES = 10_000
_LEGAL_NAME = re.compile(r"[%|a-zA-Z0-9_-]{1,255}|%RETRY%[%|+a-zA-Z0-9_-]{1,248}")


def is_legal(name: str) -> bool:
    return bool(_LEGAL_NAME.fullmatch(name))


class BrokerTopicConfig(Struct, frozen=True, rename="camel"):
    read_queue_nums: Annotated[int, Meta(ge=0, le=MAX_QUEUES)]
    write_queue_nums: Annotated[int, Meta(ge=0, le=MAX_QUEUES)]
    perm: int
    order: bool
    topic_sys_flag: int
    topic_filter_type: str
    # Version 4 has none.
    attributes: dict[str, str] = {}
    # All that the broker sent, known or not.
    fields: dict[str, object] = {}

    @classmethod
    def new(cls, queues: int) -> Self:
        return cls(queues, queues, 6, False, 0, "SINGLE_TAG")

    @property
    def is_ordered(self) -> bool:
        return self.order or self.attributes.get("message.type") == "FIFO"

    @property
    def queue_count(self) -> int:
        return max(self.read_queue_nums, self.write_queue_nums)


class TopicList(Struct, rename="camel"):
    topic_list: list[str]


class _AllTopics(Struct, rename="camel"):
    topic_config_table: dict[str, dict[str, object]]


class _RouteEntry(Struct, rename="camel"):
    broker_name: str
    read_queue_nums: int
    write_queue_nums: int


class _TopicRoute(Struct, rename="camel"):
    queue_datas: list[_RouteEntry]


@dataclass(frozen=True)
class MessageQueue:
    """One queue of a topic on one broker, which mqgov shows as a partition."""

    id: PartitionId
    topic: str
    broker: Broker
    number: int
    writable: bool

    def request(self, op: RequestCode, **fields: str | int | bool) -> RemotingRequest:
        return RemotingRequest(op, {"topic": self.topic, "queueId": self.number, **fields})

    def __str__(self) -> str:
        return f"queue {self.number} of {self.topic} on {self.broker.name}"


class MessageQueueFinder:
    """Finds a topic's brokers, settings and queues, and each queue's offsets."""

    def __init__(self, client: RemotingClient) -> None:
        self.client = client

    def routes(self, topics: Sequence[str]) -> list[dict[str, int]]:
        """For each topic, the number of queues on each broker, as a name server tells clients."""
        requests = [RemotingRequest(RequestCode.ROUTE, {"topic": topic}) for topic in topics]
        replies = self.client.ask_name_server(requests, "find a topic", [ResponseCode.NO_TOPIC])
        # Asked after the routes, so that a broker which was missing from one is noticed.
        own = {broker.name for broker in self.client.brokers()}
        return [_queue_counts(reply, own) for reply in replies]

    def config_on(self, broker: Broker, topic: str) -> BrokerTopicConfig | None:
        # With `lo`, the reply says if the topic is a static one.
        request = RemotingRequest(RequestCode.GET_TOPIC, {"topic": topic, "lo": True})
        doing = f"describe {topic}"
        absent = [ResponseCode.NO_TOPIC, ResponseCode.UNKNOWN_REQUEST]
        reply = self.client.ask(broker, request, doing, absent)
        if reply.status == ResponseCode.UNKNOWN_REQUEST:
            reply = self.client.ask(broker, RemotingRequest(RequestCode.ALL_TOPICS), doing)
            fields = reply.parse(_AllTopics).topic_config_table.get(topic)
        else:
            fields = reply.parse(dict[str, object]) if reply.ok else None
        try:
            return (
                msgspec.convert(fields | {"fields": fields}, BrokerTopicConfig) if fields else None
            )
        except msgspec.ValidationError as error:
            raise MalformedError(f"the settings of {topic} are not as expected: {error}") from None

    def configs(self, topic: str) -> dict[Broker, BrokerTopicConfig]:
        names = self.routes([topic])[0] if is_legal(topic) else {}
        brokers = [broker for broker in self.client.brokers() if broker.name in names]
        found = {b: config for b in brokers if (config := self.config_on(b, topic))}
        if not found:
            raise NotFoundError(
                f"there is no topic {topic}", suggestion="See the names with: mqgov topic list"
            )
        return found

    def of(self, topic: str) -> list[MessageQueue]:
        return queues_in(topic, self.configs(topic))

    def chosen(self, topic: str, ids: Iterable[PartitionId]) -> list[MessageQueue]:
        queues = {queue.id: queue for queue in self.of(topic)}
        try:
            return [queues[each] for each in ids]
        except KeyError as error:
            raise NotFoundError(f"the topic {topic} has no queue {error.args[0]}") from None

    def on_broker(self, broker: Broker, topic: str) -> list[MessageQueue]:
        """The topic's queues on one broker; none if it lacks the topic."""
        config = self.config_on(broker, topic)
        return queues_in(topic, {broker: config}) if config else []

    def ask_each(
        self, queues: list[MessageQueue], common: RemotingRequest, doing: str, accept: Statuses = ()
    ) -> list[remoting.RemotingReply]:
        replies: list[remoting.RemotingReply] = []
        for broker, run in itertools.groupby(queues, lambda queue: queue.broker):
            requests = [queue.request(common.op, **common.fields) for queue in run]
            replies += self.client.ask_all(broker.address, requests, doing, accept)
        return replies

    def bounds(self, queues: list[MessageQueue]) -> list[Partition]:
        starts, ends = (
            self.ask_each(queues, RemotingRequest(op), "give a queue's offsets")
            for op in (RequestCode.MIN_OFFSET, RequestCode.MAX_OFFSET)
        )
        return [
            Partition(
                queue.id,
                max(start.number("offset"), 0),
                max(end.number("offset"), 0),
                leader=queue.broker.name,
                replicas=queue.broker.replicas,
            )
            for queue, start, end in zip(queues, starts, ends, strict=True)
        ]

    def stored_range(self, queue: MessageQueue) -> range:
        (bounds,) = self.bounds([queue])
        return range(bounds.start, bounds.end)


def queues_in(topic: str, configs: dict[Broker, BrokerTopicConfig]) -> list[MessageQueue]:
    return [
        MessageQueue(
            number if len(configs) == 1 else f"{broker.name}:{number}",
            topic,
            broker,
            number,
            writable=bool(config.perm & 2) and number < config.write_queue_nums,
        )
        for broker, config in configs.items()
        for number in range(config.queue_count)
    ]


def _queue_counts(reply: remoting.RemotingReply, brokers: Collection[str]) -> dict[str, int]:
    entries = reply.parse(_TopicRoute).queue_datas if reply.ok else []
    own = (entry for entry in entries if entry.broker_name in brokers)
    return {e.broker_name: max(e.read_queue_nums, e.write_queue_nums) for e in own}

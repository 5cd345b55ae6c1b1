"""Queues: their live counts, their settings, and creating and deleting them."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime

import msgspec

from mqops.brokers.queen.client import QueenClient, QueenReply, api_path
from mqops.brokers.queen.options import DEFAULTS, OTHER_DEFAULTS, Options
from mqops.support.errors import BackendError, NotFoundError


class QueueCounts(msgspec.Struct, rename="camel"):
    """The message counts of a queue or a partition, for its slowest group."""

    total: int
    pending: int
    processing: int | None = None
    completed: int | None = None
    failed: int | None = None
    dead_letter: int | None = None


class QueuePartition(msgspec.Struct, rename="camel"):
    id: str
    name: str
    stats: QueueCounts
    created_at: datetime | None = None
    # The oldest that the slowest group has yet to read, not the oldest stored.
    oldest_message: datetime | None = None
    newest_message: datetime | None = None


class QueueDescription(msgspec.Struct, rename="camel"):
    id: str
    name: str
    partitions: list[QueuePartition]
    totals: QueueCounts
    created_at: datetime | None = None
    namespace: str | None = None
    task: str | None = None
    options: dict[str, object] | None = None
    partitions_truncated: bool = False

    def partition(self, name: str) -> QueuePartition:
        for partition in self.partitions:
            if partition.name == name:
                return partition
        raise NotFoundError(f"queue {self.name!r} has no partition {name!r}")


class PartitionDepth(msgspec.Struct):
    partition: str
    pending: int


class QueueDepth(msgspec.Struct, rename="camel"):
    """How many messages wait for a group, or for the slowest."""

    pending: int
    partitions: list[PartitionDepth]
    partitions_pending: int | None = None
    conflation: bool = False
    effective_pending: int | None = None


class _Total(msgspec.Struct):
    total: int


class ListedQueue(msgspec.Struct):
    name: str
    partitions: int | None = None
    messages: _Total | None = None


class _Listing(msgspec.Struct):
    queues: list[ListedQueue]


class _StatusQueue(msgspec.Struct):
    priority: int | None = None
    config: dict[str, object] = {}


class _Status(msgspec.Struct):
    queue: _StatusQueue


class _Outcome(msgspec.Struct):
    configured: bool = False
    deleted: bool = False


@dataclass(frozen=True)
class QueenSettings:
    """A queue's labels and the `options` that this broker shows. We never set the `others`."""

    namespace: str
    task: str
    options: Options
    others: dict[str, object]

    @property
    def hidden(self) -> list[str]:
        return [name for name in DEFAULTS if name not in self.options]


def no_queue(name: str) -> NotFoundError:
    return NotFoundError(f"queue {name!r} does not exist")


def listing(client: QueenClient) -> QueenReply:
    return client.get(api_path("resources", "queues"))


def list_all(client: QueenClient) -> list[ListedQueue]:
    return listing(client).parse(_Listing).queues


def description(client: QueenClient, name: str) -> QueenReply:
    return client.get(api_path("resources", "queues", name), missing=no_queue(name))


def describe(client: QueenClient, name: str) -> QueueDescription:
    return description(client, name).parse(QueueDescription)


def find(client: QueenClient, name: str) -> QueueDescription | None:
    try:
        return describe(client, name)
    except NotFoundError:
        return None


def status(client: QueenClient, name: str) -> QueenReply:
    path = api_path("status", "queues", name)
    return client.get(path, {"includePartitions": True}, missing=no_queue(name))


def depth(client: QueenClient, name: str, group: str | None) -> QueenReply:
    path = api_path("resources", "queues", name, "depth")
    return client.get(path, {"group": group}, missing=no_queue(name))


def settings(client: QueenClient, queue: QueueDescription) -> QueenSettings:
    shown = queue.options
    if shown is None:
        old = status(client, queue.name).parse(_Status).queue
        shown = {**old.config, "priority": old.priority, "maxSize": old.config.get("maxQueueSize")}
    options: Options = {
        name: value for name in DEFAULTS if isinstance(value := shown.get(name), int)
    }
    others = {k: v for k, v in shown.items() if k not in DEFAULTS and k != "maxQueueSize"}
    # A queue that a push created shows 0 for the default, which the broker would not take back.
    others = {k: v for k, v in others.items() if v or k not in OTHER_DEFAULTS}
    return QueenSettings(queue.namespace or "", queue.task or "", options, others)


def configure(
    client: QueenClient,
    name: str,
    options: Mapping[str, object],
    *,
    namespace: str | None = None,
    task: str | None = None,
    replace: bool = False,
) -> QueenReply:
    """Creates the queue if need be. Unless the release merges, every call is a replacement."""
    labels = {"namespace": namespace, "task": task, "mode": "replace" if replace else None}
    body = {"queue": name, "options": options, **{k: v for k, v in labels.items() if v}}
    reply = client.send("POST", api_path("configure"), body, resend=True)
    if not reply.parse(_Outcome).configured:
        raise BackendError(f"the broker did not configure queue {name!r}")
    return reply


def delete(client: QueenClient, name: str) -> None:
    reply = client.send("DELETE", api_path("resources", "queues", name), missing=no_queue(name))
    if not reply.parse(_Outcome).deleted:
        raise no_queue(name)

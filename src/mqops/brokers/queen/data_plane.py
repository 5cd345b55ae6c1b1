"""The data plane: push, pop, acknowledge, transactions and leases.

Payloads are `msgspec.Raw` in both directions, so their bytes are never parsed into values.
Pops always lease: nothing is consumed until the caller acknowledges it.
"""

import itertools
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

import msgspec

from mqops.brokers.queen.client import QueenClient, Verdict, api_path
from mqops.support.errors import BackendError, NotSupportedError
from mqops.support.http import Query
from mqops.support.times import format_instant

QUEUE_MODE = "__QUEUE_MODE__"
DEFAULT_PARTITION = "Default"
STORED = ("queued", "duplicate")

AckStatus = Literal["completed", "failed", "retry", "dlq"]


class PushItem(msgspec.Struct, rename="camel", omit_defaults=True):
    queue: str
    payload: msgspec.Raw
    transaction_id: str
    partition: str | None = None
    trace_id: str | None = None


class _PushVerdict(msgspec.Struct):
    status: str


@dataclass(frozen=True)
class PushResult:
    """One status per item: queued, duplicate, buffered (spooled, not yet stored) or a failure."""

    statuses: list[str]
    resent: bool


class PoppedMessage(msgspec.Struct, rename="camel"):
    transaction_id: str
    partition_id: str
    data: msgspec.Raw = msgspec.Raw(b"null")
    queue: str | None = None
    partition: str | None = None
    created_at: str | None = None
    lease_id: str | None = None
    consumer_group: str | None = None
    producer_sub: str | None = None
    retry_count: int | None = None
    delivery_attempt: int | None = None

    def ack(self, status: AckStatus = "completed") -> "AckItem":
        return AckItem(self.transaction_id, self.partition_id, status, self.lease_id)


class PopResult(msgspec.Struct, rename="camel"):
    messages: list[PoppedMessage] = []
    success: bool = True
    error: str | None = None
    lease_id: str | None = None
    conflation: bool = False
    conflation_conflict: bool = False


@dataclass(frozen=True)
class PopSource:
    """What to pop. `mode` and `since` count only while the group has no cursor."""

    queue: str | None = None
    partition: str | None = None
    namespace: str | None = None
    task: str | None = None
    group: str | None = None
    mode: str | None = None
    since: datetime | Literal["now"] | None = None
    max_partitions: int | None = None
    conflation: bool = False


class AckItem(msgspec.Struct, rename="camel", omit_defaults=True):
    transaction_id: str
    partition_id: str
    status: AckStatus
    lease_id: str | None = None
    error: str | None = None


class _Outcome(Verdict, rename="camel"):
    reason: str | None = None
    new_expires_at: str | None = None


def transaction_ids() -> Iterator[str]:
    """Unique ids in the shape of a UUID, at the cost of one random draw for them all."""
    prefix = str(uuid.uuid4())[:24]
    return (f"{prefix}{number:012x}" for number in itertools.count())


def push(client: QueenClient, items: Sequence[PushItem], *, resend: bool = True) -> PushResult:
    """Pushes messages. Each has its id, so the broker drops what a resend repeats."""
    reply = client.send("POST", api_path("push"), {"items": items}, resend=resend)
    verdicts = reply.parse(list[_PushVerdict])
    if len(verdicts) != len(items):
        raise BackendError(f"the broker gave {len(verdicts)} verdicts for {len(items)} messages")
    return PushResult([verdict.status for verdict in verdicts], reply.resent)


def pop(client: QueenClient, source: PopSource, batch: int, wait: float) -> PopResult:
    """Lease up to `batch` messages, waiting up to `wait` seconds for the first."""
    path, since = api_path("pop"), source.since
    if source.queue is not None:
        partition = () if source.partition is None else ("partition", source.partition)
        path = api_path("pop", "queue", source.queue, *partition)
    query: Query = {
        "namespace": source.namespace,
        "task": source.task,
        "consumerGroup": source.group,
        "batch": batch,
        "partitions": source.max_partitions or None,
        "autopilot": not source.max_partitions or None,
        "wait": wait > 0,
        "timeout": max(1, round(wait * 1000)) if wait > 0 else None,
        # The broker reads an empty mode as "all".
        "subscriptionMode": source.mode or None,
        "subscriptionFrom": format_instant(since) if isinstance(since, datetime) else since,
        "conflation": source.conflation or None,
    }
    reply = client.send("GET", path, query=query, resend=True, extra_time=wait)
    if reply.status == 204:
        return PopResult()
    popped = reply.parse(PopResult)
    if not popped.success:
        raise BackendError("the broker refused the pop", cause=popped.error)
    if source.conflation and not (popped.conflation or popped.conflation_conflict):
        raise NotSupportedError("this broker ignores conflation, which needs Queen 1.1 or later")
    for message in popped.messages:
        message.lease_id = message.lease_id or popped.lease_id
    return popped


def acknowledge(client: QueenClient, group: str | None, acks: Sequence[AckItem]) -> list[Verdict]:
    """Sends acks, once: the repeat of one that landed is refused, which reads as a failure."""
    body: dict[str, object] = {"acknowledgments": acks}
    if group:
        body["consumerGroup"] = group
    verdicts = client.send("POST", api_path("ack", "batch"), body).parse(list[Verdict])
    if len(verdicts) != len(acks):
        raise BackendError(f"the broker gave {len(verdicts)} verdicts for {len(acks)} acks")
    return verdicts


def release(client: QueenClient, group: str | None, messages: Sequence[PoppedMessage]) -> None:
    """Hand leased messages back untouched, without spending one of their retries."""
    firsts = {message.partition_id: message for message in reversed(messages)}.values()
    if firsts:
        acknowledge(client, group, [message.ack("retry") for message in firsts])


def commit(client: QueenClient, operations: Sequence[object], leases: Sequence[str]) -> None:
    body = {"operations": operations, "requiredLeases": leases}
    verdict = client.send("POST", api_path("transaction"), body).parse(_Outcome)
    if not verdict.success:
        raise BackendError(
            f"transaction rolled back ({verdict.reason or 'no reason given'})", cause=verdict.error
        )


def extend_lease(client: QueenClient, lease_id: str, seconds: int = 60) -> str:
    """Extends a lease, and returns the new expiry, which is never earlier than the old one."""
    path = api_path("lease", lease_id, "extend")
    verdict = client.send("POST", path, {"seconds": seconds}, resend=True).parse(_Outcome)
    if not verdict.success or verdict.new_expires_at is None:
        raise BackendError(
            f"lease {lease_id} was not renewed: it has expired, was released or never existed",
            suggestion="Pop the messages again for a new lease.",
        )
    return verdict.new_expires_at

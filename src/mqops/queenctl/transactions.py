"""`tx`: a bundle of acks and pushes, checked whole and then committed as one.

The broker checks a lease only where an ack names it, so the bundle's `requiredLeases` are put on
its acks.
"""

import re
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from typing import TypeVar, get_args

import msgspec

from mqops.brokers.queen import data_plane, groups, queues
from mqops.brokers.queen.client import QueenClient
from mqops.queenctl import values
from mqops.support.config_keys import fold_key, known_keys
from mqops.support.errors import BackendError, UsageError, ValidationError

T = TypeVar("T")
_Keys = dict[str, msgspec.Raw]

MAX_BUNDLE_BYTES = 64 * 1024 * 1024

_ACK_KEYS = ("type", "transactionId", "partitionId", "consumerGroup", "leaseId", "status", "error")
# A popped line with a "type" added is an ack, and this key of it is no misspelling.
_POPPED_KEYS = ("partition",)
_ITEM_KEYS = ("queue", "partition", "payload", "data", "transactionId", "traceId")
_STRING_OR_NUMBER = re.compile(rb'"(?:[^"\\]|\\.)*"|(-?[0-9][0-9.eE+-]*)')
_COMPLETED = ("", "success", "acked", "ok")


class _Ack(msgspec.Struct, rename="camel", omit_defaults=True, tag="ack"):
    transaction_id: str
    partition_id: str
    status: str
    consumer_group: str | None = None
    lease_id: str | None = None
    error: str | None = None


class _Push(msgspec.Struct, tag="push"):
    items: list[data_plane.PushItem]


@dataclass(frozen=True)
class TransactionBundle:
    operations: list[_Ack | _Push]
    required_leases: list[str]

    @property
    def has_leaseless_ack(self) -> bool:
        acks = (one for one in self.operations if isinstance(one, _Ack))
        return not any(self.required_leases) and any(not ack.lease_id for ack in acks)

    @property
    def rounded_payloads(self) -> int:
        """How many hold a number whose value the broker changes, as it re-encodes them."""
        items = (item for one in self.operations if isinstance(one, _Push) for item in one.items)
        return sum(
            any(map(_is_rounded, filter(None, _STRING_OR_NUMBER.findall(bytes(item.payload)))))
            for item in items
        )


def parse_bundle(text: str, source: str) -> TransactionBundle:
    data = text.encode()
    try:
        root = msgspec.json.decode(data, type=msgspec.Raw)
    except RecursionError:
        raise ValidationError(f"{source}: the JSON is nested too deeply") from None
    except msgspec.DecodeError as error:
        place = re.search(r"\(byte (\d+)\)", str(error))
        line = data.count(b"\n", 0, int(place[1]) if place else len(data.rstrip())) + 1
        raise ValidationError(f"{source}, line {line}: not valid JSON", cause=str(error)) from None
    others: dict[str, msgspec.Raw] = {}
    given = _decode(root, _Keys, source)
    keys = known_keys(given, ("operations", "requiredLeases"), source, others)
    if riders := others.keys() & {"kv", "timers"}:
        raise ValidationError(f"{source}: queenctl has no {min(riders)} operations")
    listed = _field(keys, "operations", list[msgspec.Raw], source)
    if not listed:
        raise ValidationError(f"{source}: the transaction has no operations")
    return TransactionBundle(
        [_operation(raw, f"{source}, operation {n}") for n, raw in enumerate(listed, 1)],
        _field(keys, "requiredLeases", list[str], source) or [],
    )


def commit(client: QueenClient, bundle: TransactionBundle) -> None:
    leases = list(dict.fromkeys(filter(None, bundle.required_leases)))
    acks = [operation for operation in bundle.operations if isinstance(operation, _Ack)]
    holders: dict[str, dict[str, str | None]] = {}
    for ack in acks:
        if not ack.lease_id and leases:
            group = ack.consumer_group or data_plane.QUEUE_MODE
            if len(leases) > 1 and group not in holders:
                holders[group] = _lease_holders(client, group)
            holder = holders.get(group, {}).get(ack.partition_id)
            # If none of ours holds the partition, any of them makes the broker refuse.
            ack.lease_id = holder if holder in leases else leases[0]
    for lease in set(leases) - {ack.lease_id for ack in acks}:
        _require_live(client, lease)
    try:
        data_plane.commit(client, bundle.operations, leases)
    except BackendError as error:
        if data_plane.QUEUE_MODE in str(error):
            error.suggestion = "If a group popped the message, its ack needs consumerGroup."
        raise


def _is_rounded(number: bytes) -> bool:
    """The broker holds a number as a 64-bit integer if it can, else as a double."""
    try:
        value = Decimal(number.decode())
    except InvalidOperation:  # an exponent beyond even Decimal
        return True
    if number.lstrip(b"-").isdigit() and -(2**63) <= value < 2**64:
        return False
    return value != Decimal(repr(float(number)))


def _lease_holders(client: QueenClient, group: str) -> dict[str, str | None]:
    """The group's present lease on each partition, by partition id."""
    return {
        partition.id: cursors[partition.name].worker_id
        for queue, cursors in groups.cursors(client, group).items()
        if any(cursor.lease_active for cursor in cursors.values())
        for partition in queues.describe(client, queue).partitions
        if partition.name in cursors
    }


def _require_live(client: QueenClient, lease: str) -> None:
    try:
        data_plane.extend_lease(client, lease, seconds=1)
    except BackendError as error:
        raise BackendError("transaction not sent", cause=str(error)) from None


def _operation(raw: msgspec.Raw, where: str) -> _Ack | _Push:
    given = _decode(raw, _Keys, where)
    kind = _field({fold_key(key): value for key, value in given.items()}, "type", str, where)
    try:
        if fold_key(kind) == "ack":
            return _ack(known_keys(given, _ACK_KEYS + _POPPED_KEYS, where, {}), where)
        if fold_key(kind) == "push":
            return _push(known_keys(given, ("type", "items"), where, {}), where)
    except UsageError as error:
        raise ValidationError(f"{where}: {error}", suggestion=error.suggestion) from None
    raise ValidationError(
        f"{where}: unknown operation type {kind!r}", suggestion="Use ack or push."
    )


def _ack(keys: _Keys, where: str) -> _Ack:
    status = (_text(keys, "status", where) or "").lower()
    status = "completed" if status in _COMPLETED else status
    if status not in get_args(data_plane.AckStatus):
        raise ValidationError(
            f"{where}: unknown status {status!r}", suggestion="Use completed, failed, retry or dlq."
        )
    return _Ack(
        transaction_id=_required(keys, "transactionId", where),
        partition_id=values.partition_id(_required(keys, "partitionId", where)),
        status=status,
        consumer_group=_text(keys, "consumerGroup", where),
        lease_id=_text(keys, "leaseId", where),
        error=_field(keys, "error", str, where),
    )


def _push(keys: _Keys, where: str) -> _Push:
    listed = _field(keys, "items", list[msgspec.Raw], where)
    if not listed:
        raise ValidationError(f"{where}: a push needs items")
    ids = data_plane.transaction_ids()
    return _Push([_item(raw, next(ids), f"{where}, item {n}") for n, raw in enumerate(listed, 1)])


def _item(raw: msgspec.Raw, fresh_id: str, where: str) -> data_plane.PushItem:
    keys = known_keys(_decode(raw, _Keys, where), _ITEM_KEYS, where, {})
    payloads = [keys[name] for name in ("payload", "data") if name in keys]
    if len(payloads) != 1:
        raise ValidationError(f"{where}: it needs one payload")
    return data_plane.PushItem(
        queue=values.queue_name(_required(keys, "queue", where)),
        payload=payloads[0],
        transaction_id=_text(keys, "transactionId", where) or fresh_id,
        partition=_text(keys, "partition", where),
        trace_id=_text(keys, "traceId", where),
    )


def _decode(raw: msgspec.Raw, shape: type[T], where: str) -> T:
    try:
        return msgspec.json.decode(raw, type=shape)
    except msgspec.DecodeError as error:
        raise ValidationError(where, cause=str(error)) from None


def _field(keys: _Keys, name: str, shape: type[T], where: str) -> T | None:
    if name not in keys or bytes(keys[name]) == b"null":
        return None
    return _decode(keys[name], shape, f"{where}: {name}")


def _text(keys: _Keys, name: str, where: str) -> str | None:
    text = _field(keys, name, str, where)
    return values.name(text) if text else None


def _required(keys: _Keys, name: str, where: str) -> str:
    text = _text(keys, name, where)
    if text is None:
        raise ValidationError(f"{where}: {name} is missing")
    return text

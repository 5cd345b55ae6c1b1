"""Turns messages into send requests, and says what of them does not fit. No I/O."""

import uuid
import zlib
from collections.abc import Collection, Iterator
from typing import NamedTuple, Self

from mqops.brokers.model import Attributes, Message, Preflight
from mqops.brokers.rocketmq import records
from mqops.brokers.rocketmq.queues import MessageQueue
from mqops.brokers.rocketmq.remoting import RemotingRequest, RequestCode

DELIVERY_TIME, PRIORITY = "delivery time", "priority"
# The attributes that every version keeps.
ALWAYS_KEPT = ("ordering key", "event time", records.NATIVE_FLAG, records.NATIVE_ID)
_USUAL_MAX_BYTES = 4 * 1024 * 1024
_USUAL_MAX_DELAY_MILLIS = 3 * 24 * 3600 * 1000
_BATCH_BYTES = 512 * 1024
_BATCH_MESSAGES = 256


class PreparedMessage(NamedTuple):
    """A message in the form that RocketMQ takes."""

    flag: int
    body: bytes
    properties: dict[str, str]
    born_at: int
    # Whether its delivery time has not come, so that it waits outside its queue.
    waits: bool
    # Sentences on what of the key and the headers was left out.
    losses: list[str]

    @property
    def priority(self) -> int | None:
        """The priority, which the broker heeds only on a message that is of no other type."""
        if records.ORDERING_KEY in self.properties or records.DELIVERY_TIME in self.properties:
            return None
        return records.to_number(self.properties.get(records.PRIORITY))

    @property
    def goes_alone(self) -> bool:
        """Whether it has a property that a broker ignores inside a batch."""
        return self.waits or "__LITE_TOPIC" in self.properties

    def may_follow(self, other: Self) -> bool:
        return not (self.goes_alone or other.goes_alone) and self.born_at == other.born_at


def _property_text(data: bytes | None) -> str | None:
    """The bytes as a property's text; None if a property cannot hold them."""
    try:
        text = (data or b"").decode()
    except UnicodeDecodeError:
        return None
    return text if text and "\x01" not in text and "\x02" not in text else None


def _from_headers(message: Message, topic: str) -> tuple[dict[str, str], list[str]]:
    properties, losses = {}, []
    if key := _property_text(message.key):
        properties[records.KEYS] = key
    elif message.key is not None:
        losses.append("RocketMQ cannot hold a key that is empty or is not text.")
    # A letter that goes back into a DLQ keeps where it came from.
    reserved = (records.KEYS, *(() if topic.startswith(records.DLQ_PREFIX) else records.PROVENANCE))
    for name, value in message.headers:
        text = _property_text(value)
        if name in reserved or records.is_bookkeeping(name):
            losses.append("RocketMQ keeps some header names, such as DELAY, for itself.")
        elif text is None or not _property_text(name.encode("utf-8", "surrogateescape")):
            losses.append("RocketMQ cannot hold a header that is null, empty or not text.")
        else:
            if name in properties:
                losses.append("RocketMQ holds only the last of repeated headers.")
            properties[name] = text
    return properties, losses


def _flag(attributes: Attributes) -> int | None:
    try:
        flag = int(attributes.native.get(records.NATIVE_FLAG, b"0"))
    except ValueError:
        return None
    return flag if -(2**31) <= flag < 2**31 else None


def prepare(message: Message, topic: str, kept: Collection[str], now: int) -> PreparedMessage:
    properties, losses = _from_headers(message, topic)
    attributes = message.attributes or Attributes()
    if key := _property_text(attributes.ordering_key):
        properties.setdefault(records.ORDERING_KEY, key)
    elif attributes.ordering_key is not None:
        losses.append("RocketMQ cannot hold an ordering key that is empty or is not text.")
    if attributes.priority is not None and PRIORITY in kept:
        properties.setdefault(records.PRIORITY, str(attributes.priority))
    due = attributes.delivery_time if DELIVERY_TIME in kept else None
    if due is not None:
        properties[records.DELIVERY_TIME] = str(due)
    known_id = _property_text(attributes.native.get(records.NATIVE_ID))
    properties[records.ID] = known_id or uuid.uuid4().hex.upper()
    if (flag := _flag(attributes)) is None:
        losses.append("RocketMQ cannot hold a flag that is no number of 32 bits.")
    born_at = now if attributes.event_time is None else attributes.event_time
    waits = (due or 0) > now
    return PreparedMessage(flag or 0, message.body or b"", properties, born_at, waits, losses)


def check(message: Message, prepared: PreparedMessage, now: int) -> Preflight:
    # A copy goes without what cannot be held; what a person typed is refused instead.
    losses = list(prepared.losses)
    blockers, warnings = ([], losses) if message.is_copy else (losses, [])
    if not message.body:
        blockers.append("RocketMQ refuses a null or empty body.")
    elif is_too_large(message):
        warnings.append("A broker usually refuses a body of over 4 MiB after compression.")
    if len(records.encode_properties(prepared.properties).encode()) > records.MAX_PROPERTY_BYTES:
        blockers.append(f"A key and headers may take {records.MAX_PROPERTY_BYTES:,} bytes.")
    due = records.to_number(prepared.properties.get(records.DELIVERY_TIME)) or 0
    if due > now + _USUAL_MAX_DELAY_MILLIS:
        warnings.append("A broker usually refuses a delivery time that is over 3 days away.")
    if len(message.headers) > 1 and message.is_copy:
        warnings.append("RocketMQ does not keep the order of headers.")
    if message.timestamp is not None:
        warnings.append("RocketMQ sets each message's time itself.")
    return Preflight(tuple(blockers), tuple(warnings))


def _compress(body: bytes) -> bytes:
    """Compresses a body at least as well as any producer's own zlib could have."""
    return zlib.compress(body, 9 if len(body) > _USUAL_MAX_BYTES else -1)


def batches(messages: list[PreparedMessage], together: bool) -> Iterator[list[PreparedMessage]]:
    """Splits messages into batches, each within the limits and with one born time."""
    batch: list[PreparedMessage] = []
    size = 0
    for message in messages:
        weight = len(message.body) + len(records.encode_properties(message.properties))
        fits = together and len(batch) < _BATCH_MESSAGES and size + weight <= _BATCH_BYTES
        if batch and not (fits and message.may_follow(batch[-1])):
            yield batch
            batch, size = [], 0
        batch.append(message)
        size += weight
    yield batch


def request(queue: MessageQueue, batch: list[PreparedMessage]) -> RemotingRequest:
    first = batch[0]
    flag, body, properties = first.flag, first.body, records.encode_properties(first.properties)
    system_flags = 0
    if len(batch) > 1:
        flag, properties = 0, ""
        body = b"".join(records.encode_for_batch(m.flag, m.body, m.properties) for m in batch)
    elif len(body) > _BATCH_BYTES and len(packed := _compress(body)) < len(body):
        # The size limit applies after compression, so a copy must not be larger than its original.
        body, system_flags = packed, records.ZLIB_FLAGS
    fields: dict[str, str | int | bool] = {
        "producerGroup": "mqgov",
        "topic": queue.topic,
        "queueId": queue.number,
        # Naming a template here would create a missing topic.
        "defaultTopic": "",
        "defaultTopicQueueNums": 0,
        "sysFlag": system_flags,
        "bornTimestamp": first.born_at,
        "flag": flag,
        "properties": properties,
        "batch": len(batch) > 1,
    }
    return RemotingRequest(RequestCode.SEND, fields, body)


def is_too_large(message: Message) -> bool:
    body = message.body or b""
    return len(body) > _USUAL_MAX_BYTES and len(_compress(body)) > _USUAL_MAX_BYTES

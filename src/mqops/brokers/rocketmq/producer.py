"""Sends messages, one request at a time for each queue, since a broker may reorder several."""

import itertools
import random
import time
import uuid
import zlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mqops.brokers.model import Advice, Message, PartitionId, Receipt, Topic
from mqops.brokers.rocketmq import records
from mqops.brokers.rocketmq.queues import Queue, Queues
from mqops.brokers.rocketmq.remoting import Op, Request
from mqops.brokers.steps import SendTally, wait_for
from mqops.support.errors import BackendError, NotFoundError

_USUAL_MAX_BYTES = 4 * 1024 * 1024
_BATCH_BYTES = 512 * 1024
_BATCH_MESSAGES = 256


class _Outgoing(NamedTuple):
    flag: int
    body: bytes
    properties: str


def _property_text(data: bytes | None) -> str | None:
    """None for what a property cannot hold."""
    try:
        text = (data or b"").decode()
    except UnicodeDecodeError:
        return None
    return text if text and "\x01" not in text and "\x02" not in text else None


def _properties(message: Message) -> tuple[dict[str, str], list[str]]:
    """What RocketMQ can hold of the key and the headers, and a sentence for each kind of loss."""
    properties, losses = {}, []
    if key := _property_text(message.key):
        properties[records.KEYS] = key
    elif message.key is not None:
        losses.append("RocketMQ cannot hold a key that is empty or is not text.")
    for name, value in message.headers:
        text = _property_text(value)
        if records.is_reserved(name):
            losses.append("RocketMQ keeps some header names, such as DELAY, for itself.")
        elif text is None or not _property_text(name.encode("utf-8", "surrogateescape")):
            losses.append("RocketMQ cannot hold a header that is null, empty or not text.")
        else:
            if name in properties:
                losses.append("RocketMQ holds only the last of repeated headers.")
            properties[name] = text
    return properties, losses


def _batches(messages: list[_Outgoing], together: bool) -> Iterator[list[_Outgoing]]:
    batch: list[_Outgoing] = []
    size = 0
    for message in messages:
        weight = len(message.body) + len(message.properties)
        if batch and (
            not together or len(batch) >= _BATCH_MESSAGES or size + weight > _BATCH_BYTES
        ):
            yield batch
            batch, size = [], 0
        batch.append(message)
        size += weight
    yield batch


def _request(queue: Queue, batch: list[_Outgoing]) -> Request:
    flag, body, properties = batch[0]
    system_flags = 0
    if len(batch) > 1:
        flag, properties = 0, ""
        body = b"".join(records.encode_for_batch(*message) for message in batch)
    elif len(body) > _BATCH_BYTES and len(packed := zlib.compress(body)) < len(body):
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
        "bornTimestamp": time.time_ns() // 1_000_000,
        "flag": flag,
        "properties": properties,
        "batch": len(batch) > 1,
    }
    return Request(Op.SEND, fields, body)


class Producer:
    def __init__(self, queues: Queues) -> None:
        self._queues = queues
        self._turns = itertools.count(random.randrange(1 << 16))
        self._writable: dict[str, bool] = {}

    def check_message(self, topic: Topic, message: Message) -> Advice:
        if topic.name not in self._writable:
            queues = self._queues.of(topic.name).values()
            self._writable[topic.name] = any(queue.writable for queue in queues)
        properties, losses = _properties(message)
        # A copy goes without what cannot be held; what a person typed is refused instead.
        blockers, warnings = ([], losses) if message.is_copy else (losses, [])
        if not self._writable[topic.name]:
            blockers.append(f"{topic.name} is read-only: its perm lacks 2.")
        if not message.body:
            blockers.append("RocketMQ refuses a null or empty body.")
        elif len(message.body) > _USUAL_MAX_BYTES:
            warnings.append("A broker usually refuses a body of over 4 MiB after compression.")
        if len(records.encode_properties(properties).encode()) > records.MAX_PROPERTY_BYTES:
            blockers.append(f"A key and headers may take {records.MAX_PROPERTY_BYTES:,} bytes.")
        if len(message.headers) > 1 and message.is_copy:
            warnings.append("RocketMQ does not keep the order of headers.")
        if message.timestamp is not None:
            warnings.append("RocketMQ sets each message's time itself.")
        return Advice(tuple(blockers), tuple(warnings))

    def produce(self, topic: Topic, messages: Sequence[Message]) -> list[Receipt]:
        return self.send(topic, [(message, 0) for message in messages])

    def send(self, topic: Topic, flagged: Sequence[tuple[Message, int]]) -> list[Receipt]:
        queues = {
            key: queue for key, queue in self._queues.of(topic.name).items() if queue.writable
        }
        # The broker itself would take a message for a read-only topic.
        if not queues:
            raise BackendError(f"the topic {topic.name} is read-only")
        chosen = [self._queue_for(message, list(queues), topic) for message, _ in flagged]
        outgoing: dict[PartitionId, list[_Outgoing]] = {}
        for partition, (message, flag) in zip(chosen, flagged, strict=True):
            properties = _properties(message)[0] | {"UNIQ_KEY": uuid.uuid4().hex.upper()}
            text = records.encode_properties(properties)
            outgoing.setdefault(partition, []).append(_Outgoing(flag, message.body or b"", text))
        with SendTally(topic.name, len(flagged)) as tally:
            offsets = {
                partition: iter(self._send_to(queues[partition], messages, tally))
                for partition, messages in outgoing.items()
            }
        return [Receipt(partition, next(offsets[partition])) for partition in chosen]

    def _queue_for(self, message: Message, ids: list[PartitionId], topic: Topic) -> PartitionId:
        if message.partition is None:
            turn = next(self._turns) if message.key is None else zlib.crc32(message.key)
            return ids[turn % len(ids)]
        if message.partition not in ids:
            raise NotFoundError(f"{topic.name} has no writable queue {message.partition}")
        return message.partition

    def _send_to(self, queue: Queue, messages: list[_Outgoing], tally: SendTally) -> list[int]:
        offsets: list[int] = []
        for batch in _batches(messages, together=not queue.topic.startswith("%RETRY%")):
            tally.sent += len(batch)
            request = _request(queue, batch)
            reply = self._queues.nodes.ask(queue.broker.address, request, f"write to {queue}")
            first = reply.number("queueOffset")
            offsets += range(first, first + len(batch))
            tally.stored += len(batch)

        def is_indexed() -> bool:
            return self._queues.bounds([queue])[0].end > offsets[-1]

        # Readers see a message only once it is indexed, which happens after the reply.
        wait_for(is_indexed, f"the new messages in {queue}", self._queues.nodes.timeout)
        return offsets

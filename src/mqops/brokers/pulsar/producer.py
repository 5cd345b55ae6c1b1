"""Sends messages one entry each, and counts one as stored only when its receipt has come."""

import itertools
import random
from collections.abc import Collection, Sequence
from functools import partial

from msgspec.structs import replace

from mqops.brokers.model import Message, PartitionId, Preflight, ProduceReceipt, Topic
from mqops.brokers.pulsar import commands, connection, encoding, entries
from mqops.brokers.pulsar.catalog import TopicCatalog
from mqops.brokers.pulsar.connection import PulsarConnection, PulsarConnectionPool
from mqops.brokers.pulsar.message_checks import MessageChecker
from mqops.brokers.pulsar.names import TopicName
from mqops.brokers.steps import SendTally
from mqops.support.errors import BackendError, MqopsError, NetworkError, NotFoundError
from mqops.support.times import now_millis, to_millis

# Of ServerError. After any other answer to a send, the entry may have reached a bookie.
_CHECKSUM, _TERMINATED, _INCOMPATIBLE_SCHEMA, _NOT_ALLOWED = 9, 15, 18, 22
_NOT_STORED = (_CHECKSUM, _TERMINATED, _NOT_ALLOWED)
_IN_FLIGHT = 500
_IN_FLIGHT_BYTES = 4 * 1024 * 1024


def java_string_hash(text: str) -> int:
    """Java's hash code without its sign, which Pulsar's Java client routes a key by."""
    units = text.encode("utf-16-be")
    value = 0
    for at in range(0, len(units), 2):
        value = (31 * value + int.from_bytes(units[at : at + 2])) & 0xFFFFFFFF
    return value & 0x7FFFFFFF


def fixed_partition(message: Message, partitions: list[int]) -> PartitionId | None:
    """The partition that a message names or hashes to; None if it may go to any."""
    if message.partition is not None:
        return message.partition
    key = encoding.wire_key(message)[0]
    return None if key is None else partitions[java_string_hash(key.decode()) % len(partitions)]


class PulsarProducer:
    def __init__(
        self, catalog: TopicCatalog, pool: PulsarConnectionPool, checker: MessageChecker
    ) -> None:
        self._catalog = catalog
        self._pool = pool
        self._checker = checker
        self._round_robin = itertools.count(random.randrange(1 << 16))

    def kept_attributes(self, topic: Topic) -> Collection[str]:
        return entries.KEPT

    def check_message(self, topic: Topic, message: Message) -> Preflight:
        preflight = self._checker.check_content(topic, message)
        if message.timestamp and encoding.attributes_of(message).event_time is None:
            dated = "Pulsar sets the publish time; the original becomes the event time."
            preflight += Preflight(warnings=(dated,))
        elif message.timestamp:
            preflight += Preflight(warnings=("Pulsar gives each copy a new publish time.",))
        preflight += self._checker.check_topic(topic)
        # A copy is weighed by `capacity_for`, which says this too.
        return preflight if message.is_copy else preflight + self._checker.check_retention(topic)

    def produce(self, topic: Topic, messages: Sequence[Message]) -> list[ProduceReceipt]:
        return self.send(topic, list(map(_with_event_time, messages)))

    def send(self, topic: Topic, messages: Sequence[Message]) -> list[ProduceReceipt]:
        # Opening a producer would create a topic that was deleted since it was described.
        layout = self._catalog.layout(self._catalog.name(topic))
        copies = [replace(m, schema_id=self._checker.schema_version(topic, m)) for m in messages]
        chosen = [self._partition_of(copy, list(layout), topic) for copy in copies]
        indexes: dict[int, list[int]] = {}
        for index, partition in enumerate(chosen):
            indexes.setdefault(partition, []).append(index)
        offsets: dict[int, int] = {}
        topic_bytes = self._checker.topic_bytes(topic)
        with SendTally(topic.name, len(copies)) as tally:
            for partition, batch in indexes.items():
                bound = [copies[at] for at in batch]
                stored = self._send_to(layout[partition], bound, topic_bytes, tally)
                offsets.update(zip(batch, stored, strict=True))
        return [ProduceReceipt(partition, offsets[index]) for index, partition in enumerate(chosen)]

    def _partition_of(self, message: Message, partitions: list[int], topic: Topic) -> int:
        wanted = fixed_partition(message, partitions)
        if wanted is None:
            return partitions[next(self._round_robin) % len(partitions)]
        if not isinstance(wanted, int) or wanted not in partitions:
            raise NotFoundError(f"the topic {topic.name} has no partition {wanted}")
        return wanted

    def _send_to(
        self, name: TopicName, messages: list[Message], topic_bytes: int, tally: SendTally
    ) -> list[int]:
        doing = f"write to {name}"
        offsets: list[int] = []
        with self._pool.to_owner(str(name)) as conn:
            producer = _open(conn, name, messages, doing)
            window: dict[int, list[bytes]] = {}
            size = 0
            for sequence, message in enumerate(messages):
                pieces = encoding.encode_entries(
                    message, producer, sequence, now_millis(), conn.max_message_bytes, topic_bytes
                )
                window[sequence] = [commands.send(sequence, *p, len(pieces) > 1) for p in pieces]
                size += sum(map(len, window[sequence]))
                full = len(window) >= _IN_FLIGHT or size >= _IN_FLIGHT_BYTES
                if full or sequence == len(messages) - 1:
                    offsets += _flush(conn, window, tally, doing)
                    window, size = {}, 0
            conn.call(commands.close_producer, commands.CommandType.SUCCESS, doing)
        return offsets


def _with_event_time(message: Message) -> Message:
    """Keeps the old publish time as the event time, if the message has none."""
    attributes = encoding.attributes_of(message)
    if message.timestamp is None or attributes.event_time is not None:
        return message
    return replace(message, attributes=replace(attributes, event_time=to_millis(message.timestamp)))


def _open(conn: PulsarConnection, name: TopicName, messages: list[Message], doing: str) -> str:
    """Opens a producer and returns its name, a new one so that deduplication drops nothing."""

    def open_with(schema: bytes | None) -> str:
        command = partial(commands.producer, str(name), schema)
        return conn.call(command, commands.CommandType.PRODUCER_SUCCESS, doing).text(2)

    try:
        return open_with(None)
    except connection.CommandRefusedError as error:
        versions = [message.schema_id for message in messages if message.schema_id is not None]
        if error.number != _INCOMPATIBLE_SCHEMA or len(versions) < len(messages):
            raise
    # The topic enforces its schema, and every message was written with one that it has.
    ask = partial(commands.get_schema, str(name), max(versions))
    return open_with(conn.call(ask, commands.CommandType.GET_SCHEMA_RESPONSE, doing).blob(4))


def _flush(
    conn: PulsarConnection, window: dict[int, list[bytes]], tally: SendTally, doing: str
) -> list[int]:
    """Sends a window and returns its offsets.

    It reads every answer, since Pulsar stores the messages that follow one which it refuses.
    """
    frames = [frame for chunks in window.values() for frame in chunks]
    tally.sent += len(window)
    conn.send(frames)
    stored: dict[int, list[int]] = {sequence: [] for sequence in window}
    refusal: MqopsError | None = None
    for _ in frames:
        try:
            receipt = conn.expect(commands.CommandType.SEND_RECEIPT, doing).fields
        except connection.CommandRefusedError as error:
            if error.number not in _NOT_STORED:
                raise NetworkError(f"Pulsar failed to {doing}", cause=error.cause) from error
            refusal = refusal or error
            continue
        sequence, offset = receipt.number(2), commands.message_offset(receipt.nested(3))
        if sequence not in stored:
            raise NetworkError(f"Pulsar was asked to {doing}, and confirmed another message")
        if offset < 0:
            refusal = BackendError(f"Pulsar was asked to {doing}, and dropped a duplicate")
            continue
        stored[sequence].append(offset)
        tally.stored += len(stored[sequence]) == len(window[sequence])
    if refusal:
        tally.sent = tally.stored
        raise refusal
    return [offsets[0] for offsets in stored.values()]

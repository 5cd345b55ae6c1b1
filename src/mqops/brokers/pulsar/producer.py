"""Sends messages one entry each, and counts one as stored only when its receipt has come."""

import itertools
import random
import time
from collections.abc import Iterable, Sequence
from functools import cache, partial

from msgspec.structs import replace

from mqops.brokers.model import Advice, Message, Receipt, Topic
from mqops.brokers.pulsar import commands, entries
from mqops.brokers.pulsar.catalog import Catalog
from mqops.brokers.pulsar.commands import Kind
from mqops.brokers.pulsar.config import Configurer
from mqops.brokers.pulsar.entries import Record
from mqops.brokers.pulsar.link import Link, Links
from mqops.brokers.pulsar.names import TopicName
from mqops.brokers.pulsar.shards import Shard
from mqops.brokers.steps import SendTally
from mqops.support.caching import cached_property
from mqops.support.errors import BackendError, NotFoundError
from mqops.support.times import to_millis

_IN_FLIGHT = 500
_IN_FLIGHT_BYTES = 4 * 1024 * 1024


def java_string_hash(text: str) -> int:
    """What Pulsar's Java client routes a key by."""
    units = text.encode("utf-16-be")
    value = 0
    for at in range(0, len(units), 2):
        value = (31 * value + int.from_bytes(units[at : at + 2])) & 0xFFFFFFFF
    return value & 0x7FFFFFFF


def obstacles(name: str, shards: Iterable[Shard]) -> tuple[str, ...]:
    terminated = any(shard.terminated for shard in shards)
    return (f"{name} is terminated, and takes no more messages.",) if terminated else ()


class Producer:
    def __init__(self, catalog: Catalog, links: Links, config: Configurer) -> None:
        self._catalog = catalog
        self._config = config
        self._topic_advice = cache(self._check_topic)
        self._links = links
        self._turns = itertools.count(random.randrange(1 << 16))

    @cached_property
    def _max_bytes(self) -> int:
        return self._links.max_message_bytes()

    def check_message(self, topic: Topic, message: Message) -> Advice:
        names = [name.encode("utf-8", "surrogateescape") for name, _ in message.headers]
        values = [value for _, value in message.headers]
        texts = names + [value or b"" for value in values]
        overhead = sum(len(text) + 8 for text in texts) + len(message.key or b"") * 4 // 3 + 256
        size = len(message.body or b"")
        blockers, warnings = [], []
        if overhead > self._max_bytes // 2:
            blockers.append(f"A key and headers may take {self._max_bytes // 2:,} bytes at most.")
        if size > entries.MAX_MESSAGE_BYTES:
            blockers.append(f"A body may take {entries.MAX_MESSAGE_BYTES:,} bytes at most.")
        elif size + overhead > self._max_bytes:
            warnings.append(f"A message of over {self._max_bytes:,} bytes is sent in chunks.")
        if None in values:
            warnings.append("Pulsar has no null header values: they become empty.")
        if len(set(names)) < len(names):
            warnings.append("Pulsar stores repeated headers, but its clients show only one.")
        if not all(map(entries.is_text, texts)):
            warnings.append("Pulsar stores headers that are not UTF-8, but its clients may fail.")
        if message.timestamp is not None:
            warnings.append("Pulsar sets the publish time; the original becomes the event time.")
        if message.schema_id is not None:
            warnings.append("A schema version belongs to its topic, so the copies carry none.")
        return Advice(tuple(blockers), tuple(warnings)) + self._topic_advice(topic.name)

    def _check_topic(self, name: str) -> Advice:
        shards = self._catalog.shards(name).values()
        if blockers := obstacles(name, shards):
            return Advice(blockers)
        unheld = not all(shard.stats.groups for shard in shards)
        if unheld and self._config.keeps_acknowledged(self._catalog.name(name)) is False:
            dropped = f"Pulsar soon drops these where {name} has no subscription and no retention."
            return Advice(warnings=(dropped,))
        return Advice()

    def produce(self, topic: Topic, messages: Sequence[Message]) -> list[Receipt]:
        records = [
            Record(
                replace(message, schema_id=None),
                event_time=to_millis(message.timestamp) if message.timestamp else None,
            )
            for message in messages
        ]
        return self.send(topic, records)

    def send(self, topic: Topic, records: Sequence[Record]) -> list[Receipt]:
        # Opening a producer would create a topic that was deleted since it was described.
        layout = self._catalog.layout(self._catalog.name(topic))
        chosen = [self._partition_of(record, list(layout), topic) for record in records]
        places: dict[int, list[int]] = {}
        for place, partition in enumerate(chosen):
            places.setdefault(partition, []).append(place)
        offsets: dict[int, int] = {}
        with SendTally(topic.name, len(records)) as tally:
            for partition, batch in places.items():
                stored = self._send_to(layout[partition], [records[at] for at in batch], tally)
                offsets.update(zip(batch, stored, strict=True))
        return [Receipt(partition, offsets[place]) for place, partition in enumerate(chosen)]

    def _partition_of(self, record: Record, partitions: list[int], topic: Topic) -> int:
        wanted = record.message.partition
        if wanted is not None:
            if not isinstance(wanted, int) or wanted not in partitions:
                raise NotFoundError(f"the topic {topic.name} has no partition {wanted}")
            return wanted
        key = entries.wire_key(record)[0]
        turn = next(self._turns) if key is None else java_string_hash(key.decode())
        return partitions[turn % len(partitions)]

    def _send_to(self, name: TopicName, records: list[Record], tally: SendTally) -> list[int]:
        doing = f"write to {name}"
        offsets: list[int] = []
        with self._links.to_owner(str(name)) as link:
            opened = link.call(partial(commands.producer, str(name)), Kind.PRODUCER_SUCCESS, doing)
            window: list[list[bytes]] = []
            size = 0
            for sequence, record in enumerate(records):
                published = time.time_ns() // 1_000_000
                pieces = entries.encode_entries(
                    record, opened.text(2), sequence, published, link.max_message_bytes
                )
                window.append([commands.send(sequence, *p, len(pieces) > 1) for p in pieces])
                size += sum(map(len, window[-1]))
                full = len(window) >= _IN_FLIGHT or size >= _IN_FLIGHT_BYTES
                if full or sequence == len(records) - 1:
                    offsets += _flush(link, window, tally, doing)
                    window, size = [], 0
            link.call(commands.close_producer, Kind.SUCCESS, doing)
        return offsets


def _flush(link: Link, window: list[list[bytes]], tally: SendTally, doing: str) -> list[int]:
    tally.sent += len(window)
    link.send([frame for frames in window for frame in frames])
    offsets = []
    for frames in window:
        receipts = [link.expect(Kind.SEND_RECEIPT, doing).fields for _ in frames]
        stored = [commands.message_offset(receipt.nested(3)) for receipt in receipts]
        if min(stored) < 0:
            raise BackendError(f"Pulsar was asked to {doing}, and dropped a message as a duplicate")
        offsets.append(stored[0])
        tally.stored += 1
    return offsets

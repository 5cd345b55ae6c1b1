"""Appends messages, with every in-sync replica's acknowledgement, and never sends one twice."""

import itertools
import random
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from mqops.brokers.kafka.client import Client
from mqops.brokers.kafka.fetching import partition_of
from mqops.brokers.kafka.purging import cleanup_policies
from mqops.brokers.kafka.refusals import Code, Outcome
from mqops.brokers.kafka.wire import logs, packing
from mqops.brokers.model import Advice, Message, Receipt, Topic
from mqops.support.text import plural
from mqops.support.times import to_millis

# Kafka's own default for max.message.bytes, less a little.
BATCH_BYTES = 1_000_000
_REQUEST_BYTES = 8 << 20


@dataclass(frozen=True)
class Rules:
    """What a topic accepts. A limit that is not known, or not set, is None."""

    advice: Advice
    max_bytes: int | None
    needs_keys: bool
    broker_sets_time: bool
    max_age: int | None
    max_lead: int | None
    retention: int | None

    @property
    def batch_bytes(self) -> int:
        return min(self.max_bytes or BATCH_BYTES, BATCH_BYTES)


def _now_millis() -> int:
    return time.time_ns() // 1_000_000


def appended(reply: logs.ProduceReply, topic: str, partition: int) -> logs.Appended:
    missing = logs.Appended(Code.UNKNOWN_SERVER_ERROR, -1, -1, -1, None, None)
    return reply.topics.get(topic, {}).get(partition, missing)


class Producing:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._rules: dict[str, Rules] = {}
        self._turns = itertools.count(random.randrange(1 << 16))

    def rules(self, topic: str) -> Rules:
        if topic not in self._rules:
            self._rules[topic] = self._read_rules(topic)
        return self._rules[topic]

    def _read_rules(self, topic: str) -> Rules:
        settings = self._client.visible_settings(topic)

        def limit(*names: str) -> int | None:
            values = [settings.get(name, "") for name in names]
            return min((int(value) for value in values if value.isdecimal()), default=None)

        advice = self._client.check_right(topic, "write")
        if self._client.topic(topic).internal:
            advice += Advice((f"Kafka lets no client write to its own {topic}.",))
        policies = cleanup_policies(settings.get("cleanup.policy", ""))
        either_way = "message.timestamp.difference.max.ms"
        return Rules(
            advice,
            limit("max.message.bytes"),
            "compact" in policies,
            settings.get("message.timestamp.type") == "LogAppendTime",
            limit("message.timestamp.before.max.ms", either_way),
            limit("message.timestamp.after.max.ms", either_way),
            limit("retention.ms") if "delete" in policies else None,
        )

    def check_message(self, topic: Topic, message: Message) -> Advice:
        rules, name = self.rules(topic.name), topic.name
        blockers = list(rules.advice.blockers)
        warnings: list[str] = []
        if rules.needs_keys and message.key is None:
            blockers.append(f"{name} is compacted, so Kafka refuses a message without a key.")
        if rules.max_bytes and packing.size_alone(packing.encode_fields(message)) > rules.max_bytes:
            blockers.append(
                f"A message is larger than the {rules.max_bytes:,} bytes that {name} accepts "
                "(max.message.bytes)."
            )
        if message.subject is not None:
            is_copy = message.timestamp is not None or message.offset is not None
            (warnings if is_copy else blockers).append("Kafka cannot keep a message's subject.")
        if message.schema_id is not None:
            warnings.append("A schema id that travels beside the body is not kept on Kafka.")
        if message.timestamp and rules.broker_sets_time:
            warnings.append(f"{name} replaces each message's time with that of its arrival.")
        elif message.timestamp:
            age = _now_millis() - to_millis(message.timestamp)
            allowed = rules.max_age if age > 0 else rules.max_lead
            if allowed is not None and abs(age) > allowed:
                blockers.append(
                    f"A message's time is further from now than {name} accepts "
                    f"(message.timestamp.{'before' if age > 0 else 'after'}.max.ms)."
                )
            if rules.retention is not None and age > rules.retention:
                warnings.append(
                    f"A message is older than the retention.ms of {name}, so Kafka may soon "
                    "remove it."
                )
        return Advice(tuple(blockers), tuple(warnings))

    def produce(self, topic: Topic, messages: Sequence[Message]) -> list[Receipt]:
        places = self._place(topic, messages)
        now = _now_millis()
        entries: dict[int, list[packing.Entry]] = {}
        for partition, message in zip(places, messages, strict=True):
            millis = max(0, to_millis(message.timestamp)) if message.timestamp else now
            entries.setdefault(partition, []).append((millis, packing.encode_fields(message)))
        limit = self.rules(topic.name).batch_bytes
        batches = {each: packing.pack(entries[each], limit) for each in entries}
        stored: dict[int, list[int]] = {each: [] for each in entries}
        outcome = Outcome(f"store messages in {topic.name}")
        for address, led in self._client.leaders(topic.name, entries).items():
            # A partition's next batch waits for its last one, so a failure leaves no hole.
            while not outcome.error and (turn := _next_batches(batches, led)):
                pieces = {each: _piece(each, count) for each, (count, _) in turn.items()}
                request = logs.Produce(
                    timeout_millis=self._client.timeout_millis,
                    topics={topic.name: {each: data for each, (_, data) in turn.items()}},
                )
                with outcome.attempting(*pieces.values()):
                    reply = self._client.link(address).ask(request)
                    for partition, (count, _) in turn.items():
                        result = appended(reply, topic.name, partition)
                        outcome.note(pieces[partition], result.error, result.message)
                        stored[partition] += range(result.offset, result.offset + count)
        for partition, unsent in batches.items():
            outcome.failed += [_piece(partition, count) for count, _ in unsent]
        outcome.conclude()
        offsets = {partition: iter(numbers) for partition, numbers in stored.items()}
        return [Receipt(partition, next(offsets[partition])) for partition in places]

    def _place(self, topic: Topic, messages: Sequence[Message]) -> list[int]:
        """A key goes where Java's producer puts it. The keyless of one call stay together."""
        count = len(topic.partitions or ())
        keyless = next(self._turns) % count
        places = []
        for message in messages:
            if message.partition is not None:
                places.append(int(partition_of(topic, message.partition).id))
            elif message.key is None:
                places.append(keyless)
            else:
                places.append(packing.murmur2(message.key) % count)
        return places


def _piece(partition: int, count: int) -> str:
    return f"partition {partition}: {plural(count, 'message')}"


def _next_batches(
    batches: dict[int, Iterator[tuple[int, bytes]]], partitions: Sequence[int]
) -> dict[int, tuple[int, bytes]]:
    turn, size = {}, 0
    for partition in partitions:
        if size < _REQUEST_BYTES and (batch := next(batches[partition], None)):
            turn[partition] = batch
            size += len(batch[1])
    return turn

"""Reads where a dead letter came from, and why, in the headers that frameworks add."""

import re
from typing import NamedTuple

from mqops.brokers.kafka.topics import LEGAL_NAME
from mqops.brokers.model import DeadLetter, Message


class _Convention(NamedTuple):
    """The names of one framework's headers."""

    topic: str
    partition: str
    group: str | None = None
    reasons: tuple[str, ...] = ()


_SHARE_GROUP = _Convention("__dlq.errors.topic", "__dlq.errors.partition", "__dlq.errors.group")
# Kafka Connect, Kafka Streams, Spring Kafka, Spring Cloud Stream, SmallRye and the broker itself.
_CONVENTIONS = (
    _Convention(
        "__connect.errors.topic",
        "__connect.errors.partition",
        reasons=("__connect.errors.exception.class.name",),
    ),
    _Convention(
        "__streams.errors.topic",
        "__streams.errors.partition",
        reasons=("__streams.errors.exception",),
    ),
    _Convention(
        "kafka_dlt-original-topic",
        "kafka_dlt-original-partition",
        "kafka_dlt-original-consumer-group",
        ("kafka_dlt-exception-cause-fqcn", "kafka_dlt-exception-fqcn"),
    ),
    _Convention("x-original-topic", "x-original-partition", reasons=("x-exception-fqcn",)),
    _Convention(
        "dead-letter-topic", "dead-letter-partition", reasons=("dead-letter-exception-class-name",)
    ),
    _SHARE_GROUP,
)
_REASON_HEADERS = [name for each in _CONVENTIONS for name in each.reasons]
# Reasons are shown without a reveal, so only a class's name passes, never an exception's text.
_CLASS_NAME = re.compile(r"[A-Za-z_$][A-Za-z0-9_$.]{0,254}")


class FailureHeaders(NamedTuple):
    """Where a dead letter came from and why it failed, as its headers say."""

    topic: str | None = None
    partition: int | None = None
    group: str | None = None
    reason: str | None = None


def failure_headers_of(message: Message) -> FailureHeaders:
    # Where a retry added a header again, the first says where the message began.
    values = dict(reversed(message.headers))

    def text(name: str | None) -> str:
        return (values.get(name or "") or b"").decode("utf-8", "replace")

    reason = next(filter(_CLASS_NAME.fullmatch, map(text, _REASON_HEADERS)), None)
    for each in _CONVENTIONS:
        if LEGAL_NAME.fullmatch(topic := text(each.topic)):
            partition = _number(values.get(each.partition) or b"")
            return FailureHeaders(topic, partition, text(each.group) or None, reason)
    return FailureHeaders(reason=reason)


def _number(value: bytes) -> int | None:
    """Parses a partition's number. Spring writes four bytes, and the others write digits."""
    if value.isdigit() and len(value) < 10:
        return int(value)
    return int.from_bytes(value) if len(value) == 4 and value[0] == 0 else None


def to_dead_letter(message: Message) -> DeadLetter:
    failure = failure_headers_of(message)
    return DeadLetter(message, failure.topic, failure.reason)


def is_pointer(message: Message) -> bool:
    """Whether it is a share group's letter with headers alone, as the broker writes by default."""
    is_empty = message.key is None and message.body is None
    return is_empty and any(name == _SHARE_GROUP.topic for name, _ in message.headers)

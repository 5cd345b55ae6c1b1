"""Turns messages into the entries to send. No I/O."""

import base64

import cramjam

from mqops.brokers.model import Attributes, Message
from mqops.brokers.pulsar import entries
from mqops.brokers.pulsar.protobuf import FieldValues, encode

# What sending adds to an entry: at least so much, and by its producer's name up to so much more.
_LEAST_ADDED_BYTES, VARIABLE_BYTES = 24, 104


def attributes_of(message: Message) -> Attributes:
    return message.attributes or entries.NO_ATTRIBUTES


def wire_key(message: Message) -> tuple[bytes | None, bool]:
    """The key as Pulsar stores and hashes it, and whether that is base64."""
    key, is_marked = message.key, entries.BINARY_KEY in attributes_of(message).native
    if key is not None and (is_marked or not entries.is_text(key)):
        return base64.b64encode(key), True
    return key, False


def _own_metadata(message: Message) -> bytes:
    attributes = attributes_of(message)
    key, is_base64 = wire_key(message)
    pairs = [encode({1: name, 2: value or b""}) for name, value in message.headers]
    is_marked_null = key is None and entries.NULL_KEY in attributes.native
    fields: FieldValues = {
        entries.PLAIN_SIZE: len(message.body or b""),
        entries.REPLICATE_TO: attributes.native.get(entries.CLUSTERS, b"").splitlines(),
        entries.DELIVERY_TIME: attributes.delivery_time,
        entries.ALONE.properties: pairs,
        entries.ALONE.key: key,
        entries.ALONE.key_is_base64: is_base64 or None,
        entries.ALONE.key_is_null: is_marked_null or None,
        entries.ALONE.body_is_null: message.body is None or None,
        entries.ALONE.ordering_key: attributes.ordering_key,
        entries.ALONE.event_time: attributes.event_time,
    }
    return encode(fields)


def overhead(message: Message) -> int:
    """The most bytes that an entry takes beside the body, with what the sender and broker add."""
    return len(_own_metadata(message)) + _LEAST_ADDED_BYTES + VARIABLE_BYTES


def compress_to_fit(message: Message, most_bytes: int) -> tuple[bytes, int | None]:
    """The payload and its codec. It is compressed only where that makes the entry fit."""
    body = message.body or b""
    available = most_bytes - overhead(message)
    if len(body) > available:
        smaller = bytes(cramjam.zstd.compress(body, level=9))
        if len(smaller) <= available:
            return smaller, entries.ZSTD
    return body, None


def encode_entries(
    message: Message, producer: str, sequence: int, now: int, max_bytes: int, topic_bytes: int = 0
) -> list[tuple[bytes, bytes]]:
    """The metadata and payload of each entry: several, if the body needs chunks.

    `max_bytes` is the broker's limit, and `topic_bytes` the topic's own, if it has one.
    """
    body, codec = compress_to_fit(message, min(topic_bytes or max_bytes, max_bytes))
    version = None if message.schema_id is None else message.schema_id.to_bytes(8)
    fields: FieldValues = {
        entries.PRODUCER: producer,
        entries.SEQUENCE: sequence,
        entries.PUBLISH_TIME: now,
        entries.COMPRESSION: codec,
        entries.SCHEMA_VERSION: version,
    }
    metadata = encode(fields) + _own_metadata(message)
    if len(metadata) + len(body) <= max_bytes or len(metadata) > max_bytes // 2:
        return [(metadata, body)]
    uuid = f"{producer}-{sequence}"
    available = max_bytes - len(metadata) - len(uuid.encode()) - 64
    parts = [body[at : at + available] for at in range(0, len(body), available)]
    chunking = {entries.CHUNKS: len(parts), entries.CHUNKED_SIZE: len(body)}
    metadata += encode({entries.UUID: uuid, **chunking})
    return [(metadata + encode({entries.CHUNK_INDEX: at}), part) for at, part in enumerate(parts)]

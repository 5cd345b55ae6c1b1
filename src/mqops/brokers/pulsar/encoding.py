"""Turns messages into the entries to send. No I/O."""

import base64

import cramjam

from mqops.brokers.model import Attributes, Message
from mqops.brokers.pulsar import entry_fields
from mqops.brokers.pulsar.protobuf import encode

# What sending adds to an entry: at least so much, and by its producer's name up to so much more.
_LEAST_ADDED_BYTES, VARIABLE_BYTES = 24, 104


def attributes_of(message: Message) -> Attributes:
    return message.attributes or entry_fields.NO_ATTRIBUTES


def wire_key(message: Message) -> tuple[bytes | None, bool]:
    """The key as Pulsar stores and hashes it, and whether that is base64."""
    key = message.key
    if key is not None and (
        entry_fields.BINARY_KEY in attributes_of(message).native or not entry_fields.is_text(key)
    ):
        return base64.b64encode(key), True
    return key, False


def _own_metadata(message: Message) -> bytes:
    attributes = attributes_of(message)
    key, is_base64 = wire_key(message)
    pairs = [encode({1: name, 2: value or b""}) for name, value in message.headers]
    return encode(
        {
            entry_fields.PLAIN_SIZE: len(message.body or b""),
            entry_fields.REPLICATE_TO: attributes.native.get(
                entry_fields.CLUSTERS, b""
            ).splitlines(),
            entry_fields.DELIVERY_TIME: attributes.delivery_time,
            entry_fields.ALONE.properties: pairs,
            entry_fields.ALONE.key: key,
            entry_fields.ALONE.key_is_base64: is_base64 or None,
            entry_fields.ALONE.key_is_null: (
                key is None and entry_fields.NULL_KEY in attributes.native
            )
            or None,
            entry_fields.ALONE.body_is_null: message.body is None or None,
            entry_fields.ALONE.ordering_key: attributes.ordering_key,
            entry_fields.ALONE.event_time: attributes.event_time,
        }
    )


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
            return smaller, entry_fields.ZSTD
    return body, None


def encode_entries(
    message: Message,
    producer: str,
    sequence: int,
    published: int,
    max_bytes: int,
    topic_bytes: int = 0,
) -> list[tuple[bytes, bytes]]:
    """The metadata and payload of each entry: several, if the body needs chunks.

    `max_bytes` is the broker's limit, and `topic_bytes` the topic's own, if it has one.
    """
    body, codec = compress_to_fit(message, min(topic_bytes or max_bytes, max_bytes))
    version = None if message.schema_id is None else message.schema_id.to_bytes(8)
    metadata = encode(
        {
            entry_fields.PRODUCER: producer,
            entry_fields.SEQUENCE: sequence,
            entry_fields.PUBLISH_TIME: published,
            entry_fields.COMPRESSION: codec,
            entry_fields.SCHEMA_VERSION: version,
        }
    )
    metadata += _own_metadata(message)
    if len(metadata) + len(body) <= max_bytes or len(metadata) > max_bytes // 2:
        return [(metadata, body)]
    uuid = f"{producer}-{sequence}"
    available = max_bytes - len(metadata) - len(uuid.encode()) - 64
    parts = [body[at : at + available] for at in range(0, len(body), available)]
    chunked = encode(
        {
            entry_fields.UUID: uuid,
            entry_fields.CHUNKS: len(parts),
            entry_fields.CHUNKED_SIZE: len(body),
        }
    )
    return [
        (metadata + chunked + encode({entry_fields.CHUNK_INDEX: index}), part)
        for index, part in enumerate(parts)
    ]

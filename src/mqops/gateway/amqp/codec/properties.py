"""The properties of an AMQP 0-9-1 message.

Text stays bytes and the header table stays encoded, so decoding and encoding changes nothing.
"""

from dataclasses import dataclass
from typing import Final

from mqops.gateway.amqp.codec.errors import malformed
from mqops.gateway.amqp.codec.fields import long, read_long, read_number, read_short, short

NO_PROPERTIES: Final = b"\x00\x00"


@dataclass
class BasicProperties:
    """The basic properties of a message. None is one that is absent."""

    content_type: bytes | None = None
    content_encoding: bytes | None = None
    headers: bytes | None = None
    delivery_mode: int | None = None
    priority: int | None = None
    correlation_id: bytes | None = None
    reply_to: bytes | None = None
    expiration: bytes | None = None
    message_id: bytes | None = None
    timestamp: int | None = None
    kind: bytes | None = None
    user_id: bytes | None = None
    app_id: bytes | None = None
    cluster_id: bytes | None = None


class _PropertyReader:
    """Reads the properties that the flags announce, from the highest flag down."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.flags = read_number(data, 0, 2)
        self.at = 2

    def short(self, flag: int) -> bytes | None:
        if not self.flags & flag:
            return None
        value, self.at = read_short(self.data, self.at)
        return value

    def table(self, flag: int) -> bytes | None:
        if not self.flags & flag:
            return None
        value, self.at = read_long(self.data, self.at)
        return value

    def number(self, flag: int, width: int) -> int | None:
        if not self.flags & flag:
            return None
        self.at += width
        return read_number(self.data, self.at - width, width)


def decode_properties(data: bytes) -> BasicProperties:
    """Decode the flags and property list that end a content header."""
    read = _PropertyReader(data)
    properties = BasicProperties(
        read.short(0x8000),
        read.short(0x4000),
        read.table(0x2000),
        read.number(0x1000, 1),
        read.number(0x0800, 1),
        read.short(0x0400),
        read.short(0x0200),
        read.short(0x0100),
        read.short(0x0080),
        read.number(0x0040, 8),
        read.short(0x0020),
        read.short(0x0010),
        read.short(0x0008),
        read.short(0x0004),
    )
    if read.flags & 0x0003 or read.at != len(data):
        raise malformed("a content header holds more than the basic properties")
    return properties


def encode_properties(properties: BasicProperties) -> bytes:
    encoded = [
        _short(properties.content_type),
        _short(properties.content_encoding),
        b"" if properties.headers is None else long(properties.headers),
        _number(properties.delivery_mode, 1),
        _number(properties.priority, 1),
        _short(properties.correlation_id),
        _short(properties.reply_to),
        _short(properties.expiration),
        _short(properties.message_id),
        _number(properties.timestamp, 8),
        _short(properties.kind),
        _short(properties.user_id),
        _short(properties.app_id),
        _short(properties.cluster_id),
    ]
    flags = 0
    for position, field in enumerate(encoded):
        if field:
            flags |= 0x8000 >> position
    return flags.to_bytes(2, "big") + b"".join(encoded)


def _short(value: bytes | None) -> bytes:
    return b"" if value is None else short(value)


def _number(value: int | None, width: int) -> bytes:
    return b"" if value is None else value.to_bytes(width, "big")

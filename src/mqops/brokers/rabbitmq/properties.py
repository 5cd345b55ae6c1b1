"""A message's AMQP properties, taken apart without decoding them, so that they go back unchanged.

Above this backend a message has only headers of bytes. So each property becomes a header called
`x-mqgov-amqp-NAME`, a header that is not a string is shown as text, and `x-mqgov-amqp-types` keeps
the true form of those. Sent to RabbitMQ again, such a message gets its properties and types back.
"""

import base64
import json
import struct
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Self

import msgspec
from pika import data
from pika.exceptions import AMQPError

from mqops.brokers.model import KEY_HEADER, Attributes, Message
from mqops.brokers.rabbitmq.connection import RabbitDelivery
from mqops.support.errors import BackendError
from mqops.support.times import from_millis

PREFIX = "x-mqgov-amqp-"
TYPES_HEADER = f"{PREFIX}types"
# RabbitMQ sends copies of a message to the queues that these name.
ROUTING_HEADERS = ("CC", "BCC")
# A copy goes straight to its queue, so it has the default exchange and the queue's name instead.
_ROUTE = "RabbitMQ's exchange and routing key"
# It adds these on delivery; they are no part of the message.
_DELIVERY_HEADERS = ("x-stream-offset", "x-delivery-count", "x-acquired-count")
# In wire order, with the size of a number, or 0 for a short string.
_PROPERTIES = {
    "content-type": 0,
    "content-encoding": 0,
    "headers": 0,
    "delivery-mode": 1,
    "priority": 1,
    "correlation-id": 0,
    "reply-to": 0,
    "expiration": 0,
    "message-id": 0,
    "timestamp": 8,
    "type": 0,
    "user-id": 0,
    "app-id": 0,
    "cluster-id": 0,
}
_VALUE_SIZES = {
    tag: size
    for tags, size in {b"V": 0, b"tbB": 1, b"sUu": 2, b"Iif": 4, b"D": 5, b"lLdT": 8}.items()
    for tag in tags
}
_PERSISTENT = b"\x02"
MAX_PRIORITY = 255


@dataclass
class RawProperties:
    """A message's properties and headers, still encoded.

    `values` are without their length. Each header's value begins with its type's letter.
    """

    values: dict[str, bytes] = field(default_factory=dict)
    headers: list[tuple[str, bytes]] | None = None

    @classmethod
    def parse(cls, raw: bytes) -> Self:
        parsed, flags, at = cls(), int.from_bytes(raw[:2]), 2
        try:
            for index, (name, size) in enumerate(_PROPERTIES.items()):
                if not flags & (0x8000 >> index):
                    continue
                prefix = 4 if name == "headers" else 0 if size else 1
                size = size or int.from_bytes(raw[at : at + prefix])
                parsed.values[name] = raw[at + prefix : at + prefix + size]
                at += prefix + size
            if at != len(raw):
                raise ValueError("wrong length")
            if "headers" in parsed.values:
                parsed.headers = _entries(parsed.values.pop("headers"))
        except (ValueError, IndexError):
            raise BackendError(
                "RabbitMQ delivered a message whose properties cannot be read",
                suggestion="The message is still in its queue. Check the client that sent it.",
            ) from None
        return parsed

    def encode(self) -> bytes:
        flags, pieces = 0, []
        for index, (name, size) in enumerate(_PROPERTIES.items()):
            if name == "headers" and self.headers is not None:
                table = b"".join(_short(_bytes(key)) + value for key, value in self.headers)
                pieces.append(len(table).to_bytes(4) + table)
            elif name in self.values:
                pieces.append(self.values[name] if size else _short(self.values[name]))
            else:
                continue
            flags |= 0x8000 >> index
        return flags.to_bytes(2) + b"".join(pieces)

    def header(self, name: str) -> Any:
        raw = dict(self.headers or ()).get(name)
        return None if raw is None else _decode(raw)

    def make_sendable(self, user: str) -> None:
        """Sets aside what the broker would act on, or refuse from `user`, under another name."""
        if self.headers is not None:
            self.headers = [
                (PREFIX + name if name in ROUTING_HEADERS else name, value)
                for name, value in self.headers
                if name not in _DELIVERY_HEADERS
            ]
        if self.values.get("user-id", _bytes(user)) != _bytes(user):
            sender = _encode_value(self.values.pop("user-id"))
            self.headers = [*(self.headers or ()), (f"{PREFIX}user-id", sender)]

    def to_message(self, body: bytes, offset: int, route: bytes | None = None) -> Message:
        key, headers, types = None, [], {}
        for name, raw in self.headers or ():
            if name in _DELIVERY_HEADERS:
                continue
            value = _as_bytes(raw)
            if name == KEY_HEADER and key is None and value is not None:
                key = value
                continue
            headers.append((name, value))
            if raw != _encode_value(value):
                types[name] = base64.b64encode(raw).decode()
        for name, raw in self.values.items():
            if name != "delivery-mode":
                number = str(int.from_bytes(raw)).encode()
                headers.append((PREFIX + name, number if _PROPERTIES[name] else raw))
        if types:
            headers.append((TYPES_HEADER, json.dumps(types).encode()))
        sent = self.values.get("timestamp")
        moment = from_millis(int.from_bytes(sent) * 1000) if sent else None
        priority = self.values["priority"][0] if "priority" in self.values else None
        attributes = Attributes(priority=priority, native={_ROUTE: route} if route else {})
        kept = attributes if attributes.names() else None
        return Message(key, body, tuple(headers), 0, offset, moment, attributes=kept)

    @classmethod
    def of_message(cls, message: Message) -> Self:
        """Properties for a persistent copy.

        A repeated header keeps its last value, and one whose name does not fit is left out.
        """
        given = {name: value for name, value in message.headers if is_valid_name(name)}
        types = _recorded_types(given.pop(TYPES_HEADER, None))
        built = cls({"delivery-mode": _PERSISTENT})
        priority = message.attributes.priority if message.attributes else None
        if priority is not None:
            built.values["priority"] = bytes([max(0, min(priority, MAX_PRIORITY))])
        headers = [] if message.key is None else [(KEY_HEADER, _encode_value(message.key))]
        for name, value in given.items():
            bare = name.removeprefix(PREFIX)
            packed = _property(bare, value) if name.startswith(PREFIX) else None
            if packed is not None:
                built.values[bare] = packed
            elif name in types and _as_bytes(types[name]) == value:
                headers.append((name, types[name]))
            else:
                headers.append((name, _encode_value(value)))
        built.headers = headers or None
        return built


def message_of(delivery: RabbitDelivery, properties: RawProperties, offset: int) -> Message:
    route = delivery.route if delivery.exchange else None
    return properties.to_message(delivery.body, offset, route)


def is_valid_name(name: str) -> bool:
    return len(_bytes(name)) <= 255 and _is_text(_bytes(name))


def _entries(table: bytes) -> list[tuple[str, bytes]]:
    entries, at = [], 0
    while at < len(table):
        start = at + 1 + table[at]
        end = start + _value_size(table[start : start + 5])
        entries.append((table[at + 1 : start].decode("utf-8", "surrogateescape"), table[start:end]))
        at = end
    if at != len(table):
        raise ValueError("wrong length")
    return entries


def _value_size(start: bytes) -> int:
    if start[0] in b"SxAF":
        return 5 + int.from_bytes(start[1:5])
    if start[0] not in _VALUE_SIZES:
        raise ValueError("unknown type")
    return 1 + _VALUE_SIZES[start[0]]


def _decode(raw: bytes) -> Any:
    """A header's value; None if it is nested too deeply to read."""
    try:
        return data.decode_value(raw, 0)[0]
    except (AMQPError, struct.error, IndexError):
        return None


def _as_bytes(raw: bytes) -> bytes | None:
    if raw[:1] in (b"S", b"x"):
        return raw[5:]
    if raw[:1] == b"T":
        return str(int.from_bytes(raw[1:])).encode()
    if raw == b"V":
        return None
    return json.dumps(_decode(raw), default=str, skipkeys=True, separators=(",", ":")).encode()


def _encode_value(value: bytes | None) -> bytes:
    if value is None:
        return b"V"
    return (b"S" if _is_text(value) else b"x") + len(value).to_bytes(4) + value


def _property(name: str, value: bytes | None) -> bytes | None:
    """Encodes a header's value as the property `name`; None if it cannot be that."""
    if value is None or name in ("headers", "delivery-mode") or name not in _PROPERTIES:
        return None
    if not _PROPERTIES[name]:
        return value if len(value) <= 255 and (name != "expiration" or value.isdigit()) else None
    with suppress(ValueError, OverflowError):
        return int(value).to_bytes(_PROPERTIES[name])
    return None


def _recorded_types(header: bytes | None) -> dict[str, bytes]:
    with suppress(ValueError, IndexError):
        types = msgspec.json.decode(header or b"{}", type=dict[str, bytes])
        return {name: raw for name, raw in types.items() if _value_size(raw) == len(raw)}
    return {}


def _is_text(value: bytes) -> bool:
    return value.decode("utf-8", "replace").encode() == value


def _bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def _short(value: bytes) -> bytes:
    return bytes([len(value)]) + value

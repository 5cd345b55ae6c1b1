"""MQTT 5 properties: one table of their types, and one set of them for each kind of packet."""

from typing import Final

from mqops.gateway.mqtt.codec.codes import TOPIC_ALIAS_INVALID, RefusalError, malformed, violation
from mqops.gateway.mqtt.codec.framing import BYTES, FieldReader, binary, short, varint

PAYLOAD_FORMAT: Final = 0x01
MESSAGE_EXPIRY: Final = 0x02
CONTENT_TYPE: Final = 0x03
RESPONSE_TOPIC: Final = 0x08
CORRELATION_DATA: Final = 0x09
SUBSCRIPTION_ID: Final = 0x0B
SESSION_EXPIRY: Final = 0x11
ASSIGNED_CLIENT_ID: Final = 0x12
SERVER_KEEP_ALIVE: Final = 0x13
AUTHENTICATION_METHOD: Final = 0x15
AUTHENTICATION_DATA: Final = 0x16
REQUEST_PROBLEM_INFORMATION: Final = 0x17
WILL_DELAY: Final = 0x18
REQUEST_RESPONSE_INFORMATION: Final = 0x19
RESPONSE_INFORMATION: Final = 0x1A
SERVER_REFERENCE: Final = 0x1C
REASON_STRING: Final = 0x1F
RECEIVE_MAXIMUM: Final = 0x21
TOPIC_ALIAS_MAXIMUM: Final = 0x22
TOPIC_ALIAS: Final = 0x23
USER_PROPERTY: Final = 0x26
MAXIMUM_PACKET_SIZE: Final = 0x27

_FLAG: Final = 1
_SHORT: Final = 2
_LONG: Final = 3
_VARINT: Final = 4
_TEXT: Final = 5
_BINARY: Final = 6
_PAIR: Final = 7

TYPES: Final = {
    PAYLOAD_FORMAT: _FLAG,
    MESSAGE_EXPIRY: _LONG,
    CONTENT_TYPE: _TEXT,
    RESPONSE_TOPIC: _TEXT,
    CORRELATION_DATA: _BINARY,
    SUBSCRIPTION_ID: _VARINT,
    SESSION_EXPIRY: _LONG,
    ASSIGNED_CLIENT_ID: _TEXT,
    SERVER_KEEP_ALIVE: _SHORT,
    AUTHENTICATION_METHOD: _TEXT,
    AUTHENTICATION_DATA: _BINARY,
    REQUEST_PROBLEM_INFORMATION: _FLAG,
    WILL_DELAY: _LONG,
    REQUEST_RESPONSE_INFORMATION: _FLAG,
    RESPONSE_INFORMATION: _TEXT,
    SERVER_REFERENCE: _TEXT,
    REASON_STRING: _TEXT,
    RECEIVE_MAXIMUM: _SHORT,
    TOPIC_ALIAS_MAXIMUM: _SHORT,
    TOPIC_ALIAS: _SHORT,
    USER_PROPERTY: _PAIR,
    MAXIMUM_PACKET_SIZE: _LONG,
    # In other servers' CONNACK: maximum QoS; retain, wildcards, identifiers and sharing available.
    **dict.fromkeys((0x24, 0x25, 0x28, 0x29, 0x2A), _FLAG),
}
_NEVER_ZERO: Final = frozenset({SUBSCRIPTION_ID, RECEIVE_MAXIMUM, MAXIMUM_PACKET_SIZE})

# What reaches a subscriber exactly as it was published.
FORWARDED: Final = frozenset(
    {PAYLOAD_FORMAT, CONTENT_TYPE, RESPONSE_TOPIC, CORRELATION_DATA, USER_PROPERTY}
)
# What a client may put in each packet.
IN_PUBLISH: Final = FORWARDED | {MESSAGE_EXPIRY, TOPIC_ALIAS, SUBSCRIPTION_ID}
IN_WILL: Final = FORWARDED | {MESSAGE_EXPIRY, WILL_DELAY}
IN_CONNECT: Final = frozenset(
    {
        SESSION_EXPIRY,
        AUTHENTICATION_METHOD,
        AUTHENTICATION_DATA,
        REQUEST_PROBLEM_INFORMATION,
        REQUEST_RESPONSE_INFORMATION,
        RECEIVE_MAXIMUM,
        TOPIC_ALIAS_MAXIMUM,
        USER_PROPERTY,
        MAXIMUM_PACKET_SIZE,
    }
)
IN_ACK: Final = frozenset({REASON_STRING, USER_PROPERTY})
IN_SUBSCRIBE: Final = frozenset({SUBSCRIPTION_ID, USER_PROPERTY})
IN_UNSUBSCRIBE: Final = frozenset({USER_PROPERTY})
IN_DISCONNECT: Final = IN_ACK | {SESSION_EXPIRY, SERVER_REFERENCE}


class MqttProperties:
    def __init__(self) -> None:
        self.numbers: dict[int, int] = {}
        self.texts: dict[int, str] = {}
        self.blobs: dict[int, bytes] = {}
        self.user: list[tuple[str, str]] = []
        self.forwarded = b""  # the encoding of those in `FORWARDED`, in their order


NONE: Final = MqttProperties()


def read_properties(fields: FieldReader, allowed: frozenset[int]) -> MqttProperties:
    """Read a length, and that many bytes of properties."""
    length = fields.varint()
    if not length:
        return NONE
    start = fields.skip(length)
    return _parse(FieldReader(fields.data, start, fields.position), allowed)


def parse_properties(encoded: bytes, allowed: frozenset[int]) -> MqttProperties:
    return _parse(FieldReader(encoded, 0, len(encoded)), allowed)


def _parse(fields: FieldReader, allowed: frozenset[int]) -> MqttProperties:
    found = MqttProperties()
    forwarded: list[bytes] = []
    while fields.more():
        start = fields.position
        key = fields.byte()
        if key not in allowed:
            raise malformed(f"property 0x{key:02X} does not belong in this packet")
        if key in found.numbers or key in found.texts or key in found.blobs:
            raise violation(f"property 0x{key:02X} is given twice")
        kind = TYPES[key]
        if kind == _PAIR:
            found.user.append((fields.text(), fields.text()))
        elif kind == _TEXT:
            found.texts[key] = fields.text()
        elif kind == _BINARY:
            found.blobs[key] = fields.binary()
        else:
            found.numbers[key] = _read_number(fields, key, kind)
        if key in FORWARDED:
            forwarded.append(fields.data[start : fields.position])
    found.forwarded = b"".join(forwarded)
    return found


def _read_number(fields: FieldReader, key: int, kind: int) -> int:
    if kind == _FLAG:
        value = fields.byte()
    elif kind == _SHORT:
        value = fields.short()
    else:
        value = fields.long() if kind == _LONG else fields.varint()
    if key == TOPIC_ALIAS and not value:
        raise RefusalError(TOPIC_ALIAS_INVALID, "a topic alias is 0")
    if (kind == _FLAG and value > 1) or (not value and key in _NEVER_ZERO):
        raise violation(f"property 0x{key:02X} cannot be {value}")
    return value


def number(key: int, value: int) -> bytes:
    kind = TYPES[key]
    if kind == _FLAG:
        return BYTES[key] + BYTES[value]
    if kind == _SHORT:
        return BYTES[key] + short(value)
    return BYTES[key] + (value.to_bytes(4, "big") if kind == _LONG else varint(value))


def string(key: int, value: bytes) -> bytes:
    """A property of text, given as UTF-8, or of binary data."""
    return BYTES[key] + binary(value)


def pair(name: bytes, value: bytes) -> bytes:
    return BYTES[USER_PROPERTY] + binary(name) + binary(value)


def block(encoded: bytes) -> bytes:
    return varint(len(encoded)) + encoded

"""AMQP 0-9-1 frames, for a server or a client. No I/O.

A frame's size is checked as soon as its header is in, before any of its payload is kept.
The methods sent once per message are written by hand here; `methods` has all of them.
"""

import struct
from typing import Final

from mqops.gateway.amqp.codec.errors import AmqpError, Fault, malformed
from mqops.gateway.amqp.codec.inbound import ReceiveBuffer

PROTOCOL_HEADER: Final = b"AMQP\x00\x00\x09\x01"
METHOD: Final = 1
HEADER: Final = 2
BODY: Final = 3
HEARTBEAT: Final = 8
OVERHEAD: Final = 8
MIN_FRAME: Final = 4096
HEARTBEAT_FRAME: Final = b"\x08\x00\x00\x00\x00\x00\x00\xce"

# How the payloads of the per-message methods start.
PUBLISH: Final = b"\x00\x3c\x00\x28"
DELIVER: Final = b"\x00\x3c\x00\x3c"
ACK: Final = b"\x00\x3c\x00\x50"

_END: Final = b"\xce"
_start: Final = struct.Struct(">BHI").pack
_content_start: Final = struct.Struct(">BHIHHQ").pack
_tag: Final = struct.Struct(">Q?").pack
_ack: Final = struct.Struct(">BHI4sQ?B").pack


class FrameReader:
    """Cuts received bytes into frames.

    After `advance` returns true, `kind`, `channel` and `payload` are those of the next frame.
    """

    def __init__(self, inbound: ReceiveBuffer, max_frame: int) -> None:
        self.inbound = inbound
        self.max_frame = max_frame
        self.kind = 0
        self.channel = 0
        self.payload = b""

    def advance(self) -> bool:
        inbound = self.inbound
        if not inbound.has(7):
            return False
        data = inbound.data
        at = inbound.at
        kind = data[at]
        if not METHOD <= kind <= BODY and kind != HEARTBEAT:
            raise AmqpError(Fault.FRAME_ERROR, f"unknown frame type {kind}")
        size = (data[at + 3] << 24 | data[at + 4] << 16 | data[at + 5] << 8 | data[at + 6]) + 8
        if size > self.max_frame:
            text = f"a frame of {size} bytes is over the limit of {self.max_frame}"
            raise AmqpError(Fault.FRAME_ERROR, text)
        if at + size > len(data):
            if not inbound.has(size):
                return False
            data = inbound.data
            at = inbound.at
        end = at + size - 1
        if data[end] != 0xCE:
            raise AmqpError(Fault.FRAME_ERROR, "a frame does not end where its size says")
        self.kind = kind
        self.channel = data[at + 1] << 8 | data[at + 2]
        self.payload = data[at + 7 : end]
        inbound.at = end + 1
        return True


def frame(kind: int, channel: int, payload: bytes) -> bytes:
    start: bytes = _start(kind, channel, len(payload))
    return start + payload + _END


def content(channel: int, method: bytes, properties: bytes, body: bytes, max_frame: int) -> bytes:
    """The frames of one message: the payload of its method, its header and its body."""
    size = len(body)
    parts = [
        _start(METHOD, channel, len(method)),
        method,
        _END,
        _content_start(HEADER, channel, 12 + len(properties), 60, 0, size),
        properties,
        _END,
    ]
    max_piece = max_frame - OVERHEAD
    at = 0
    while at < size:
        piece = body if size <= max_piece else body[at : at + max_piece]
        parts.append(_start(BODY, channel, len(piece)))
        parts.append(piece)
        parts.append(_END)
        at += max_piece
    return b"".join(parts)


def body_size(header: bytes) -> int:
    """The size that a content header announces. Its properties start at byte 12."""
    if len(header) < 14 or header[0] != 0 or header[1] != 60:
        raise malformed("a content header is cut short or not of the basic class")
    return _long_long(header, 4)


def deliver(consumer: bytes, tag: int, redelivered: bool, route: bytes) -> bytes:
    """The payload of basic.deliver, from short strings: a consumer tag; an exchange and a key."""
    return b"".join([DELIVER, consumer, _tag(tag, redelivered), route])


def ack(channel: int, tag: int, multiple: bool) -> bytes:
    """A whole basic.ack frame."""
    encoded: bytes = _ack(METHOD, channel, 13, ACK, tag, multiple, 0xCE)
    return encoded


def read_ack(payload: bytes) -> tuple[int, bool]:
    """The delivery tag and `multiple` of a basic.ack."""
    if len(payload) != 13:
        raise malformed("basic.ack has the wrong size")
    return _long_long(payload, 4), bool(payload[12] & 1)


def _long_long(data: bytes, at: int) -> int:
    value = 0
    for index in range(at, at + 8):
        value = value << 8 | data[index]
    return value

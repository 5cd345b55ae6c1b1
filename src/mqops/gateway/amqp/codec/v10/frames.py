"""AMQP 1.0 frames, for a server or a client. No I/O.

A frame's size is checked as soon as its header is in, before any of its body is kept. The frames
sent once per message are written by hand here; `encoding` writes all the others.
"""

import struct
from typing import Final

from mqops.gateway.amqp.codec.errors import AmqpError, Fault
from mqops.gateway.amqp.codec.inbound import ReceiveBuffer

PROTOCOL_HEADER: Final = b"AMQP\x00\x01\x00\x00"
SASL_HEADER: Final = b"AMQP\x03\x01\x00\x00"
AMQP: Final = 0
SASL: Final = 1
MIN_FRAME: Final = 512
EMPTY_FRAME: Final = b"\x00\x00\x00\x08\x02\x00\x00\x00"
SERIAL_MASK: Final = 0xFFFFFFFF
ACCEPTED: Final = b"\x00\x53\x24\x45"
RELEASED: Final = b"\x00\x53\x26\x45"

_start: Final = struct.Struct(">IBBH").pack
_transfer: Final = struct.Struct(">IBBH7sIBI2sIBBB").pack
_TRANSFER_SIZE: Final = 33
_TRANSFER_LIST: Final = b"\x00\x53\x14\xc0\x14\x06\x70"
_disposition: Final = struct.Struct(">IBBH4sIIBBIBIB").pack
_DISPOSITION_SIZE: Final = 32


class FrameReader:
    """Cuts received bytes into frames.

    After `advance` returns true, `kind`, `channel` and `body` are those of the next frame.
    """

    def __init__(self, inbound: ReceiveBuffer, max_frame: int) -> None:
        self.inbound = inbound
        self.max_frame = max_frame
        self.kind = 0
        self.channel = 0
        self.body = b""

    def advance(self) -> bool:
        inbound = self.inbound
        if not inbound.has(8):
            return False
        data = inbound.data
        at = inbound.at
        size = data[at] << 24 | data[at + 1] << 16 | data[at + 2] << 8 | data[at + 3]
        offset = data[at + 4] * 4
        if size > self.max_frame:
            text = f"a frame of {size} bytes is over the limit of {self.max_frame}"
            raise AmqpError(Fault.FRAME_ERROR, text)
        if not 8 <= offset <= size or data[at + 5] > SASL:
            raise AmqpError(Fault.FRAME_ERROR, "a frame's header is malformed")
        self.kind = data[at + 5]
        self.channel = data[at + 6] << 8 | data[at + 7]
        if not inbound.has(size):
            return False
        at = inbound.at
        self.body = inbound.data[at + offset : at + size]
        inbound.at = at + size
        return True


def frame(kind: int, channel: int, body: bytes) -> bytes:
    start: bytes = _start(8 + len(body), 2, kind, channel)
    return start + body


def transfers(
    channel: int, handle: int, delivery_id: int, settled: bool, message: bytes, max_frame: int
) -> list[bytes]:
    """The frames of one delivery. Its id is also its tag."""
    max_piece = max_frame - _TRANSFER_SIZE
    encoded: list[bytes] = []
    at = 0
    more = True
    while more:
        piece = message if len(message) <= max_piece else message[at : at + max_piece]
        at += max_piece
        more = at < len(message)
        start: bytes = _transfer(
            _TRANSFER_SIZE + len(piece), 2, AMQP, channel,
            _TRANSFER_LIST, handle, 0x70, delivery_id, b"\xa0\x04", delivery_id, 0x43,
            0x41 if settled else 0x42, 0x41 if more else 0x42,
        )  # fmt: skip
        encoded.append(start + piece)
    return encoded


def settlement(channel: int, first: int, last: int, outcome: bytes) -> bytes:
    """The disposition by which a receiver settles a range of deliveries with an encoded outcome."""
    start: bytes = _disposition(
        _DISPOSITION_SIZE + len(outcome), 2, AMQP, channel,
        b"\x00\x53\x15\xd0", 16 + len(outcome), 5, 0x41, 0x70, first, 0x70, last, 0x41,
    )  # fmt: skip
    return start + outcome


def serial_distance(start: int, end: int) -> int:
    """How far `end` is ahead of `start`, among 32-bit numbers that wrap around."""
    return ((end - start + 0x80000000) & SERIAL_MASK) - 0x80000000

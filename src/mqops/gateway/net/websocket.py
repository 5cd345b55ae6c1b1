"""The server's side of WebSocket (RFC 6455), as a byte stream. No I/O.

Data frames are unmasked as they arrive and never gathered, so a frame's claimed length costs
nothing.
"""

from typing import Final

from mqops.gateway.config.model import Listener
from mqops.gateway.net.http_exchange import END_OF_HEAD
from mqops.gateway.net.websocket_handshake import MAX_REQUEST, answer_upgrade

_CONTINUATION: Final = 0
_BINARY: Final = 2
_CLOSE: Final = 8
_PING: Final = 9
_PONG: Final = 10
_NORMAL: Final = 1000
_PROTOCOL_ERROR: Final = 1002
_UNSUPPORTED_DATA: Final = 1003


class WebSocket:
    """Frames and unframes one connection's bytes.

    After each `unwrap`, send `take_answer()` unframed, and close if `finished`.
    """

    def __init__(self, listener: Listener) -> None:
        self.finished = False
        self.refusal = ""  # for the log: the path or origin that a handshake was refused for
        self._listener = listener
        self._upgraded = False
        self._unread = b""
        self._answer = b""
        self._left = 0  # of the data frame being read
        self._mask = b""
        self._fragmented = False
        self._close_code = _NORMAL

    def frame(self, data: bytes) -> bytes:
        return _frame(_BINARY, data)

    def close_frame(self) -> bytes:
        return _frame(_CLOSE, self._close_code.to_bytes(2, "big")) if self._upgraded else b""

    def take_answer(self) -> bytes:
        answer, self._answer = self._answer, b""
        return answer

    def unwrap(self, received: bytes) -> bytes:
        data, self._unread = self._unread + received, b""
        if not self._upgraded:
            data = self._upgrade(data)
        pieces: list[bytes] = []
        position = 0
        while position < len(data) and not self.finished:
            if self._left:
                piece = data[position : position + self._left]
                pieces.append(_unmask(piece, self._mask))
                turned = len(piece) % 4
                self._mask = self._mask[turned:] + self._mask[:turned]
                self._left -= len(piece)
                position += len(piece)
                continue
            used = self._start_frame(data, position)
            if not used:
                self._unread = data[position:]
                break
            position += used
        return b"".join(pieces)

    def _start_frame(self, data: bytes, at: int) -> int:
        """Read a frame's header, or a whole control frame. Returns 0 if more must come first."""
        if len(data) < at + 2:
            return 0
        final, opcode, length = data[at] & 0x80, data[at] & 0x0F, data[at + 1] & 0x7F
        if data[at] & 0x70 or not data[at + 1] & 0x80:
            return self._fail(_PROTOCOL_ERROR)
        header = 14 if length == 127 else 8 if length == 126 else 6
        if len(data) < at + header:
            return 0
        if header > 6:
            length = int.from_bytes(data[at + 2 : at + header - 4], "big")
        mask = data[at + header - 4 : at + header]
        if opcode == (_CONTINUATION if self._fragmented else _BINARY):
            self._left, self._mask, self._fragmented = length, mask, not final
            return header
        if opcode not in (_CLOSE, _PING, _PONG) or length > 125 or not final:
            return self._fail(_UNSUPPORTED_DATA if opcode == 1 else _PROTOCOL_ERROR)
        if len(data) < at + header + length:
            return 0
        if opcode == _PING:  # only the latest needs an answer
            pong = _frame(_PONG, _unmask(data[at + header : at + header + length], mask))
            self._answer = self._answer + pong if self._answer.startswith(b"HTTP") else pong
        self.finished = opcode == _CLOSE
        return header + length

    def _fail(self, code: int) -> int:
        self.finished, self._close_code = True, code
        return 0

    def _upgrade(self, data: bytes) -> bytes:
        """Answer the opening request once all of it has come. Returns what follows it."""
        head, end, rest = data.partition(END_OF_HEAD)
        if not end and len(head) <= MAX_REQUEST:
            self._unread = data
            return b""
        self._answer, self._upgraded, self.refusal = answer_upgrade(self._listener, head + end)
        self.finished = not self._upgraded
        return rest


def _frame(opcode: int, payload: bytes) -> bytes:
    size = len(payload)
    if size < 126:
        length = bytes([size])
    elif size < 65536:
        length = b"\x7e" + size.to_bytes(2, "big")
    else:
        length = b"\x7f" + size.to_bytes(8, "big")
    return bytes([0x80 | opcode]) + length + payload


def _unmask(data: bytes, mask: bytes) -> bytes:
    size = len(data)
    key = int.from_bytes((mask * (size // 4 + 1))[:size], "little")
    return (int.from_bytes(data, "little") ^ key).to_bytes(size, "little")

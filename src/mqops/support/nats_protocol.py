"""The NATS client protocol without I/O, for mqgov and the gateway: bytes in, messages out.

Consecutive messages of one subscription are handed over as one run, so that the cost of finding
their receivers is paid once a run. The order of messages and control lines is kept. Header
blocks stay raw bytes, and bytes of a subject that are not UTF-8 become surrogate escapes.
"""

import json
from collections.abc import Callable, Mapping
from typing import Final

from mqops import __version__

MAX_CONTROL_LINE: Final = 1 << 20  # an INFO line lists every server of the cluster
MAX_MESSAGE: Final = 65 << 20  # no server may be set above 64 MiB
HEADER_START: Final = b"NATS/1.0\r\n"


class NatsProtocolError(ValueError):
    """The peer does not speak NATS."""


class NatsMessage:
    """One message. `headers` is the raw header block, and is empty when there is none."""

    __slots__ = ("headers", "payload", "reply", "subject")

    def __init__(self, subject: str, reply: str, headers: bytes, payload: bytes) -> None:
        self.subject = subject
        self.reply = reply
        self.headers = headers
        self.payload = payload

    def status(self) -> int:
        """The code of a server's status message, such as 503, or 0 for an ordinary message."""
        headers = self.headers
        if len(headers) < 12 or headers[8] != 32:
            return 0
        code = headers[9:12]
        return int(code) if code.isdigit() else 0


class NatsParser:
    """Splits a server's bytes into runs of messages, with their subscription id, and control lines.

    `missing` is the number of bytes that the message being read still lacks, or 0 between messages.
    """

    def __init__(
        self,
        on_messages: Callable[[str, list[NatsMessage]], None],
        on_control: Callable[[str], None],
        max_message: int = MAX_MESSAGE,
    ) -> None:
        self.missing = 0
        self._max_message = max_message
        self._on_messages = on_messages
        self._on_control = on_control
        self._held: list[bytes] = []

    def feed(self, data: bytes) -> None:
        if self._held:
            self._held.append(data)
            self.missing -= len(data)
            if self.missing > 0:
                return
            data = b"".join(self._held)
            self._held = []
        try:
            position = self._parse(data)
        except NatsProtocolError:
            raise
        except (ValueError, IndexError) as error:
            raise NatsProtocolError("malformed message line") from error
        if position < len(data):
            self._held.append(data[position:])

    def _parse(self, data: bytes) -> int:
        size = len(data)
        position = 0
        run: list[NatsMessage] = []
        run_sid = ""
        self.missing = 0
        while position < size:
            line_end = data.find(b"\r\n", position)
            if line_end < 0:
                if size - position > MAX_CONTROL_LINE:
                    raise NatsProtocolError("control line too long")
                break
            line = data[position:line_end].decode("utf-8", "surrogateescape")
            start = line_end + 2
            first = data[position]
            if first != 77 and first != 72:  # neither MSG nor HMSG
                if run:
                    self._on_messages(run_sid, run)
                    run = []
                self._on_control(line)
                position = start
                continue
            fields = line.split(" ")
            count = len(fields)
            end = start + int(fields[count - 1])
            if end < start or end - start > self._max_message:
                raise NatsProtocolError("impossible message size")
            if end + 2 > size:
                self.missing = end + 2 - size
                break
            if first == 77:
                message = NatsMessage(
                    fields[1], fields[3] if count > 4 else "", b"", data[start:end]
                )
            else:
                body = start + int(fields[count - 2])
                if body < start or body > end:
                    raise NatsProtocolError("impossible header size")
                reply = fields[3] if count > 5 else ""
                message = NatsMessage(fields[1], reply, data[start:body], data[body:end])
            if fields[2] != run_sid:
                if run:
                    self._on_messages(run_sid, run)
                    run = []
                run_sid = fields[2]
            run.append(message)
            position = end + 2
        if run:
            self._on_messages(run_sid, run)
        return position


def connect_line(name: str, login: Mapping[str, str], *, pedantic: bool) -> bytes:
    """The line that logs a client in. Empty fields of `login` are left out."""
    options = {"name": name, "lang": "python", "version": __version__, "protocol": 1}
    options |= {"verbose": False, "pedantic": pedantic, "headers": True, "no_responders": True}
    options |= {key: value for key, value in login.items() if value}
    return b"CONNECT " + json.dumps(options, separators=(",", ":")).encode() + b"\r\n"


def publish_line(subject: str, reply: str, header_size: int, payload_size: int) -> bytes:
    """What precedes a publish's headers and payload. They are followed by CRLF."""
    if header_size:
        line = f"HPUB {subject} {reply} {header_size} {header_size + payload_size}\r\n"
    else:
        line = f"PUB {subject} {reply} {payload_size}\r\n"
    return line.encode("utf-8", "surrogateescape")


def encode_headers(pairs: list[tuple[str, str]]) -> bytes:
    """A header block, or nothing for no pairs. The caller vouches that none holds CR or LF."""
    if not pairs:
        return b""
    lines = "".join([f"{name}: {value}\r\n" for name, value in pairs])
    return HEADER_START + lines.encode() + b"\r\n"


def decode_headers(block: bytes) -> list[tuple[str, str]]:
    """A block's headers as text, in order. Bytes that are not UTF-8 are replaced."""
    pairs: list[tuple[str, str]] = []
    for line in block.decode("utf-8", "replace").split("\r\n")[1:]:
        name, colon, value = line.partition(":")
        if colon:
            pairs.append((name, value.strip(" \t")))
    return pairs


class DeliveryMetadata:
    """The sequences and counts that JetStream puts in a delivery's reply subject."""

    __slots__ = ("consumer_sequence", "deliveries", "pending", "sequence", "timestamp")

    def __init__(self, reply: str) -> None:
        tokens = reply.split(".")
        # The long form puts a domain and an account hash ahead of the stream's name.
        first = 4 if len(tokens) == 9 else 6
        self.deliveries = int(tokens[first])
        self.sequence = int(tokens[first + 1])
        self.consumer_sequence = int(tokens[first + 2])
        self.timestamp = tokens[first + 3]  # nanoseconds since 1970; seldom needed as a number
        self.pending = int(tokens[first + 4])

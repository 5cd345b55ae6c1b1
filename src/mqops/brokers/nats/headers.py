"""Messages to and from NATS's header block, which is lines of `name: value`."""

import base64
import binascii
import re

from mqops.brokers.model import KEY_HEADER, Headers, Message
from mqops.brokers.nats.records import Stored

# For a key that a line of text cannot hold.
BINARY_KEY_HEADER = f"{KEY_HEADER}-base64"
ID_HEADER = "Nats-Msg-Id"
FORMER_ID_HEADER = "x-mqgov-original-msg-id"

_NAME = re.compile(r"[!-9;-~]+")
_PLAIN_KEY = re.compile(rb"[!-~]([ -~]*[!-~])?")


def parse(block: bytes) -> list[tuple[str, bytes]]:
    pairs = [line.partition(b":") for line in block.split(b"\r\n")[1:]]
    return [
        (name.decode("utf-8", "surrogateescape"), value.removeprefix(b" "))
        for name, colon, value in pairs
        if colon
    ]


def to_message(stored: Stored) -> Message:
    key = None
    headers = []
    for name, value in parse(stored.hdrs) if stored.hdrs else ():
        carried = _carried_key(name, value) if key is None else None
        if carried is None:
            headers.append((name, value))
        else:
            key = carried
    return Message(key, stored.data, tuple(headers), 0, stored.seq, stored.moment, stored.subject)


def _carried_key(name: str, value: bytes) -> bytes | None:
    try:
        if name == BINARY_KEY_HEADER:
            return base64.b64decode(value, validate=True)
    except binascii.Error:
        return None
    return value if name == KEY_HEADER else None


def is_instruction(name: str) -> bool:
    """Whether the server would act on it: `Nats-Rollup`, for one, empties the stream."""
    return name.lower().startswith("nats-") and name != ID_HEADER


def fits(name: str, value: bytes | None) -> bool:
    return bool(_NAME.fullmatch(name)) and not (value and (b"\r" in value or b"\n" in value))


def without_id(headers: Headers) -> Headers:
    """Keeps the id where JetStream will not take the message for a duplicate."""
    return tuple((FORMER_ID_HEADER if name == ID_HEADER else name, v) for name, v in headers)


def encode(message: Message) -> bytes:
    """Leaves out instructions, and what does not fit."""
    pairs = [pair for pair in message.headers if fits(*pair) and not is_instruction(pair[0])]
    if message.key is not None and _PLAIN_KEY.fullmatch(message.key):
        pairs.insert(0, (KEY_HEADER, message.key))
    elif message.key is not None:
        pairs.insert(0, (BINARY_KEY_HEADER, base64.b64encode(message.key)))
    lines = b"".join(b"%b: %b\r\n" % (name.encode(), value or b"") for name, value in pairs)
    return b"NATS/1.0\r\n" + lines + b"\r\n" if lines else b""

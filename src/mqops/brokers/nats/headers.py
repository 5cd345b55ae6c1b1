"""Messages to and from NATS's header block, which is lines of `name: value`."""

import base64
import binascii
import re

from mqops.brokers.model import KEY_HEADER, Headers, Message
from mqops.brokers.nats.api_types import StreamInfo
from mqops.brokers.nats.routing import listens_on
from mqops.support.nats_types import StoredMessage

# For a key that a line of text cannot hold.
BINARY_KEY_HEADER = f"{KEY_HEADER}-base64"
ID_HEADER = "Nats-Msg-Id"
FORMER_ID_HEADER = "x-mqgov-original-msg-id"
TTL_HEADER = "Nats-TTL"
_MARKER_HEADER = "Nats-Marker-Reason"
SCHEDULE_HEADER = "Nats-Schedule"
_SCHEDULE_HEADERS = frozenset(
    SCHEDULE_HEADER + part for part in ("", "-Target", "-Source", "-TTL", "-Time-Zone", "-Rollup")
)

_NAME = re.compile(r"[!-9;-~]+")
_PLAIN_KEY = re.compile(rb"[!-~]([ -~]*[!-~])?")


def parse(block: bytes) -> list[tuple[str, bytes]]:
    pairs = [line.partition(b":") for line in block.split(b"\r\n")[1:]]
    return [
        (name.decode("utf-8", "surrogateescape"), value.removeprefix(b" "))
        for name, colon, value in pairs
        if colon
    ]


def to_message(stored: StoredMessage) -> Message:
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


def is_schedule(stream: StreamInfo, message: Message) -> bool:
    """Whether it is the copy of a schedule that the stream can run."""
    if not (message.is_copy and stream.config.get("allow_msg_schedules")):
        return False
    given = {name: (value or b"").decode(errors="replace") for name, value in message.headers}
    return (
        SCHEDULE_HEADER in given
        and listens_on(stream, given.get(f"{SCHEDULE_HEADER}-Target", ""))
        and (f"{SCHEDULE_HEADER}-TTL" not in given or bool(stream.config.get("allow_msg_ttl")))
    )


def withheld(stream: StreamInfo, message: Message) -> set[str]:
    """The headers that instruct the server, and are not part of what the message is."""
    names = {name for name, _ in message.headers if is_instruction(name)}
    if names and stream.config.get("allow_msg_ttl"):
        names.discard(TTL_HEADER)
    if names and message.is_copy:
        names.discard(_MARKER_HEADER)
    return names - _SCHEDULE_HEADERS if names and is_schedule(stream, message) else names


def fits(name: str, value: bytes | None) -> bool:
    return bool(_NAME.fullmatch(name)) and not (value and (b"\r" in value or b"\n" in value))


def without_id(headers: Headers) -> Headers:
    """The headers with the id renamed, so that JetStream does not drop a duplicate."""
    return tuple((FORMER_ID_HEADER if name == ID_HEADER else name, v) for name, v in headers)


def encode(stream: StreamInfo, message: Message) -> bytes:
    """A message's header block, without what is withheld or does not fit."""
    left_out = withheld(stream, message)
    pairs = [pair for pair in message.headers if fits(*pair) and pair[0] not in left_out]
    if message.key is not None and _PLAIN_KEY.fullmatch(message.key):
        pairs.insert(0, (KEY_HEADER, message.key))
    elif message.key is not None:
        pairs.insert(0, (BINARY_KEY_HEADER, base64.b64encode(message.key)))
    lines = b"".join(b"%b: %b\r\n" % (name.encode(), value or b"") for name, value in pairs)
    return b"NATS/1.0\r\n" + lines + b"\r\n" if lines else b""

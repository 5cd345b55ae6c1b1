"""What a message carries beside its payload, as NATS headers that every protocol understands.

`Mqgw-Props` holds the sending protocol's own encoding of its properties, which only that protocol
reads. The plain headers are for everyone else, so they carry only what fits a header unchanged.
Any NATS publisher can write these headers: decoding takes what is well formed and never fails.
"""

import base64
import math
import re
from typing import Final

from mqops.gateway.common.reserved_subjects import is_reserved
from mqops.support.nats_protocol import decode_headers, encode_headers
from mqops.support.subjects import is_publishable

CONTENT_TYPE: Final = "Content-Type"
CORRELATION: Final = "Correlation-Id"
BINARY_CORRELATION: Final = "Mqgw-Correlation"
REPLY_TO: Final = "Reply-To"
MESSAGE_ID: Final = "Nats-Msg-Id"

_NAME: Final = re.compile(r"[!#-'*+\-.0-9A-Z^-z|~]+")
_VALUE: Final = re.compile(r"(?![ \t])[^\x00-\x08\x0a-\x1f\x7f\ud800-\udfff]*(?<![ \t])")
_RESERVED_PREFIXES: Final = ("nats-", "mqgw-", "kv-")
_OWN_NAMES: Final = frozenset({"content-type", "correlation-id", "reply-to"})


class Envelope:
    """A message's metadata, in no protocol's own terms. `encode` gives the header block."""

    def __init__(self) -> None:
        self.qos: int | None = None  # a stored message without one counts as QoS 1
        self.retain = False
        self.origin = ""  # the publishing MQTT session, where it matters to No Local
        self.expires: float | None = None  # seconds since 1970
        self.message_id = ""  # for the stream's duplicate window; written, never read
        self.content_type: str | None = None
        self.correlation: bytes | None = None
        self.reply_to: str | None = None  # a subject
        self.user: list[tuple[str, str]] = []
        self.protocol = ""  # the tag of the protocol that encoded `properties`
        self.properties = b""

    def encode(self) -> bytes:
        pairs: list[tuple[str, str]] = []
        if self.message_id:
            pairs.append((MESSAGE_ID, self.message_id))
        if self.qos is not None:
            pairs.append(("Mqgw-Qos", str(self.qos)))
        if self.retain:
            pairs.append(("Mqgw-Retain", "1"))
        if self.origin:
            pairs.append(("Mqgw-Origin", self.origin))
        if self.expires is not None:
            # Rounded down, or a message that has expired would live for a moment longer.
            pairs.append(("Mqgw-Expires", f"{math.floor(self.expires * 1000) / 1000:.3f}"))
        if self.properties:
            pairs.append(("Mqgw-Props", f"{self.protocol} {_to_base64(self.properties)}"))
        if self.content_type is not None and _VALUE.fullmatch(self.content_type):
            pairs.append((CONTENT_TYPE, self.content_type))
        if self.correlation is not None:
            pairs.append(_correlation_header(self.correlation))
        if self.reply_to is not None and usable_reply(self.reply_to):
            pairs.append((REPLY_TO, self.reply_to))
        for name, value in self.user:
            if _is_user_name(name) and _NAME.fullmatch(name) and _VALUE.fullmatch(value):
                pairs.append((name, value))
        return encode_headers(pairs)


def usable_reply(subject: str) -> bool:
    """Whether clients may be told to answer to this subject."""
    return is_publishable(subject) and not is_reserved(subject) and not subject.endswith(".$FI")


def decode_envelope(headers: bytes, reply: str = "") -> Envelope:
    """Read a header block.

    Give `reply` for a core message on an unbound subject: elsewhere it awaits a stream's ack.
    """
    envelope = Envelope()
    if reply and usable_reply(reply):
        envelope.reply_to = reply
    if headers:
        for name, value in decode_headers(headers):
            try:
                _take(envelope, name, value)
            except ValueError:
                continue
    return envelope


def _take(envelope: Envelope, name: str, value: str) -> None:
    lowered = name.lower()
    if name == "Mqgw-Qos":
        envelope.qos = max(0, min(2, int(value)))
    elif name == "Mqgw-Retain":
        envelope.retain = value == "1"
    elif name == "Mqgw-Origin":
        envelope.origin = value
    elif name == "Mqgw-Expires":
        envelope.expires = max(0.0, min(1e12, float(value)))
    elif name == "Mqgw-Props":
        tag, _, encoded = value.partition(" ")
        envelope.properties = base64.b64decode(encoded, validate=True)
        envelope.protocol = tag
    elif name == BINARY_CORRELATION:
        envelope.correlation = base64.b64decode(value, validate=True)
    elif lowered == "correlation-id":
        envelope.correlation = value.encode()
    elif lowered == "content-type":
        envelope.content_type = value
    elif lowered == "reply-to":
        if usable_reply(value):
            envelope.reply_to = value
    elif _is_user_name(name):
        envelope.user.append((name, value))


def _is_user_name(name: str) -> bool:
    lowered = name.lower()
    return not lowered.startswith(_RESERVED_PREFIXES) and lowered not in _OWN_NAMES


def _correlation_header(data: bytes) -> tuple[str, str]:
    text = data.decode("utf-8", "surrogateescape")
    return (CORRELATION, text) if _VALUE.fullmatch(text) else (BINARY_CORRELATION, _to_base64(data))


def _to_base64(data: bytes) -> str:
    return base64.b64encode(data).decode()

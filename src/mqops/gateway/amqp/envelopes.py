"""AMQP properties into NATS headers, and the headers of any message back into properties.

Any NATS publisher can write the headers, so what claims to be AMQP's own encoding is checked
before a client sees it, and passed over if it is malformed.
"""

import base64
import contextlib
import math
import time
from decimal import Decimal
from typing import Final

from mqops.gateway.amqp import addresses, crossing, fields
from mqops.gateway.amqp.arguments import MAX_MILLISECONDS
from mqops.gateway.amqp.errors import AmqpError, Fault, malformed
from mqops.gateway.amqp.properties import Properties, decode_properties
from mqops.gateway.amqp10 import sections
from mqops.gateway.envelope import Envelope, usable_reply

TAG_091: Final = "amqp091"
TAG_10: Final = "amqp10"
DEATHS: Final = "Mqgw-Deaths"

_DEATHS_LINE: Final = f"\r\n{DEATHS}: ".encode()


class Outgoing:
    """The headers of a message about to be published. A producer's next may well share them."""

    def __init__(self, properties: Properties, protocol: str, native: bytes) -> None:
        self.table = fields.decode_table(properties.headers) if properties.headers else {}
        self.user_id = properties.user_id
        self._lifetime = _lifetime(properties.expiration)
        self._envelope = envelope = Envelope()
        envelope.protocol, envelope.properties = protocol, native
        envelope.correlation = properties.correlation_id
        envelope.user = _as_text_pairs(self.table)
        if properties.content_type is not None:
            envelope.content_type = fields.to_text(properties.content_type)
        self.reply = ""
        if properties.reply_to:
            subject = addresses.through("", fields.to_text(properties.reply_to))
            if usable_reply(subject):
                self.reply = envelope.reply_to = subject
        self._deadline = math.inf
        self._headers: bytes | None = None

    def expire_at(self, moment: float) -> None:
        self._deadline = self._envelope.expires = moment

    def headers(self) -> bytes:
        if self._lifetime is not None:
            self._envelope.expires = min(time.time() + self._lifetime, self._deadline)
            return self._envelope.encode()
        if self._headers is None:
            self._headers = self._envelope.encode()
        return self._headers


def _lifetime(expiration: bytes | None) -> float | None:
    if expiration is None:
        return None
    if not expiration.isdigit() or int(expiration) > MAX_MILLISECONDS:
        text = f"the expiration '{fields.to_text(expiration)}' is not milliseconds up to ten years"
        raise AmqpError(Fault.PRECONDITION_FAILED, text)
    return int(expiration) / 1000


def _as_text_pairs(table: fields.Table) -> list[tuple[str, str]]:
    pairs: list[tuple[str, str]] = []
    for name, value in table.items():
        if isinstance(value, bool):
            pairs.append((name, "true" if value else "false"))
        elif isinstance(value, bytes):
            pairs.append((name, fields.to_text(value)))
        elif isinstance(value, (str, int, float, Decimal)):
            pairs.append((name, str(value)))
    return pairs


def pack_parts(parts: sections.Parts) -> bytes:
    """AMQP 1.0's own encoding: the body's form, then what goes before and after the body."""
    return bytes((parts.form,)) + fields.long(parts.before) + parts.after


def unpack_parts(native: bytes) -> tuple[sections.Parts, list[sections.Section]]:
    """The parts, without a payload, and the sections before the body."""
    before, end = fields.read_long(native, 1)
    leading, trailing = sections.read_sections(before), sections.read_sections(native[end:])
    misplaced = any(each.code >= sections.DATA for each in leading) or any(
        each.code != sections.FOOTER for each in trailing
    )
    if misplaced or native[0] > sections.AS_ENCODED:
        raise malformed("a stored message's sections are out of order")
    return sections.Parts(before, native[0], b"", native[end:]), leading


def properties_of(envelope: Envelope) -> Properties:
    """The properties of a message from any protocol."""
    with contextlib.suppress(AmqpError):
        if envelope.protocol == TAG_091:
            properties = decode_properties(envelope.properties)
            fields.decode_table(properties.headers or b"")
            return properties
        if envelope.protocol == TAG_10:
            return crossing.from_sections(unpack_parts(envelope.properties)[1])
    table: fields.Table = {
        name: value
        for name, value in envelope.user
        if len(name.encode()) <= addresses.MAX_NAME_BYTES
    }
    return Properties(
        content_type=None if envelope.content_type is None else envelope.content_type.encode(),
        headers=fields.encode_table(table) or None,
        correlation_id=envelope.correlation,
        reply_to=addresses.as_reply_to(envelope.reply_to).encode() if envelope.reply_to else None,
    )


def deaths_of(headers: bytes) -> fields.Table:
    """What dead-lettering has added to a message: `x-death` and its companions."""
    start = headers.find(_DEATHS_LINE)
    if start >= 0:
        start += len(_DEATHS_LINE)
        with contextlib.suppress(AmqpError, ValueError):
            encoded = headers[start : headers.index(b"\r\n", start)]
            return fields.decode_table(base64.b64decode(encoded))
    return {}


def history_of(deaths: fields.Table) -> list[fields.Table]:
    entries = deaths.get("x-death")
    return [each for each in entries if isinstance(each, dict)] if isinstance(entries, list) else []

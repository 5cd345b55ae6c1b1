"""Converts AMQP properties to NATS headers, and the headers of any message to properties.

Any NATS publisher can write the headers, so what claims to be AMQP's own encoding is checked before
a client sees it, and passed over if it is malformed.
"""

import binascii
import math
import time
from decimal import Decimal
from typing import Final

from mqops.gateway.amqp.codec import addresses, conversion, fields
from mqops.gateway.amqp.codec.errors import AmqpError, Fault
from mqops.gateway.amqp.codec.properties import BasicProperties, decode_properties
from mqops.gateway.amqp.codec.v10 import encoding, sections
from mqops.gateway.amqp.queues.arguments import MAX_MILLISECONDS
from mqops.gateway.core.envelope import Envelope, decode_envelope, usable_reply

TAG_091: Final = "amqp091"
TAG_10: Final = "amqp10"
DEATHS: Final = "Mqgw-Deaths"

_DEATHS_LINE: Final = f"\r\n{DEATHS}: ".encode()
_NATIVE_LINES: Final = {tag: f"\r\nMqgw-Props: {tag} ".encode() for tag in (TAG_091, TAG_10)}


class OutgoingHeaders:
    """The headers of a message about to be published. A producer's next may well share them."""

    def __init__(
        self, properties: BasicProperties, table: fields.Table, protocol: str, native: bytes
    ) -> None:
        self.table = table  # the headers of `properties`, decoded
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
            subject = addresses.subject_for("", fields.to_text(properties.reply_to))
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


def pack_parts(parts: sections.MessageParts) -> bytes:
    """AMQP 1.0's own encoding: the body's form, then what goes before and after the body."""
    return bytes((parts.form,)) + fields.long(parts.before) + parts.after


def stored_091(headers: bytes) -> bytes | None:
    """The encoded properties, if the message came from 0-9-1."""
    native = _base64_after(_NATIVE_LINES[TAG_091], headers)
    if native is None:
        return None
    try:
        fields.decode_table(decode_properties(native).headers or b"")
    except AmqpError:
        return None
    return native


def stored_10(headers: bytes) -> tuple[sections.MessageParts, list[sections.Section]] | None:
    """If the message came from 1.0: its parts without a payload, and the sections before it."""
    native = _base64_after(_NATIVE_LINES[TAG_10], headers)
    if native is None:
        return None
    try:
        before, end = fields.read_long(native, 1)
        leading, trailing = sections.read_sections(before), sections.read_sections(native[end:])
        for section in leading:
            if section.code in (sections.HEADER, sections.PROPERTIES):
                encoding.build(section.code, section.value)  # which checks the type of every field
    except AmqpError:
        return None
    body_before = leading and leading[-1].code >= sections.DATA
    body_after = trailing and trailing[0].code != sections.FOOTER
    if body_before or body_after or native[0] > sections.AS_ENCODED:
        return None
    return sections.MessageParts(before, native[0], b"", native[end:]), leading


def properties_of(headers: bytes, reply: str = "") -> BasicProperties:
    """The properties of a message from any protocol. Give `reply` for one that came live."""
    native = stored_091(headers)
    if native is not None:
        return decode_properties(native)
    stored = stored_10(headers)
    if stored is not None:
        converted = conversion.ConvertedSections(stored[1])
        converted.properties.headers = fields.encode_table(converted.table) or None
        return converted.properties
    envelope = decode_envelope(headers, reply)
    most = addresses.MAX_NAME_BYTES
    table: fields.Table = {name: text for name, text in envelope.user if len(name.encode()) <= most}
    return BasicProperties(
        content_type=None if envelope.content_type is None else envelope.content_type.encode(),
        headers=fields.encode_table(table) or None,
        correlation_id=envelope.correlation,
        reply_to=addresses.as_reply_to(envelope.reply_to).encode() if envelope.reply_to else None,
    )


def deaths_of(headers: bytes) -> fields.Table:
    """What dead-lettering has added to a message: `x-death` and its companions."""
    encoded = _base64_after(_DEATHS_LINE, headers)
    try:
        return fields.decode_table(encoded) if encoded else {}
    except AmqpError:
        return {}


def _base64_after(line: bytes, headers: bytes) -> bytes | None:
    start = headers.find(line)
    if start < 0:
        return None
    start += len(line)
    try:
        return binascii.a2b_base64(headers[start : headers.index(b"\r\n", start)])
    except ValueError:
        return None


def death_entries(deaths: fields.Table) -> list[fields.Table]:
    entries = deaths.get("x-death")
    return [each for each in entries if isinstance(each, dict)] if isinstance(entries, list) else []

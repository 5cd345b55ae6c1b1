"""The messages that an AMQP 1.0 client sends, and those that it is given from any protocol."""

from functools import lru_cache
from typing import Final

from mqops.gateway.amqp.codec import addresses, conversion, fields
from mqops.gateway.amqp.codec.errors import AmqpError
from mqops.gateway.amqp.codec.v10 import encoding, sections
from mqops.gateway.amqp.codec.v10.performatives import Header
from mqops.gateway.amqp.codec.values import Array, Symbol, Timestamp, ULong
from mqops.gateway.amqp.queues import envelopes
from mqops.gateway.amqp.queues.puller import HeldMessage

_SHORT_HEADERS: Final = 1024


class ClientMessage:
    """A message from a client. `to` is the address in its properties."""

    def __init__(self, encoded: bytes) -> None:
        found = sections.read_sections(encoded)
        self.parts = sections.split(found)
        native = envelopes.pack_parts(self.parts)
        converted = conversion.ConvertedSections(found)
        properties, table = converted.properties, converted.table
        self.outgoing = envelopes.OutgoingHeaders(properties, table, envelopes.TAG_10, native)
        self.to = converted.bare.to if converted.bare else None
        if converted.bare and converted.bare.absolute_expiry_time:
            self.outgoing.expire_at(converted.bare.absolute_expiry_time / 1000)

    def payload_of(self, encoded: bytes) -> bytes | None:
        """The payload of another message, if that is all by which it differs from this one."""
        parts = self.parts
        return None if parts.after else sections.payload_after(parts.before, parts.form, encoded)


def encoded_for(held: HeldMessage) -> bytes:
    message = held.message
    reply = message.reply if held.puller is None else ""
    render = _render if len(message.headers) > _SHORT_HEADERS else _render_remembered
    parts = render(message.subject, message.headers, reply, held.redelivered, held.failures)
    form = parts.form if _suits(parts.form, message.payload) else sections.AS_DATA
    return sections.join(parts.before, form, message.payload, parts.after)


def _suits(form: int, payload: bytes) -> bool:
    """Whether the payload fits the body's form. A NATS publisher may have put another there."""
    try:
        if form == sections.AS_STRING:
            payload.decode()
        elif form == sections.AS_ENCODED:
            body = sections.read_sections(payload)
            return all(sections.DATA <= each.code < sections.FOOTER for each in body)
    except (UnicodeDecodeError, AmqpError):
        return False
    return True


def _render(
    subject: str, headers: bytes, reply: str, again: bool, failures: int
) -> sections.MessageParts:
    parts, leading = envelopes.stored_10(headers) or _translated(headers, reply)
    header = annotations = bare = b""
    for section in leading:
        if section.code == sections.HEADER:
            header = section.encoded
        elif section.code == sections.ANNOTATIONS:
            annotations = section.encoded
        else:
            bare += section.encoded
    deaths = envelopes.deaths_of(headers)
    if deaths or annotations or len(header) > _SHORT_HEADERS:
        ours = _transit_sections(subject, header, again, failures, annotations, deaths)
    else:
        ours = _usual_transit_sections(subject, header, again, failures)
    parts.before = ours + bare
    return parts


def _translated(headers: bytes, reply: str) -> tuple[sections.MessageParts, list[sections.Section]]:
    before = conversion.to_sections(envelopes.properties_of(headers, reply))
    return sections.MessageParts(before, sections.AS_DATA, b""), sections.read_sections(before)


def _transit_sections(
    subject: str,
    sent_header: bytes,
    again: bool,
    failures: int,
    annotations: bytes = b"",
    deaths: fields.Table | None = None,
) -> bytes:
    """The header and the annotations, which a broker adds to."""
    found = sections.read_sections(sent_header)
    header = encoding.build_as(Header, found[0].value) if found else Header()
    header.first_acquirer = not again
    header.delivery_count = min(header.delivery_count + failures, 0xFFFFFFFF)
    exchange, key = addresses.origin(subject)
    notes: dict[str, object] = {"x-exchange": _text(exchange), "x-routing-key": _text(key)}
    if deaths:
        header.ttl = None
        notes |= _death_notes(deaths)
    return encoding.encode_composite(header) + sections.map_section(
        sections.ANNOTATIONS, {Symbol(name): value for name, value in notes.items()}, annotations
    )


_render_remembered: Final = lru_cache(maxsize=256)(_render)
_usual_transit_sections: Final = lru_cache(maxsize=1024)(_transit_sections)


def _death_notes(deaths: fields.Table) -> dict[str, object]:
    """The annotations in which RabbitMQ tells 1.0 clients what `x-death` tells the others."""
    notes: dict[str, object] = {
        _text(name): _text(value) for name, value in deaths.items() if isinstance(value, str)
    }
    history = [_death_note(death) for death in envelopes.death_entries(deaths)]
    return notes | {"x-opt-deaths": Array(history)} if history else notes


def _death_note(death: fields.Table) -> object:
    note: dict[str, object] = {name: _text(death.get(name)) for name in ("queue", "exchange")}
    note["reason"] = Symbol(_text(death.get("reason")))
    count, moment, keys = death.get("count"), death.get("time"), death.get("routing-keys")
    if isinstance(count, int) and count > 0:
        note["count"] = ULong(count)
    if isinstance(moment, Timestamp) and moment < 1 << 40:
        note["first-time"] = Timestamp(moment * 1000)
    if isinstance(keys, list) and keys:
        note["routing-keys"] = Array([_text(key) for key in keys])
    return {Symbol(name): value for name, value in note.items()}


def _text(value: object) -> str:
    return str(value).encode(errors="replace").decode()

"""The properties that a 0-9-1 client sends, and those that it is given for any message."""

import base64
import contextlib
from dataclasses import replace
from functools import lru_cache
from typing import Final

from mqops.gateway.amqp.codec import addresses, fields
from mqops.gateway.amqp.codec.errors import AmqpError, Fault
from mqops.gateway.amqp.codec.properties import (
    NO_PROPERTIES,
    BasicProperties,
    decode_properties,
    encode_properties,
)
from mqops.gateway.amqp.queues import envelopes
from mqops.gateway.amqp.queues.puller import HeldMessage

# Clients expect an id to be text. One that is not is wrapped, and unwrapped when it is sent back.
_BINARY: Final = b"urn:base64:"
_DIRECT_REPLY: Final = addresses.DIRECT_REPLY.encode()
_SHORT_HEADERS: Final = 1024


def outgoing(encoded: bytes, inbox: str) -> envelopes.OutgoingHeaders:
    """The NATS headers for a client's properties. `inbox` is where its channel hears replies."""
    properties = decode_properties(encoded)
    if properties.reply_to == _DIRECT_REPLY:
        if not inbox:
            text = f"consume from {addresses.DIRECT_REPLY} on this channel before naming it"
            raise AmqpError(Fault.PRECONDITION_FAILED, text)
        properties.reply_to = addresses.as_reply_to(inbox).encode()
        encoded = encode_properties(properties)
    if properties.correlation_id and properties.correlation_id.startswith(_BINARY):
        with contextlib.suppress(ValueError):
            wrapped = properties.correlation_id[len(_BINARY) :]
            properties.correlation_id = base64.b64decode(wrapped, validate=True)
    native = b"" if encoded == NO_PROPERTIES else encoded
    table = fields.decode_table(properties.headers or b"")
    if isinstance(table.get("CC"), list) or isinstance(table.get("BCC"), list):
        raise AmqpError(Fault.PRECONDITION_FAILED, "the CC and BCC headers are not supported")
    return envelopes.OutgoingHeaders(properties, table, envelopes.TAG_091, native)


def properties_for(held: HeldMessage) -> bytes:
    message = held.message
    reply = message.reply if held.puller is None else ""
    if len(message.headers) > _SHORT_HEADERS:
        return _render(message.headers, reply)
    return _render_remembered(message.headers, reply)


@lru_cache(maxsize=4096)
def route_of(subject: str) -> bytes:
    """The exchange and the routing key, as short strings."""
    return b"".join([fields.short(name.encode()) for name in addresses.short_origin(subject)])


def _render(headers: bytes, reply: str) -> bytes:
    native = envelopes.stored_091(headers)
    additions = envelopes.deaths_of(headers)
    if native is not None and not additions:
        return native
    properties = envelopes.properties_of(headers, reply)
    if additions:
        properties.expiration = None
    if native is None:
        properties = _fitted(properties, additions)
    if additions:
        properties.headers = fields.overlay_table(properties.headers or b"", additions)
    return encode_properties(properties)


_render_remembered: Final = lru_cache(maxsize=256)(_render)


def _fitted(properties: BasicProperties, overflow: fields.Table) -> BasicProperties:
    """The properties as 0-9-1 can send them. What is too long for its field goes in `overflow`."""

    def fit(name: str, value: bytes | None) -> bytes | None:
        if value is None:
            return None
        is_text = value.decode(errors="ignore").encode() == value
        text = value if is_text else _BINARY + base64.b64encode(value)
        if len(text) <= addresses.MAX_NAME_BYTES:
            return text
        overflow[name] = text.decode()
        return None

    return replace(
        properties,
        content_type=fit("x-content-type", properties.content_type),
        content_encoding=fit("x-content-encoding", properties.content_encoding),
        correlation_id=fit("x-correlation-id", properties.correlation_id),
        reply_to=fit("x-reply-to", properties.reply_to),
        message_id=fit("x-message-id", properties.message_id),
        user_id=fit("x-user-id", properties.user_id),
    )

"""A will: judged at CONNECT, kept in the session's record, and published by the gateway's user."""

import asyncio
import logging
import time

from mqops.gateway import writer
from mqops.gateway.identity import Identity
from mqops.gateway.mqtt import codes, properties
from mqops.gateway.mqtt.codes import RefusalError
from mqops.gateway.mqtt.content import reply_allowed, seal, subject_of
from mqops.gateway.mqtt.packets import Published
from mqops.gateway.mqtt.record import Will
from mqops.gateway.mqtt.retained import write_retained
from mqops.gateway.mqtt.topics import topic_to_subject
from mqops.gateway.nats.jetstream import ApiError, patiently
from mqops.gateway.reserved import is_reserved
from mqops.gateway.tenant import Tenant
from mqops.support.errors import NetworkError

log = logging.getLogger("mqops.gateway.mqtt")


def accept_will(asked: Published, identity: Identity) -> Will:
    """Raises `RefusalError` for a will that could not be published."""
    subject = subject_of(asked.topic)
    if not subject:
        raise RefusalError(codes.TOPIC_NAME_INVALID, "the will's topic is too long for NATS")
    envelope = seal(asked.qos, asked.retain, asked.properties)
    topic = asked.topic.decode()
    if is_reserved(subject):
        reason = f"the will's topic {topic} is reserved"
        if topic.startswith("$SYS/broker/connection/"):
            reason += "; give this mosquitto bridge `notifications_local_only true`"
        raise RefusalError(codes.NOT_AUTHORIZED, reason)
    if not identity.may_publish(subject) or not reply_allowed(envelope):
        raise RefusalError(codes.NOT_AUTHORIZED, f"the user may not publish the will on {topic}")
    own = identity.tenant.user
    if own is None or not own.rights.may_publish(subject):
        reason = f"the gateway's user may not publish the will on {topic}"
        raise RefusalError(codes.NOT_AUTHORIZED, reason)
    # In the record it is base64, and shares the room with the rest of the session.
    if 3 * (len(envelope.encode()) + len(asked.payload)) > identity.link.info.max_payload:
        raise RefusalError(codes.PACKET_TOO_LARGE, "the will is too large for NATS")
    numbers = asked.properties.numbers
    return Will(
        topic,
        asked.payload,
        asked.qos,
        asked.retain,
        asked.properties.forwarded,
        numbers.get(properties.MESSAGE_EXPIRY),
        numbers.get(properties.WILL_DELAY, 0),
    )


async def publish_will(tenant: Tenant, will: Will, message_id: str) -> None:
    """Returns when NATS has taken the will, or refused it for good."""
    found = properties.parse_properties(will.properties, properties.FORWARDED)
    envelope = seal(will.qos, will.retain, found)
    if will.message_expiry is not None:
        envelope.expires = time.time() + will.message_expiry
    if will.retain:
        retained_headers = envelope.encode()
        try:
            await patiently(
                lambda: write_retained(tenant, will.topic, retained_headers, will.payload)
            )
        except ApiError as error:
            if writer.verdict_of(error) is None:
                raise
            log.warning("cannot retain a will", extra={"topic": will.topic, "error": str(error)})
    envelope.message_id = message_id
    subject = topic_to_subject(will.topic)
    stream = tenant.mqtt_routes.stream_of(subject)
    reply = (envelope.reply_to or "") if stream is None else ""

    async def attempt() -> int:
        if not tenant.link.up:
            raise NetworkError("there is no connection to NATS")
        verdicts: asyncio.Queue[int | str] = asyncio.Queue()
        sender = writer.Writer(
            tenant.link, None, lambda _, outcome: verdicts.put_nowait(outcome), verdicts.put_nowait
        )
        sender.publish(subject, reply, envelope.encode(), will.payload, stream, will)
        verdict = await verdicts.get()
        if isinstance(verdict, str):
            raise NetworkError("cannot publish a will", cause=verdict)
        return verdict

    if await patiently(attempt) != writer.ACCEPTED:
        log.warning("NATS refused a will", extra={"topic": will.topic})

"""A client's PUBLISH packets, from arrival to acknowledgement.

Acknowledgements leave in the order of arrival. A retained value is written before its message is
published, because the other order could leave a new subscriber stale for good. QoS 2 arrives once
because its `Nats-Msg-Id` is committed before it is published, and reused if it is sent again.
"""

from typing import Final, cast

from mqops.gateway import writer
from mqops.gateway.causes import Refusal
from mqops.gateway.envelope import Envelope
from mqops.gateway.mqtt import codes, packets, properties
from mqops.gateway.mqtt.codes import RefusalError, violation
from mqops.gateway.mqtt.content import reply_allowed, seal, subject_of
from mqops.gateway.mqtt.context import Context
from mqops.gateway.mqtt.packets import Published
from mqops.gateway.mqtt.record import Arriving
from mqops.gateway.mqtt.retained import write_retained
from mqops.gateway.nats.jetstream import ApiError
from mqops.gateway.routing import Stream
from mqops.gateway.writer import Publish, Writer
from mqops.support.errors import MqopsError

# MQTT 3.1.1 has no Receive Maximum, and its PUBRELs may be queued behind more publishes.
MAX_UNRELEASED: Final = 16384

# A tag is a packet identifier and these flags.
_EXACTLY_ONCE: Final = 1 << 16
_BOUND: Final = 1 << 17

_BAD_TOPIC: Final = 100  # an outcome of our own, beside the writer's
_REFUSALS: Final = {
    writer.DENIED: (codes.NOT_AUTHORIZED, "the user may not publish there"),
    writer.FULL: (codes.QUOTA_EXCEEDED, "the stream or bucket is full"),
    writer.TOO_LARGE: (codes.IMPLEMENTATION_SPECIFIC, "the message is too large for NATS"),
    writer.REFUSED: (codes.UNSPECIFIED_ERROR, "the stream or bucket refused the message"),
    _BAD_TOPIC: (codes.TOPIC_NAME_INVALID, "the topic is too long for NATS"),
}
_CAUSES: Final = {
    writer.DENIED: Refusal.DENIED,
    writer.FULL: Refusal.STORAGE_FULL,
    writer.TOO_LARGE: Refusal.TOO_LARGE,
}
_BARE_HEADERS: Final = [seal(qos, False, properties.NONE).encode() for qos in range(3)]


class Publisher:
    def __init__(self, context: Context) -> None:
        self.writer = Writer(context.identity.link, context.wire, self._settled, self._broken)
        self._context = context
        self._aliases: dict[int, bytes] = {}
        self._awaiting_puback = 0
        self._awaiting_pubcomp: set[int] = set()
        # Most clients publish to one topic many times in a row.
        self._topic: bytes | None = None
        self._subject = ""
        self._stream: Stream | None = None
        self._verdict = writer.ACCEPTED

    def publish(self, message: Published) -> None:
        context = self._context
        context.counters.messages_received += 1
        bare = message.properties is properties.NONE
        if not bare:
            self._resolve_alias(message)
        if message.topic != self._topic:
            self._aim(message.topic)
        qos = message.qos
        tag = self._admit(message) if qos else None
        if self._verdict != writer.ACCEPTED:
            self._turn_down(tag, self._verdict)
        elif bare and qos < 2 and not message.retain and not context.origin:
            # Only a stream's readers need to be told of QoS 0.
            headers = _BARE_HEADERS[qos] if qos or self._stream is not None else b""
            self._send(Publish(self._subject, "", headers, message.payload, self._stream, tag))
        else:
            self._publish_in_full(message, tag)

    def release(self, packet_id: int) -> None:
        """PUBREL. The identifier is forgotten for good before the client may use it again."""
        context = self._context
        known = context.store.record.inbound.pop(packet_id, None) is not None
        code = codes.PACKET_ID_NOT_FOUND if context.v5 and not known else codes.SUCCESS

        def complete() -> None:
            self._awaiting_pubcomp.discard(packet_id)
            context.wire.send(packets.ack(codes.PUBCOMP, packet_id, code))

        if known:
            context.store.after_commit(complete)
        else:  # it may repeat a PUBREL whose commit is under way
            context.store.after_earlier_commits(complete)

    def _resolve_alias(self, message: Published) -> None:
        numbers = message.properties.numbers
        if properties.SUBSCRIPTION_ID in numbers:
            raise violation("a client's PUBLISH has a subscription identifier")
        alias = numbers.get(properties.TOPIC_ALIAS, 0)
        if alias > self._context.limits.topic_aliases:
            raise RefusalError(codes.TOPIC_ALIAS_INVALID, f"topic alias {alias} is too high")
        if alias and message.topic:
            self._aliases[alias] = message.topic
        elif alias:
            message.topic = self._aliases.get(alias, b"")

    def _aim(self, topic: bytes) -> None:
        if not topic:
            raise violation("a PUBLISH has neither a topic nor a known alias")
        subject = self._subject = subject_of(topic)
        self._topic = topic
        self._stream = self._context.routes.stream_of(subject)
        if not subject:
            self._verdict = _BAD_TOPIC
        elif self._context.identity.may_publish(subject):
            self._verdict = writer.ACCEPTED
        else:
            self._verdict = writer.DENIED
            self._context.log_denial("publish", topic.decode())

    def _admit(self, message: Published) -> int:
        """Count a QoS 1 or 2 publish against the client's window, and return its tag."""
        tag = message.packet_id if self._stream is None else message.packet_id | _BOUND
        context = self._context
        if message.qos == 1:
            self._awaiting_puback += 1
        else:
            self._awaiting_pubcomp.add(message.packet_id)
            tag |= _EXACTLY_ONCE
            if len(context.store.record.inbound) > MAX_UNRELEASED:
                raise RefusalError(codes.QUOTA_EXCEEDED, "too many QoS 2 publishes lack a PUBREL")
        if context.v5:
            unfinished = self._awaiting_puback + len(self._awaiting_pubcomp)
            if unfinished > context.limits.receive_maximum:
                raise RefusalError(codes.RECEIVE_MAXIMUM_EXCEEDED, "too many publishes in flight")
        return tag

    def _fits(self, publish: Publish) -> bool:
        size = len(publish.headers) + len(publish.payload)
        if self.writer.fits(publish.subject, publish.reply, size, publish.stream):
            return True
        if publish.tag is None:
            raise RefusalError(codes.PACKET_TOO_LARGE, _REFUSALS[writer.TOO_LARGE][1])
        self.writer.settle(publish.tag, writer.TOO_LARGE)
        return False

    def _send(self, publish: Publish) -> None:
        if self._fits(publish):
            self.writer.submit(publish)

    def _turn_down(self, tag: int | None, outcome: int) -> None:
        if tag is None:
            self._note_refusal(outcome)
        else:
            self.writer.settle(tag, outcome)

    def _publish_in_full(self, message: Published, tag: int | None) -> None:
        context = self._context
        envelope = seal(message.qos, message.retain, message.properties)
        envelope.origin = context.origin
        if not reply_allowed(envelope):
            self._turn_down(tag, writer.DENIED)
            return
        retained_headers = envelope.encode() if message.retain else b""
        if message.qos == 2 and not self._register(message.packet_id, envelope):
            self.writer.settle(tag, writer.ACCEPTED)
            return
        reply = (envelope.reply_to or "") if self._stream is None else ""
        publish = Publish(
            self._subject, reply, envelope.encode(), message.payload, self._stream, tag
        )
        if not (message.retain or envelope.message_id):
            self._send(publish)
        elif self._fits(publish):
            self.writer.hold(publish)
            if message.retain:
                context.wire.turn.spawn(self._retain(message, retained_headers, publish))
            else:
                self._release_when_committed(publish)

    def _register(self, packet_id: int, envelope: Envelope) -> bool:
        """Note a QoS 2 publish. Returns False for a repeat of one that needs no second sending."""
        store = self._context.store
        arriving = store.record.inbound.get(packet_id)
        if arriving is None:
            arriving = store.record.inbound[packet_id] = Arriving(self.writer.link.token(), False)
        elif arriving.stored or not store.durable:
            return False
        if store.durable:
            envelope.message_id = arriving.token
        return True

    def _release_when_committed(self, publish: Publish) -> None:
        self._context.store.after_commit(lambda: self.writer.release(publish))

    async def _retain(self, message: Published, headers: bytes, publish: Publish) -> None:
        tenant = self._context.identity.tenant
        try:
            await write_retained(tenant, message.topic.decode(), headers, message.payload)
        except MqopsError as error:
            outcome = writer.verdict_of(error) if isinstance(error, ApiError) else None
            if outcome is None:
                self.writer.fail(str(error))
            else:
                self.writer.release(publish, outcome)
                if publish.tag is None:
                    self._note_refusal(outcome)
            return
        if message.qos == 2:
            self._release_when_committed(publish)
        else:
            self.writer.release(publish)

    def _settled(self, untyped_tag: object, outcome: int) -> None:
        context = self._context
        tag = cast(int, untyped_tag)
        packet_id = tag & 0xFFFF
        code = codes.SUCCESS
        if outcome != writer.ACCEPTED:
            code, reason = _REFUSALS[outcome]
            self._note_refusal(outcome)
            if not context.v5:  # 3.1.1 can say no only by hanging up
                self.writer.abandon()
                context.refuse(code, reason)
                return
        elif tag & _BOUND:
            context.counters.messages_stored += 1
        if tag & _EXACTLY_ONCE:
            self._received(packet_id, code)
        else:
            self._awaiting_puback -= 1
            context.wire.send(packets.ack(codes.PUBACK, packet_id, code))

    def _received(self, packet_id: int, code: int) -> None:
        store = self._context.store
        if code:
            store.record.inbound.pop(packet_id, None)
            self._awaiting_pubcomp.discard(packet_id)
        elif packet_id in store.record.inbound:
            store.record.inbound[packet_id].stored = True
        store.changed()
        self._context.wire.send(packets.ack(codes.PUBREC, packet_id, code))

    def _note_refusal(self, outcome: int) -> None:
        self._context.counters.messages_refused += 1
        client_id = self._context.store.record.client_id
        cause = _CAUSES.get(outcome, Refusal.INVALID)
        self._context.counters.refused(cause, "session", client_id, _REFUSALS[outcome][1])

    def _broken(self, reason: str) -> None:
        self._context.refuse(codes.SERVER_BUSY, reason)

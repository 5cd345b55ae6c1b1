"""The messages that a client sends on one channel, and their confirms and returns."""

from typing import Final

from mqops.gateway.amqp.codec import addresses
from mqops.gateway.amqp.codec.errors import AmqpError, Fault
from mqops.gateway.amqp.codec.v091 import encoding, frames, methods
from mqops.gateway.amqp.publisher import PublishTarget, Settle
from mqops.gateway.amqp.queues.envelopes import OutgoingHeaders
from mqops.gateway.amqp.v091 import messages
from mqops.gateway.amqp.v091.channel import AmqpChannel
from mqops.gateway.common.memo import remember
from mqops.gateway.core.outcomes import ACCEPTED, DENIED, TOO_LARGE

NO_ROUTE: Final = 312
_REMEMBERED_ROUTES: Final = 64


class _PublishRoute:
    def __init__(self, method: methods.BasicPublish, target: PublishTarget) -> None:
        self.method = method
        self.target = target


class ChannelPublisher:
    """Assembles a channel's messages from their frames, publishes them and confirms them."""

    def __init__(self, channel: AmqpChannel) -> None:
        self.awaited = 0  # the kind of frame that must come next, or 0 between messages
        self._channel = channel
        self._connection = channel.connection
        self._publisher = channel.connection.publisher
        self._settle: Settle = self._check
        # Recent methods and the last properties are kept decoded, as the next are often the same.
        self._routes: dict[bytes, _PublishRoute] = {}
        self._route: _PublishRoute | None = None
        self._properties = b""
        self._inbox = ""
        self._outgoing: OutgoingHeaders | None = None
        self._missing = 0
        self._body = bytearray()
        self._confirmed = 0
        self._confirms_sent = 0

    def confirm_from_now(self) -> None:
        self._settle = self._confirm

    def begin(self, payload: bytes) -> None:
        self._route = self._routes.get(payload) or self._new_route(payload)
        self.awaited = frames.HEADER

    def _new_route(self, payload: bytes) -> _PublishRoute:
        method = encoding.decode_method(payload)
        assert isinstance(method, methods.BasicPublish)
        if method.immediate:
            raise AmqpError(Fault.NOT_IMPLEMENTED, "the immediate flag is not supported")
        target = self._publisher.target(addresses.subject_for(method.exchange, method.routing_key))
        return remember(self._routes, payload, _PublishRoute(method, target), _REMEMBERED_ROUTES)

    def header(self, payload: bytes) -> None:
        self._missing = frames.body_size(payload)
        limit = self._connection.client_socket.limits.max_packet
        if self._missing > limit:
            text = f"a message of {self._missing} bytes is over the limit of {limit}"
            raise AmqpError(Fault.TOO_LARGE, text)
        properties, inbox = payload[12:], self._channel.reply_inbox
        if properties != self._properties or inbox != self._inbox:
            outgoing = messages.outgoing(properties, inbox)
            self._publisher.check_user(outgoing)
            self._outgoing, self._properties, self._inbox = outgoing, properties, inbox
        self.awaited = frames.BODY
        if not self._missing:
            self._complete(b"")

    def body(self, payload: bytes) -> None:
        self._missing -= len(payload)
        if self._missing < 0:
            raise AmqpError(Fault.FRAME_ERROR, "a body is longer than its header says")
        if not self._missing and not self._body:
            self._complete(payload)
            return
        self._body += payload
        self._connection.count_partial_bytes(len(payload))
        if not self._missing:
            body = bytes(self._body)
            self.discard()
            self._complete(body)

    def discard(self) -> None:
        self._connection.count_partial_bytes(-len(self._body))
        self._body = bytearray()

    def _complete(self, body: bytes) -> None:
        self.awaited = 0
        route, outgoing = self._route, self._outgoing
        assert route is not None
        assert outgoing is not None
        if self._publisher.is_known_route(route.target, outgoing, route.method.mandatory):
            self._publisher.send(route.target, outgoing, body, self._settle)
        else:
            self._channel.defer(self._send_or_return(route, outgoing, body))

    async def _send_or_return(
        self, route: _PublishRoute, outgoing: OutgoingHeaders, body: bytes
    ) -> None:
        method = route.method
        if await self._publisher.routes(route.target, outgoing, method.mandatory):
            self._publisher.send(route.target, outgoing, body, self._settle)
            return
        returned = methods.BasicReturn(NO_ROUTE, "NO_ROUTE", method.exchange, method.routing_key)
        self._channel.send_content(encoding.encode_method(returned), self._properties, body)
        self._publisher.writer.settle(self._settle, ACCEPTED)

    def _check(self, outcome: int) -> None:
        """Settle a publish without confirms: only closing the channel can report a refusal."""
        self._publisher.count(outcome)
        if outcome != ACCEPTED:
            self._channel.fail(self._publisher.refusal(outcome))

    def _confirm(self, outcome: int) -> None:
        self._publisher.count(outcome)
        if outcome == ACCEPTED:
            if self._confirmed == self._confirms_sent:
                self._connection.client_socket.scheduler.at_end(self.flush)
            self._confirmed += 1
        elif outcome in (DENIED, TOO_LARGE):
            self._channel.fail(self._publisher.refusal(outcome))
        else:
            self._connection.note_refusal(self._publisher.refusal(outcome))
            self.flush()
            self._confirms_sent = self._confirmed = self._confirmed + 1
            self._channel.send(methods.BasicNack(self._confirmed))

    def flush(self) -> None:
        """Send one ack for all that was stored since the last."""
        count, self._confirms_sent = self._confirmed - self._confirms_sent, self._confirmed
        if count and not self._channel.closed:
            ack = frames.ack(self._channel.number, self._confirmed, count > 1)
            self._connection.client_socket.send(ack)

"""An AMQP 0-9-1 client on one channel.

Topics take AMQP 1.0's address forms: `/queues/Q`, `/exchanges/X/KEY`, or a plain routing key of
`amq.topic`. A publish with a QoS above 0 is persistent, mandatory and confirmed.
"""

from collections import deque
from secrets import token_hex
from typing import TypeVar
from urllib.parse import unquote

from mqops.gateway.amqp.codec import properties
from mqops.gateway.amqp.codec.errors import AmqpError
from mqops.gateway.amqp.codec.fields import decode_table, encode_table, to_text
from mqops.gateway.amqp.codec.inbound import ReceiveBuffer
from mqops.gateway.amqp.codec.v091 import encoding, frames, methods
from mqops.gateway.tools.clients.base import AckCallback, ClientMessage, Endpoint, ProtocolClient
from mqops.support.errors import AuthError, BackendError, UsageError

PREFETCH = 1000

_ACKED = "acked-"  # starts the tag of a consumer that acknowledges
_CHANNEL = 1
_NOT_FOUND, _LOCKED = 404, 405
_MAX_FRAME = 128 * 1024
_DIRECT_REPLY = "amq.rabbitmq.reply-to"
_PERSISTENT = properties.encode_properties(properties.BasicProperties(delivery_mode=2))
_M = TypeVar("_M", bound=methods.Method)


def split_address(topic: str) -> tuple[str, str]:
    """The exchange and the routing key."""
    if len(topic.encode()) > 255:
        raise UsageError("an AMQP 0-9-1 name or routing key has at most 255 bytes")
    match [unquote(part) for part in topic.split("/", 3)]:
        case ["", "queues", queue]:
            return "", queue
        case ["", "exchanges", exchange, *key]:
            return exchange, "".join(key)
    return "amq.topic", topic


class Amqp091Client(ProtocolClient):
    """Speaks AMQP 0-9-1, with publisher confirms and manual acknowledgements above QoS 0."""

    decode_errors = (AmqpError,)

    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__(endpoint)
        self._reader = frames.FrameReader(ReceiveBuffer(), _MAX_FRAME)
        self._confirming = False
        self._published = 0
        self._routes: dict[tuple[str, bool], bytes] = {}
        self._unacked_tag = 0
        self._returned: deque[str] = deque()
        self._arriving: methods.Method | None = None
        self._properties = b""
        self._body: list[bytes] = []
        self._missing = 0
        self._refused_with = 0

    @classmethod
    async def declare(cls, endpoint: Endpoint, topic: str, any_owner: bool = False) -> None:
        """Makes the durable queue that `topic` names, unless one exists in any form.

        AMQP 1.0 has no way of its own. With `any_owner`, another client's exclusive queue will do.
        """
        if not topic.startswith("/queues/"):
            return
        name = split_address(topic)[1]
        for passive in (True, False):
            declare = methods.QueueDeclare(name, passive=passive, durable=not passive)
            client = cls(endpoint)  # a refusal ends it
            try:
                await client.connect()
                await client._call(declare, methods.QueueDeclareOk)
                return
            except BackendError:
                code = client._refused_with
                if code == _LOCKED and any_owner:
                    return
                if code != _NOT_FOUND or not passive:
                    raise
            finally:
                await client.close()

    async def pause(self, paused: bool) -> None:
        await self._call(methods.ChannelFlow(not paused), methods.ChannelFlowOk)

    async def subscribe(self, topic: str, qos: int = 0) -> int:
        exchange, queue = split_address(topic)
        if exchange:
            key = queue
            declare = methods.QueueDeclare(exclusive=True, auto_delete=True)
            queue = (await self._call(declare, methods.QueueDeclareOk)).queue
            await self._call(methods.QueueBind(queue, exchange, key), methods.QueueBindOk)
        await self.round_trip()
        consumer = f"{_ACKED}{token_hex(4)}" if qos else ""
        consume = methods.BasicConsume(queue, consumer, no_ack=not qos)
        await self._call(consume, methods.BasicConsumeOk)
        return min(qos, 1)

    async def listen_for_replies(self, topic: str) -> str:
        await self._call(methods.BasicConsume(_DIRECT_REPLY, no_ack=True), methods.BasicConsumeOk)
        return _DIRECT_REPLY

    async def prepare_publish(self, topic: str) -> None:
        split_address(topic)

    def publish(self, message: ClientMessage, outcome: AckCallback | None = None) -> None:
        if outcome and not self._confirming:
            self._confirming, self._published = True, 0
            self._send(encoding.method_frame(_CHANNEL, methods.ConfirmSelect()))
        self._published += 1
        if outcome:
            self._unanswered[self._published] = outcome
        route = message.topic, bool(outcome)
        if route not in self._routes:
            publish = methods.BasicPublish(*split_address(message.topic), mandatory=bool(outcome))
            self._routes = {route: encoding.encode_method(publish)}
        self._send_content(self._routes[route], message)

    def answer(self, request: ClientMessage, payload: bytes) -> None:
        self._published += 1
        method = encoding.encode_method(methods.BasicPublish("", request.reply_to))
        self._send_content(method, ClientMessage("", payload, correlation=request.correlation))

    async def round_trip(self) -> None:
        await self._call(methods.BasicQos(prefetch_count=PREFETCH), methods.BasicQosOk)

    def _send_content(self, method: bytes, message: ClientMessage) -> None:
        header, limit = _encoded_properties(message), self._reader.max_frame
        self._send(frames.content(_CHANNEL, method, header, message.payload, limit))

    async def _call(self, method: methods.Method, answer: type[_M], channel: int = _CHANNEL) -> _M:
        self._send(encoding.method_frame(channel, method))
        answered: _M = await self._expect(answer)
        return answered

    async def _log_in(self) -> None:
        self._send(frames.PROTOCOL_HEADER)
        await self._expect(methods.ConnectionStart)
        user, password = self.endpoint.user, self.endpoint.password
        login = f"\0{user}\0{password}" if user or password else "\0guest\0guest"
        capabilities = {"authentication_failure_close": True, "consumer_cancel_notify": True}
        about: dict[str, object] = {"product": "mq-gateway", "capabilities": capabilities}
        start = methods.ConnectionStartOk(about, "PLAIN", login.encode(), "en_US")
        tune = await self._call(start, methods.ConnectionTune, 0)
        self._reader.max_frame = min(tune.frame_max or _MAX_FRAME, _MAX_FRAME)
        tuned = methods.ConnectionTuneOk(1, self._reader.max_frame, tune.heartbeat)
        self._send(encoding.method_frame(0, tuned))
        if tune.heartbeat:
            self._keep_alive(tune.heartbeat / 2, lambda: self._send(frames.HEARTBEAT_FRAME))
        await self._call(methods.ConnectionOpen(), methods.ConnectionOpenOk, 0)
        await self._call(methods.ChannelOpen(), methods.ChannelOpenOk)

    async def _log_out(self) -> None:
        # Closing the channel first makes a broker finish the acknowledgements sent on it.
        await self._call(methods.ChannelClose(), methods.ChannelCloseOk)
        await self._call(methods.ConnectionClose(), methods.ConnectionCloseOk, 0)

    def _feed(self, data: bytes) -> None:
        reader = self._reader
        reader.inbound.feed(data)
        while reader.advance():
            if reader.kind == frames.METHOD:
                self._on_method(encoding.decode_method(reader.payload))
            elif reader.kind != frames.HEARTBEAT:
                self._on_content(reader.kind, reader.payload)
        if self._unacked_tag:
            self._send(frames.ack(_CHANNEL, self._unacked_tag, True))
            self._unacked_tag = 0

    def _on_method(self, method: methods.Method) -> None:
        match method:
            case methods.BasicDeliver() | methods.BasicReturn():
                self._arriving = method
            case methods.BasicAck(tag, multiple):
                self._confirm(tag, multiple, None)
            case methods.BasicNack(tag, multiple):
                self._confirm(tag, multiple, "the broker refused it (basic.nack)")
            case methods.BasicCancel():
                raise BackendError(f"{self.endpoint.address} cancelled the consumer")
            case methods.ConnectionClose(code, text) | methods.ChannelClose(code, text):
                self._refused_with = code
                kind = AuthError if code == 403 else BackendError
                raise kind(f"{self.endpoint.address} refused", cause=f"{code} {text}")
            case _:
                self._resolve(type(method), method)

    def _confirm(self, tag: int, multiple: bool, refusal: str | None) -> None:
        for number in [each for each in self._unanswered if each <= tag] if multiple else [tag]:
            # A returned message is confirmed too. It names no tag, so only the count is exact.
            self._settle(number, self._returned.popleft() if self._returned else refusal)

    def _on_content(self, kind: int, payload: bytes) -> None:
        if kind == frames.HEADER:
            self._missing = frames.body_size(payload)
            self._properties, self._body = payload[12:], []
        else:
            self._missing -= len(payload)
            self._body.append(payload)
        if self._missing > 0:
            return
        method = self._arriving
        if isinstance(method, methods.BasicReturn):
            self._returned.append(f"returned: {method.reply_code} {method.reply_text}")
        elif isinstance(method, methods.BasicDeliver):
            acked = method.consumer_tag.startswith(_ACKED)
            message = ClientMessage(method.routing_key, b"".join(self._body), int(acked))
            if self._properties not in (properties.NO_PROPERTIES, _PERSISTENT):
                _describe(message, properties.decode_properties(self._properties))
            self.on_message(message)
            if acked:
                self._unacked_tag = method.delivery_tag


def _encoded_properties(message: ClientMessage) -> bytes:
    if not (message.content_type or message.properties or message.correlation or message.reply_to):
        return _PERSISTENT if message.qos else properties.NO_PROPERTIES
    basic = properties.BasicProperties(
        content_type=message.content_type.encode() or None,
        headers=encode_table(dict(message.properties)) or None,
        delivery_mode=2 if message.qos else None,
        correlation_id=message.correlation or None,
        reply_to=message.reply_to.encode() or None,
    )
    return properties.encode_properties(basic)


def _describe(message: ClientMessage, basic: properties.BasicProperties) -> None:
    message.content_type = to_text(basic.content_type or b"")
    message.reply_to = to_text(basic.reply_to or b"")
    message.correlation = basic.correlation_id or b""
    headers = decode_table(basic.headers or b"")
    message.properties = tuple((name, str(value)) for name, value in headers.items())

"""An AMQP 1.0 client on one session. A topic is an address, and is sent as it is given.

A publish with a QoS above 0 is durable and unsettled; only `accepted` counts as taken.
"""

from dataclasses import dataclass, field
from secrets import token_hex

from mqops.gateway.amqp.codec.errors import AmqpError, malformed
from mqops.gateway.amqp.codec.inbound import ReceiveBuffer
from mqops.gateway.amqp.codec.v10 import encoding, frames, performatives, sections
from mqops.gateway.tools.clients.base import AckCallback, ClientMessage, Endpoint, ProtocolClient
from mqops.support.errors import AuthError, BackendError

CREDIT = 1000

_MAX_FRAME = 128 * 1024
_WINDOW = 2**31 - 1
_DURABLE = encoding.encode_composite(performatives.Header(durable=True))
_ANY_TARGET = ""


@dataclass
class _Link:
    handle: int
    address: str
    count: int = 0  # deliveries so far
    limit: int = 0  # the count at which credit runs out
    first: performatives.Transfer | None = None
    pieces: list[bytes] = field(default_factory=list)


class Amqp10Client(ProtocolClient):
    """Speaks AMQP 1.0, with one link for each address."""

    decode_errors = (AmqpError,)

    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__(endpoint)
        self._reader = frames.FrameReader(ReceiveBuffer(), _MAX_FRAME)
        self._header_due = True
        self._max_frame = frames.MIN_FRAME
        self._links: dict[str, _Link] = {}
        self._by_remote_handle: dict[int, _Link] = {}
        self._senders: dict[str, _Link] = {}
        self._deliveries = 0
        self._frames_out = 0
        self._frames_in = 0
        self._frame_limit = 0
        self._leaving = False
        self._paused = False
        self._receivers: list[_Link] = []

    async def subscribe(self, topic: str, qos: int = 0) -> int:
        await self._receive_from(performatives.Source(topic), qos)
        return min(qos, 1)

    async def listen_for_replies(self, topic: str) -> str:
        source = performatives.Source(
            dynamic=True, expiry_policy="link-detach", capabilities=["rabbitmq:volatile-queue"]
        )
        return (await self._receive_from(source, 0)).address

    async def pause(self, paused: bool) -> None:
        self._paused = paused
        for link in self._receivers:
            self._grant(link)
        await self.round_trip()

    async def prepare_publish(self, topic: str) -> None:
        """Attach a sender. An empty topic opens the anonymous relay, which `answer` needs."""
        source, target = performatives.Source(), performatives.Target(topic or None)
        self._senders[topic] = await self._attach(False, performatives.MIXED, source, target)

    def publish(self, message: ClientMessage, outcome: AckCallback | None = None) -> None:
        link = self._senders.get(message.topic) or self._senders[_ANY_TARGET]
        encoded = _encode(message, addressed=not link.address)
        number = self._deliveries & frames.SERIAL_MASK
        pieces = frames.transfers(0, link.handle, number, not outcome, encoded, self._max_frame)
        if outcome:
            self._unanswered[number] = outcome
        self._deliveries += 1
        self._frames_out += len(pieces)
        link.count += 1
        self._send(b"".join(pieces))

    async def round_trip(self) -> None:
        # A session of its own, because a broker may not echo a flow.
        await self._begin(channel=1, size=1)
        await self._call(performatives.End(), performatives.End, channel=1)

    def _credit(self, acknowledged: bool) -> int:
        per_link = [link.limit - link.count for link in self._senders.values()]
        return min([self._frame_limit - self._frames_out, *per_link])

    async def _call(self, sent: performatives.Composite, key: object, channel: int = 0) -> object:
        self._send(encoding.performative_frame(channel, sent))
        return await self._expect(key)

    async def _begin(self, channel: int, size: int) -> None:
        """Begin a session whose windows, both ways, are of this size."""
        begin = performatives.Begin(next_outgoing_id=0, incoming_window=size, outgoing_window=size)
        await self._call(begin, performatives.Begin, channel)

    async def _attach(
        self, receiving: bool, mode: int, source: performatives.Source, target: performatives.Target
    ) -> _Link:
        name = token_hex(8)
        link = self._links[name] = _Link(len(self._links), "")
        attach = performatives.Attach(name, link.handle, receiving, mode)
        attach.source, attach.target = source, target
        attach.initial_delivery_count = None if receiving else 0
        await self._call(attach, name)
        return link

    async def _receive_from(self, source: performatives.Source, qos: int) -> _Link:
        mode = performatives.UNSETTLED if qos else performatives.SETTLED
        link = await self._attach(True, mode, source, performatives.Target())
        self._receivers.append(link)
        self._grant(link)
        return link

    def _grant(self, link: _Link) -> None:
        credit = 0 if self._paused else CREDIT
        link.limit = link.count + credit
        flow = performatives.Flow(
            next_incoming_id=self._frames_in & frames.SERIAL_MASK,
            incoming_window=_WINDOW,
            next_outgoing_id=self._frames_out & frames.SERIAL_MASK,
            outgoing_window=_WINDOW,
            handle=link.handle,
            delivery_count=link.count & frames.SERIAL_MASK,
            link_credit=credit,
        )
        self._send(encoding.performative_frame(0, flow))

    async def _log_in(self) -> None:
        self._send(frames.SASL_HEADER)
        await self._expect(performatives.SaslMechanisms)
        user, password = self.endpoint.user, self.endpoint.password
        plain = performatives.SaslInit("PLAIN", f"\0{user}\0{password}".encode())
        login = plain if user or password else performatives.SaslInit("ANONYMOUS")
        await self._call(login, performatives.SaslOutcome)
        self._send(frames.PROTOCOL_HEADER)
        opening = performatives.Open(token_hex(8), max_frame_size=_MAX_FRAME)
        opened = await self._call(opening, performatives.Open)
        assert isinstance(opened, performatives.Open)
        self._max_frame = min(opened.max_frame_size, _MAX_FRAME)
        if opened.idle_time_out:
            self._keep_alive(opened.idle_time_out / 2000, lambda: self._send(frames.EMPTY_FRAME))
        await self._begin(channel=0, size=_WINDOW)

    async def _log_out(self) -> None:
        # Ending the session first makes a broker finish the settlements sent on it.
        self._leaving = True
        await self._call(performatives.End(), performatives.End)
        await self._call(performatives.Close(), performatives.Close)

    def _feed(self, data: bytes) -> None:
        inbound = self._reader.inbound
        inbound.feed(data)
        while True:
            if self._header_due:
                if (header := inbound.take(8)) is None:
                    return
                if header not in (frames.SASL_HEADER, frames.PROTOCOL_HEADER):
                    raise malformed("it does not offer AMQP 1.0")
                self._header_due = False
            if not self._reader.advance():
                return
            if body := self._reader.body:
                performative, payload_at = encoding.decode_performative(body)
                self._on_performative(performative, body[payload_at:])

    def _on_performative(self, got: performatives.Composite, payload: bytes) -> None:
        match got:
            case performatives.Transfer():
                self._on_transfer(got, payload)
            case performatives.Disposition(True, first, last, _, state):
                refusal = None if isinstance(state, performatives.Accepted) else _refusal(state)
                for number in range(first, min(last or first, self._deliveries) + 1):
                    self._settle(number, refusal)
                self._resolve("credit")
            case performatives.Flow():
                self._on_flow(got)
            case performatives.Attach():
                self._on_attach(got)
            case performatives.Begin(remote_channel=0):
                self._frames_in, self._frame_limit = got.next_outgoing_id, got.incoming_window
            case performatives.SaslOutcome(outcome):
                if outcome:
                    raise AuthError(f"{self.endpoint.address} refused the login")
                self._header_due = True
            case performatives.Detach() | performatives.End() | performatives.Close():
                if got.error or not (self._leaving or isinstance(got, performatives.End)):
                    raise BackendError(f"{self.endpoint.address} refused", cause=_refusal(got))
        self._resolve(type(got), got)

    def _on_attach(self, attach: performatives.Attach) -> None:
        terminus = attach.target if attach.is_receiver else attach.source
        link = self._links.get(attach.name)
        # Without a terminus the link is refused, and the detach that follows says why.
        if link and isinstance(terminus, performatives.Source | performatives.Target):
            link.address, link.count = terminus.address or "", attach.initial_delivery_count or 0
            self._by_remote_handle[attach.handle] = link
            self._resolve(attach.name, attach)

    def _on_flow(self, flow: performatives.Flow) -> None:
        self._frame_limit = (flow.next_incoming_id or 0) + flow.incoming_window
        link = self._by_remote_handle.get(-1 if flow.handle is None else flow.handle)
        if link and flow.link_credit is not None:
            link.limit = (flow.delivery_count or 0) + flow.link_credit
        self._resolve("credit")

    def _on_transfer(self, transfer: performatives.Transfer, payload: bytes) -> None:
        self._frames_in += 1
        link = self._by_remote_handle.get(transfer.handle)
        if link is None:
            raise malformed("a transfer names no link")
        first = link.first = link.first or transfer
        link.pieces.append(payload)
        if transfer.more:
            return
        encoded, link.first, link.pieces = b"".join(link.pieces), None, []
        link.count += 1
        if not transfer.aborted:
            self.on_message(_decode(encoded, link.address, qos=int(not first.settled)))
            if not first.settled and first.delivery_id is not None:
                number = first.delivery_id
                self._send(frames.settlement(0, number, number, frames.ACCEPTED))
        if link.limit - link.count < CREDIT // 2 and not self._paused:
            self._grant(link)


def _refusal(state: object) -> str:
    error = getattr(state, "error", None)
    reason = f": {error.condition} {error.description or ''}" if error else ""
    return f"{type(state).__name__.lower()}{reason}".strip()


def _encode(message: ClientMessage, *, addressed: bool) -> bytes:
    before = _DURABLE if message.qos else b""
    if addressed or message.reply_to or message.correlation or message.content_type:
        properties = performatives.Properties(
            to=message.topic if addressed else None,
            reply_to=message.reply_to or None,
            correlation_id=message.correlation or None,
            content_type=message.content_type or None,
        )
        before += encoding.encode_composite(properties)
    if message.properties:
        before += sections.map_section(sections.APPLICATION_PROPERTIES, dict(message.properties))
    return sections.join(before, sections.AS_DATA, message.payload)


def _decode(encoded: bytes, address: str, qos: int) -> ClientMessage:
    found = sections.read_sections(encoded)
    message = ClientMessage(address, sections.split(found).payload, qos)
    for section in found:
        if section.code == sections.APPLICATION_PROPERTIES and isinstance(section.value, dict):
            message.properties = tuple((str(key), str(each)) for key, each in section.value.items())
        elif section.code == sections.ANNOTATIONS and isinstance(section.value, dict):
            message.topic = str(section.value.get("x-routing-key", address))
        elif section.code == sections.PROPERTIES:
            properties = encoding.build(section.code, section.value)
            assert isinstance(properties, performatives.Properties)
            sent_id = properties.correlation_id or b""
            message.reply_to = properties.reply_to or ""
            message.content_type = properties.content_type or ""
            message.correlation = sent_id if isinstance(sent_id, bytes) else str(sent_id).encode()
    return message

"""One open page: the real clients that act for it, and the events that it is shown.

Its clients last as long as its event stream. A page that reads too slowly loses the oldest events
and is told how many.
"""

import asyncio
import contextlib
import json
import re
from collections import deque
from collections.abc import AsyncGenerator, Callable
from secrets import token_hex
from typing import Annotated, Literal

import msgspec

from mqops.gateway.clients.amqp091 import Amqp091Client, split_address
from mqops.gateway.clients.amqp10 import Amqp10Client
from mqops.gateway.clients.base import Client, Endpoint, Letter
from mqops.gateway.clients.mqtt import MqttClient
from mqops.gateway.clients.nats import NatsClient
from mqops.gateway.config import Address, Binding
from mqops.gateway.mqtt.topics import split_share, topic_to_subject, valid_filter, valid_topic
from mqops.support.errors import BackendError, NetworkError, UsageError
from mqops.support.subjects import covers

MAX_SUBSCRIPTIONS = 32
MAX_EVENTS = 200
SHOWN_BYTES = 4096

Protocol = Literal["mqtt", "amqp091", "amqp10", "nats"]
_Short = Annotated[str, msgspec.Meta(max_length=250, pattern=r"\A[^\x00-\x1f]*\Z")]
_PROPERTY_NAME = re.compile(r"[A-Za-z0-9_.-]{1,100}")


class Order(msgspec.Struct, forbid_unknown_fields=True):
    """What the page asks for: a subscription, or, with the later fields, a publish."""

    protocol: Protocol
    topic: _Short
    qos: Literal[0, 1, 2] = 0
    payload: str = ""
    retain: bool = False
    content_type: Annotated[str, msgspec.Meta(pattern=r"\A[ -~]{0,250}\Z")] = ""
    properties: Annotated[list[tuple[str, _Short]], msgspec.Meta(max_length=32)] = []


class Visit:
    def __init__(self, places: dict[str, Address], bindings: tuple[Binding, ...]) -> None:
        """`places` is keyed by mqtt, amqp and nats."""
        self.key = token_hex(16)
        self._places = places
        self._bindings = bindings
        self._subscriptions: dict[str, Client] = {}
        self._events: deque[dict[str, object]] = deque(maxlen=MAX_EVENTS)
        self._skipped = 0
        self._news = asyncio.Event()
        self._over = False

    async def events(self, hello: dict[str, object]) -> AsyncGenerator[bytes, None]:
        """Server-sent events, each a list. Quiet seconds send an empty one, to notice a leaver."""
        self._tell("hello", visit=self.key, **hello)
        try:
            while True:
                batch = [{"kind": "skipped", "count": self._skipped}] if self._skipped else []
                batch += self._events
                self._events.clear()
                self._news.clear()
                self._skipped = 0
                yield f"data: {json.dumps(batch)}\n\n".encode()
                if len(batch) > 10:
                    await asyncio.sleep(0.2)
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(1):
                        await self._news.wait()
        finally:
            self._over = True
            await asyncio.gather(*map(self.unsubscribe, list(self._subscriptions)))

    async def subscribe(self, order: Order) -> dict[str, object]:
        if len(self._subscriptions) >= MAX_SUBSCRIPTIONS:
            raise UsageError(f"a page has at most {MAX_SUBSCRIPTIONS} subscriptions")
        _check(order, lambda topic: valid_filter(split_share(topic)[1]))
        client = self._client(order)
        client.on_letter = lambda letter: self._show("received", order, letter)
        try:
            if _family(order) == "amqp":
                await Amqp091Client.declare(client.endpoint, order.topic)
            await client.connect()
            granted = await client.subscribe(order.topic, order.qos)
            if self._over:
                raise NetworkError("the page has left")
        except BaseException:
            await client.close()
            raise
        number = token_hex(4)
        self._subscriptions[number] = client
        client.ended.add_done_callback(lambda ended: self._on_end(number, str(ended.result())))
        return {"subscription": number, "qos": granted}

    async def unsubscribe(self, number: str) -> None:
        if client := self._subscriptions.pop(number, None):
            await client.close()

    async def publish(self, order: Order) -> None:
        """Returns once the server has taken the message."""
        _check(order, valid_topic)
        letter = Letter(order.topic, order.payload.encode(), order.qos, order.retain)
        letter.content_type, letter.properties = order.content_type, tuple(order.properties)
        client = self._client(order)
        try:
            await client.connect()
            await client.advertise(order.topic)
            await client.room()
            await _deliver(client, letter)
        finally:
            await client.close()
        self._show("published", order, letter)

    def _client(self, order: Order) -> Client:
        family = _family(order)
        if family not in self._places:
            raise UsageError(f"the playground has no plain {family.upper()} listener")
        endpoint = Endpoint(self._places[family])
        if order.protocol == "mqtt":
            return MqttClient(endpoint, f"page{token_hex(8)}", version="5")
        kinds: dict[str, Callable[[Endpoint], Client]] = {
            "amqp091": Amqp091Client,
            "amqp10": Amqp10Client,
            "nats": NatsClient,
        }
        return kinds[order.protocol](endpoint)

    def _on_end(self, number: str, reason: str) -> None:
        if self._subscriptions.pop(number, None):
            self._tell("ended", subscription=number, reason=reason)

    def _show(self, kind: str, order: Order, letter: Letter) -> None:
        shown = letter.payload[:SHOWN_BYTES]
        stream = self._stream_of(order, letter.topic)
        properties = [("content type", letter.content_type)]
        # On a stored subject, a NATS reply subject only awaits the stream's acknowledgement.
        if not (stream and order.protocol == "nats"):
            properties.append(("reply to", letter.reply_to))
        properties.append(("correlation", letter.correlation.decode(errors="backslashreplace")))
        properties = [pair for pair in properties if pair[1]] + list(letter.properties)
        self._tell(
            kind,
            protocol=order.protocol,
            topic=letter.topic,
            qos=letter.qos,
            retain=letter.retain,
            payload=shown.decode(errors="backslashreplace"),
            size=len(letter.payload),
            cut=len(shown) < len(letter.payload),
            properties=[(name[:100], value[:250]) for name, value in properties[:32]],
            stream=stream,
        )

    def _stream_of(self, order: Order, topic: str) -> str | None:
        subject = topic
        if order.protocol == "mqtt":
            subject = topic_to_subject(topic)
        elif order.protocol != "nats" and order.topic.startswith("/"):
            exchange, key = split_address(order.topic)
            if exchange != "amq.topic":
                subject = "amqp.q.any"  # queues and other exchanges all live under amqp.
            elif topic == order.topic:
                subject = key
        for binding in self._bindings:
            if any(covers(pattern, subject) for pattern in binding.subjects):
                return binding.stream
        return None

    def _tell(self, kind: str, **fields: object) -> None:
        self._skipped += len(self._events) == MAX_EVENTS
        self._events.append({"kind": kind, **fields})
        self._news.set()


def _family(order: Order) -> str:
    return "amqp" if order.protocol.startswith("amqp") else order.protocol


def _check(order: Order, valid_in_mqtt: Callable[[str], bool]) -> None:
    if not order.topic or (order.protocol == "mqtt" and not valid_in_mqtt(order.topic)):
        raise UsageError(f"{order.topic!r} is not a topic that can be used here")
    for name, _ in order.properties:
        if not _PROPERTY_NAME.fullmatch(name):
            raise UsageError(f"the property name {name!r} may hold letters, digits and _ . - only")


async def _deliver(client: Client, letter: Letter) -> None:
    if not letter.qos:
        client.publish(letter)
        await client.round_trip()
        return
    answers: asyncio.Queue[str | None] = asyncio.Queue()
    client.publish(letter, answers.put_nowait)
    try:
        async with asyncio.timeout(client.endpoint.timeout / 2):
            refusal = await answers.get()
    except TimeoutError:
        refusal = "nothing acknowledged it; perhaps no stream captures the subject"
    if refusal:
        raise BackendError("the publish failed", cause=refusal)

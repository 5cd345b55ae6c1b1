"""One connected member's share of a group's messages in one stream.

A message is acknowledged to the stream when the client acknowledges it. Until then we keep telling
the stream that it is being worked on, and if we leave we hand it back for another member.
"""

import asyncio
import contextlib
import functools
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Final

from mqops.gateway.mqtt.content import content_of
from mqops.gateway.mqtt.groups import ACK_WAIT
from mqops.gateway.mqtt.matching import Table
from mqops.gateway.mqtt.outbox import Delivery, Source
from mqops.gateway.nats.codec import Message, Position
from mqops.gateway.nats.jetstream import SECOND
from mqops.gateway.nats.pull import Puller
from mqops.gateway.routing import Stream
from mqops.support.errors import MqopsError

_REJOIN_PAUSE: Final = 0.5


class Share(Source):
    """`rejoin()` makes sure of the group's consumer, and returns its name."""

    def __init__(
        self,
        table: Table,
        subscription: str,
        stream: Stream,
        consumer: str,
        rejoin: Callable[[], Awaitable[str]],
    ) -> None:
        super().__init__(consumer)
        self._table = table
        self._subscription = subscription
        self._stream = stream
        self._link = stream.jetstream.link
        self._rejoin = rejoin
        self._ready: deque[tuple[Message, Position]] = deque()
        self._taken: dict[int, str] = {}  # sequence -> where to acknowledge it
        self._timer: asyncio.TimerHandle | None = None
        self._rejoining: asyncio.Task[object] | None = None
        self._closed = False
        self._puller = self._open(consumer)

    async def close(self, client_stays: bool) -> None:
        """A client that stays may yet acknowledge what it was sent."""
        self._closed = True
        if self._rejoining is not None:
            self._rejoining.cancel()
        with contextlib.suppress(MqopsError):
            await self._puller.finish()
        if self._timer is not None:
            self._timer.cancel()
        unsent = [position.sequence for _, position in self._ready]
        for sequence in unsent if client_stays else list(self._taken):
            self._answer(sequence, b"-NAK")
        self._ready.clear()

    def take(self) -> Delivery | None:
        subscription = self._table.subscriptions.get(self._subscription)
        while self._ready and subscription is not None and not self._closed:
            message, position = self._ready.popleft()
            if not subscription.matches(message.subject):  # a `$` topic under a wildcard
                self._answer(position.sequence, b"+ACK")
                continue
            delivery = subscription.delivery(message, content_of(message.headers, ""))
            delivery.qos = min(delivery.qos, 1)
            if not self._table.outbox.fits(delivery) and not delivery.content.expired():
                # Another member may take it. While none does, it comes round ever more slowly.
                delay = min(position.deliveries, ACK_WAIT) * SECOND
                self._answer(position.sequence, b'-NAK {"delay":%d}' % delay)
                continue
            delivery.sequence = position.sequence
            delivery.on_done = functools.partial(self._answer, position.sequence, b"+ACK")
            return delivery
        return None

    def refill(self) -> None:
        outbox = self._table.outbox
        if not self._ready and not self._closed and self._rejoining is None and outbox.has_room():
            self._puller.pull(outbox.free_slots(), self._table.context.wire.max_buffered // 2)

    def _open(self, consumer: str) -> Puller:
        return Puller(
            self._stream.jetstream, self._stream.name, consumer, self._arrived, self._idle
        )

    def _arrived(self, messages: list[Message]) -> None:
        for message in messages:
            position = Position(message.reply)
            if position.sequence not in self._taken:  # else it is ours already, and came again
                self._ready.append((message, position))
            self._taken[position.sequence] = message.reply
        if self._timer is None:
            self._timer = self._link.turn.loop.call_later(ACK_WAIT / 3, self._keep_working)
        self._table.outbox.wake()

    def _answer(self, sequence: int, word: bytes) -> None:
        reply = self._taken.pop(sequence, None)
        if reply is not None:
            self._link.publish(reply, "", b"", word)

    def _keep_working(self) -> None:
        self._timer = None
        for reply in self._taken.values():
            self._link.publish(reply, "", b"", b"+WPI")
        if self._taken:
            self._timer = self._link.turn.loop.call_later(ACK_WAIT / 3, self._keep_working)

    def _idle(self, healthy: bool) -> None:
        if healthy:
            self._table.outbox.wake()
        elif not self._closed and self._rejoining is None:
            self._rejoining = self._link.turn.spawn(self._recover())

    async def _recover(self) -> None:
        consumer = ""
        while not consumer:
            await asyncio.sleep(_REJOIN_PAUSE)
            with contextlib.suppress(MqopsError):
                consumer = await self._rejoin()
        self._puller.close()
        self._puller = self._open(consumer)
        self._rejoining = None
        self._table.outbox.wake()

"""One connected member's share of a group's messages in one stream.

A message is acknowledged to the stream when the client acknowledges it. Until then we keep telling
the stream that it is being worked on, and if we leave we hand it back for another member.
"""

import asyncio
import contextlib
import functools
from collections import deque
from typing import Final

from mqops.gateway.core.routing import Stream
from mqops.gateway.mqtt.codec.content import content_of
from mqops.gateway.mqtt.delivery.outbox import Delivery, Source
from mqops.gateway.mqtt.delivery.subscriptions import Table
from mqops.gateway.mqtt.session.groups import ACK_WAIT, Groups, Membership
from mqops.gateway.net.nats.codec import Message, Position
from mqops.gateway.net.nats.jetstream import SECOND
from mqops.gateway.net.nats.pull import Puller
from mqops.support.errors import MqopsError

_REJOIN_PAUSE: Final = 0.5


class Share(Source):
    def __init__(
        self,
        table: Table,
        groups: Groups,
        membership: Membership,
        stream: Stream,
        consumer: str,
    ) -> None:
        super().__init__(consumer)
        self._table = table
        self._groups = groups
        self._membership = membership
        self._progress = groups.progress(membership.key, stream)
        self._progress.fell_behind &= self._progress.members > 0
        self._progress.members += 1
        self._stream = stream
        self._link = stream.jetstream.link
        self._ready: deque[tuple[Message, Position]] = deque()
        self._taken: dict[int, tuple[str, Position]] = {}  # by sequence, with where to answer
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
        unsettled = self._ready if client_stays else list(self._taken.values())
        for position in [each[1] for each in unsettled]:
            self._answer(position, b"-NAK")
        self._progress.members -= 1
        self._progress.save_now()
        self._progress.save_soon()  # NATS may not have taken in the last acknowledgements yet
        self._ready.clear()

    def take(self) -> Delivery | None:
        subscription = self._table.subscriptions.get(self._membership.name)
        while self._ready and subscription is not None and not self._closed:
            message, position = self._ready.popleft()
            if not subscription.matches(message.subject):  # a `$` topic under a wildcard
                self._answer(position, b"+ACK")
                continue
            delivery = subscription.delivery(message, content_of(message.headers, ""))
            delivery.qos = min(delivery.qos, 1)
            if not self._table.outbox.fits(delivery) and not delivery.content.expired():
                # Another member may take it. While none does, it comes round ever more slowly.
                delay = min(position.deliveries, ACK_WAIT) * SECOND
                self._answer(position, b'-NAK {"delay":%d}' % delay)
                continue
            delivery.sequence = position.sequence
            delivery.on_done = functools.partial(self._done, position)
            return delivery
        return None

    def refill(self) -> None:
        outbox = self._table.outbox
        if not outbox.has_room():
            self._progress.fell_behind = True
        elif not self._ready and not self._closed and self._rejoining is None:
            self._puller.pull(outbox.free_slots(), self._table.context.wire.max_buffered // 2)

    def _open(self, consumer: str) -> Puller:
        return Puller(
            self._stream.jetstream, self._stream.name, consumer, self._arrived, self._idle
        )

    def _arrived(self, messages: list[Message]) -> None:
        for message in messages:
            position = Position(message.reply)
            if self._progress.is_done(position):  # the stream was restored, or an ack was lost
                self._link.publish(message.reply, "", b"", b"+ACK")
                continue
            if not self._is_taken(position):  # else it is ours already, and came again
                self._ready.append((message, position))
            self._taken[position.sequence] = (message.reply, position)
        if self._timer is None:
            self._timer = self._link.turn.loop.call_later(ACK_WAIT / 3, self._keep_working)
        self._table.outbox.wake()

    def _is_taken(self, position: Position) -> bool:
        """A stream that is made again uses a sequence for another message."""
        taken = self._taken.get(position.sequence)
        return taken is not None and taken[1].timestamp == position.timestamp

    def _done(self, position: Position) -> None:
        self._progress.acknowledge(position)
        self._answer(position, b"+ACK")

    def _answer(self, position: Position, word: bytes) -> None:
        if self._is_taken(position):
            self._link.publish(self._taken.pop(position.sequence)[0], "", b"", word)

    def _keep_working(self) -> None:
        self._timer = None
        for reply, _ in self._taken.values():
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
                consumer = await self._groups.join(self._membership)
        self._puller.close()
        self._puller = self._open(consumer)
        self._rejoining = None
        self._table.outbox.wake()

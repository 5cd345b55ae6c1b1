"""Pulls a queue's messages from one stream, and represents each until it is settled."""

import asyncio
import contextlib
import time
from collections.abc import Callable

from mqops.gateway.amqp.queues.consumers import consumer_info, consumer_name
from mqops.gateway.amqp.queues.progress import QueueProgress
from mqops.gateway.amqp.queues.records import QueueRecord, StreamPlace
from mqops.gateway.core.routing import BoundStream
from mqops.gateway.core.stream_puller import NAK, PulledMessage, StreamPuller
from mqops.gateway.net.nats.jetstream import ConsumerInfo, nanoseconds
from mqops.gateway.net.nats.stream_positions import locate
from mqops.support.errors import NetworkError
from mqops.support.nats_protocol import DeliveryMetadata, NatsMessage


class LiveByteBudget:
    """How many more bytes of live messages one connection's queues may hold."""

    def __init__(self, left: int) -> None:
        self.left = left


class HeldMessage(PulledMessage):
    """A message taken from a queue. Without a puller it came live, and exists only here."""

    __slots__ = ("deadline", "failures", "live_budget", "puller", "redelivered", "routed", "size")

    def __init__(
        self, message: NatsMessage, puller: "QueuePuller | None", sequence: int, stored_at: str
    ):
        super().__init__(message, sequence, stored_at)
        self.puller = puller
        # With a share for the objects, so that empty messages cannot pile up without bound.
        self.size = len(message.payload) + len(message.headers) + 256
        self.redelivered = False
        self.failures = 0
        self.routed = False  # known to belong to this queue, and `deadline` is set
        self.deadline = 0.0
        self.live_budget: LiveByteBudget | None = None  # what a live message is charged to

    def __lt__(self, other: "HeldMessage") -> bool:
        return self.sequence < other.sequence

    def acknowledge(self) -> None:
        if self.puller is not None:
            self.puller.acknowledge(self)
        elif self.live_budget is not None:
            self.live_budget.left += self.size
            self.live_budget = None


class QueuePuller(StreamPuller[HeldMessage]):
    """The puller of one queue on one stream. It waits while the stream's gate is closed."""

    def __init__(
        self,
        stream: BoundStream,
        queue: QueueRecord,
        max_bytes: int,
        on_held: Callable[[list[HeldMessage]], None],
        on_idle: Callable[[bool], None],
    ) -> None:
        acks = QueueProgress()
        super().__init__(stream, consumer_name(queue), acks, on_held, on_idle)
        self.acks = acks
        self.binds_known_until = StreamPlace(0, 0)  # our record of the binds is good up to here
        # Messages from before this time wait until the stream is asked whether it was restored.
        self.unverified_before = str(time.time_ns())
        self._queue = queue
        self._max_bytes = max_bytes
        self._fetched: asyncio.Future[bool] | None = None
        self._at_gate = False
        self._closed = False

    def request(self, count: int, wait: bool = True) -> None:
        """Pull up to `count` messages, or call `on_idle` later if the gate is closed."""
        if self.stream.gate.closed:  # a restored consumer may be on a server that lacks messages
            if not self._at_gate:
                self._at_gate = True
                self.stream.gate.wait(self._after_gate)
        else:
            self.pull(count, self._max_bytes, wait)

    async def end_open_pull(self) -> None:
        if self.pulling:
            await self.finish_pull()

    async def fetch(self, count: int) -> int:
        """Take up to `count` of the messages that are there now. Returns how many came."""
        before = self._received
        await self.end_open_pull()
        if not await self.stream.gate.opens():
            raise NetworkError(f'stream "{self.stream.name}" is not ready')
        if self._closed:
            return 0
        self._fetched = self._link.scheduler.loop.create_future()
        self.request(count, wait=False)
        try:
            healthy = await self._fetched
        finally:
            self._fetched = None
        if not healthy and self._received == before:
            raise NetworkError(f'the consumer on stream "{self.stream.name}" does not answer')
        return self._received - before

    async def info(self) -> ConsumerInfo | None:
        """The consumer's state, once it has taken in our acknowledgements."""
        await self.flush()
        return await consumer_info(self.stream, self._queue)

    async def flush(self) -> None:
        """Wait until JetStream has taken in our acknowledgements."""
        last, self._last_ack = self._last_ack, ""
        if last:
            with contextlib.suppress(NetworkError):
                await self._link.request(last, b"")

    async def recheck(self) -> None:
        """Let go of the held messages that a stream which was made again or restored has lost.

        An acknowledgement names only a sequence, which may now be another message's. So none is
        sent for those, though a client may still get them.
        """
        self.acks.set_aside()
        holding = list(self.held.values())
        if not holding:
            return
        newest = max(holding, key=lambda held: int(held.stored_at))
        jetstream, stored_at = self.stream.jetstream, int(newest.stored_at)
        stored = await jetstream.find(self.stream.name, {"seq": newest.sequence})
        if stored is None or nanoseconds(stored.time) != stored_at:
            last = (await locate(jetstream, await self.stream.info(), stored_at)).sequence
            for held in holding:
                if held.sequence > last and self.held.get(held.sequence) is held:
                    del self.held[held.sequence]

    async def give_back(self, messages: list[HeldMessage]) -> None:
        """Hand messages back, and return when JetStream will deliver them again, in this order."""
        messages = [held for held in messages if self._release(held)]
        for held in messages[:-1]:
            self._link.publish(held.message.reply, "", b"", NAK)
        if messages:
            with contextlib.suppress(NetworkError):  # they return after the ack wait instead
                await self._link.request(messages[-1].message.reply, NAK)

    def close(self) -> None:
        self._closed = True
        self.held = {}
        self.cancel_pull()
        if self._fetched is not None and not self._fetched.done():
            self._fetched.set_result(True)

    def _wrap(self, message: NatsMessage, position: DeliveryMetadata) -> HeldMessage:
        held = HeldMessage(message, self, position.sequence, position.timestamp)
        held.redelivered = position.deliveries > 1
        return held

    def _after_gate(self, _opened: bool) -> None:
        self._at_gate = False
        if not self._closed:
            self._on_idle(True)

    def _pull_ended(self, healthy: bool) -> None:
        if not healthy:
            self.unverified_before = str(time.time_ns())
        if self._fetched is not None and not self._fetched.done():
            self._fetched.set_result(healthy)
        self._on_idle(healthy)

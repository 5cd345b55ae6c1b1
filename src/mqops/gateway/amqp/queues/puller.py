"""One queue's JetStream consumer on one stream, and the messages that we hold of it.

A held message is ours until we acknowledge it or give it back. If this gateway dies, JetStream
hands it to another after the ack wait; until then `keep` restarts that wait.
"""

import asyncio
import contextlib
import time
from collections.abc import Callable
from typing import Final

from mqops.gateway.amqp.queues.consumers import consumer_info, consumer_name
from mqops.gateway.amqp.queues.progress import RecentAcks
from mqops.gateway.amqp.queues.records import Place, Queue
from mqops.gateway.core.routing import Stream
from mqops.gateway.net.nats.codec import Message, Position
from mqops.gateway.net.nats.jetstream import ConsumerInfo, nanoseconds
from mqops.gateway.net.nats.marks import locate
from mqops.gateway.net.nats.pull import Puller
from mqops.support.errors import NetworkError

_NAK: Final = b"-NAK"
_IN_PROGRESS: Final = b"+WPI"


class Allowance:
    """How many more bytes of live messages one connection's queues may hold."""

    def __init__(self, left: int) -> None:
        self.left = left


class Held:
    """A message taken from a queue. Without a feed it came live, and exists only here."""

    __slots__ = (
        "allowance",
        "deadline",
        "failures",
        "feed",
        "judged",
        "message",
        "redelivered",
        "sequence",
        "size",
        "stored_at",
    )

    def __init__(self, message: Message, feed: "Feed | None", sequence: int, stored_at: str):
        self.message = message
        self.feed = feed
        self.sequence = sequence
        self.stored_at = stored_at  # nanoseconds since 1970
        # With a share for the objects, so that empty messages cannot pile up without bound.
        self.size = len(message.payload) + len(message.headers) + 256
        self.redelivered = False
        self.failures = 0
        self.judged = False  # known to belong to this queue, and `deadline` is set
        self.deadline = 0.0
        self.allowance: Allowance | None = None  # what a live message is charged to

    def __lt__(self, other: "Held") -> bool:
        return self.sequence < other.sequence

    def acknowledge(self) -> None:
        if self.feed is not None:
            self.feed.acknowledge(self)
        elif self.allowance is not None:
            self.allowance.left += self.size
            self.allowance = None


class Feed:
    """`on_idle(healthy)` says that a pull has ended."""

    def __init__(
        self,
        stream: Stream,
        queue: Queue,
        max_bytes: int,
        on_held: Callable[[list[Held]], None],
        on_idle: Callable[[bool], None],
    ) -> None:
        self.stream = stream
        self.held: dict[int, Held] = {}
        self.pending = 0  # behind the last delivery
        self.proven = Place(0, 0)  # our record of the binds is good for messages up to here
        # Messages from before this time wait until the stream is asked whether it was restored.
        self.unsure_before = str(time.time_ns())
        self.acks = RecentAcks()
        self._queue = queue
        self._link = stream.jetstream.link
        self._max_bytes = max_bytes
        self._on_held = on_held
        self._on_idle = on_idle
        self._puller: Puller | None = None
        self._fetched: asyncio.Future[bool] | None = None
        self._received = 0
        self._last_ack = ""
        self._at_gate = False
        self._closed = False

    @property
    def pulling(self) -> bool:
        return self._puller is not None and self._puller.outstanding > 0

    def pull(self, count: int, wait: bool = True) -> None:
        if self.stream.gate.closed:  # a restored consumer may be on a server that lacks messages
            if not self._at_gate:
                self._at_gate = True
                self.stream.gate.wait(self._after_gate)
            return
        if self._puller is None:
            name = consumer_name(self._queue)
            jetstream = self.stream.jetstream
            self._puller = Puller(jetstream, self.stream.name, name, self._receive, self._idle)
        self._puller.pull(count, self._max_bytes, wait)

    async def rest(self) -> None:
        """End a waiting pull. What it had brought by then is held."""
        if self._puller is not None and self._puller.outstanding:
            puller, self._puller = self._puller, None
            with contextlib.suppress(NetworkError):  # the pull went with the connection
                await puller.finish()

    async def fetch(self, count: int) -> int:
        """Take up to `count` of the messages that are there now. Returns how many came."""
        before = self._received
        await self.rest()
        if not await self.stream.gate.opens():
            raise NetworkError(f'stream "{self.stream.name}" is not ready')
        if self._closed:
            return 0
        self._fetched = self._link.turn.loop.create_future()
        self.pull(count, wait=False)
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
        last, self._last_ack = self._last_ack, ""
        if last:
            with contextlib.suppress(NetworkError):
                await self._link.request(last, b"")

    async def recheck(self) -> None:
        """The stream may have been made again or restored.

        An acknowledgement names only a sequence, which may now be another message's. So none is
        sent for what the stream no longer has, though a client may still get it.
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

    def acknowledge(self, held: Held) -> None:
        if self._release(held):
            self._acknowledge(held.message.reply, held.sequence, held.stored_at)

    async def give_back(self, messages: list[Held]) -> None:
        """Return when JetStream will deliver these again, in this order, to whoever pulls."""
        messages = [held for held in messages if self._release(held)]
        for held in messages[:-1]:
            self._link.publish(held.message.reply, "", b"", _NAK)
        if messages:
            with contextlib.suppress(NetworkError):  # they return after the ack wait instead
                await self._link.request(messages[-1].message.reply, _NAK)

    def keep(self) -> None:
        for held in self.held.values():
            self._link.publish(held.message.reply, "", b"", _IN_PROGRESS)

    def close(self) -> None:
        self._closed = True
        self.held = {}
        if self._puller is not None:
            self._puller.close()
            self._puller = None
        if self._fetched is not None and not self._fetched.done():
            self._fetched.set_result(True)

    def _release(self, held: Held) -> bool:
        """Stop holding it. Returns whether JetStream is to be told."""
        if self.held.get(held.sequence) is not held:
            return False
        del self.held[held.sequence]
        return True

    def _acknowledge(self, reply: str, sequence: int, stored_at: str) -> None:
        self._last_ack = reply
        self._link.publish(reply, "", b"", b"")
        self.acks.add(sequence, stored_at)

    def _receive(self, messages: list[Message]) -> None:
        arrivals: list[Held] = []
        for message in messages:
            position = Position(message.reply)
            sequence, stored_at = position.sequence, position.timestamp
            self.pending = position.pending
            # One comes again after a restore, or if its ack wait ran out while NATS was away.
            held = self.held.get(sequence)
            if held is not None and held.stored_at == stored_at:
                held.message.reply = message.reply
            elif self.acks.has(sequence, stored_at):
                self._acknowledge(message.reply, sequence, stored_at)
            else:
                held = self.held[sequence] = Held(message, self, sequence, stored_at)
                held.redelivered = position.deliveries > 1
                arrivals.append(held)
        self._received += len(messages)
        self._on_held(arrivals)

    def _after_gate(self, _opened: bool) -> None:
        self._at_gate = False
        if not self._closed:
            self._on_idle(True)

    def _idle(self, healthy: bool) -> None:
        if not healthy:
            self.unsure_before = str(time.time_ns())
        if self._fetched is not None and not self._fetched.done():
            self._fetched.set_result(healthy)
        self._on_idle(healthy)

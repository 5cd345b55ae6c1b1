"""Serves one queue to this gateway's consumers of it.

It pulls only as much as they have room for, so the backlog stays in the stream and other gateways
get their share. Requeued messages are served from here first, because JetStream would put them
behind others. They go back to JetStream only when nobody here takes them.
"""

import asyncio
import contextlib
import logging
import time
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from typing import Final, Protocol

from mqops.gateway.amqp.codec.errors import AmqpError
from mqops.gateway.amqp.queues.buffer import QueueBuffer
from mqops.gateway.amqp.queues.consumers import next_stored
from mqops.gateway.amqp.queues.dead_letters import DeadLetterSender
from mqops.gateway.amqp.queues.live_subscriptions import LiveSubscriptions
from mqops.gateway.amqp.queues.puller import HeldMessage, LiveByteBudget, QueuePuller
from mqops.gateway.amqp.queues.records import QueueRecord, StreamPlace
from mqops.gateway.amqp.queues.rights import QueueUser
from mqops.gateway.amqp.queues.storage import QueueStorage
from mqops.gateway.amqp.queues.unrouted import UnroutedCounter
from mqops.gateway.common.causes import Drop
from mqops.gateway.core.identity import Identity
from mqops.gateway.core.service import GatewayCore
from mqops.gateway.net.nats.jetstream import ConsumerInfo, with_retries
from mqops.gateway.net.nats.pull import RETRY_PAUSE
from mqops.gateway.net.nats.stream_positions import end_of
from mqops.support.errors import MqopsError, NetworkError
from mqops.support.nats_protocol import NatsMessage

log = logging.getLogger("mqops.gateway.amqp")

MAX_PULL: Final = 1024
MAX_GATHERED: Final = 4096
CATCH_UP_PAUSE: Final = 0.005
CATCH_UP_TRIES: Final = 2000
LINGER: Final = 0.25  # before messages that nobody here takes go back
TRANSIT: Final = 5.0  # a message may take this long to reach a waiting consumer without expiring


class QueueConsumer(Protocol):
    """A client's consumer or link, as a queue's reader sees it."""

    @property
    def identity(self) -> Identity: ...

    def free_capacity(self) -> int:
        """How many more messages it takes now. Call `QueueReader.wake` when that grows."""

    def deliver(self, held: HeldMessage) -> None: ...

    def cancelled(self, error: AmqpError) -> None:
        """Hear that the queue is gone, or is not this consumer's to read any more."""


class QueueReader:
    """Pulls one queue's messages, and hands them to its consumers here in turn."""

    def __init__(self, core: GatewayCore, storage: QueueStorage, queue: QueueRecord) -> None:
        self.queue = queue
        self.consumers: deque[QueueConsumer] = deque()
        self.pullers: dict[str, QueuePuller] = {}
        self.live_subscriptions: LiveSubscriptions | None = None
        unrouted = UnroutedCounter(core, storage.catalog)
        self.dead_letters = DeadLetterSender(storage.tenant, queue, core.counters, unrouted)
        self.buffer = QueueBuffer(queue, lambda held: self.dead_letters.add(held, "expired"))
        self.closed = False
        self._core = core
        self._storage = storage
        self._lock = asyncio.Lock()  # while it is held, no waiting pull is begun
        self._wake_due = False
        self._working = False
        self._returned_collected = False
        self._must_collect_returned = False
        self._waiting_since = 0.0
        self._linger: asyncio.TimerHandle | None = None
        self.follow(queue)

    @property
    def in_use(self) -> bool:
        busy = self.consumers or self.live_subscriptions or self._lock.locked() or self._working
        pullers = self.pullers.values()
        return bool(busy) or any(puller.held or puller.acks.any_kept() for puller in pullers)

    @property
    def shared(self) -> bool:
        """Whether other gateways have consumers of this queue."""
        return any(instance != self._core.instance for instance in self.queue.consumers)

    def follow(self, queue: QueueRecord) -> None:
        streams = [self._storage.stream(key) for key in queue.starts if key not in self.pullers]
        self.queue = queue
        self.count_dropped(Drop.PURGED, self.buffer.follow(queue))
        for key in set(self.pullers) - set(queue.starts):
            self.pullers.pop(key).close()
        max_bytes = self._core.config.limits.max_buffered
        for stream in streams:
            puller = QueuePuller(stream, queue, max_bytes, self._arrived, self._pull_ended)
            self.pullers[stream.key] = puller
        self.wake()

    def close(self, error: AmqpError) -> None:
        self.closed = True
        for puller in self.pullers.values():
            puller.close()
        self.pullers = {}
        self.buffer.take_stored()
        self.count_dropped(Drop.QUEUE_DELETED, self.buffer.purge({}))
        self.dead_letters.close()
        if self.live_subscriptions is not None:
            self.live_subscriptions.keep(set())
        while self.consumers:
            self.consumers.popleft().cancelled(error)

    def count_dropped(self, cause: Drop, count: int) -> None:
        self._core.counters.dropped(cause, "queue", self.queue.label, count)

    async def listen_live(self, user: QueueUser, patterns: list[str]) -> None:
        """Also hear these patterns live, as far as no stream stores them."""
        await self.live_subscriptions_of(user).add(patterns)

    def live_subscriptions_of(self, user: QueueUser) -> LiveSubscriptions:
        self.live_subscriptions = self.live_subscriptions or LiveSubscriptions(
            user.identity, partial(self._on_live_message, user.live_budget)
        )
        return self.live_subscriptions

    def requeue(self, held: HeldMessage) -> None:
        held.redelivered = True
        if self.closed:
            held.acknowledge()  # which a closed puller does not pass on
        else:
            self.buffer.add(held)
            self.wake()

    def reject(self, held: HeldMessage) -> None:
        if self.closed:
            held.acknowledge()
        else:
            self.dead_letters.add(held, "rejected")
            self.wake()

    def wake(self) -> None:
        if not self._wake_due:
            self._wake_due = True
            self._core.scheduler.at_end(self._dispatch)

    @contextlib.asynccontextmanager
    async def paused(self) -> AsyncIterator[None]:
        """Stop dispatching. The methods from here to `consumer_state` are called within this."""
        try:
            async with self._lock:
                yield
        finally:
            self.wake()

    async def head(self) -> HeldMessage | None:
        """The next message of those that are held."""
        while self._must_collect_returned or (held := self.buffer.head(time.time())) is None:
            if self._must_collect_returned:
                await self._collect_returned()
            elif self.buffer.needs_check:
                await self._verify_held()
            else:
                return None
        return held

    async def fetch(self, puller: QueuePuller, count: int) -> int:
        async def attempt() -> int:
            try:
                return await puller.fetch(min(count, MAX_PULL))
            except NetworkError:
                await self.consumer_state(puller)
                raise

        return await with_retries(attempt)

    async def fetch_caught_up(self, puller: QueuePuller, count: int) -> int:
        """`fetch`, which finds nothing only if all that was stored before has been delivered."""
        if fetched := await self.fetch(puller, count):
            return fetched
        last = (await puller.stream.info()).state.last_seq
        for _ in range(CATCH_UP_TRIES):
            if not await self.is_behind(puller, last):
                return 0
            if fetched := await self.fetch(puller, count):
                return fetched
            await asyncio.sleep(CATCH_UP_PAUSE)
        raise NetworkError(f'the consumer on stream "{puller.stream.name}" delivers nothing')

    async def is_behind(self, puller: QueuePuller, last: int) -> bool:
        """Whether a message up to this sequence is still to be delivered for the first time.

        A stream acknowledges a publish before its consumers hear of it, above all on replicas.
        """
        info, _ = await self.consumer_state(puller)
        if self.closed or not info.name or info.delivered.stream_seq >= last:
            return False
        waiting = await next_stored(puller.stream, info, info.delivered.stream_seq)
        return waiting is not None and waiting.seq <= last

    async def next_message(self, count: int = 1) -> HeldMessage | None:
        """Like `head`, but asks the streams too, for up to `count` messages at a time."""
        skipped = 0
        while (held := await self.head()) is None:
            for puller in list(self.pullers.values()):
                if await self.fetch_caught_up(puller, count + skipped // 8):
                    break
            else:
                return await self.head()
            skipped += 1
        return held

    async def consumer_state(self, puller: QueuePuller) -> tuple[ConsumerInfo, int]:
        """The consumer's state, and how many messages were given back. A lost consumer is remade.

        JetStream does not tell those from the ones that another gateway holds.
        """
        info = await puller.info()
        if info is None and not self.closed:
            if not self.queue.editor:
                about = {"queue": self.queue.name}
                log.warning("a queue's consumer is gone from NATS", extra=about)
            await puller.recheck()
            await self._storage.update_consumers(self.queue)
            info = await puller.info()
        info = info or ConsumerInfo()
        return info, 0 if self.shared else max(0, info.num_ack_pending - len(puller.held))

    async def get(self) -> HeldMessage | None:
        async with self.paused():
            return self.buffer.pop() if await self.next_message() else None

    async def drain(self, consumer: QueueConsumer) -> None:
        """Fill a consumer's capacity from what the queue holds now, without waiting for more."""
        async with self.paused():
            while (room := consumer.free_capacity()) > 0 and await self.next_message(room):
                if consumer.free_capacity() > 0:
                    consumer.deliver(self.buffer.pop())

    async def give_back(self) -> None:
        """Stop pulling, and return to JetStream whatever no client has."""
        async with self.paused():
            for puller in list(self.pullers.values()):
                await puller.end_open_pull()
            spare = self.buffer.take_stored()
            self._returned_collected = self._must_collect_returned = False
            for puller in list(self.pullers.values()):
                await puller.give_back([held for held in spare if held.puller is puller])
                await puller.flush()

    def _arrived(self, arrivals: list[HeldMessage]) -> None:
        if self.buffer.add_pulled(arrivals) and not self._returned_collected:
            self._must_collect_returned = True
        self.wake()

    def _on_live_message(self, live_budget: LiveByteBudget, message: NatsMessage) -> None:
        limit = self._core.config.limits.max_buffered
        if self.buffer.live_bytes > limit:
            self._dispatch()
        if self.buffer.live_bytes > limit or live_budget.left <= 0:
            self.count_dropped(Drop.NO_ROOM, 1)
        else:
            self.buffer.add_live(message, live_budget)
            self.wake()

    def _pull_ended(self, healthy: bool) -> None:
        if healthy or self._lock.locked():
            self.wake()
        else:
            self._work(self._recover)

    def _dispatch(self) -> None:
        self._wake_due = False
        if self.closed or self._lock.locked() or self._working:
            return
        if not self._must_collect_returned:
            self._hand_out()
        if self._must_collect_returned or self.buffer.needs_check:
            self._work(self._prepare_head)
            return
        capacity = sum([consumer.free_capacity() for consumer in self.consumers])
        if capacity > 0 and len(self.dead_letters.waiting) < MAX_PULL:
            self._waiting_since = self._waiting_since or time.time()
            for puller in self.pullers.values():
                puller.request(min(capacity, MAX_PULL))
            return
        self._waiting_since = 0.0
        if self._linger is None and (capacity > 0 or self._has_spare()):
            self._linger = self._core.scheduler.loop.call_later(LINGER, self._lingered)

    def _hand_out(self) -> None:
        now = time.time()
        if self._waiting_since:
            now = max(self._waiting_since, now - TRANSIT)
        consumers = self.consumers
        buffer = self.buffer
        passed_over = 0
        while buffer.head(now) is not None and passed_over < len(consumers):
            consumer = consumers[0]
            consumers.rotate(-1)
            if consumer.free_capacity() > 0:
                consumer.deliver(buffer.pop())
                passed_over = 0
            else:
                passed_over += 1

    def _has_spare(self) -> bool:
        wanted_elsewhere = (self.shared or not self.consumers) and not self.queue.owner
        return wanted_elsewhere and bool(self.pullers) and self.buffer.size() > 0

    def _lingered(self) -> None:
        self._linger = None
        if self._has_spare() and not any(consumer.free_capacity() for consumer in self.consumers):
            self._work(self.give_back)
        self.wake()

    def _work(self, job: Callable[[], Awaitable[None]]) -> None:
        """Run a job in the background, with no dispatching meanwhile."""

        async def run() -> None:
            try:
                await job()
            except (MqopsError, AmqpError) as error:
                if not self.closed:
                    log.warning(str(error), extra={"queue": self.queue.name})
                    await asyncio.sleep(4 * RETRY_PAUSE)
            finally:
                self._working = False
                self.wake()

        if not self._working and not self.closed:
            self._working = True
            self._core.scheduler.spawn(run())

    async def _prepare_head(self) -> None:
        async with self.paused():
            await self.head()

    async def _recover(self) -> None:
        await asyncio.sleep(RETRY_PAUSE)
        async with self.paused():
            for puller in list(self.pullers.values()):
                await self.consumer_state(puller)

    async def _collect_returned(self) -> None:
        """Take all that was given back. Giving back only a part again would rotate its order."""
        budget = 4 * self._core.config.limits.max_buffered
        for puller in list(self.pullers.values()):
            wanted = min((await self.consumer_state(puller))[1], MAX_GATHERED)
            while wanted > 0 and sum(held.size for held in puller.held.values()) < budget:
                wanted -= await self.fetch(puller, wanted) or wanted
        self._returned_collected, self._must_collect_returned = True, False

    async def _verify_held(self) -> None:
        proofs = []
        for puller in list(self.pullers.values()):
            holding = [held for held in self.buffer.waiting() if held.puller is puller]
            unverified_before = puller.unverified_before
            end = end_of(await puller.stream.info())
            if puller.unverified_before == unverified_before:
                puller.unverified_before = ""
            sequence = max([end.sequence, *(held.sequence for held in holding)])
            stored_by = max([end.time, *(int(held.stored_at) for held in holding)])
            proofs.append((puller, StreamPlace(sequence, stored_by)))
        await self._storage.catalog.sync()
        for puller, place in proofs:
            puller.binds_known_until = place

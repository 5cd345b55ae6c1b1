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
from mqops.gateway.amqp.queues.buffer import Backlog
from mqops.gateway.amqp.queues.catalog import Catalog
from mqops.gateway.amqp.queues.consumers import next_stored
from mqops.gateway.amqp.queues.dead_letters import DeadLetters
from mqops.gateway.amqp.queues.live_subscriptions import Taps
from mqops.gateway.amqp.queues.puller import Allowance, Feed, Held
from mqops.gateway.amqp.queues.records import Place, Queue
from mqops.gateway.amqp.queues.rights import User
from mqops.gateway.amqp.queues.storage import Storage
from mqops.gateway.amqp.queues.unrouted import Unrouted
from mqops.gateway.common.causes import Drop
from mqops.gateway.core.identity import Identity
from mqops.gateway.core.service import Core
from mqops.gateway.core.tenant import Tenant
from mqops.gateway.net.nats.codec import Message
from mqops.gateway.net.nats.jetstream import ConsumerInfo, patiently
from mqops.gateway.net.nats.marks import end_of
from mqops.gateway.net.nats.pull import RETRY_PAUSE
from mqops.support.errors import MqopsError, NetworkError

log = logging.getLogger("mqops.gateway.amqp")

MAX_PULL: Final = 1024
MAX_GATHERED: Final = 4096
CATCH_UP_PAUSE: Final = 0.005
CATCH_UP_TRIES: Final = 2000
LINGER: Final = 0.25  # before messages that nobody here takes go back
TRANSIT: Final = 5.0  # a message may take this long to reach a waiting consumer without expiring


class Consumer(Protocol):
    """A client's consumer or link, as a queue's reader sees it."""

    @property
    def identity(self) -> Identity: ...

    def room(self) -> int:
        """How many more messages it takes now. Call `Reader.wake` when that grows."""

    def deliver(self, held: Held) -> None: ...

    def cancelled(self, error: AmqpError) -> None:
        """Hear that the queue is gone, or is not this consumer's to read any more."""


class Reader:
    """Pulls one queue's messages, and hands them to its consumers here in turn."""

    def __init__(
        self, core: Core, tenant: Tenant, catalog: Catalog, storage: Storage, queue: Queue
    ) -> None:
        self.queue = queue
        self.consumers: deque[Consumer] = deque()
        self.feeds: dict[str, Feed] = {}
        self.taps: Taps | None = None
        self.dead_letters = DeadLetters(tenant, queue, core.counters, Unrouted(core, catalog))
        self.backlog = Backlog(queue, lambda held: self.dead_letters.add(held, "expired"))
        self.closed = False
        self._core = core
        self._catalog = catalog
        self._storage = storage
        self._lock = asyncio.Lock()  # while it is held, no waiting pull is begun
        self._wake_due = False
        self._working = False
        self._gathered = False
        self._must_gather = False
        self._hungry_since = 0.0
        self._linger: asyncio.TimerHandle | None = None
        self.follow(queue)

    @property
    def in_use(self) -> bool:
        busy = self.consumers or self.taps or self._lock.locked() or self._working
        return bool(busy or any(feed.held or feed.acks.any_kept() for feed in self.feeds.values()))

    @property
    def shared(self) -> bool:
        """Whether other gateways have consumers of this queue."""
        return any(instance != self._core.instance for instance in self.queue.consumers)

    def follow(self, queue: Queue) -> None:
        streams = [self._storage.stream(key) for key in queue.starts if key not in self.feeds]
        self.queue = queue
        self.count_dropped(Drop.PURGED, self.backlog.follow(queue))
        for key in set(self.feeds) - set(queue.starts):
            self.feeds.pop(key).close()
        max_bytes = self._core.config.limits.max_buffered
        for stream in streams:
            self.feeds[stream.key] = Feed(stream, queue, max_bytes, self._arrived, self._pull_ended)
        self.wake()

    def close(self, error: AmqpError) -> None:
        self.closed = True
        for feed in self.feeds.values():
            feed.close()
        self.feeds = {}
        self.backlog.take_stored()
        self.count_dropped(Drop.QUEUE_DELETED, self.backlog.purge({}))
        self.dead_letters.close()
        if self.taps is not None:
            self.taps.keep(set())
        while self.consumers:
            self.consumers.popleft().cancelled(error)

    def count_dropped(self, cause: Drop, count: int) -> None:
        self._core.counters.dropped(cause, "queue", self.queue.label, count)

    async def tap(self, user: User, patterns: list[str]) -> None:
        """Also hear these patterns live, as far as no stream stores them."""
        await self.taps_of(user).add(patterns)

    def taps_of(self, user: User) -> Taps:
        self.taps = self.taps or Taps(user.identity, partial(self._heard, user.allowance))
        return self.taps

    def requeue(self, held: Held) -> None:
        held.redelivered = True
        if self.closed:
            held.acknowledge()  # which a closed feed does not pass on
        else:
            self.backlog.add(held)
            self.wake()

    def reject(self, held: Held) -> None:
        if self.closed:
            held.acknowledge()
        else:
            self.dead_letters.add(held, "rejected")
            self.wake()

    def wake(self) -> None:
        if not self._wake_due:
            self._wake_due = True
            self._core.turn.at_end(self._dispatch)

    @contextlib.asynccontextmanager
    async def paused(self) -> AsyncIterator[None]:
        """Stop dispatching for a while.

        The methods from here to `survey` are called within this.
        """
        try:
            async with self._lock:
                yield
        finally:
            self.wake()

    async def head(self) -> Held | None:
        """The next message of those that are held."""
        while self._must_gather or (held := self.backlog.head(time.time())) is None:
            if self._must_gather:
                await self._gather()
            elif self.backlog.doubtful:
                await self._resolve_doubts()
            else:
                return None
        return held

    async def fetch(self, feed: Feed, count: int) -> int:
        async def attempt() -> int:
            try:
                return await feed.fetch(min(count, MAX_PULL))
            except NetworkError:
                await self.survey(feed)
                raise

        return await patiently(attempt)

    async def fetch_surely(self, feed: Feed, count: int) -> int:
        """`fetch`, which finds nothing only if all that was stored before has been delivered."""
        fetched = await self.fetch(feed, count)
        if fetched:
            return fetched
        last = (await feed.stream.info()).state.last_seq
        for _ in range(CATCH_UP_TRIES):
            if not await self.is_behind(feed, last):
                return 0
            if fetched := await self.fetch(feed, count):
                return fetched
            await asyncio.sleep(CATCH_UP_PAUSE)
        raise NetworkError(f'the consumer on stream "{feed.stream.name}" delivers nothing')

    async def is_behind(self, feed: Feed, last: int) -> bool:
        """Whether a message up to this sequence is still to be delivered for the first time.

        A stream acknowledges a publish before its consumers hear of it, above all on replicas.
        """
        info, _ = await self.survey(feed)
        if self.closed or not info.name or info.delivered.stream_seq >= last:
            return False
        waiting = await next_stored(feed.stream, info, info.delivered.stream_seq)
        return waiting is not None and waiting.seq <= last

    async def next_message(self, count: int = 1) -> Held | None:
        """Like `head`, but asks the streams too, for up to `count` messages at a time."""
        skipped = 0
        while (held := await self.head()) is None:
            for feed in list(self.feeds.values()):
                if await self.fetch_surely(feed, count + skipped // 8):
                    break
            else:
                return await self.head()
            skipped += 1
        return held

    async def survey(self, feed: Feed) -> tuple[ConsumerInfo, int]:
        """The consumer's state, and how many messages were given back. A lost consumer is remade.

        JetStream does not tell those from the ones that another gateway holds.
        """
        info = await feed.info()
        if info is None and not self.closed:
            if not self.queue.editor:
                log.warning(
                    "a queue's consumer is gone from NATS", extra={"queue": self.queue.name}
                )
            await feed.recheck()
            await self._storage.reshape(self.queue)
            info = await feed.info()
        info = info or ConsumerInfo()
        return info, 0 if self.shared else max(0, info.num_ack_pending - len(feed.held))

    async def get(self) -> Held | None:
        async with self.paused():
            return self.backlog.pop() if await self.next_message() else None

    async def drain(self, consumer: Consumer) -> None:
        """Fill a consumer's capacity from what the queue holds now, without waiting for more."""
        async with self.paused():
            while consumer.room() > 0 and await self.next_message(consumer.room()):
                if consumer.room() > 0:
                    consumer.deliver(self.backlog.pop())

    async def give_back(self) -> None:
        """Stop pulling, and return to JetStream whatever no client has."""
        async with self.paused():
            for feed in list(self.feeds.values()):
                await feed.rest()
            spare = self.backlog.take_stored()
            self._gathered = self._must_gather = False
            for feed in list(self.feeds.values()):
                await feed.give_back([held for held in spare if held.feed is feed])
                await feed.flush()

    def _arrived(self, arrivals: list[Held]) -> None:
        if self.backlog.add_pulled(arrivals) and not self._gathered:
            self._must_gather = True
        self.wake()

    def _heard(self, allowance: Allowance, message: Message) -> None:
        limit = self._core.config.limits.max_buffered
        if self.backlog.live_bytes > limit:
            self._dispatch()
        if self.backlog.live_bytes > limit or allowance.left <= 0:
            self.count_dropped(Drop.NO_ROOM, 1)
        else:
            self.backlog.add_live(message, allowance)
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
        if not self._must_gather:
            self._hand_out()
        if self._must_gather or self.backlog.doubtful:
            self._work(self._clear_the_way)
            return
        room = sum([consumer.room() for consumer in self.consumers])
        if room > 0 and len(self.dead_letters.waiting) < MAX_PULL:
            self._hungry_since = self._hungry_since or time.time()
            for feed in self.feeds.values():
                feed.request(min(room, MAX_PULL))
            return
        self._hungry_since = 0.0
        if self._linger is None and (room > 0 or self._has_spare()):
            self._linger = self._core.turn.loop.call_later(LINGER, self._lingered)

    def _hand_out(self) -> None:
        now = time.time()
        if self._hungry_since:
            now = max(self._hungry_since, now - TRANSIT)
        consumers = self.consumers
        backlog = self.backlog
        passed_over = 0
        while backlog.head(now) is not None and passed_over < len(consumers):
            consumer = consumers[0]
            consumers.rotate(-1)
            if consumer.room() > 0:
                consumer.deliver(backlog.pop())
                passed_over = 0
            else:
                passed_over += 1

    def _has_spare(self) -> bool:
        wanted_elsewhere = (self.shared or not self.consumers) and not self.queue.owner
        return wanted_elsewhere and bool(self.feeds) and self.backlog.size() > 0

    def _lingered(self) -> None:
        self._linger = None
        if self._has_spare() and not any(consumer.room() for consumer in self.consumers):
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
            self._core.turn.spawn(run())

    async def _clear_the_way(self) -> None:
        async with self.paused():
            await self.head()

    async def _recover(self) -> None:
        await asyncio.sleep(RETRY_PAUSE)
        async with self.paused():
            for feed in list(self.feeds.values()):
                await self.survey(feed)

    async def _gather(self) -> None:
        """Take all that was given back. Giving back only a part again would rotate its order."""
        budget = 4 * self._core.config.limits.max_buffered
        for feed in list(self.feeds.values()):
            wanted = min((await self.survey(feed))[1], MAX_GATHERED)
            while wanted > 0 and sum(held.size for held in feed.held.values()) < budget:
                wanted -= await self.fetch(feed, wanted) or wanted
        self._gathered, self._must_gather = True, False

    async def _resolve_doubts(self) -> None:
        proofs = []
        for feed in list(self.feeds.values()):
            holding = [held for held in self.backlog.waiting() if held.feed is feed]
            unsure_before = feed.unsure_before
            end = end_of(await feed.stream.info())
            if feed.unsure_before == unsure_before:
                feed.unsure_before = ""
            sequence = max([end.sequence, *(held.sequence for held in holding)])
            stored_by = max([end.time, *(int(held.stored_at) for held in holding)])
            proofs.append((feed, Place(sequence, stored_by)))
        await self._catalog.sync()
        for feed, place in proofs:
            feed.proven = place

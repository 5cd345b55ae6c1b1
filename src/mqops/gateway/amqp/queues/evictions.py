"""Counts the messages that a stream's limits remove before their queue has delivered them.

JetStream keeps no trace of those. So one gateway samples each queue's consumer while the stream
changes: what was waiting or has come since, and is neither waiting nor delivered, was removed.
That misses arrivals during a sample, so the count can be a little low. Where it could have hidden
a whole loss, the gap is reported as a bound.
"""

import asyncio
from typing import Final, NamedTuple

from mqops.gateway.amqp.queues.broker import QueueBroker
from mqops.gateway.amqp.queues.consumers import consumer_info, next_stored
from mqops.gateway.amqp.queues.records import QueueRecord
from mqops.gateway.common.causes import Drop
from mqops.gateway.common.counters import Counters
from mqops.gateway.core.counting import count_after
from mqops.gateway.core.routing import BoundStream
from mqops.gateway.net.nats.jetstream import ConsumerInfo, StreamConfig, StreamInfo

REST_PER_WORK: Final = 30
MAX_REST: Final = 30.0


class _Sample(NamedTuple):
    consumer: ConsumerInfo
    last: int  # the stream's last sequence, just after
    head: int  # the sequence of the first message that waits, or 0
    owed: bool  # the earlier head is gone undelivered, though the figures did not show it
    doubtful: int  # sequences that went unread, with no loss in the figures


class EvictionCounter:
    """Samples the consumers of one stream's queues, and counts what they have lost."""

    def __init__(self, broker: QueueBroker, stream: BoundStream, counters: Counters) -> None:
        self._tenant = broker.tenant
        self._storage = broker.storage
        self._stream = stream
        self._counters = counters
        self._samples: dict[str, _Sample] = {}  # by the queue's id
        # Of the last two rounds, since a consumer hears of a change a moment after its stream.
        self._sampled_at = [(0, 0, 0)] * 2

    def forget(self) -> None:
        self._samples = {}

    async def sample(self, info: StreamInfo, queues: list[QueueRecord]) -> float:
        """Sample each queue. Returns for how long to rest, so that many do not slow the gateway."""
        state = info.state
        now = (state.first_seq, state.last_seq, state.messages)
        if not self._tenant.leases.leading or not _may_evict(info.config):
            self.forget()
            return 0.0
        if self._sampled_at == [now, now] and all(q.id in self._samples for q in queues):
            return 0.0
        self._samples = {q.id: self._samples[q.id] for q in queues if q.id in self._samples}
        clock = asyncio.get_running_loop().time
        began = clock()
        for queue in queues:
            await self._sample_queue(queue, state.first_seq)
        self._sampled_at = [self._sampled_at[1], now]
        # A slow answer is no reason to look less often, but a long round is.
        per_queue = min((clock() - began) / len(queues), 0.002)
        return min(MAX_REST, REST_PER_WORK * per_queue * len(queues))

    async def _sample_queue(self, queue: QueueRecord, first: int) -> None:
        stream, before = self._stream, self._samples.get(queue.id)
        overtaken = before is not None and _is_overtaken(before.consumer, first)
        arrived = 0
        if before and overtaken and before.consumer.num_pending:
            filters = self._storage.filters(queue).get(stream, [])
            arrived = await count_after(stream, filters, before.last)
        consumer = await consumer_info(stream, queue)
        if consumer is None:
            return
        state = (await stream.info()).state
        if before and not overtaken and _is_overtaken(before.consumer, state.first_seq):
            await self._sample_queue(queue, state.first_seq)  # it began while we looked
            return
        owed, doubtful = False, 0
        position = consumer.delivered.stream_seq
        if before and overtaken and _is_same(before.consumer, consumer):
            delivered = consumer.delivered.consumer_seq - before.consumer.delivered.consumer_seq
            lost = before.consumer.num_pending + arrived - consumer.num_pending - delivered
            lost = max(lost, int(before.owed))
            if not lost:
                owed = position < before.head < state.first_seq
                # Arrivals that the earlier sample missed can hide as many losses.
                if 0 < before.head <= position:
                    doubtful = max(0, min(state.first_seq - 1, before.last) - position)
                if before.doubtful:
                    self._counters.overtaken("queue", queue.name, stream.name, before.doubtful)
            why = f'the limits of stream "{stream.name}" removed them'
            self._counters.dropped(Drop.EVICTED, "queue", queue.name, lost, why)
        head = await self._head(consumer, before.head if before else 0, state.first_seq)
        self._samples[queue.id] = _Sample(consumer, state.last_seq, head, owed, doubtful)
        # What came and went between two samples was never seen, and may have been the queue's.
        seen = max(before.last if before else 0, position)
        unseen = state.first_seq - 1 - seen
        if unseen > 0 and stream.retention == "limits":
            self._counters.overtaken("queue", queue.name, stream.name, unseen)

    async def _head(self, consumer: ConsumerInfo, known: int, first: int) -> int:
        after = consumer.delivered.stream_seq
        if not consumer.num_pending:
            return 0
        if known > after and known >= first:
            return known
        stored = await next_stored(self._stream, consumer, after)
        return stored.seq if stored else 0


def _may_evict(config: StreamConfig) -> bool:
    bounded = config.discard == "old" and max(config.max_bytes, config.max_msgs) > 0
    removable = config.max_age > 0 or config.max_msgs_per_subject > 0 or not config.deny_purge
    return bounded or removable


def _is_overtaken(consumer: ConsumerInfo, first: int) -> bool:
    return first > consumer.delivered.stream_seq + 1


def _is_same(before: ConsumerInfo, after: ConsumerInfo) -> bool:
    return (before.created, before.config) == (after.created, after.config)

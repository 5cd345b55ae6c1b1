"""Counting, purging and expiring a queue's messages, none of which needs a consumer.

A message that we pull and give back counts as redelivered. So these look at a stream's next
message first, and pull it only if it is to be dropped.
"""

import asyncio
import contextlib
import time
from typing import Final

from msgspec.structs import replace

from mqops.gateway.amqp.queues.consumers import next_stored
from mqops.gateway.amqp.queues.puller import QueuePuller
from mqops.gateway.amqp.queues.reader import CATCH_UP_PAUSE, CATCH_UP_TRIES, MAX_PULL, QueueReader
from mqops.gateway.amqp.queues.storage import QueueStorage, end_place
from mqops.gateway.common.causes import Drop
from mqops.gateway.net.nats.jetstream import SECOND, ApiError, ConsumerInfo, nanoseconds

MAX_DROPPED: Final = 20_000  # in one go


async def count(reader: QueueReader) -> int:
    """Count the messages that wait for a consumer, after dropping expired ones from the front."""
    async with reader.paused():
        await _drop_dead_heads(reader)
        total = 0
        for puller in list(reader.pullers.values()):
            info, given_back = await _state_caught_up(reader, puller)
            total += info.num_pending + given_back
        return total + reader.buffer.size()


async def count_stored(reader: QueueReader) -> int:
    """Count the stored messages that no client here has. Unlike `count`, it changes nothing."""
    total = 0
    for puller in list(reader.pullers.values()):
        with contextlib.suppress(ApiError):  # its stream is gone
            if info := await puller.info():
                total += info.num_pending + max(0, info.num_ack_pending - len(puller.held))
    return total + sum(held.puller is not None for held in reader.buffer.waiting())


async def expire(reader: QueueReader) -> None:
    if not any(puller.pulling for puller in reader.pullers.values()):
        async with reader.paused():
            await _drop_dead_heads(reader)


async def purge(reader: QueueReader, storage: QueueStorage) -> int:
    """Drop every message that no client has. Returns how many there were."""
    async with reader.paused():
        pullers = list(reader.pullers.values())
        floor = {puller.stream.key: await end_place(puller.stream) for puller in pullers}
        purged = reader.buffer.purge(floor)
        for puller in pullers:
            await puller.end_open_pull()
            info, _ = await reader.consumer_state(puller)
            # What another gateway holds is not ours to pull, but what it gave back is.
            left = info.num_pending + max(0, info.num_ack_pending - len(puller.held))
            while left > 0:
                left -= await reader.fetch_caught_up(puller, left) or left
                purged += reader.buffer.purge(floor)
            while await reader.is_behind(puller, floor[puller.stream.key].sequence):
                await reader.fetch_caught_up(puller, 1)
                purged += reader.buffer.purge(floor)
        purged += reader.buffer.purge(floor)
        reader.count_dropped(Drop.PURGED, purged)
        # This tells other gateways to drop what they have read ahead.
        await storage.update_record(reader.queue, lambda queue: replace(queue, floor=floor))
        return purged


async def _state_caught_up(reader: QueueReader, puller: QueuePuller) -> tuple[ConsumerInfo, int]:
    """`consumer_state`, which says that nothing is pending only if the stream agrees."""
    info, given_back = await reader.consumer_state(puller)
    if not info.num_pending:
        last = (await puller.stream.info()).state.last_seq
        for _ in range(CATCH_UP_TRIES):
            behind = await reader.is_behind(puller, last)
            info, given_back = await reader.consumer_state(puller)
            if info.num_pending or not behind:
                break
            await asyncio.sleep(CATCH_UP_PAUSE)
    return info, given_back


async def _drop_dead_heads(reader: QueueReader) -> None:
    """Remove what has expired, or is not this queue's, from the front.

    A long run of such messages is pulled in growing batches, at the price of reading past its end.
    """
    for puller in list(reader.pullers.values()):
        dropped = 0
        while dropped < MAX_DROPPED and len(reader.dead_letters.waiting) < MAX_PULL:
            if puller.pulling or await reader.head() or not await _is_dead_next(reader, puller):
                break
            dropped += await reader.fetch(puller, 1 + dropped // 8) or MAX_DROPPED
    await reader.head()


async def _is_dead_next(reader: QueueReader, puller: QueuePuller) -> bool:
    info, given_back = await reader.consumer_state(puller)
    if not info.num_pending and not given_back:
        return False
    after = (info.ack_floor if given_back else info.delivered).stream_seq
    first = await next_stored(puller.stream, info, after)
    if first is None:
        return False
    message, stored_at = first.message(), nanoseconds(first.time)
    if puller.acks.has(first.seq, str(stored_at)):
        return True
    if not reader.buffer.routes(message, puller.stream.key, first.seq, str(stored_at)):
        return True
    return 0 < reader.buffer.deadline(message, stored_at / SECOND) <= time.time()

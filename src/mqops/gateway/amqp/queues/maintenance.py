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
from mqops.gateway.amqp.queues.puller import Feed
from mqops.gateway.amqp.queues.reader import CATCH_UP_PAUSE, CATCH_UP_TRIES, MAX_PULL, Reader
from mqops.gateway.amqp.queues.storage import Storage, end_place
from mqops.gateway.common.causes import Drop
from mqops.gateway.net.nats.jetstream import SECOND, ApiError, ConsumerInfo, nanoseconds

MAX_DROPPED: Final = 20_000  # in one go


async def count(reader: Reader) -> int:
    """Count the messages that wait for a consumer, after dropping expired ones from the front."""
    async with reader.paused():
        await _drop_dead_heads(reader)
        total = 0
        for feed in list(reader.feeds.values()):
            info, given_back = await _survey_caught_up(reader, feed)
            total += info.num_pending + given_back
        return total + reader.backlog.size()


async def count_stored(reader: Reader) -> int:
    """Count the stored messages that no client here has. Unlike `count`, it changes nothing."""
    total = 0
    for feed in list(reader.feeds.values()):
        with contextlib.suppress(ApiError):  # its stream is gone
            if info := await feed.info():
                total += info.num_pending + max(0, info.num_ack_pending - len(feed.held))
    return total + sum(held.feed is not None for held in reader.backlog.waiting())


async def expire(reader: Reader) -> None:
    if not any(feed.pulling for feed in reader.feeds.values()):
        async with reader.paused():
            await _drop_dead_heads(reader)


async def purge(reader: Reader, storage: Storage) -> int:
    """Drop every message that no client has. Returns how many there were."""
    async with reader.paused():
        feeds = list(reader.feeds.values())
        floor = {feed.stream.key: await end_place(feed.stream) for feed in feeds}
        purged = reader.backlog.purge(floor)
        for feed in feeds:
            await feed.rest()
            info, _ = await reader.survey(feed)
            # What another gateway holds is not ours to pull, but what it gave back is.
            left = info.num_pending + max(0, info.num_ack_pending - len(feed.held))
            while left > 0:
                left -= await reader.fetch_surely(feed, left) or left
                purged += reader.backlog.purge(floor)
            while await reader.is_behind(feed, floor[feed.stream.key].sequence):
                await reader.fetch_surely(feed, 1)
                purged += reader.backlog.purge(floor)
        purged += reader.backlog.purge(floor)
        reader.count_dropped(Drop.PURGED, purged)
        # This tells other gateways to drop what they have read ahead.
        await storage.note(reader.queue, lambda queue: replace(queue, floor=floor))
        return purged


async def _survey_caught_up(reader: Reader, feed: Feed) -> tuple[ConsumerInfo, int]:
    """`survey`, which says that nothing is pending only if the stream agrees."""
    info, given_back = await reader.survey(feed)
    if not info.num_pending:
        last = (await feed.stream.info()).state.last_seq
        for _ in range(CATCH_UP_TRIES):
            behind = await reader.is_behind(feed, last)
            info, given_back = await reader.survey(feed)
            if info.num_pending or not behind:
                break
            await asyncio.sleep(CATCH_UP_PAUSE)
    return info, given_back


async def _drop_dead_heads(reader: Reader) -> None:
    """Remove what has expired, or is not this queue's, from the front.

    A long run of such messages is pulled in growing batches, at the price of reading past its end.
    """
    for feed in list(reader.feeds.values()):
        dropped = 0
        while dropped < MAX_DROPPED and len(reader.dead_letters.waiting) < MAX_PULL:
            if feed.pulling or await reader.head() or not await _is_dead_next(reader, feed):
                break
            dropped += await reader.fetch(feed, 1 + dropped // 8) or MAX_DROPPED
    await reader.head()


async def _is_dead_next(reader: Reader, feed: Feed) -> bool:
    info, given_back = await reader.survey(feed)
    if not info.num_pending and not given_back:
        return False
    after = (info.ack_floor if given_back else info.delivered).stream_seq
    first = await next_stored(feed.stream, info, after)
    if first is None:
        return False
    message, stored_at = first.message(), nanoseconds(first.time)
    if feed.acks.has(first.seq, str(stored_at)):
        return True
    if not reader.backlog.routes(message, feed.stream.key, first.seq, str(stored_at)):
        return True
    return 0 < reader.backlog.deadline(message, stored_at / SECOND) <= time.time()

"""Counting, purging and expiring a queue's messages, none of which needs a consumer.

A message that we pull and give back counts as redelivered. So these look at a stream's next
message first, and pull it only if it is to be dropped.
"""

import asyncio
import contextlib
import time
from datetime import datetime
from functools import partial
from typing import Final

from msgspec.structs import replace

from mqops.gateway.amqp.feed import Feed
from mqops.gateway.amqp.reader import MAX_PULL, Reader
from mqops.gateway.amqp.storage import Storage
from mqops.gateway.causes import Drop
from mqops.gateway.nats.jetstream import ApiError, Stored, patiently

MAX_DROPPED: Final = 20_000  # in one go


async def count(reader: Reader, storage: Storage) -> int:
    """The messages that wait for a consumer."""
    async with reader.paused():
        await _drop_dead_heads(reader, storage)
        total = 0
        for feed in list(reader.feeds.values()):
            info, given_back = await reader.survey(feed)
            total += info.num_pending + given_back
        return total + reader.backlog.size()


async def count_stored(reader: Reader) -> int:
    """The stored messages that no client here has. Unlike `count`, it changes nothing."""
    total = 0
    for feed in list(reader.feeds.values()):
        with contextlib.suppress(ApiError):  # its stream is gone
            if info := await feed.info():
                total += info.num_pending + max(0, info.num_ack_pending - len(feed.held))
    return total + reader.backlog.count_stored()


async def expire(reader: Reader, storage: Storage) -> None:
    if not any(feed.pulling for feed in reader.feeds.values()):
        async with reader.paused():
            await _drop_dead_heads(reader, storage)


async def purge(reader: Reader, storage: Storage) -> int:
    """Drop every message that no client has. Returns how many there were."""
    async with reader.paused():
        feeds = list(reader.feeds.values())
        floor = {feed.stream.key: await feed.stream.last_sequence() for feed in feeds}
        purged = reader.backlog.purge(floor)
        for feed in feeds:
            await feed.rest()
            info, _ = await reader.survey(feed)
            # What another gateway holds is not ours to pull, but what it gave back is.
            left = info.num_pending + max(0, info.num_ack_pending - len(feed.held))
            while left > 0:
                left -= await reader.fetch(feed, left) or left
                purged += reader.backlog.purge(floor)
        purged += reader.backlog.purge(floor)
        reader.count_dropped(Drop.PURGED, purged)
        # This tells other gateways to drop what they have read ahead.
        await storage.note(reader.queue, lambda queue: replace(queue, floor=floor))
        return purged


async def _drop_dead_heads(reader: Reader, storage: Storage) -> None:
    """Remove what has expired, or is not this queue's, from the front.

    A long run of such messages is pulled in growing batches, at the price of reading past its end.
    """
    for feed in list(reader.feeds.values()):
        filters = storage.filters(reader.queue).get(feed.stream, [])
        dropped = 0
        while dropped < MAX_DROPPED and len(reader.dead_letters.waiting) < MAX_PULL:
            if (
                feed.pulling
                or await reader.head()
                or not await _is_dead_next(reader, feed, filters)
            ):
                break
            dropped += await reader.fetch(feed, 1 + dropped // 8) or MAX_DROPPED
    await reader.head()


async def _is_dead_next(reader: Reader, feed: Feed, filters: list[str]) -> bool:
    info, given_back = await reader.survey(feed)
    if not info.num_pending and not given_back:
        return False
    after = (info.ack_floor if given_back else info.delivered).stream_seq
    first = await _peek(feed, filters, max(after + 1, reader.queue.starts.get(feed.stream.key, 0)))
    if first is None:
        return False
    message = first.message()
    if not reader.backlog.routes(message, feed.stream.key, first.seq):
        return True
    stored_at = datetime.fromisoformat(first.time).timestamp()
    return 0 < reader.backlog.deadline(message, stored_at) <= time.time()


async def _peek(feed: Feed, filters: list[str], start: int) -> Stored | None:
    get = partial(feed.stream.jetstream.get, feed.stream.name)
    queries = [{"seq": start, "next_by_subj": each} for each in filters]
    found = await asyncio.gather(*(patiently(partial(get, query)) for query in queries))
    return min(filter(None, found), key=lambda stored: stored.seq, default=None)

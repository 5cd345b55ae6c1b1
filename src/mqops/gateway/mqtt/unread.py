"""Counts the messages that a stored session leaves unread."""

import asyncio
import contextlib
from collections.abc import Iterable

from mqops.gateway.mqtt.record import Record
from mqops.gateway.mqtt.topics import filter_to_subjects
from mqops.gateway.nats.pull import reader_config
from mqops.gateway.routing import Routes, Stream
from mqops.support.errors import MqopsError
from mqops.support.subjects import disjoint_cover

_TIMEOUT = 2.0  # a client may be waiting for its CONNACK


def count_unacknowledged(record: Record) -> int:
    return sum(not each.released for each in record.out.values())


async def count_unread(routes: Routes, record: Record, names: Iterable[str]) -> int:
    """What the streams hold for these subscriptions, as far as NATS says in time."""
    wanted: dict[tuple[Stream, int], list[str]] = {}
    for name in names:
        since = record.subs[name].since
        for stream, parts in routes.bound_parts(filter_to_subjects(name)).items():
            if stream.key in since:
                after = max(since[stream.key], record.cursor.get(stream.key, 0))
                wanted.setdefault((stream, after), []).extend(parts)
    total = 0
    with contextlib.suppress(MqopsError, TimeoutError):
        async with asyncio.timeout(_TIMEOUT):
            for (stream, after), parts in wanted.items():
                total += await _count_after(stream, disjoint_cover(parts), after)
    return total


async def count_overtaken(routes: Routes, record: Record) -> dict[str, int]:
    """By stream, the most that it can have removed before the session read it."""
    found: dict[str, int] = {}
    with contextlib.suppress(MqopsError, TimeoutError):
        async with asyncio.timeout(_TIMEOUT):
            for key, cursor in record.cursor.items():
                stream = routes.streams.get(key)
                if stream is not None and stream.retention == "limits":
                    first = (await stream.info()).state.first_seq
                    found[stream.name] = first - 1 - max(cursor, record.settled.get(key, 0))
    return {name: most for name, most in found.items() if most > 0}


async def _count_after(stream: Stream, filters: list[str], after: int) -> int:
    if (await stream.info()).state.last_seq <= after:
        return 0
    jetstream = stream.jetstream
    name = f"mqgw_r_{jetstream.link.token()}"
    config = reader_config(filters, 1 if stream.retention == "limits" else 0)
    config |= {"deliver_policy": "by_start_sequence", "opt_start_seq": after + 1}
    try:
        return (await jetstream.create_consumer(stream.name, name, config)).num_pending
    finally:
        jetstream.discard_consumer(stream.name, name)

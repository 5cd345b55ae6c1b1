"""Counts the messages that a stored session leaves unread."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Iterable

from mqops.gateway.mqtt.record import Record
from mqops.gateway.mqtt.topics import filter_to_subjects
from mqops.gateway.nats.pull import reader_config
from mqops.gateway.routing import Routes, Stream
from mqops.support.errors import MqopsError
from mqops.support.subjects import disjoint_cover

log = logging.getLogger("mqops.gateway.mqtt")

_TIMEOUT = 2.0  # a client may be waiting for its CONNACK
_FILTERS_ASKED = 8


def count_unacknowledged(record: Record) -> int:
    return sum(not each.released for each in record.out.values())


async def count_unread(routes: Routes, record: Record, names: Iterable[str]) -> int:
    """What the streams hold for these subscriptions and no other, as far as NATS says in time."""
    kept = record.subs.keys() - set(names)
    total = 0
    staying = _starts(routes, record, kept)
    for stream, starts in _starts(routes, record, record.subs).items():
        async with _briefly(record, stream):
            if starts != staying.get(stream) and (count := await _count(stream, starts)):
                total += max(0, count - await _count(stream, staying.get(stream, {})))
    return total


async def count_overtaken(routes: Routes, record: Record) -> dict[str, int]:
    """By stream, the most that it can have removed before the session read it."""
    found: dict[str, int] = {}
    for key, cursor in record.cursor.items():
        stream = routes.streams.get(key)
        if stream is not None and stream.retention == "limits":
            async with _briefly(record, stream):
                first = (await stream.info()).state.first_seq
                found[stream.name] = first - 1 - max(cursor, record.settled.get(key, 0))
    return {name: most for name, most in found.items() if most > 0}


@contextlib.asynccontextmanager
async def _briefly(record: Record, stream: Stream) -> AsyncIterator[None]:
    """Gives up on a stream that is slow or fails, and logs that its messages go uncounted."""
    try:
        async with asyncio.timeout(_TIMEOUT):
            yield
    except (MqopsError, TimeoutError) as error:
        about = {"session": record.client_id, "stream": stream.name, "error": str(error)}
        log.warning("cannot count the messages that a session gives up", extra=about)


def _starts(routes: Routes, record: Record, names: Iterable[str]) -> dict[Stream, dict[str, int]]:
    """These subscriptions' patterns in each stream, and after which sequence each is unread."""
    starts: dict[Stream, dict[str, int]] = {}
    for name in names:
        since = record.subs[name].since
        for stream, parts in routes.bound_parts(filter_to_subjects(name)).items():
            if stream.key in since:
                after = max(since[stream.key], record.cursor.get(stream.key, 0))
                known = starts.setdefault(stream, {})
                for part in parts:
                    known[part] = min(after, known.get(part, after))
    return starts


async def _count(stream: Stream, starts: dict[str, int]) -> int:
    """A message that several patterns match counts once."""
    total = 0
    begun: list[str] = []
    for after in sorted(set(starts.values())):
        wider = disjoint_cover([pattern for pattern in starts if starts[pattern] <= after])
        if count := await _count_after(stream, wider, after):
            total += count - await _count_after(stream, begun, after)
        begun = wider
    return total


async def _count_after(stream: Stream, filters: list[str], after: int) -> int:
    jetstream = stream.jetstream
    if len(filters) <= _FILTERS_ASKED:  # far cheaper than a consumer that finds nothing
        queries = [{"seq": after + 1, "next_by_subj": pattern} for pattern in filters]
        if not any([await jetstream.find(stream.name, query) for query in queries]):
            return 0
    name = f"mqgw_r_{jetstream.link.token()}"
    config = reader_config(filters, 1 if stream.retention == "limits" else 0)
    config |= {"deliver_policy": "by_start_sequence", "opt_start_seq": after + 1}
    try:
        return (await jetstream.create_consumer(stream.name, name, config)).num_pending
    finally:
        jetstream.discard_consumer(stream.name, name)

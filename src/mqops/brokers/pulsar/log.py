"""Reads and counts through a subscription that ends with its connection, so no cursor moves."""

import bisect
import time
import uuid
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from datetime import datetime
from functools import partial

from msgspec import Struct

from mqops.brokers.framed import HangUpError
from mqops.brokers.model import Count, Message, PartitionId, Span, Topic
from mqops.brokers.pulsar import commands, entries, positions
from mqops.brokers.pulsar.catalog import Catalog, concurrently
from mqops.brokers.pulsar.commands import Kind
from mqops.brokers.pulsar.entries import Assembler, Entry, Record
from mqops.brokers.pulsar.link import Link, Links
from mqops.brokers.pulsar.names import TopicName
from mqops.brokers.pulsar.positions import ENTRY_STEP, Ranges
from mqops.brokers.pulsar.shards import Shard
from mqops.support.times import from_millis, to_millis

# Without --exact, a partition is counted by reading up to these bounds.
COUNTED_ENTRIES = 20_000
COUNTED_BYTES = 64 * 1024 * 1024
_FIRST_PERMITS, _MOST_PERMITS = 32, 4096
_PAUSES_BEFORE_RETRY = (0.1, 0.4, 1.5)
_PARTLY_READ = (
    "Pulsar does not show which messages of an unfinished batch a consumer has acknowledged, so "
    "each such batch counts as wholly unread. A reset or an undo forgets those acknowledgements."
)


class _MessageId(Struct, rename="camel"):
    ledger_id: int
    entry_id: int


class Log:
    def __init__(self, catalog: Catalog, links: Links, warn: Callable[[str], None]) -> None:
        self._catalog = catalog
        self._links = links
        self._warn = warn

    def offsets_at(self, topic: Topic, moment: datetime) -> dict[PartitionId, int]:
        shards = self._catalog.shards(topic)
        find = partial(self.offset_at, millis=max(to_millis(moment), 0))
        return dict(zip(shards, concurrently(find, shards.values()), strict=True))

    def offset_at(self, shard: Shard, millis: int) -> int:
        if not shard.stored:
            return shard.end
        path = f"{shard.name.path}/messageid/{millis}"
        found = self._catalog.admin.get(path, _MessageId, f"find a time in {shard.name}")
        return shard.settle(positions.after(found.ledger_id, found.entry_id - 1))

    def count(self, topic: Topic, spans: Sequence[Span], exact: bool) -> list[Count]:
        shards = self._catalog.shards(topic, {span.partition for span in spans})
        return [self.tally(shards[s.partition], [(s.start, s.end)], exact) for s in spans]

    def read(self, topic: Topic, spans: Sequence[Span]) -> Generator[Message, None, None]:
        spans = [span for span in spans if span.start < span.end]
        shards = self._catalog.shards(topic, {span.partition for span in spans}) if spans else {}
        for span in spans:
            with closing(self.records(shards[span.partition], [(span.start, span.end)])) as found:
                for record in found:
                    yield record.message

    def records(self, shard: Shard, ranges: Ranges) -> Generator[Record, None, None]:
        ranges = positions.clip(ranges, shard.start, shard.end)
        if not ranges:
            return
        assembler = Assembler()

        def wanted(wholes: Iterator[entries.Whole]) -> Iterator[Record]:
            for whole in wholes:
                if _overlap(ranges, whole.first):
                    for record in entries.records(whole, shard.id):
                        if _holds(ranges, record.message.offset or 0):
                            yield record

        end = ranges[-1][1]
        with closing(self.entries(shard, ranges[0][0], shard.end)) as stream:
            for entry in stream:
                yield from wanted(assembler.add(entry, may_begin=entry.offset < end))
                # The last message's chunks can lie beyond the end.
                if entry.offset + ENTRY_STEP >= end and not assembler.waiting:
                    break
        yield from wanted(assembler.release(hold_bytes=-1))
        if assembler.abandoned:
            self._warn(
                f"{shard.name} has chunked messages that are incomplete or over "
                f"{entries.MAX_MESSAGE_BYTES >> 20} MiB; they were left out."
            )

    def tally(
        self, shard: Shard, ranges: Ranges, exact: bool, begun: Ranges | None = None
    ) -> Count:
        """The messages in all of `ranges`. Past the bounds, an unread entry counts as one.

        A batch in `begun` may be acknowledged in part, which makes the count too high.
        """
        ranges = positions.clip(ranges, shard.start, shard.end)
        if not ranges:
            return Count(0)
        start, end = ranges[0][0], ranges[-1][1]
        total = seen = size = 0
        irregular = too_high = False
        begun = positions.within(begun or [], ranges)
        with closing(self.entries(shard, start, end)) as stream:
            for entry in stream:
                if not exact and (seen >= COUNTED_ENTRIES or size >= COUNTED_BYTES):
                    # Chunks, markers and aborted writes are entries, yet not messages.
                    irregular |= seen != shard.entry_count(start, entry.offset)
                    rest = positions.clip(ranges, entry.offset, end)
                    total += sum(shard.entry_count(low, high) for low, high in rest)
                    return Count(total, "unknown" if irregular or too_high else "lower-bound")
                total += _overlap(ranges, entry)
                seen += 1
                size += len(entry.payload)
                irregular |= entry.is_chunk
                if not too_high and entry.messages > 1 and _overlap(begun, entry):
                    too_high = True
                    self._warn(_PARTLY_READ)
        count = Count(total, "lower-bound" if self.stable_end(shard) < end else "exact")
        return at_most(count) if too_high else count

    def may_hide_acknowledgements(self, shard: Shard, begun: Ranges, exact: bool) -> bool:
        """Whether `begun` holds a batch, or more than could be read to find out."""
        return self.tally(shard, begun, exact, begun).accuracy != "exact"

    def first_entry(self, shard: Shard, start: int) -> Entry | None:
        with closing(self.entries(shard, start, shard.end)) as stream:
            return next(stream, None)

    def entry_boundary(self, shard: Shard, offset: int) -> int:
        """The same place as the start of an entry or, if it splits a batch, that batch's start."""
        offset = shard.settle(offset)
        start = positions.entry_start(offset)
        if offset == start:
            return start
        entry = self.first_entry(shard, start)
        splits = entry is not None and entry.offset == start and offset < start + entry.messages
        return start if splits else shard.settle(start + ENTRY_STEP)

    def published_at(self, shard: Shard, offset: int) -> datetime | None:
        entry = self.first_entry(shard, offset)
        return from_millis(entry.published) if entry else None

    def stable_end(self, shard: Shard) -> int:
        """Where readers stop: before the end while a transaction is open."""
        if shard.stats.ongoing_txn_count <= 0:
            return shard.end
        with self._links.to_owner(str(shard.name)) as link:
            last = _subscribe(link, shard.name, shard.end)
            _unsubscribe(link, shard.name)
        return shard.settle(last + ENTRY_STEP if last >= 0 else 0)

    def entries(self, shard: Shard, start: int, end: int) -> Generator[Entry, None, None]:
        """Resumes if the topic moves, or the broker hangs up on a reader that dawdled."""
        start = shard.settle(positions.entry_start(start))
        pauses = list(_PAUSES_BEFORE_RETRY)
        while start < min(end, shard.end):
            try:
                with closing(self._stream(shard.name, start, end)) as stream:
                    for entry in stream:
                        yield entry
                        start = entry.offset + ENTRY_STEP
                        pauses = list(_PAUSES_BEFORE_RETRY)
                return
            except HangUpError:
                if not pauses:
                    raise
                time.sleep(pauses.pop(0))

    def _stream(self, name: TopicName, start: int, end: int) -> Generator[Entry, None, None]:
        with self._links.to_owner(str(name)) as link:
            last = _subscribe(link, name, start)
            window, permits, offset = _FIRST_PERMITS, 0, start - ENTRY_STEP
            # Waiting for anything past `last` would never end.
            while offset < last and offset + ENTRY_STEP < end:
                if permits <= window // 2:
                    link.send([commands.flow(window - permits)])
                    permits, window = window, min(window * 2, _MOST_PERMITS)
                entry = Entry(*commands.delivered(link.expect(Kind.MESSAGE, f"read {name}")))
                permits -= max(entry.messages, 1)
                if offset < entry.offset < end:
                    try:
                        yield entry
                    except GeneratorExit:
                        break
                offset = max(offset, entry.offset)
            _unsubscribe(link, name)


def at_most(count: Count) -> Count:
    return Count.total([count, Count(0, "upper-bound")])


def at_least(count: Count) -> Count:
    return Count.total([count, Count(0, "lower-bound")])


def _subscribe(link: Link, name: TopicName, start: int) -> int:
    """Returns the offset of the last entry that a reader can get; negative if there is none."""
    reader = f"mqgov-reader-{uuid.uuid4().hex[:12]}"
    link.call(partial(commands.subscribe, str(name), reader, start), Kind.SUCCESS, f"read {name}")
    reply = link.call(commands.last_message_id, Kind.GET_LAST_MESSAGE_ID_RESPONSE, f"read {name}")
    return commands.message_offset(reply.nested(1))


def _unsubscribe(link: Link, name: TopicName) -> None:
    """Waits for the broker, since a reader that lingers would block a deletion."""
    link.call(commands.close_consumer, Kind.SUCCESS, f"stop reading {name}")


def _holds(ranges: Ranges, offset: int) -> bool:
    at = bisect.bisect_right(ranges, offset, key=lambda pair: pair[1])
    return at < len(ranges) and ranges[at][0] <= offset


def _overlap(ranges: Ranges, entry: Entry) -> int:
    """How many of the entry's messages lie in `ranges`."""
    start, end = entry.offset, entry.offset + entry.messages
    at = bisect.bisect_right(ranges, start, key=lambda pair: pair[1])
    total = 0
    while at < len(ranges) and ranges[at][0] < end:
        total += min(end, ranges[at][1]) - max(start, ranges[at][0])
        at += 1
    return total

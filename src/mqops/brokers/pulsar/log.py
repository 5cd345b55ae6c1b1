"""A topic as a log: its messages, their counts, and the offsets of times."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from datetime import datetime
from functools import partial

from msgspec import Struct

from mqops.brokers.model import Count, Message, Partition, PartitionId, Span, Topic
from mqops.brokers.pulsar import entries, positions
from mqops.brokers.pulsar.catalog import Catalog, concurrently
from mqops.brokers.pulsar.counting import Counter
from mqops.brokers.pulsar.entries import Assembler, Record
from mqops.brokers.pulsar.partitions import Shard
from mqops.brokers.pulsar.positions import ENTRY_STEP, Ranges
from mqops.brokers.pulsar.reader import Reader, UnreadableError
from mqops.brokers.pulsar.schemas import Schemas
from mqops.support.times import to_millis


class _MessageId(Struct, rename="camel"):
    ledger_id: int
    entry_id: int


class Log:
    """Reads and counts a topic's messages by offset."""

    def __init__(
        self,
        catalog: Catalog,
        reader: Reader,
        counter: Counter,
        schemas: Schemas,
        warn: Callable[[str], None],
    ) -> None:
        self._catalog = catalog
        self._reader = reader
        self._counter = counter
        self._schemas = schemas
        self._warn = warn

    def partition(self, shard: Shard) -> Partition:
        ends = shard.end, self._reader.stable_end(shard)
        return Partition(shard.id, self._first_offset(shard), *ends, shard.stats.owner_broker)

    def _first_offset(self, shard: Shard) -> int:
        if not shard.compacted_entries:
            return shard.start
        try:
            first = self._reader.first_entry(shard, 0, self._counter.deadline(shard, 1, False))
        except UnreadableError:
            return 0
        return min(first.offset, shard.start) if first else shard.start

    def offsets_at(self, topic: Topic, moment: datetime) -> dict[PartitionId, int]:
        shards, millis = self._catalog.shards(topic), max(to_millis(moment), 0)
        return concurrently(lambda index: self._any_offset_at(shards[index], millis), shards)

    def _any_offset_at(self, shard: Shard, millis: int) -> int:
        offset = self.offset_at(shard, millis)
        if offset > shard.start:
            return offset
        with closing(self._reader.entries(shard, 0, shard.start)) as compacted:
            return next((each.offset for each in compacted if each.published >= millis), offset)

    def offset_at(self, shard: Shard, millis: int) -> int:
        """The first offset at or after a time, leaving out the compacted ledger."""
        if not shard.stored:
            return shard.end
        path = f"{shard.name.path}/messageid/{millis}"
        found = self._catalog.admin.get(path, _MessageId, f"find a time in {shard.name}")
        return shard.settle(positions.after(found.ledger_id, found.entry_id - 1))

    def count(self, topic: Topic, spans: Sequence[Span], exact: bool) -> list[Count]:
        shards = self._catalog.shards(topic, {span.partition for span in spans})
        return [self._counter.tally(shards[s.partition], [(s.start, s.end)], exact) for s in spans]

    def read(self, topic: Topic, spans: Sequence[Span]) -> Generator[Message, None, None]:
        spans = [span for span in spans if span.start < span.end]
        shards = self._catalog.shards(topic, {span.partition for span in spans}) if spans else {}
        for span in spans:
            with closing(self.records(shards[span.partition], [(span.start, span.end)])) as found:
                for record in found:
                    yield record.message

    def records(self, shard: Shard, ranges: Ranges) -> Generator[Record, None, None]:
        ranges = shard.clip(ranges)
        if not ranges:
            return
        assembler, digest_of = Assembler(), partial(self._schemas.digest, shard.name)

        def wanted(wholes: Iterator[entries.Whole]) -> Iterator[Record]:
            for whole in wholes:
                first = whole.first
                if positions.overlap(ranges, first.offset, first.offset + first.size):
                    for record in entries.records(whole, shard.id, digest_of):
                        if positions.holds(ranges, record.message.offset or 0):
                            yield record

        end = ranges[-1][1]
        with closing(self._reader.entries(shard, ranges[0][0], shard.end)) as stream:
            for entry in stream:
                yield from wanted(assembler.add(entry, may_begin=entry.offset < end))
                # The last message's chunks can lie beyond the end.
                if entry.offset + ENTRY_STEP >= end and not assembler.waiting:
                    break
        yield from wanted(assembler.release(hold_bytes=-1))
        if assembler.abandoned:
            self._warn(f"{shard.name} has chunks that no producer made into a whole message.")

    def entry_boundary(self, shard: Shard, offset: int) -> int:
        """The offset as the start of an entry; inside a batch, that batch's start."""
        offset = shard.settle(offset)
        start = positions.entry_start(offset)
        if offset == start:
            return start
        entry = self._reader.first_entry(shard, start)
        splits = entry is not None and entry.offset == start and offset < start + entry.size
        return start if splits else shard.settle(start + ENTRY_STEP)

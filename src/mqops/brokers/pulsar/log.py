"""A topic as a log: its messages, their counts, and the offsets of times."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime
from functools import partial

from msgspec import Struct

from mqops.brokers.model import Count, Message, Partition, PartitionId, Span, Topic
from mqops.brokers.pulsar import entries, positions
from mqops.brokers.pulsar.catalog import TopicCatalog, concurrently
from mqops.brokers.pulsar.counting import MessageCounter
from mqops.brokers.pulsar.entries import ChunkAssembler, EntryMessage
from mqops.brokers.pulsar.partitions import PartitionStats
from mqops.brokers.pulsar.positions import ENTRY_STEP, Ranges
from mqops.brokers.pulsar.reader import EntryReader, UnreadableError
from mqops.brokers.pulsar.schemas import PulsarSchemas
from mqops.support.times import to_millis


class _MessageId(Struct, rename="camel"):
    ledger_id: int
    entry_id: int


@dataclass
class PulsarLog:
    _catalog: TopicCatalog
    _reader: EntryReader
    _counter: MessageCounter
    _schemas: PulsarSchemas
    _warn: Callable[[str], None]

    def describe(self, state: PartitionStats) -> Partition:
        ends = state.end, self._reader.stable_end(state)
        return Partition(state.id, self._first_offset(state), *ends, state.stats.owner_broker)

    def _first_offset(self, state: PartitionStats) -> int:
        if not state.compacted_entries:
            return state.start
        try:
            first = self._reader.first_entry(state, 0, self._counter.deadline(state, 1, False))
        except UnreadableError:
            return 0
        return min(first.offset, state.start) if first else state.start

    def offsets_at(self, topic: Topic, moment: datetime) -> dict[PartitionId, int]:
        states, millis = self._catalog.partitions(topic), max(to_millis(moment), 0)
        return concurrently(lambda index: self._any_offset_at(states[index], millis), states)

    def _any_offset_at(self, state: PartitionStats, millis: int) -> int:
        offset = self.offset_at(state, millis)
        if offset > state.start:
            return offset
        with closing(self._reader.entries(state, 0, state.start)) as compacted:
            return next((each.offset for each in compacted if each.published >= millis), offset)

    def offset_at(self, state: PartitionStats, millis: int) -> int:
        """The first offset at or after a time, leaving out the compacted ledger."""
        if not state.stored:
            return state.end
        path = f"{state.name.path}/messageid/{millis}"
        found = self._catalog.admin.get(path, _MessageId, f"find a time in {state.name}")
        return state.next_stored(positions.after(found.ledger_id, found.entry_id - 1))

    def count(self, topic: Topic, spans: Sequence[Span], exact: bool) -> list[Count]:
        states = self._catalog.partitions(topic, {span.partition for span in spans})
        return [self._counter.count(states[s.partition], [(s.start, s.end)], exact) for s in spans]

    def read(self, topic: Topic, spans: Sequence[Span]) -> Generator[Message, None, None]:
        spans = [span for span in spans if span.start < span.end]
        wanted = {span.partition for span in spans}
        states = self._catalog.partitions(topic, wanted) if wanted else {}
        for span in spans:
            with closing(self.records(states[span.partition], [(span.start, span.end)])) as found:
                for record in found:
                    yield record.message

    def records(self, state: PartitionStats, ranges: Ranges) -> Generator[EntryMessage, None, None]:
        ranges = state.clip(ranges)
        if not ranges:
            return
        assembler, digest_of = ChunkAssembler(), partial(self._schemas.digest, state.name)

        def wanted(joined_entries: Iterator[entries.JoinedEntry]) -> Iterator[EntryMessage]:
            for joined in joined_entries:
                first = joined.first
                if positions.overlap(ranges, first.offset, first.offset + first.size):
                    for record in entries.records(joined, state.id, digest_of):
                        if positions.holds(ranges, record.message.offset or 0):
                            yield record

        end = ranges[-1][1]
        with closing(self._reader.entries(state, ranges[0][0], state.end)) as stream:
            for entry in stream:
                yield from wanted(assembler.add(entry, may_begin=entry.offset < end))
                # The last message's chunks can lie beyond the end.
                if entry.offset + ENTRY_STEP >= end and not assembler.waiting:
                    break
        yield from wanted(assembler.release(hold_bytes=-1))
        if assembler.abandoned:
            self._warn(f"{state.name} has chunks that no producer made into a whole message.")

    def entry_boundary(self, state: PartitionStats, offset: int) -> int:
        """The offset as the start of an entry; inside a batch, that batch's start."""
        offset = state.next_stored(offset)
        start = positions.entry_start(offset)
        if offset == start:
            return start
        entry = self._reader.first_entry(state, start)
        splits = entry is not None and entry.offset == start and offset < start + entry.size
        return start if splits else state.next_stored(start + ENTRY_STEP)

"""Dead-letter topics.

One message cannot be removed from a topic, so a durable subscription of ours marks the letters that
were moved or purged, and only after their copies are stored. A cursor marks whole entries: the
moved letters of a batch that is not finished are listed in a property of that subscription.
"""

import itertools
import re
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, suppress
from functools import partial

from msgspec.structs import replace

from mqops.brokers.capabilities import Redrive
from mqops.brokers.model import (
    Advice,
    Count,
    Cut,
    DeadLetter,
    Dlq,
    DlqListing,
    PartitionId,
    Purged,
    PurgePreview,
    Topic,
)
from mqops.brokers.pulsar import positions
from mqops.brokers.pulsar.catalog import Catalog
from mqops.brokers.pulsar.config import Configurer
from mqops.brokers.pulsar.cursors import Cursors, acknowledge
from mqops.brokers.pulsar.entries import Record
from mqops.brokers.pulsar.link import Link
from mqops.brokers.pulsar.log import Log
from mqops.brokers.pulsar.names import TopicName
from mqops.brokers.pulsar.positions import Ranges
from mqops.brokers.pulsar.producer import Producer, obstacles
from mqops.brokers.pulsar.purge import Purger
from mqops.brokers.pulsar.schemas import Schemas
from mqops.brokers.pulsar.shards import Shard
from mqops.brokers.pulsar.topics import Topics
from mqops.brokers.steps import in_batches, reading_back, run_steps
from mqops.support.errors import MqopsError

CURSOR = "mqgov-redrive"
_MOVED_PROPERTY = "mqgov.moved.v1"
_SUFFIX = "-DLQ"
# Left on a copy, these would send it straight back at its first failure.
_BOOKKEEPING = {
    "REAL_TOPIC",
    "REAL_SUBSCRIPTION",
    "ORIGIN_MESSAGE_ID",
    "ORIGIN_MESSAGE_IDY_TIME",
    "RECONSUMETIMES",
    "DELAY_TIME",
}


def _moved_in_batches(shard: Shard) -> set[int]:
    subscription = shard.stats.groups.get(CURSOR)
    text = subscription.subscription_properties.get(_MOVED_PROPERTY, "") if subscription else ""
    found = re.findall(r"([0-9]{1,19}):([0-9]{1,13})(?::([0-9]{1,8}))?", text)
    return {positions.pack(*(int(part or 0) for part in parts)) for parts in found}


def _pending(shard: Shard) -> Ranges:
    if shard.position(CURSOR) is None:
        return positions.merge([(shard.start, shard.end)])
    moved = positions.merge((offset, offset + 1) for offset in _moved_in_batches(shard))
    return positions.without(shard.unread(CURSOR), moved)


def _source_and_group(dlq: TopicName, topics: set[str]) -> tuple[str | None, str | None]:
    """Both may hold hyphens, so the source is the longest start of the name that is a topic."""
    stem = dlq.local.removesuffix(_SUFFIX)
    for at in reversed([at for at, letter in enumerate(stem) if letter == "-"]):
        source = TopicName(dlq.namespace, stem[:at]).base.local
        if source in topics:
            return source, stem[at + 1 :]
    return None, None


class DeadLetters:
    selective = True

    def __init__(
        self,
        catalog: Catalog,
        topics: Topics,
        log: Log,
        cursors: Cursors,
        producer: Producer,
        purger: Purger,
        schemas: Schemas,
        config: Configurer,
        warn: Callable[[str], None],
    ) -> None:
        self._catalog = catalog
        self._topics = topics
        self._log = log
        self._cursors = cursors
        self._producer = producer
        self._purger = purger
        self._schemas = schemas
        self._config = config
        self._warn = warn

    def list_dlqs(self) -> list[DlqListing]:
        names = self._catalog.names()
        known = {name.local for name in names}
        return [
            DlqListing(
                name.local,
                "{topic}-{subscription}-DLQ",
                Count.total(self._counts(name.local, exact=False).values()),
                *_source_and_group(name, known),
            )
            for name in names
            if name.local.endswith(_SUFFIX)
        ]

    def resolve_dlq(self, name: str, source: str | None, group: str | None) -> Dlq:
        if source and group:
            named, name = name, f"{source}-{group}{_SUFFIX}"
            if self._catalog.name(named) != self._catalog.name(name):
                self._warn(f"--topic and --group choose {name}, so {named} is not used.")
        elif source or group:
            self._warn(f"The DLQ is all of {name}; --topic or --group alone narrows nothing.")
        recognized = self._catalog.name(name).base.local.endswith(_SUFFIX)
        return Dlq(self._topics.describe_topic(name), recognized=recognized)

    def count_dead_letters(self, dlq: Dlq, exact: bool) -> dict[PartitionId, Count]:
        return self._counts(dlq.topic.name, exact)

    def _counts(self, name: str, exact: bool) -> dict[PartitionId, Count]:
        shards = self._catalog.shards(name).values()
        return {shard.id: self._log.tally(shard, _pending(shard), exact) for shard in shards}

    def dead_letters(self, dlq: Dlq, limit: int) -> Generator[DeadLetter, None, None]:
        for shard in self._catalog.shards(dlq.topic).values():
            with closing(self._log.records(shard, _pending(shard))) as records:
                for record in itertools.islice(records, limit):
                    limit -= 1
                    yield self._letter(record)

    def _letter(self, record: Record) -> DeadLetter:
        origin = None
        if real_topic := dict(record.message.headers).get("REAL_TOPIC"):
            with suppress(MqopsError, UnicodeDecodeError):
                name = self._catalog.name(real_topic.decode())
                origin = self._catalog.namespace.shorten(name.base)
        return DeadLetter(record.message, origin)

    def check_redrive(self, dlq: Dlq, targets: Sequence[Topic]) -> Advice:
        warnings = [
            f"The subscription {CURSOR} on {dlq.topic.name} marks what was moved. The letters stay "
            "stored until Pulsar deletes their ledger.",
            "The copies lose Pulsar's retry properties, such as REAL_TOPIC and RECONSUMETIMES.",
        ]
        blockers: list[str] = []
        for target in targets:
            shards = self._catalog.shards(target).values()
            blockers += obstacles(target.name, shards)
            groups = sorted({group for shard in shards for group in shard.stats.groups})
            if len(groups) > 1:
                warnings.append(
                    f"Every subscription of {target.name} gets the copies: {', '.join(groups)}."
                )
            if all(shard.stats.groups for shard in shards):
                continue
            bare = f"a partition of {target.name}" if groups else target.name
            if self._config.keeps_acknowledged(self._catalog.name(target)) is False:
                blockers.append(
                    f"Pulsar would drop the copies, since {bare} has neither a subscription nor "
                    "retention; create one with `mqgov group create` first."
                )
            else:
                warnings.append(f"Only retention keeps the copies: {bare} has no subscription.")
        return Advice(tuple(blockers), tuple(warnings))

    def redrive(self, dlq: Dlq, job: Redrive) -> Generator[DeadLetter, None, None]:
        left = job.limit
        for shard in self._catalog.shards(dlq.topic).values():
            spans = [(s.start, s.end) for s in job.spans or () if s.partition == shard.id]
            planned = positions.merge(spans if job.spans is not None else [(0, shard.end)])
            if left <= 0 or not positions.within(_pending(shard), planned):
                continue
            self._ensure_cursor(shard)
            # Being its only consumer keeps a second redrive out.
            with self._cursors.attached(shard, CURSOR) as link:
                for letter in self._redrive_shard(link, shard, planned, job, left):
                    left -= 1
                    yield letter

    def _ensure_cursor(self, shard: Shard) -> None:
        if shard.position(CURSOR) is None:
            self._cursors.create(shard, CURSOR, shard.start)

    def _redrive_shard(
        self, link: Link, stale: Shard, planned: Ranges, job: Redrive, limit: int
    ) -> Iterator[DeadLetter]:
        shard = self._catalog.refreshed(stale)
        moved = _moved_in_batches(shard)
        ranges = positions.within(_pending(shard), planned)
        with closing(self._log.records(shard, ranges)) as records:
            routed = ((record, job.target_of(self._letter(record))) for record in records)
            chosen = itertools.islice(((r, to) for r, to in routed if to is not None), limit)
            for batch in in_batches(chosen, job.batch, lambda pair: pair[0].message):
                for _, run in itertools.groupby(batch, lambda pair: pair[1].name):
                    pairs = list(run)
                    target = pairs[0][1]
                    self._producer.send(target, [self._copy(r, shard, target) for r, _ in pairs])
                    self._mark(link, shard, [record for record, _ in pairs], moved)
                    yield from (self._letter(record) for record, _ in pairs)

    def _copy(self, record: Record, source: Shard, target: Topic) -> Record:
        message = record.message
        version = message.schema_id
        if version is not None:
            version = self._schemas.same_version(source.name, version, self._catalog.name(target))
        headers = tuple(pair for pair in message.headers if pair[0] not in _BOOKKEEPING)
        copy = replace(message, headers=headers, partition=None, schema_id=version)
        return replace(record, message=copy)

    def _mark(self, link: Link, shard: Shard, records: list[Record], moved: set[int]) -> None:
        before = set(moved)
        finished: list[int] = []
        for record in records:
            first = record.entries[0]
            moved.add(record.message.offset or 0)
            batch = range(first, first + record.batch_size)
            if all(offset in moved for offset in reversed(batch)):
                moved.difference_update(batch)
                finished += record.entries
        acknowledge(link, finished, f"mark letters of {shard.name} as moved")
        if moved != before:
            listed = {_MOVED_PROPERTY: " ".join(map(positions.show, sorted(moved)))}
            self._cursors.set_properties(shard, CURSOR, listed if moved else {})

    def preview_dlq_purge(self, dlq: Dlq, exact: bool) -> PurgePreview:
        cuts, advice = [], self._purger.preview_purge(dlq.topic, None, False).advice
        for shard in self._catalog.shards(dlq.topic).values():
            pending = _pending(shard)
            start = pending[0][0] if pending else shard.end
            cuts.append(Cut(shard.id, start, shard.end, self._log.tally(shard, pending, exact)))
            advice += Advice(warnings=tuple(self._other_losses(shard, exact)))
        return PurgePreview(tuple(cuts), advice)

    def _other_losses(self, shard: Shard, exact: bool) -> Iterator[str]:
        """A purge moves every subscription, also past the letters that are no longer pending."""
        for group in sorted(set(shard.stats.groups) - {CURSOR}):
            moved = positions.without(shard.unread(group), _pending(shard))
            count = self._log.tally(shard, moved, exact, shard.maybe_begun(group))
            if count.value:
                yield (
                    f"Beyond this count, {group} loses letters of {shard.name.local} that were "
                    f"redriven and that it has not read: {count.value:,} ({count.accuracy})."
                )

    def purge_dlq(self, dlq: Dlq, cuts: Sequence[Cut]) -> Purged:
        shards = self._catalog.shards(dlq.topic)
        removed, stored = [], []

        def purge_one(cut: Cut) -> None:
            shard, end, exact = shards[cut.partition], cut.end or 0, cut.count.accuracy == "exact"
            count = self._log.tally(shard, positions.clip(_pending(shard), 0, end), exact)
            if count.value:
                self._ensure_cursor(shard)
            after = self._purger.clear(self._catalog.refreshed(shard), end)
            removed.append(count)
            with reading_back("what is left"):
                stored.append(self._log.tally(after, [(after.start, end)], exact))

        steps = {f"partition {cut.partition}": partial(purge_one, cut) for cut in cuts}
        run_steps(f"purge {dlq.topic.name}", steps)
        return Purged(Count.total(removed), Count.total(stored))

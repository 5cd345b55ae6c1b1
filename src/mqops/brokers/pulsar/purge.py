"""Purges by moving every subscription past the cut, then lets Pulsar delete what it can.

Pulsar deletes only whole, closed ledgers that retention does not keep. So a purge takes a message
if it leaves some backlog or its ledger goes, and the result says what is still stored.
"""

from collections.abc import Callable, Sequence
from functools import partial

from mqops.brokers.model import Advice, Count, Cut, Purged, PurgePreview, Span, Topic
from mqops.brokers.pulsar import positions
from mqops.brokers.pulsar.catalog import Catalog
from mqops.brokers.pulsar.counting import Counter, at_most
from mqops.brokers.pulsar.cursors import Cursors
from mqops.brokers.pulsar.log import Log
from mqops.brokers.pulsar.partitions import Shard
from mqops.brokers.pulsar.policies import Policies
from mqops.brokers.pulsar.positions import Ranges
from mqops.brokers.steps import reading_back, run_steps
from mqops.support.errors import AuthError, BackendError, NotFoundError

_UNLOADS = (
    "To free the open ledger, the topic is unloaded once: its clients reconnect by themselves."
)
_STAYS = (
    "Pulsar deletes only whole ledgers that retention does not keep. The other messages leave "
    "every subscription's backlog, but stay stored, and a reader or a reset still reaches them."
)
_REPLICATED = "A replicated subscription also skips these messages on its other clusters."
_INSIDE_BATCH = "A purge ends between entries, so the batch that the position lies in stays."


def _begun_by_all(shard: Shard, end: int) -> Ranges:
    """The backlog that no subscription is sure to have wholly unread."""
    untouched = positions.merge(
        pair
        for group in shard.stats.groups
        for pair in positions.without(shard.unread(group), shard.maybe_begun(group))
    )
    return positions.without(shard.backlog(end), untouched)


def _ledgers_before(shard: Shard, end: int) -> Ranges:
    """The ledgers that can go. The last stays under a producer, or if no new one can follow."""
    ledgers = [(low, high) for low, high in shard.stored if high <= end]
    kept_open = shard.stats.publishers or shard.terminated
    return ledgers[:-1] if kept_open and _ends_open(shard, ledgers) else ledgers


def _ends_open(shard: Shard, ledgers: Ranges) -> bool:
    last = [positions.unpack(low)[0] for low, _ in ledgers[-1:]]
    return bool(last) and last == [shard.internal.ledgers[-1].ledger_id]


def _is_held(shard: Shard) -> bool:
    """Whether replication, compaction or deduplication has a cursor, which no purge moves."""
    return any(
        name not in shard.stats.groups and (own is None or own.is_durable)
        for name in shard.cursors
        for own in [shard.stats.subscriptions.get(name)]
    )


class Purger:
    """Previews and runs the purge of a topic."""

    def __init__(
        self,
        catalog: Catalog,
        log: Log,
        cursors: Cursors,
        counter: Counter,
        policies: Policies,
        warn: Callable[[str], None],
    ) -> None:
        self._catalog = catalog
        self._log = log
        self._cursors = cursors
        self._counter = counter
        self._policies = policies
        self._warn = warn

    def preview_purge(
        self, topic: Topic, spans: Sequence[Span] | None, exact: bool
    ) -> PurgePreview:
        shards = self._catalog.shards(topic)
        ends = {span.partition: span.end for span in spans or ()}
        retained = self._policies.keeps_acknowledged(self._catalog.name(topic))
        cuts, advice = [], Advice()
        for shard in shards.values():
            if spans is not None and shard.id not in ends:
                continue
            asked = ends.get(shard.id, shard.end)
            end = self._log.entry_boundary(shard, asked)
            if end < shard.settle(asked):
                advice += Advice(warnings=(_INSIDE_BATCH,))
            cut, notes = self._cut(shard, end, retained, exact)
            cuts.append(cut)
            advice += notes
        return PurgePreview(tuple(cuts), advice)

    def _cut(
        self, shard: Shard, end: int, retained: bool | None, exact: bool
    ) -> tuple[Cut, Advice]:
        backlog = shard.backlog(end)
        freed = [] if retained else _ledgers_before(shard, end)
        in_doubt = retained is None or _is_held(shard)
        begun = positions.without(_begun_by_all(shard, end), [] if in_doubt else freed)
        count = self._counter.tally(shard, positions.merge(backlog + freed), exact, begun)
        if in_doubt and positions.without(freed, backlog):
            count = at_most(count)
        warnings = []
        if _ends_open(shard, freed):
            warnings.append(_UNLOADS)
        if positions.clip(shard.stored, 0, end) != ([] if in_doubt else freed):
            warnings.append(_STAYS)
        if shard.compacted_entries:
            warnings.append(
                f"Pulsar cannot purge what compaction keeps of {shard.name.local}: each key's last "
                "message stays until its key is deleted, or the topic."
            )
        if any(each.is_replicated for each in shard.stats.groups.values()):
            warnings.append(_REPLICATED)
        return Cut(shard.id, shard.start, end, count), Advice(warnings=tuple(warnings))

    def purge(self, topic: Topic, cuts: Sequence[Cut]) -> Purged:
        shards = self._catalog.shards(topic, {cut.partition for cut in cuts})
        results: list[tuple[Count, Count]] = []

        def purge_one(cut: Cut) -> None:
            shard, end = shards[cut.partition], cut.end or 0
            exact = cut.count.accuracy in ("exact", "upper-bound")
            stored = self._counter.tally(shard, [(0, end)], exact)
            backlog = shard.backlog(end)
            after = self.clear(shard, end)
            left = [(0, end)]
            with reading_back("what is left"):
                untouched = self._counter.tally(after, positions.without(left, backlog), exact)
                removed = _less(stored, untouched)
                begun = positions.within(_begun_by_all(shard, end), positions.merge(left))
                if self._counter.may_hide_acknowledgements(after, begun, exact):
                    removed = at_most(removed)
                results.append((removed, self._counter.tally(after, left, exact)))

        steps = {f"partition {cut.partition}": partial(purge_one, cut) for cut in cuts}
        run_steps(f"purge {topic.name}", steps)
        return Purged(Count.total(r[0] for r in results), Count.total(r[1] for r in results))

    def clear(self, shard: Shard, end: int) -> Shard:
        """Moves every subscription to `end`, frees what it can, and returns the new state."""
        steps = {
            f"{group} on {shard.name.local}": partial(self._cursors.skip, shard, group, end)
            for group in shard.stats.groups
            if shard.entry_count(shard.position(group) or 0, end)
        }
        run_steps(f"clear the backlogs of {shard.name}", steps)
        with reading_back("the cleared backlogs"):
            if not self._policies.keeps_acknowledged(shard.name):
                try:
                    self._free(self._catalog.refreshed(shard), end)
                except (AuthError, BackendError, NotFoundError) as error:
                    self._warn(f"The backlogs are cleared, but no storage was freed: {error}")
            return self._catalog.refreshed(shard)

    def _free(self, shard: Shard, end: int) -> None:
        admin, name = self._catalog.admin, shard.name
        ledgers = _ledgers_before(shard, end)
        if not ledgers:
            return
        if _ends_open(shard, ledgers):
            admin.change("PUT", f"{name.path}/unload", f"unload {name}")
            # Loading it again opens a new ledger.
            self._catalog.stats(name)
        admin.change("POST", f"{name.path}/trim", f"trim {name}")


def _less(whole: Count, part: Count) -> Count:
    if part == Count(0):
        return whole
    certain = whole.accuracy == part.accuracy == "exact"
    return Count(max((whole.value or 0) - (part.value or 0), 0), "exact" if certain else "unknown")

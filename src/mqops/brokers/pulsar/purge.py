"""Purges by moving every subscription past the cut, then lets Pulsar delete what it can.

Pulsar deletes only whole, closed ledgers that retention does not keep. So a purge takes a message
if it leaves some backlog or its ledger goes, and the result says what is still stored.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from mqops.brokers.model import Count, Preflight, PurgeCounts, PurgePreview, PurgeRange, Span, Topic
from mqops.brokers.pulsar import positions
from mqops.brokers.pulsar.catalog import TopicCatalog
from mqops.brokers.pulsar.counting import MessageCounter, at_most
from mqops.brokers.pulsar.cursors import CursorEditor
from mqops.brokers.pulsar.log import PulsarLog
from mqops.brokers.pulsar.partitions import PartitionStats
from mqops.brokers.pulsar.policies import PolicyReader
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


def _delivered_to_all(state: PartitionStats, end: int) -> positions.Ranges:
    """The backlog that no subscription is sure to have wholly unread."""
    untouched = positions.merge(
        pair
        for group in state.stats.groups
        for pair in positions.without(state.unread(group), state.maybe_delivered(group))
    )
    return positions.without(state.backlog(end), untouched)


def _ledgers_before(state: PartitionStats, end: int) -> positions.Ranges:
    """The ledgers that can go. The last stays under a producer, or if no new one can follow."""
    ledgers = [(low, high) for low, high in state.stored if high <= end]
    kept_open = state.stats.publishers or state.terminated
    return ledgers[:-1] if kept_open and _includes_open_ledger(state, ledgers) else ledgers


def _includes_open_ledger(state: PartitionStats, ledgers: positions.Ranges) -> bool:
    last = [positions.unpack(low)[0] for low, _ in ledgers[-1:]]
    return bool(last) and last == [state.internal.ledgers[-1].ledger_id]


def _is_held(state: PartitionStats) -> bool:
    """Whether replication, compaction or deduplication has a cursor, which no purge moves."""
    return any(
        name not in state.stats.groups and (own is None or own.is_durable)
        for name in state.cursors
        for own in [state.stats.subscriptions.get(name)]
    )


@dataclass
class PulsarPurger:
    _catalog: TopicCatalog
    _log: PulsarLog
    _cursors: CursorEditor
    _counter: MessageCounter
    _policies: PolicyReader
    _warn: Callable[[str], None]

    def preview_purge(
        self, topic: Topic, spans: Sequence[Span] | None, exact: bool
    ) -> PurgePreview:
        states = self._catalog.partitions(topic)
        ends = {span.partition: span.end for span in spans or ()}
        retained = self._policies.keeps_acknowledged(self._catalog.name(topic))
        cuts, preflight = [], Preflight()
        for state in states.values():
            if spans is not None and state.id not in ends:
                continue
            asked = ends.get(state.id, state.end)
            end = self._log.entry_boundary(state, asked)
            if end < state.next_stored(asked):
                preflight += Preflight(warnings=(_INSIDE_BATCH,))
            cut, notes = self._cut(state, end, retained, exact)
            cuts.append(cut)
            preflight += notes
        return PurgePreview(tuple(cuts), preflight)

    def _cut(
        self, state: PartitionStats, end: int, retained: bool | None, exact: bool
    ) -> tuple[PurgeRange, Preflight]:
        backlog = state.backlog(end)
        freed = [] if retained else _ledgers_before(state, end)
        in_doubt = retained is None or _is_held(state)
        delivered = positions.without(_delivered_to_all(state, end), [] if in_doubt else freed)
        count = self._counter.count(state, positions.merge(backlog + freed), exact, delivered)
        if in_doubt and positions.without(freed, backlog):
            count = at_most(count)
        warnings = []
        if _includes_open_ledger(state, freed):
            warnings.append(_UNLOADS)
        if positions.clip(state.stored, 0, end) != ([] if in_doubt else freed):
            warnings.append(_STAYS)
        if state.compacted_entries:
            warnings.append(
                f"Pulsar cannot purge what compaction keeps of {state.name.local}: each key's last "
                "message stays until its key is deleted, or the topic."
            )
        if any(each.is_replicated for each in state.stats.groups.values()):
            warnings.append(_REPLICATED)
        return PurgeRange(state.id, state.start, end, count), Preflight(warnings=tuple(warnings))

    def purge(self, topic: Topic, cuts: Sequence[PurgeRange]) -> PurgeCounts:
        states = self._catalog.partitions(topic, {cut.partition for cut in cuts})
        results: list[tuple[Count, Count]] = []

        def purge_one(cut: PurgeRange) -> None:
            state, end = states[cut.partition], cut.end or 0
            exact = cut.count.accuracy in ("exact", "upper-bound")
            stored = self._counter.count(state, [(0, end)], exact)
            backlog = state.backlog(end)
            after = self.clear(state, end)
            left = [(0, end)]
            with reading_back("what is left"):
                untouched = self._counter.count(after, positions.without(left, backlog), exact)
                removed = _subtract(stored, untouched)
                delivered = positions.within(_delivered_to_all(state, end), positions.merge(left))
                if self._counter.may_hide_acks(after, delivered, exact):
                    removed = at_most(removed)
                results.append((removed, self._counter.count(after, left, exact)))

        steps = {f"partition {cut.partition}": partial(purge_one, cut) for cut in cuts}
        run_steps(f"purge {topic.name}", steps)
        return PurgeCounts(Count.total(r[0] for r in results), Count.total(r[1] for r in results))

    def clear(self, state: PartitionStats, end: int) -> PartitionStats:
        """Moves every subscription to `end`, frees what it can, and returns the new state."""
        steps = {
            f"{group} on {state.name.local}": partial(self._cursors.skip, state, group, end)
            for group in state.stats.groups
            if state.entry_count(state.position(group) or 0, end)
        }
        run_steps(f"clear the backlogs of {state.name}", steps)
        with reading_back("the cleared backlogs"):
            if not self._policies.keeps_acknowledged(state.name):
                try:
                    self._free(self._catalog.refreshed(state), end)
                except (AuthError, BackendError, NotFoundError) as error:
                    self._warn(f"The backlogs are cleared, but no storage was freed: {error}")
            return self._catalog.refreshed(state)

    def _free(self, state: PartitionStats, end: int) -> None:
        admin, name = self._catalog.admin, state.name
        ledgers = _ledgers_before(state, end)
        if not ledgers:
            return
        if _includes_open_ledger(state, ledgers):
            admin.change("PUT", f"{name.path}/unload", f"unload {name}")
            # Loading it again opens a new ledger.
            self._catalog.stats(name)
        admin.change("POST", f"{name.path}/trim", f"trim {name}")


def _subtract(total: Count, part: Count) -> Count:
    if part == Count(0):
        return total
    certain = total.accuracy == part.accuracy == "exact"
    return Count(max((total.value or 0) - (part.value or 0), 0), "exact" if certain else "unknown")

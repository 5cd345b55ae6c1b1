"""Durable subscriptions, as groups.

A cursor is a position plus the entries acknowledged beyond it. A reset forgets those, so they count
as replayed, and they are saved for an undo to acknowledge again.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from mqops.brokers import model
from mqops.brokers.model import Count, Group, PartitionId, Preflight, Seek, Topic
from mqops.brokers.pulsar import positions
from mqops.brokers.pulsar.catalog import TopicCatalog, concurrently
from mqops.brokers.pulsar.counting import MessageCounter, at_least, at_most
from mqops.brokers.pulsar.cursors import CursorEditor, CursorOptions, acknowledge
from mqops.brokers.pulsar.log import PulsarLog
from mqops.brokers.pulsar.names import TopicName
from mqops.brokers.pulsar.partitions import PartitionStats, SubscriptionStats, TopicStats
from mqops.brokers.pulsar.policies import HIDDEN, PolicyReader
from mqops.brokers.steps import run_steps
from mqops.support import errors
from mqops.support.times import from_millis

_T = TypeVar("_T")
# A subscription on one partition.
_PartitionSubscription = tuple[TopicName, SubscriptionStats]
_States = dict[PartitionId, PartitionStats]


def _decode_saved(text: str, shape: type[_T]) -> _T:
    try:
        return msgspec.json.decode(text, type=shape)
    except msgspec.DecodeError as error:
        message = "a saved Pulsar cursor cannot be read"
        raise errors.ValidationError(message, cause=str(error)) from None


def _acknowledged(seek: Seek) -> positions.Ranges:
    return positions.merge(_decode_saved(seek.state, list[tuple[int, int]])) if seek.state else []


@dataclass
class PulsarGroups:
    groups_belong_to_topics = True

    _catalog: TopicCatalog
    _log: PulsarLog
    _cursors: CursorEditor
    _counter: MessageCounter
    _policies: PolicyReader

    def list_groups(self) -> list[Group]:
        by_topic: dict[tuple[str, TopicName], list[_PartitionSubscription]] = {}
        for name, stats in self._stats_of(None):
            for group, subscription in stats.groups.items():
                by_topic.setdefault((group, name.base), []).append((name, subscription))
        return [self._group(group, found) for (group, _), found in by_topic.items()]

    def describe_group(self, name: str, topic: Topic | None) -> Group:
        fetched = self._stats_of(topic)
        found = [(part, stats.groups[name]) for part, stats in fetched if name in stats.groups]
        if not found:
            raise _missing(name, topic.name if topic else f"any topic of {self._catalog.namespace}")
        group = self._group(name, found)
        return replace(group, topics=(topic.name,)) if topic else group

    def groups_of(self, topic: Topic) -> list[str]:
        return sorted({group for _, stats in self._stats_of(topic) for group in stats.groups})

    def _stats_of(self, topic: Topic | None) -> list[tuple[TopicName, TopicStats]]:
        if topic is None:
            names = [n for n in self._catalog.all_partitions() if not n.local.startswith("__")]
        else:
            names = list(self._catalog.layout(self._catalog.name(topic)).values())
        answers = concurrently(self._catalog.stats, names)
        return [(name, stats) for name, stats in answers.items() if stats]

    def _group(self, name: str, found: list[_PartitionSubscription]) -> Group:
        shorten = self._catalog.namespace.shorten
        assignments: dict[tuple[str, str], list[tuple[str, PartitionId]]] = {}
        for part, subscription in found:
            for consumer in subscription.consumers:
                host = (consumer.address or "").lstrip("/").rpartition(":")[0]
                held = assignments.setdefault((consumer.consumer_name or "", host), [])
                held.append((shorten(part.base), part.partition_index or 0))
        members = tuple(
            model.GroupMember(consumer or "unnamed", host or None, tuple(held))
            for (consumer, host), held in assignments.items()
        )
        first = found[0][1]
        definition = CursorOptions(first.is_replicated, first.subscription_properties)
        return Group(
            name,
            state=(first.type or "connected").lower() if members else "empty",
            member_count=len(members),
            members=members,
            topics=tuple(sorted({shorten(part.base) for part, _ in found})),
            definition=msgspec.json.encode(definition).decode(),
            findings=tuple(
                f"Pulsar sends {name} nothing more from {part.local} until its consumers "
                "acknowledge some of what they hold"
                for part, subscription in found
                if subscription.blocked_subscription_on_unacked_msgs
            ),
        )

    def _states(self, group: str, topic: Topic) -> _States:
        states = self._catalog.partitions(topic)
        if all(state.position(group) is None for state in states.values()):
            raise _missing(group, topic.name)
        return states

    def progress(self, group: str, topic: Topic, exact: bool) -> list[model.PartitionProgress]:
        states = self._states(group, topic).values()
        return [self._progress(state, group, exact) for state in states]

    def _progress(self, state: PartitionStats, group: str, exact: bool) -> model.PartitionProgress:
        position = state.position(group)
        if position is None:
            return model.PartitionProgress(Seek(state.id, None), Count.unknown())
        ahead = state.acknowledged_ahead(group)
        delivered = state.maybe_delivered(group)
        summary = self._counter.summarize(state, state.unread(group), exact, delivered)
        lag, subscription = summary.count, state.stats.groups[group]
        delayed = min(max(summary.delayed, subscription.msg_delayed), lag.value or 0)
        if delayed and not self._holds_delayed(state, subscription):
            delayed = 0
        compacted = state.unread_compacted(group)
        if (extra := self._compacted(state, compacted, exact)).value:
            lag, position = Count.total([lag, extra]), compacted[0][0]
        oldest = summary.oldest_due if delayed else summary.oldest
        hidden = bool(delivered) and lag.accuracy != "exact"
        return model.PartitionProgress(
            Seek(state.id, position, state=msgspec.json.encode(ahead).decode() if ahead else None),
            lag,
            oldest_unread=from_millis(oldest) if oldest and lag.value else None,
            restorable="approximate" if state.has_consumers(group) or hidden else "exact",
            delayed=delayed,
        )

    def _compacted(self, state: PartitionStats, ranges: positions.Ranges, exact: bool) -> Count:
        """Counts compacted messages, as an upper bound.

        Only a consumer that asks for the compacted ledger gets them, and Pulsar hides which ones
        ask.
        """
        count = self._counter.count(state, ranges, exact)
        return at_most(count) if count.value else count

    def _holds_delayed(self, state: PartitionStats, subscription: SubscriptionStats) -> bool:
        if subscription.type in ("Exclusive", "Failover"):
            return False
        policy = self._policies.delayed_delivery(state.name)
        return policy is HIDDEN or policy.active

    def preview_reset(
        self, group: str, topic: Topic, seeks: Sequence[Seek], exact: bool
    ) -> model.ResetPreview:
        states = self._states(group, topic)
        moves, preflight = [], Preflight()
        for seek in seeks:
            state = states[seek.partition]
            target, blockers = self._target(state, seek)
            before, delivered = state.unread(group), state.maybe_delivered(group)
            after = positions.gaps(_acknowledged(seek), state.next_stored(target), state.end)
            skipped = self._counter.count(state, positions.without(before, after), exact, delivered)
            replayed = self._counter.count(state, positions.without(after, before), exact)
            kept = positions.within(delivered, after)
            if self._counter.may_hide_acks(state, kept, exact):
                replayed = at_least(replayed)
            old, new = state.unread_compacted(group), positions.merge([(target, state.start)])
            passed = self._compacted(state, positions.without(old, new), exact)
            again = self._compacted(state, positions.without(new, old), exact)
            totals = Count.total([skipped, passed]), Count.total([replayed, again])
            moves.append(model.SeekEffect(state.id, *totals))
            preflight += Preflight(blockers, _reset_warnings(state, group, seek))
        if any(move.skipped.value for move in moves):
            preflight += self._retention_warning(topic)
        return model.ResetPreview(tuple(moves), preflight)

    def _retention_warning(self, topic: Topic) -> Preflight:
        if self._policies.keeps_acknowledged(self._catalog.name(topic)):
            return Preflight()
        warning = (
            "Unless the topic has retention, Pulsar soon deletes what every subscription has "
            "passed, and an undo cannot bring that back."
        )
        return Preflight(warnings=(warning,))

    def _target(self, state: PartitionStats, seek: Seek) -> tuple[int, tuple[str, ...]]:
        """The entry that the cursor goes to, and why not if the offset lies inside a batch."""
        if seek.offset is None:
            return state.end, ()
        if seek.offset < state.start:
            return state.cursor_target(seek.offset), ()
        offset, start = state.next_stored(seek.offset), self._log.entry_boundary(state, seek.offset)
        if start >= offset:
            return start, ()
        following = state.next_stored(start + positions.ENTRY_STEP)
        blocker = (
            f"{positions.show(offset)} lies inside a batch, and a cursor stops only between "
            f"entries: use offset:{positions.show(start)} or offset:{positions.show(following)}."
        )
        return offset, (blocker,)

    def reset(self, group: str, topic: Topic, seeks: Sequence[Seek]) -> None:
        states = self._states(group, topic)
        self._set_cursors(f"reset {group} on {topic.name}", group, states, seeks, CursorOptions())

    def _set_cursors(
        self, doing: str, group: str, states: _States, seeks: Iterable[Seek], options: CursorOptions
    ) -> None:
        steps: dict[str, Callable[[], None]] = {}
        for seek in seeks:
            state = states[seek.partition]
            target, blockers = self._target(state, seek)
            if blockers:
                raise errors.BackendError(f"cannot {doing}", cause=blockers[0])
            label, exists = f"partition {state.id}", state.position(group) is not None
            if seek.offset is None:
                if exists:
                    steps[label] = partial(self._cursors.delete, state, group)
            elif exists:
                steps[label] = partial(self._cursors.move, state, group, target)
            else:
                steps[label] = partial(self._cursors.create, state, group, target, options)
            if (ahead := _acknowledged(seek)) and not state.has_consumers(group):
                steps[f"the acknowledgements in {label}"] = partial(self._ack, state, group, ahead)
        run_steps(doing, steps)

    def _ack(self, state: PartitionStats, group: str, ranges: positions.Ranges) -> None:
        with self._cursors.attached(state, group) as conn:
            acknowledge(conn, state.entries_in(ranges), f"restore the acknowledgements of {group}")

    def check_create_group(self, name: str, topic: Topic | None) -> Preflight:
        _require_topic(topic)
        return Preflight(warnings=("Pulsar keeps every message until this group acknowledges it.",))

    def create_group(
        self, name: str, topic: Topic | None, seeks: Sequence[Seek], definition: str | None
    ) -> None:
        topic = _require_topic(topic)
        states = self._catalog.partitions(topic)
        if any(name in state.stats.subscriptions for state in states.values()):
            raise errors.AlreadyExistsError(f"{topic.name} has a subscription {name} already")
        starts = seeks or [Seek(state.id, state.end) for state in states.values()]
        saved = _decode_saved(definition, CursorOptions) if definition else CursorOptions()
        self._set_cursors(f"create {name} on {topic.name}", name, states, starts, saved)

    def check_delete_group(self, group: Group, topic: Topic | None) -> Preflight:
        names = ", ".join(member.id for member in group.members)
        blockers = (f"{group.name} has consumers connected ({names}); stop them first.",)
        preflight = Preflight(blockers if group.members else ())
        return preflight + self._retention_warning(topic) if topic else preflight

    def delete_group(self, name: str, topic: Topic | None) -> None:
        group = self.describe_group(name, topic)
        # Pulsar would refuse the busy partitions only.
        if blockers := self.check_delete_group(group, None).blockers:
            raise errors.BackendError(f"cannot delete {name}", cause=blockers[0])
        steps = {
            state.name.local: partial(self._cursors.delete, state, name)
            for each in group.topics
            for state in self._catalog.partitions(each).values()
            if state.position(name) is not None
        }
        run_steps(f"delete {name}", steps)


def _reset_warnings(state: PartitionStats, group: str, seek: Seek) -> tuple[str, ...]:
    if not state.has_consumers(group):
        return ()
    moving = (
        f"{group} has consumers connected. Pulsar disconnects them, and they read on from the new "
        "position; until then they keep changing these counts."
    )
    lost = "While they are connected, acknowledgements beyond the position cannot be restored."
    return (moving, lost) if seek.state else (moving,)


def _require_topic(topic: Topic | None) -> Topic:
    if topic is None:
        raise errors.UsageError(
            "a Pulsar subscription belongs to one topic", suggestion="Name it with --topic."
        )
    return topic


def _missing(group: str, where: str) -> errors.NotFoundError:
    return errors.NotFoundError(
        f"there is no subscription {group} on {where}",
        suggestion="See the names with: mqgov group list",
    )

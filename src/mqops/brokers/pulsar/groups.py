"""Durable subscriptions, as groups.

A cursor is a position plus the entries acknowledged beyond it. A reset forgets those, so they count
as replayed, and they are saved for an undo to acknowledge again.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from mqops.brokers.model import (
    Advice,
    Count,
    Group,
    Member,
    Move,
    PartitionId,
    Progress,
    ResetPreview,
    Seek,
    Topic,
)
from mqops.brokers.pulsar import positions
from mqops.brokers.pulsar.catalog import Catalog, concurrently
from mqops.brokers.pulsar.counting import Counter, at_least, at_most
from mqops.brokers.pulsar.cursors import Cursors, acknowledge
from mqops.brokers.pulsar.log import Log
from mqops.brokers.pulsar.names import TopicName
from mqops.brokers.pulsar.partitions import Shard, Stats, Subscription
from mqops.brokers.pulsar.policies import HIDDEN, Policies
from mqops.brokers.pulsar.positions import ENTRY_STEP, Ranges
from mqops.brokers.steps import run_steps
from mqops.support.errors import (
    AlreadyExistsError,
    BackendError,
    NotFoundError,
    UsageError,
    ValidationError,
)
from mqops.support.times import from_millis

_T = TypeVar("_T")
# A subscription on one partition.
_Place = tuple[TopicName, Subscription]


class _Definition(Struct):
    replicated: bool = False
    properties: dict[str, str] = {}


def _saved(text: str, shape: type[_T]) -> _T:
    try:
        return msgspec.json.decode(text, type=shape)
    except msgspec.DecodeError as error:
        raise ValidationError("a saved Pulsar cursor cannot be read", cause=str(error)) from None


def _acknowledged(seek: Seek) -> Ranges:
    return positions.merge(_saved(seek.state, list[tuple[int, int]])) if seek.state else []


class Groups:
    """Describes, resets, creates and deletes subscriptions."""

    groups_belong_to_topics = True

    def __init__(
        self, catalog: Catalog, log: Log, cursors: Cursors, counter: Counter, policies: Policies
    ) -> None:
        self._catalog = catalog
        self._log = log
        self._cursors = cursors
        self._counter = counter
        self._policies = policies

    def list_groups(self) -> list[Group]:
        by_topic: dict[tuple[str, TopicName], list[_Place]] = {}
        for name, stats in self._survey(None):
            for group, subscription in stats.groups.items():
                by_topic.setdefault((group, name.base), []).append((name, subscription))
        return [self._group(group, places) for (group, _), places in by_topic.items()]

    def describe_group(self, name: str, topic: Topic | None) -> Group:
        survey = self._survey(topic)
        places = [(part, stats.groups[name]) for part, stats in survey if name in stats.groups]
        if not places:
            raise _missing(name, topic.name if topic else f"any topic of {self._catalog.namespace}")
        group = self._group(name, places)
        return replace(group, topics=(topic.name,)) if topic else group

    def groups_of(self, topic: Topic) -> list[str]:
        return sorted({group for _, stats in self._survey(topic) for group in stats.groups})

    def _survey(self, topic: Topic | None) -> list[tuple[TopicName, Stats]]:
        if topic is None:
            names = [name for name in self._catalog.loadable() if not name.local.startswith("__")]
        else:
            names = list(self._catalog.layout(self._catalog.name(topic)).values())
        answers = concurrently(self._catalog.stats, names)
        return [(name, stats) for name, stats in answers.items() if stats]

    def _group(self, name: str, places: list[_Place]) -> Group:
        shorten = self._catalog.namespace.shorten
        assignments: dict[tuple[str, str], list[tuple[str, PartitionId]]] = {}
        for part, subscription in places:
            for consumer in subscription.consumers:
                host = (consumer.address or "").lstrip("/").rpartition(":")[0]
                held = assignments.setdefault((consumer.consumer_name or "", host), [])
                held.append((shorten(part.base), part.partition_index or 0))
        members = tuple(
            Member(consumer or "unnamed", host or None, tuple(held))
            for (consumer, host), held in assignments.items()
        )
        first = places[0][1]
        definition = _Definition(first.is_replicated, first.subscription_properties)
        return Group(
            name,
            state=(first.type or "connected").lower() if members else "empty",
            member_count=len(members),
            members=members,
            topics=tuple(sorted({shorten(part.base) for part, _ in places})),
            definition=msgspec.json.encode(definition).decode(),
            findings=tuple(
                f"Pulsar sends {name} nothing more from {part.local} until its consumers "
                "acknowledge some of what they hold"
                for part, subscription in places
                if subscription.blocked_subscription_on_unacked_msgs
            ),
        )

    def _shards(self, group: str, topic: Topic) -> dict[PartitionId, Shard]:
        shards = self._catalog.shards(topic)
        if all(shard.position(group) is None for shard in shards.values()):
            raise _missing(group, topic.name)
        return shards

    def progress(self, group: str, topic: Topic, exact: bool) -> list[Progress]:
        return [
            self._progress(shard, group, exact) for shard in self._shards(group, topic).values()
        ]

    def _progress(self, shard: Shard, group: str, exact: bool) -> Progress:
        position = shard.position(group)
        if position is None:
            return Progress(Seek(shard.id, None), Count.unknown())
        ahead = shard.acknowledged_ahead(group)
        begun = shard.maybe_begun(group)
        survey = self._counter.survey(shard, shard.unread(group), exact, begun)
        lag, subscription = survey.count, shard.stats.groups[group]
        delayed = min(max(survey.delayed, subscription.msg_delayed), lag.value or 0)
        if delayed and not self._holds_delayed(shard, subscription):
            delayed = 0
        compacted = shard.unread_compacted(group)
        if (extra := self._compacted(shard, compacted, exact)).value:
            lag, position = Count.total([lag, extra]), compacted[0][0]
        oldest = survey.oldest_due if delayed else survey.oldest
        hidden = bool(begun) and lag.accuracy != "exact"
        return Progress(
            Seek(shard.id, position, state=msgspec.json.encode(ahead).decode() if ahead else None),
            lag,
            oldest_unread=from_millis(oldest) if oldest and lag.value else None,
            restorable="approximate" if shard.has_consumers(group) or hidden else "exact",
            delayed=delayed,
        )

    def _compacted(self, shard: Shard, ranges: Ranges, exact: bool) -> Count:
        """Counts compacted messages, as an upper bound.

        Only a consumer that asks for the compacted ledger gets them, and Pulsar hides which ones
        ask.
        """
        count = self._counter.tally(shard, ranges, exact)
        return at_most(count) if count.value else count

    def _holds_delayed(self, shard: Shard, subscription: Subscription) -> bool:
        if subscription.type in ("Exclusive", "Failover"):
            return False
        policy = self._policies.delayed_delivery(shard.name)
        return policy is HIDDEN or policy.active

    def preview_reset(
        self, group: str, topic: Topic, seeks: Sequence[Seek], exact: bool
    ) -> ResetPreview:
        shards = self._shards(group, topic)
        moves, advice = [], Advice()
        for seek in seeks:
            shard = shards[seek.partition]
            target, blockers = self._target(shard, seek)
            before, begun = shard.unread(group), shard.maybe_begun(group)
            after = positions.gaps(_acknowledged(seek), shard.settle(target), shard.end)
            skipped = self._counter.tally(shard, positions.without(before, after), exact, begun)
            replayed = self._counter.tally(shard, positions.without(after, before), exact)
            kept = positions.within(begun, after)
            if self._counter.may_hide_acknowledgements(shard, kept, exact):
                replayed = at_least(replayed)
            old, new = shard.unread_compacted(group), positions.merge([(target, shard.start)])
            passed, again = (
                self._compacted(shard, positions.without(*pair), exact)
                for pair in ((old, new), (new, old))
            )
            moves.append(
                Move(shard.id, Count.total([skipped, passed]), Count.total([replayed, again]))
            )
            advice += Advice(blockers, _reset_warnings(shard, group, seek))
        if any(move.skipped.value for move in moves):
            advice += self._retention_warning(topic)
        return ResetPreview(tuple(moves), advice)

    def _retention_warning(self, topic: Topic) -> Advice:
        if self._policies.keeps_acknowledged(self._catalog.name(topic)):
            return Advice()
        warning = (
            "Unless the topic has retention, Pulsar soon deletes what every subscription has "
            "passed, and an undo cannot bring that back."
        )
        return Advice(warnings=(warning,))

    def _target(self, shard: Shard, seek: Seek) -> tuple[int, tuple[str, ...]]:
        """The entry that the cursor goes to, and why not if the offset lies inside a batch."""
        if seek.offset is None:
            return shard.end, ()
        if seek.offset < shard.start:
            return shard.cursor_target(seek.offset), ()
        offset, start = shard.settle(seek.offset), self._log.entry_boundary(shard, seek.offset)
        if start >= offset:
            return start, ()
        following = shard.settle(start + ENTRY_STEP)
        blocker = (
            f"{positions.show(offset)} lies inside a batch, and a cursor stops only between "
            f"entries: use offset:{positions.show(start)} or offset:{positions.show(following)}."
        )
        return offset, (blocker,)

    def reset(self, group: str, topic: Topic, seeks: Sequence[Seek]) -> None:
        shards = self._shards(group, topic)
        self._place_all(f"reset {group} on {topic.name}", group, shards, seeks, _Definition())

    def _place_all(
        self,
        doing: str,
        group: str,
        shards: dict[PartitionId, Shard],
        seeks: Iterable[Seek],
        definition: _Definition,
    ) -> None:
        steps: dict[str, Callable[[], None]] = {}
        for seek in seeks:
            shard = shards[seek.partition]
            target, blockers = self._target(shard, seek)
            if blockers:
                raise BackendError(f"cannot {doing}", cause=blockers[0])
            label, exists = f"partition {shard.id}", shard.position(group) is not None
            if seek.offset is None:
                if exists:
                    steps[label] = partial(self._cursors.delete, shard, group)
            elif exists:
                steps[label] = partial(self._cursors.move, shard, group, target)
            else:
                options = definition.replicated, definition.properties
                steps[label] = partial(self._cursors.create, shard, group, target, *options)
            if (ahead := _acknowledged(seek)) and not shard.has_consumers(group):
                steps[f"the acknowledgements in {label}"] = partial(self._ack, shard, group, ahead)
        run_steps(doing, steps)

    def _ack(self, shard: Shard, group: str, ranges: Ranges) -> None:
        with self._cursors.attached(shard, group) as link:
            acknowledge(link, shard.entries_in(ranges), f"restore the acknowledgements of {group}")

    def check_create_group(self, name: str, topic: Topic | None) -> Advice:
        _needed(topic)
        return Advice(warnings=("Pulsar keeps every message until this group acknowledges it.",))

    def create_group(
        self, name: str, topic: Topic | None, seeks: Sequence[Seek], definition: str | None
    ) -> None:
        topic = _needed(topic)
        shards = self._catalog.shards(topic)
        if any(name in shard.stats.subscriptions for shard in shards.values()):
            raise AlreadyExistsError(f"{topic.name} has a subscription {name} already")
        starts = seeks or [Seek(shard.id, shard.end) for shard in shards.values()]
        saved = _saved(definition, _Definition) if definition else _Definition()
        self._place_all(f"create {name} on {topic.name}", name, shards, starts, saved)

    def check_delete_group(self, group: Group, topic: Topic | None) -> Advice:
        names = ", ".join(member.id for member in group.members)
        blockers = (f"{group.name} has consumers connected ({names}); stop them first.",)
        advice = Advice(blockers if group.members else ())
        return advice + self._retention_warning(topic) if topic else advice

    def delete_group(self, name: str, topic: Topic | None) -> None:
        group = self.describe_group(name, topic)
        # Pulsar would refuse the busy partitions only.
        if blockers := self.check_delete_group(group, None).blockers:
            raise BackendError(f"cannot delete {name}", cause=blockers[0])
        steps = {
            shard.name.local: partial(self._cursors.delete, shard, name)
            for each in group.topics
            for shard in self._catalog.shards(each).values()
            if shard.position(name) is not None
        }
        run_steps(f"delete {name}", steps)


def _reset_warnings(shard: Shard, group: str, seek: Seek) -> tuple[str, ...]:
    if not shard.has_consumers(group):
        return ()
    moving = (
        f"{group} has consumers connected. Pulsar disconnects them, and they read on from the new "
        "position; until then they keep changing these counts."
    )
    lost = "While they are connected, acknowledgements beyond the position cannot be restored."
    return (moving, lost) if seek.state else (moving,)


def _needed(topic: Topic | None) -> Topic:
    if topic is None:
        raise UsageError(
            "a Pulsar subscription belongs to one topic", suggestion="Name it with --topic."
        )
    return topic


def _missing(group: str, where: str) -> NotFoundError:
    return NotFoundError(
        f"there is no subscription {group} on {where}",
        suggestion="See the names with: mqgov group list",
    )

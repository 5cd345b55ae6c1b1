"""Consumer groups. One name is one group, which can read several queues."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime

import msgspec

from mqops.brokers import model
from mqops.brokers.model import Preflight, Seek, Topic
from mqops.brokers.queen import groups
from mqops.brokers.queen.backend.cursors import GroupCursors, QueenCursors, SeekMethod, seek_method
from mqops.brokers.queen.backend.offsets import QueenOffsets, QueenPart
from mqops.brokers.queen.backlog import CountBounds, backlog_after, backlog_now
from mqops.brokers.steps import reading_back
from mqops.support.errors import BackendError, PartialFailureError, UsageError
from mqops.support.partial_writes import PartialWrite
from mqops.support.text import plural
from mqops.support.times import EPOCH

_STATES_WORST_FIRST = ("lagging", "stable", "dead")


class _Subscription(msgspec.Struct):
    start: datetime | None
    conflation: bool = False


class QueenGroups(QueenPart):
    groups_belong_to_topics = False

    def __init__(self, offsets: QueenOffsets) -> None:
        super().__init__(offsets)
        self._cursors = QueenCursors(offsets)

    def list_groups(self) -> list[model.Group]:
        by_name = defaultdict(list)
        for row in groups.memberships(self._client):
            by_name[row.name].append(row)
        return [_group(name, rows) for name, rows in by_name.items()]

    def describe_group(self, name: str, topic: Topic | None) -> model.Group:
        """Describes a group. Its members are its leases, since the broker knows no others."""
        queue = topic.name if topic else None
        everyone = groups.memberships(self._client)
        rows = [row for row in everyone if row.name == name and queue in (None, row.queue_name)]
        if not rows:
            raise groups.no_group(name, queue)
        leases = defaultdict(list)
        for held_on, cursors in groups.cursors(self._client, name).items():
            for cursor in cursors.values():
                if cursor.lease_active and queue in (None, held_on):
                    leases[cursor.worker_id].append((held_on, cursor.partition))
        # Not the lease's own id, with which anybody could acknowledge its messages.
        members = [
            model.GroupMember(f"lease-{number}", assignments=tuple(held))
            for number, held in enumerate(leases.values(), 1)
        ]
        return msgspec.structs.replace(_group(name, rows), members=tuple(members))

    def groups_of(self, topic: Topic) -> list[str]:
        return groups.readers_of(self._client, topic.name)

    def progress(self, group: str, topic: Topic, exact: bool) -> list[model.PartitionProgress]:
        if not groups.cursors(self._client, group):
            raise groups.no_group(group)
        return self._cursors.progress(group, topic.name)

    def preview_reset(
        self, group: str, topic: Topic, seeks: Sequence[Seek], exact: bool
    ) -> model.ResetPreview:
        now = self._cursors.cursors_of(group, topic.name)
        queue = now.snapshot.queue
        before = backlog_now(self._client, queue, now.cursors, now.member)
        by_time: dict[datetime, dict[str, CountBounds]] = {}
        moves, preflight = [], Preflight()
        for seek in seeks:
            name, extent = str(seek.partition), now.snapshot.extent(seek.partition)
            method = _seek_method(now, seek)
            if method is not None and not method.exact:
                if method.moment not in by_time:
                    by_time[method.moment] = backlog_after(self._client, queue, method.moment)
                after = by_time[method.moment][name]
            else:
                left = extent.end - min(extent.end, max(extent.start, seek.offset or 0))
                after = CountBounds(left, left)
            was = before[name]
            if name in now.offsets and name not in now.unsure:
                was = CountBounds(extent.end - now.offsets[name], extent.end - now.offsets[name])
            skipped, replayed = was.above(after).as_count(), after.above(was).as_count()
            moves.append(model.SeekEffect(name, skipped, replayed))
            preflight += _advice(now, name, method)
        return model.ResetPreview(tuple(moves), preflight)

    def reset(self, group: str, topic: Topic, seeks: Sequence[Seek]) -> None:
        now = self._cursors.cursors_of(group, topic.name)
        unset = {str(seek.partition) for seek in seeks if seek.offset is None}
        if unset and len(unset) == len(seeks) and unset >= now.cursors.keys():
            groups.delete(self._client, group, topic.name, metadata=False)
            return
        methods = {str(seek.partition): _seek_method(now, seek) for seek in seeks}
        if blockers := sum((_advice(now, *one) for one in methods.items()), Preflight()).blockers:
            raise BackendError("nothing was moved", cause="; ".join(blockers))
        self._move_all(group, now, {name: method for name, method in methods.items() if method})
        with reading_back("the new positions"):
            landed = self._cursors.cursors_of(group, topic.name)
        # A running consumer may already have gone on, but cannot have gone back.
        short = [
            f"partition {name} is at {landed.offsets.get(name)}, not at {seek.offset}"
            for seek in seeks
            if (method := methods[name := str(seek.partition)])
            and method.exact
            and name not in landed.unsure
            if landed.offsets.get(name, -1) < min(seek.offset or 0, now.snapshot.extent(name).end)
        ]
        if short:
            raise PartialFailureError("the group is not where it was sent", failed=short)

    def check_create_group(self, name: str, topic: Topic | None) -> Preflight:
        if topic is None:
            raise UsageError("a Queen group starts on a queue", suggestion="Add --topic QUEUE.")
        blocker = "the queue has no partition yet, so there is nowhere to put a cursor"
        return Preflight(blockers=() if topic.partitions else (blocker,))

    def create_group(
        self, name: str, topic: Topic | None, seeks: Sequence[Seek], definition: str | None
    ) -> None:
        assert topic is not None, "check_create_group refuses this"
        saved = msgspec.json.decode(definition or "{}", type=dict[str, _Subscription])
        # Without a subscription, it would skip partitions that appear before its first pop.
        wanted = saved.get(topic.name, _Subscription(None))
        groups.subscribe(self._client, name, topic.name, wanted.start, conflation=wanted.conflation)
        with reading_back("the group at its positions"):
            self.reset(name, topic, [seek for seek in seeks if seek.offset is not None])

    def check_delete_group(self, group: model.Group, topic: Topic | None) -> Preflight:
        leases = plural(len(group.members), "lease")
        warning = f"the group holds {leases}; a running consumer creates it again"
        return Preflight(warnings=(warning,) if group.members else ())

    def delete_group(self, name: str, topic: Topic | None) -> None:
        queue = topic.name if topic else None
        groups.delete(self._client, name, queue, metadata=True)
        with reading_back(f"that {name} is gone"):
            remaining = groups.cursors(self._client, name)
        if any(queue in (None, left) for left in remaining):
            self._warn(f"a running consumer has already created the group {name} again")

    def _move_all(self, group: str, now: GroupCursors, methods: dict[str, SeekMethod]) -> None:
        labels = [f"partition {name}" for name in methods]
        for done, name in enumerate(methods):
            # Once a first step may have landed, even a plain refusal leaves the partition in doubt.
            in_doubt = done or methods[name].acknowledge
            with PartialWrite(
                f"the reset stopped after {done} of {plural(len(methods), 'partition')}",
                succeeded=labels[:done],
                uncertain=[labels[done]] if in_doubt else [],
                failed=labels[done + 1 :],
            ):
                self._cursors.move(group, now.snapshot.extent(name), methods[name])


def _group(name: str, rows: list[groups.GroupOnQueue]) -> model.Group:
    states = {(row.state or "").lower() for row in rows}
    definition = {row.queue_name: _Subscription(row.start, row.conflation) for row in rows}
    return model.Group(
        name,
        next((state for state in _STATES_WORST_FIRST if state in states), None),
        topics=tuple(definition),
        definition=msgspec.json.encode(definition).decode(),
    )


def _seek_method(now: GroupCursors, seek: Seek) -> SeekMethod | None:
    if seek.offset is None:
        # One partition's cursor cannot be removed, so it goes to where the group would start.
        return SeekMethod((now.member and now.member.start) or EPOCH, exact=False)
    return seek_method(now.snapshot.extent(seek.partition), seek)


def _advice(now: GroupCursors, partition: str, method: SeekMethod | None) -> Preflight:
    if method is None:
        blocker = (
            f"that offset of partition {partition} is older than what the broker lists, so "
            "only a time can reach it"
        )
        return Preflight(blockers=(blocker,))
    if partition not in now.cursors or not now.cursors[partition].lease_active:
        return Preflight()
    if method.acknowledge:
        blocker = (
            f"a consumer holds partition {partition}, and an offset inside a pushed batch "
            "takes two steps: stop the group first"
        )
        return Preflight(blockers=(blocker,))
    return Preflight(warnings=("this voids the leases that the group's consumers hold",))

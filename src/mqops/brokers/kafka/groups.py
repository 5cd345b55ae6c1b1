"""Consumer groups: their lag, resetting their offsets, and creating and deleting them.

A partition without a commit has no known position, because each consumer's own auto.offset.reset
decides where it starts. Its lag, and the effect of a reset on it, are unknown.
"""

from collections.abc import Iterable, Sequence

from mqops.brokers.kafka import offsets
from mqops.brokers.kafka.client import Client, only
from mqops.brokers.kafka.coordinators import Coordinators, Membership
from mqops.brokers.kafka.fetching import partition_of
from mqops.brokers.kafka.log import Log
from mqops.brokers.kafka.refusals import Code, Outcome, check_right, require_ok
from mqops.brokers.kafka.wire import groups as wire
from mqops.brokers.model import (
    Advice,
    Count,
    Group,
    Move,
    Progress,
    ResetPreview,
    Seek,
    Span,
    Topic,
)
from mqops.support import errors
from mqops.support.text import join_words, plural

_HAS_MEMBERS = frozenset(
    {
        Code.ILLEGAL_GENERATION,
        Code.UNKNOWN_MEMBER_ID,
        Code.REBALANCE_IN_PROGRESS,
        Code.STALE_MEMBER_EPOCH,
        Code.NON_EMPTY_GROUP,
        Code.GROUP_SUBSCRIBED_TO_TOPIC,
    }
)
_OWN_CHOICE = "each consumer's auto.offset.reset decides where it goes on"


class Groups:
    groups_belong_to_topics = False

    def __init__(self, client: Client, log: Log) -> None:
        self._client = client
        self._log = log
        self._coordinators = Coordinators(client)

    def list_groups(self) -> list[Group]:
        found = {}
        for address, listed in self._coordinators.listed().items():
            commits = self._coordinators.commits_of_all(address, [each.name for each in listed])
            for each in self._coordinators.memberships(address, listed):
                found[each.name] = each.as_group(commits.get(each.name, ()))
        return list(found.values())

    def describe_group(self, name: str, topic: Topic | None) -> Group:
        return self._coordinators.require(name).as_group(self._coordinators.commits(name))

    def groups_of(self, topic: Topic) -> list[str]:
        return sorted(group.name for group in self.list_groups() if topic.name in group.topics)

    def progress(self, group: str, topic: Topic, exact: bool) -> list[Progress]:
        self._coordinators.require(group)
        commits = self._coordinators.commits(group).get(topic.name, {})
        astray = self._beyond_the_end(topic, commits)
        if astray:
            self._client.warn(_beyond_sentence(group, topic, astray))
        partitions = topic.partitions or ()
        spans = [
            Span(
                each.id, commits[int(each.id)].offset if each.id in commits else each.end, each.end
            )
            for each in partitions
        ]
        rows = []
        tallies = self._log.tally(topic, spans, exact, dated=True)
        for partition, tally in zip(partitions, tallies, strict=True):
            commit = commits.get(int(partition.id))
            if commit is None:
                rows.append(Progress(Seek(partition.id, None), Count.unknown()))
                continue
            position = Seek(partition.id, commit.offset, state=commit.metadata or None)
            if partition.id in astray:
                rows.append(Progress(position, Count.unknown(), restorable="approximate"))
            else:
                expired = max(0, partition.start - commit.offset)
                rows.append(Progress(position, tally.count, expired, tally.oldest))
        return rows

    def _beyond_the_end(self, topic: Topic, commits: dict[int, wire.Commit]) -> list[int]:
        """A busy group is often past the end that was seen a moment ago, so look again."""
        ends = {int(each.id): each.end for each in topic.partitions or ()}
        ahead = [each for each in ends if each in commits and commits[each].offset > ends[each]]
        now = offsets.list_offsets(self._client, topic.name, ahead, [offsets.END])
        return [each for each in ahead if commits[each].offset > now[each][0]]

    def preview_reset(
        self, group: str, topic: Topic, seeks: Sequence[Seek], exact: bool
    ) -> ResetPreview:
        membership = self._coordinators.require(group)
        commits = self._coordinators.commits(group).get(topic.name, {})
        origins = [
            commits[int(seek.partition)].offset if seek.partition in commits else None
            for seek in seeks
        ]
        spans = []
        for seek, origin in zip(seeks, origins, strict=True):
            end = partition_of(topic, seek.partition).end
            low, high = (0, 0) if origin is None or seek.offset is None else (origin, seek.offset)
            spans.append(Span(seek.partition, min(low, high, end), min(max(low, high), end)))
        counts = self._log.count(topic, spans, exact)
        moves = tuple(map(_move, seeks, origins, counts))
        advice = self._check_commit(membership, topic)
        if any(seek.offset is None and seek.partition in commits for seek in seeks):
            advice += check_right(membership.rights, "delete", f"the group {group}")
        return ResetPreview(moves, advice + self._reset_warnings(group, topic, seeks, commits))

    def _check_commit(self, membership: Membership, topic: Topic) -> Advice:
        advice = check_right(membership.rights, "read", f"the group {membership.name}")
        advice += self._client.check_right(topic.name, "read")
        return advice + Advice((_active_sentence(membership),) if membership.is_active else ())

    def _reset_warnings(
        self, group: str, topic: Topic, seeks: Sequence[Seek], commits: dict[int, wire.Commit]
    ) -> Advice:
        unset, expired, held = [], [], []
        for seek in seeks:
            partition = partition_of(topic, seek.partition)
            commit = commits.get(int(partition.id))
            if commit is None and seek.offset is not None:
                unset.append(partition.id)
            if commit is not None and commit.offset < partition.start:
                expired.append(partition.id)
            if seek.offset is not None and partition.readable_end < min(seek.offset, partition.end):
                held.append(partition.id)
        named = {seek.partition for seek in seeks}
        astray = [each for each in self._beyond_the_end(topic, commits) if each in named]
        warnings = []
        if unset:
            warnings.append(
                f"{group} has no commit on {_partitions(unset)}, so what it will skip or replay "
                f"there is unknown: without one, {_OWN_CHOICE}."
            )
        if expired:
            warnings.append(
                f"{group} stands before the retained range of {_partitions(expired)}. Counts "
                f"start at the oldest retained message; left as it is, {_OWN_CHOICE}."
            )
        if held:
            warnings.append(
                f"A transaction is open on {_partitions(held)}. If it commits, {group} will not "
                "get its messages from before the new position."
            )
        if astray:
            warnings.append(_beyond_sentence(group, topic, astray))
        return Advice(warnings=tuple(warnings))

    def reset(self, group: str, topic: Topic, seeks: Sequence[Seek]) -> None:
        outcome = Outcome(f"set the offsets of the group {group}")
        commits = {
            int(seek.partition): wire.Commit(seek.offset, seek.state or "")
            for seek in seeks
            if seek.offset is not None
        }
        if commits:
            pieces = {each: f"partition {each}: offset {commits[each].offset}" for each in commits}
            request = wire.OffsetCommit(group=group, topics={topic.name: commits})
            with outcome.attempting(*pieces.values()):
                reply = self._coordinators.ask(
                    group, request, lambda each: each.errors.get(topic.name, {}).values()
                )
                self._note(group, outcome, pieces, reply.errors.get(topic.name, {}))
        unset = [int(seek.partition) for seek in seeks if seek.offset is None]
        if unset and outcome.error:
            outcome.failed += [f"partition {each}: no commit" for each in unset]
        elif unset:
            self._forget(group, topic.name, unset, outcome)
        outcome.conclude()
        with outcome.attempting("reading the offsets back"):
            stored = self._coordinators.commits(group).get(topic.name, {})
            if any(each in stored for each in unset) or any(
                each not in stored or stored[each].offset != commits[each].offset
                for each in commits
            ):
                raise errors.ConflictError("something else committed other offsets straight after")
        outcome.conclude()

    def _forget(self, group: str, topic: str, partitions: list[int], outcome: Outcome) -> None:
        pieces = {each: f"partition {each}: no commit" for each in partitions}
        with outcome.attempting(*pieces.values()):
            committed = self._coordinators.commits(group).get(topic, {})
            pieces = {each: piece for each, piece in pieces.items() if each in committed}
            if pieces:
                request = wire.OffsetDelete(group, {topic: list(pieces)})
                reply = self._coordinators.ask(group, request, lambda each: [each.error])
                codes = dict.fromkeys(pieces, reply.error) | reply.errors.get(topic, {})
                self._note(group, outcome, pieces, codes)

    def _note(
        self, group: str, outcome: Outcome, pieces: dict[int, str], codes: dict[int, int]
    ) -> None:
        if codes and _HAS_MEMBERS.issuperset(codes.values()):
            raise self._in_use(group)
        for partition, piece in pieces.items():
            outcome.note(piece, codes.get(partition, Code.UNKNOWN_SERVER_ERROR))

    def _in_use(self, group: str) -> errors.BackendError:
        return errors.BackendError(
            f"Kafka refused to change the group {group}",
            cause=_active_sentence(self._coordinators.require(group)),
            suggestion="Stop its consumers, wait until they have left, and try again.",
        )

    def check_create_group(self, name: str, topic: Topic | None) -> Advice:
        topic = _required(topic)
        membership = self._coordinators.find(name) or Membership(name, None, ())
        if membership.state is not None and topic.name in self._coordinators.commits(name):
            raise errors.AlreadyExistsError(
                f"the group {name} already has offsets on {topic.name}",
                suggestion="Move them with: mqgov group reset-offset",
            )
        warning = "Kafka forgets a group that stays unused for offsets.retention.minutes."
        return self._check_commit(membership, topic) + Advice(warnings=(warning,))

    def create_group(
        self, name: str, topic: Topic | None, seeks: Sequence[Seek], definition: str | None
    ) -> None:
        self.check_create_group(name, topic)
        self.reset(name, _required(topic), [seek for seek in seeks if seek.offset is not None])

    def check_delete_group(self, group: Group, topic: Topic | None) -> Advice:
        membership = self._coordinators.require(group.name)
        advice = check_right(membership.rights, "delete", f"the group {group.name}")
        if topic is not None and topic.name not in group.topics:
            raise errors.NotFoundError(
                f"the group {group.name} has no offsets on {topic.name}",
                suggestion=f"See what it reads: mqgov group describe {group.name}",
            )
        # Kafka lets a running group drop the offsets of a topic that it no longer reads.
        assigned = membership.as_group().topics
        if topic and assigned and topic.name not in assigned and not group.rebalancing:
            return advice
        return advice + Advice((_active_sentence(membership),) if membership.is_active else ())

    def delete_group(self, name: str, topic: Topic | None) -> None:
        if topic is not None:
            described = self.describe_group(name, topic)
            if described.member_count or set(described.topics) - {topic.name}:
                outcome = Outcome(f"remove the offsets of the group {name} on {topic.name}")
                self._forget(name, topic.name, list(range(topic.partition_count or 0)), outcome)
                outcome.conclude()
                return
        reply = self._coordinators.ask(name, wire.DeleteGroups([name]), lambda r: r.errors.values())
        code = only(reply.errors.values())
        if code in _HAS_MEMBERS:
            raise self._in_use(name)
        require_ok(code, f"delete the group {name}")


def _required(topic: Topic | None) -> Topic:
    if topic is None:
        raise errors.UsageError(
            "a Kafka group exists only through its offsets on some topic",
            suggestion="Name that topic with --topic.",
        )
    return topic


def _move(seek: Seek, origin: int | None, count: Count) -> Move:
    if origin == seek.offset:
        return Move(seek.partition, Count(0), Count(0))
    if origin is None or seek.offset is None:
        return Move(seek.partition, Count.unknown(), Count.unknown())
    if seek.offset > origin:
        return Move(seek.partition, count, Count(0))
    return Move(seek.partition, Count(0), count)


def _some(words: list[str], most: int) -> str:
    rest = [f"{len(words) - most:,} more"] if len(words) > most else []
    return join_words(words[:most] + rest)


def _partitions(numbers: Iterable[object]) -> str:
    words = [str(number) for number in numbers]
    return f"partition{'s' if len(words) > 1 else ''} {_some(words, 10)}"


def _beyond_sentence(group: str, topic: Topic, partitions: list[int]) -> str:
    return (
        f"{group} has committed beyond the end of {_partitions(partitions)} of {topic.name}. "
        f"Left as it is, {_OWN_CHOICE}."
    )


def _active_sentence(membership: Membership) -> str:
    members = [f"{each.id} at {each.host}" for each in membership.members or ()]
    who = f"{plural(len(members), 'active member')} ({_some(members, 5)})"
    return (
        f"The group {membership.name} has {who if members else 'active members'}, and Kafka "
        "changes a group only while it has none."
    )

"""`group describe`: a group's state, and in plain words why it is behind."""

import shlex
from collections.abc import Iterator

from mqops.brokers.capabilities import GroupReader
from mqops.brokers.model import Accuracy, Group, PartitionId, Progress, Topic
from mqops.engine.audit import audited_read
from mqops.engine.cluster import ClusterHandle
from mqops.engine.invocation import Invocation
from mqops.engine.names import check_name
from mqops.engine.results import ClusterResult, GroupCoordinate, Impact, JsonResult, amount
from mqops.operations.groups.lag import Standing, lag_of, standing_of
from mqops.operations.groups.movement import LONGEST_USUAL_PAUSE, Movement, watch
from mqops.operations.shared.positions import label
from mqops.support import times
from mqops.support.text import plural

# Longer than the five seconds between a Kafka consumer's automatic commits.
DEFAULT_OBSERVATION = 6.0
# A client that pulls, or assigns its own partitions, can read without showing as a member.
_GLANCE = 1.5
_MAX_STUCK_LISTED = 10


class Assignment(JsonResult, frozen=True):
    topic: str
    partition: PartitionId


class MemberDescription(JsonResult, frozen=True):
    id: str
    host: str | None
    assignments: list[Assignment]


class Finding(JsonResult, frozen=True):
    code: str
    message: str
    next_step: str | None = None


class GroupDiagnosis(ClusterResult, frozen=True):
    coordinate: GroupCoordinate
    state: str | None
    members: int | None
    member_list: list[MemberDescription]
    impact: list[Impact]
    total: int | None
    accuracy: Accuracy
    lag_seconds: float | None
    diagnosis: list[Finding]


def describe_group(
    invocation: Invocation,
    name: str,
    topic: str | None = None,
    observe: float = DEFAULT_OBSERVATION,
) -> GroupDiagnosis:
    """Where members leave messages unread, it watches for up to `observe` seconds."""
    with audited_read(invocation, "group describe", name):
        cluster = invocation.cluster
        check_name(name, "group")
        reader = cluster.use(GroupReader, "describe groups")
        group = reader.describe_group(name, None if topic is None else cluster.topic(topic))
        standing = standing_of(cluster, name, topic, invocation.options.exact)
        lag = lag_of(cluster, name, standing, None if topic else group)
        if group.other_purpose:
            message = f"{name} is {group.other_purpose}, not a consumer group, and has no lag"
            findings = [Finding("not-a-consumer-group", message)]
        else:
            findings = [*_of_members(cluster, group, standing, observe)]
            findings += _of_partitions(name, standing)
        findings += [Finding("broker", sentence) for sentence in group.findings]
        if not findings and lag.total == 0 and lag.accuracy in ("exact", "upper-bound"):
            findings.append(Finding("caught-up", f"{name} has read everything"))
        elif not findings and not lag.total:
            findings.append(Finding("lag-unknown", f"how far {name} is behind cannot be told"))
        elif not findings:
            trend = shlex.join(["mqgov", "group", "lag", name, "--watch"])
            findings.append(Finding("behind", f"{name} is behind, and no fault shows", trend))
        members = [
            MemberDescription(member.id, member.host, [Assignment(*a) for a in member.assignments])
            for member in group.members
        ]
        return GroupDiagnosis(
            cluster.group_coordinate(name),
            group.state,
            group.member_count,
            members,
            lag.impact,
            lag.total,
            lag.accuracy,
            lag.lag_seconds,
            findings,
            target=cluster.target,
            warnings=lag.warnings,
        )


def _of_members(
    cluster: ClusterHandle, group: Group, standing: Standing, observe: float
) -> Iterator[Finding]:
    waiting = [
        (topic, row)
        for topic, rows in standing
        for row in rows
        if (row.lag.value or 0) > row.delayed and not _is_held_back(topic, row)
    ]
    if group.rebalancing:
        yield Finding(
            "rebalancing",
            f"{group.name} is rebalancing, and reads nothing until that ends",
            "If it lasts, look for a member that keeps restarting or polls too seldom.",
        )
        return
    is_empty = group.member_count == 0
    seconds = min(observe, _GLANCE) if is_empty else observe
    seen = watch(cluster, group.name, standing, waiting, seconds) if waiting and seconds else None
    if is_empty and not (seen and seen.has_moved):
        step = None
        if waiting:
            step = "Start a consumer. If it keeps dying, see what it reads next: " + _peek(
                cluster, *waiting[0]
            )
        yield Finding("no-members", f"{group.name} has no members, so nothing is being read", step)
    if seen and (not is_empty or seen.has_moved or seen.is_retrying):
        yield from _of_movement(cluster, group.name, seen)


def _of_movement(cluster: ClusterHandle, group: str, seen: Movement) -> Iterator[Finding]:
    period = times.format_duration(round(seen.seconds))
    stuck = [each for each in seen.unmoved if each[2]]
    for topic, row, evidence in stuck[:_MAX_STUCK_LISTED]:
        yield Finding(
            "partition-stuck",
            f"partition {row.position.partition} of {topic.name} is stuck: it stayed at "
            f"{label(cluster, row.position.offset)} for {period}, with {amount(row.lag)} waiting, "
            f"and {evidence}",
            f"See the message that it is on: {_peek(cluster, topic, row)}",
        )
    if more := stuck[_MAX_STUCK_LISTED:]:
        yield Finding("partition-stuck", f"so did {plural(len(more), 'more partition')}")
    if stuck:
        return
    trend = shlex.join(["mqgov", "group", "lag", group, "--watch"])
    if seen.has_moved and seen.drained > 0:
        outlook = times.format_duration(round(seen.lag * seen.seconds / seen.drained))
        yield Finding(
            "draining",
            f"{group} is slow, and draining: its lag fell by {seen.drained:,} in {period}"
            + f", and would be gone in about {outlook}" * bool(seen.lag),
            trend,
        )
    elif seen.has_moved:
        message = f"{group} is reading, but no faster than messages arrived in {period}"
        yield Finding("falling-behind", message, trend)
    else:
        topic, row, _ = seen.unmoved[0]
        longer = ["mqgov", "group", "describe", group, "--observe", f"{LONGEST_USUAL_PAUSE:g}s"]
        yield Finding(
            "no-commit-seen",
            f"{group} committed nothing in {period}, which a healthy consumer that commits seldom "
            "does too",
            f"Watch for longer: {shlex.join(longer)}. "
            f"Its next message: {_peek(cluster, topic, row)}",
        )


def _is_held_back(topic: Topic, row: Progress) -> bool:
    """A group that has reached an open transaction is not stuck on any message."""
    place = row.position.partition, row.position.offset
    return row.lag.accuracy == "upper-bound" and any(
        p.stable_end is not None and (p.id, p.stable_end) == place for p in topic.partitions or ()
    )


def _of_partitions(group: str, standing: Standing) -> Iterator[Finding]:
    for topic, rows in standing:
        if held := [str(p.id) for p in topic.partitions or () if p.readable_end < p.end]:
            yield Finding(
                "open-transaction",
                f"an open transaction holds back readers of {topic.name}, "
                f"on partition {', '.join(held)}",
                "It ends when its producer commits, aborts or times out.",
            )
        if delayed := sum(row.delayed for row in rows):
            yield Finding(
                "delayed",
                f"{plural(delayed, 'message')} of {topic.name} are waiting until their time",
            )
        if expired := sum(row.expired for row in rows):
            yield Finding(
                "expired",
                f"retention or a purge removed {plural(expired, 'offset')} of {topic.name} "
                f"before {group} read them",
                "Those messages are gone. Unless they were purged, lengthen the retention.",
            )
        if uncommitted := sum(row.position.offset is None for row in rows):
            yield Finding(
                "no-position",
                f"{group} has no committed position on {plural(uncommitted, 'partition')} "
                f"of {topic.name}",
            )


def _peek(cluster: ClusterHandle, topic: Topic, row: Progress) -> str:
    key = row.position.partition
    start = next((p.start for p in topic.partitions or () if p.id == key), 0)
    offset = label(cluster, max(row.position.offset or 0, start))
    return shlex.join(
        ["mqgov", "message", "peek", topic.name, "--partition", str(key), "--offset", offset]
    )

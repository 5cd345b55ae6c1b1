"""Listing groups, and measuring how far behind they are."""

import time
from collections.abc import Generator
from datetime import datetime

from msgspec import structs

from mqops.brokers.capabilities import GroupReader
from mqops.brokers.model import Accuracy, Count, Group, Progress, Topic
from mqops.engine.audit import audited_read
from mqops.engine.cluster import ClusterHandle
from mqops.engine.invocation import Invocation
from mqops.engine.names import check_name, matches
from mqops.engine.results import (
    ClusterResult,
    Coordinate,
    GroupCoordinate,
    Impact,
    JsonResult,
    Listing,
    listing,
)
from mqops.operations.shared.positions import impact
from mqops.support import times
from mqops.support.errors import AuthError, NotFoundError
from mqops.support.text import plural

Standing = list[tuple[Topic, list[Progress]]]


class GroupDescription(JsonResult, frozen=True):
    coordinate: GroupCoordinate
    members: int | None
    state: str | None = None
    topics: tuple[str, ...] = ()


class GroupLag(GroupDescription, frozen=True, kw_only=True):
    lag: int | None
    accuracy: Accuracy
    lag_seconds: float | None = None


class LagResult(ClusterResult, frozen=True, kw_only=True):
    """`partial` says that some partition's lag is unknown, and is missing from `total`."""

    group: GroupCoordinate
    topic: Coordinate | None = None
    to: str
    dry_run: bool
    impact: list[Impact]
    total: int | None
    accuracy: Accuracy
    partial: bool
    lag_seconds: float | None = None
    # Under `watch_lag`: the change in lag each second, and when it would reach zero.
    trend: float | None = None
    drain_seconds: float | None = None


def summarize_group(cluster: ClusterHandle, group: Group) -> GroupDescription:
    coordinate = cluster.group_coordinate(group.name)
    return GroupDescription(coordinate, group.member_count, group.state, group.topics)


def _matching(cluster: ClusterHandle, pattern: str) -> list[Group]:
    groups = cluster.use(GroupReader, "list groups").list_groups()
    found = (group for group in groups if matches(group.name, pattern))
    return sorted(found, key=lambda group: (group.name, group.topics))


def list_groups(invocation: Invocation, pattern: str = "") -> Listing[GroupDescription]:
    with audited_read(invocation, "group list") as audit:
        cluster = invocation.cluster
        items = [summarize_group(cluster, group) for group in _matching(cluster, pattern)]
        audit.diff = f"count={len(items)}"
        return listing(items, cluster.target, cluster.take_warnings())


def list_lags(invocation: Invocation, pattern: str = "") -> Listing[GroupLag]:
    """Each group with its lag: the largest first, and those that are unknown last."""
    with audited_read(invocation, "group list") as audit:
        cluster, exact = invocation.cluster, invocation.options.exact
        items = [_with_lag(cluster, group, exact) for group in _matching(cluster, pattern)]
        items.sort(key=lambda item: (item.lag is None, -(item.lag or 0)))
        audit.diff = f"count={len(items)} with lag"
        return listing(items, cluster.target, cluster.take_warnings())


def _with_lag(cluster: ClusterHandle, group: Group, exact: bool) -> GroupLag:
    reader = cluster.use(GroupReader, "measure a group's lag")
    rows: list[Progress] = []
    missed = []
    for name in group.topics:
        try:
            rows += reader.progress(group.name, cluster.topic(name), exact)
        except (NotFoundError, AuthError) as error:
            # One topic that is gone, or closed to this user, must not hide every other group.
            missed.append(Count.unknown())
            cluster.backend.warnings.append(
                f"the lag of {group.name} on {name} is unknown: {error}"
            )
    missed += [Count.unknown()] * group.may_hide_topics
    total = Count.total([*(row.lag for row in rows), *missed]) if rows else Count.unknown()
    oldest = min((row.oldest_unread for row in rows if row.oldest_unread), default=None)
    return GroupLag(
        *structs.astuple(summarize_group(cluster, group)),
        lag=total.value,
        accuracy=total.accuracy,
        lag_seconds=_age(oldest, times.now()),
    )


def _age(moment: datetime | None, now: datetime) -> float | None:
    return round(max(0, (now - moment).total_seconds()), 3) if moment else None


def standing_of(cluster: ClusterHandle, group: str, topic: str | None, exact: bool) -> Standing:
    """The group's progress on one topic, or on each that it reads."""
    check_name(group, "group")
    reader = cluster.use(GroupReader, "measure a group's lag")
    if topic is not None:
        topics = [cluster.topic(topic)]
    else:
        topics = []
        for name in sorted(reader.describe_group(group, None).topics):
            try:
                topics.append(cluster.topic(name))
            except NotFoundError:
                cluster.backend.warnings.append(f"{group} has offsets on {name}, which is gone")
    return [(each, reader.progress(group, each, exact)) for each in topics]


def lag_of(
    cluster: ClusterHandle, group: str, standing: Standing, whole: Group | None = None
) -> LagResult:
    """`whole` describes the group, where the lag on all of its topics is meant."""
    now = times.now()
    rows, warnings = [], []
    for topic, progress in standing:
        ends = {partition.id: partition.end for partition in topic.partitions or ()}
        for row in progress:
            key = row.position.partition
            rows.append(
                structs.replace(
                    impact(cluster, key, row.position.offset, ends.get(key), row.lag),
                    topic=topic.name,
                    expired=row.expired or None,
                    lag_seconds=_age(row.oldest_unread, now),
                )
            )
    total = Count.total(row.lag for _, progress in standing for row in progress)
    if unknown := sum(row.count is None for row in rows):
        warnings.append(
            f"the lag of {plural(unknown, 'partition')} is unknown, and not in the total"
        )
    if expired := sum(row.expired or 0 for row in rows):
        warnings.append(
            f"retention or a purge removed {plural(expired, 'offset')} before {group} read them"
        )
    if delayed := sum(row.delayed for _, progress in standing for row in progress):
        warnings.append(f"{plural(delayed, 'message')} of the lag wait for their delivery time")
    if hidden := bool(whole and whole.may_hide_topics):
        total = Count.total([total, Count.unknown()])
        warnings.append(f"{group} may also read topics that this login is not allowed to see")
    if not rows:
        total = Count.unknown()
        purpose = whole and whole.other_purpose
        warnings.append(
            f"{group} is {purpose}, not a consumer group, and has no lag"
            if purpose
            else f"{group} has no position on any topic"
        )
    return LagResult(
        group=cluster.group_coordinate(group),
        topic=cluster.coordinate(standing[0][0].name) if len(standing) == 1 else None,
        to="latest",
        dry_run=True,
        impact=rows,
        total=total.value,
        accuracy=total.accuracy,
        partial=bool(unknown) or hidden,
        lag_seconds=max((r.lag_seconds for r in rows if r.lag_seconds is not None), default=None),
        target=cluster.target,
        warnings=warnings + cluster.take_warnings(),
    )


def _measure(invocation: Invocation, group: str, topic: str | None, limit: int | None) -> LagResult:
    cluster = invocation.cluster
    standing = standing_of(cluster, group, topic, invocation.options.exact)
    whole = None if topic else cluster.use(GroupReader, "read groups").describe_group(group, None)
    lag = lag_of(cluster, group, standing, whole)
    if limit is not None and lag.accuracy != "exact" and not is_within(lag, limit):
        return lag_of(cluster, group, standing_of(cluster, group, topic, True), whole)
    return lag


def is_within(lag: LagResult, limit: int) -> bool:
    """Only a lag that is known to be at most `limit` passes."""
    return lag.accuracy in ("exact", "upper-bound") and (lag.total or 0) <= limit


def _resource(group: str, topic: str | None) -> str:
    return group if topic is None else f"{group}/{topic}"


def group_lag(
    invocation: Invocation, group: str, topic: str | None = None, limit: int | None = None
) -> LagResult:
    """With a `limit`, it counts exactly wherever a bound would leave `is_within` in doubt."""
    with audited_read(invocation, "group lag", _resource(group, topic)) as audit:
        lag = _measure(invocation, group, topic, limit)
        audit.diff = f"lag={lag.total} accuracy={lag.accuracy}"
        return lag


def watch_lag(
    invocation: Invocation,
    group: str,
    topic: str | None,
    limit: int | None,
    interval: float,
    samples: int,
    seconds: float = 0,
) -> Generator[LagResult, None, None]:
    """Ends after `samples` or `seconds`, unless they are 0. The trend is over the last dozen."""
    with audited_read(invocation, "group lag", _resource(group, topic)) as audit:
        audit.begin()
        history: list[tuple[float, int]] = []
        taken, started = 0, time.monotonic()
        while True:
            lag = _measure(invocation, group, topic, limit)
            history = [] if lag.total is None else [*history[-11:], (time.monotonic(), lag.total)]
            if len(history) > 1:
                (then, earlier), (now, present) = history[0], history[-1]
                trend = (present - earlier) / (now - then)
                drain = 0.0 if present == 0 else round(present / -trend, 1) if trend < 0 else None
                lag = structs.replace(lag, trend=round(trend, 2), drain_seconds=drain)
            taken += 1
            audit.diff = f"watch samples={taken}"
            yield lag
            if taken == samples or 0 < seconds < time.monotonic() + interval - started:
                return
            time.sleep(interval)

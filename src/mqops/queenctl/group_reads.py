"""Reads of consumer groups."""

from collections import defaultdict
from dataclasses import replace
from datetime import datetime

import msgspec

from mqops.brokers.queen import groups, queues
from mqops.brokers.queen.backlog import NOTHING, CountBounds, backlog_now
from mqops.brokers.queen.client import QueenClient, for_each
from mqops.queenctl.output import CommandOutput, Row
from mqops.support import times


class _Untouched(groups.LaggingPartition, kw_only=True):
    """A partition on which a group has no cursor yet, with every key of the broker's own rows."""

    partition_id: str
    lag_hours: float
    worker_id: None = None
    last_consumed_at: None = None


def list_groups(client: QueenClient) -> CommandOutput:
    """A row per group and queue, whose lag also counts partitions that the group has not read."""
    reply = groups.listing(client)
    report = CommandOutput.listing(reply, None)
    members = reply.parse(list[groups.GroupOnQueue])
    gapped = _queues_with_gaps(client, members)

    def corrected(pair: tuple[Row, groups.GroupOnQueue]) -> Row:
        row, member = pair
        backlog, untouched = _backlog(client, gapped, member)
        if not backlog:
            return row
        return row | {
            "totalLag": sum(backlog.values(), NOTHING).most,
            "partitionsWithLag": sum(bounds.most > 0 for bounds in backlog.values()),
            "maxTimeLag": max([member.max_time_lag or 0, *(p.time_lag_seconds for p in untouched)]),
        }

    pairs = zip(report.rows or [], members, strict=True)
    return replace(report.keeping(None, for_each(corrected, pairs)), raw=report.raw)


def lagging(client: QueenClient, seconds: int) -> CommandOutput:
    """A row per partition that is over `seconds` behind; its table sums them by group."""
    reply, listing = groups.lagging(client, seconds), groups.listing(client)
    report = CommandOutput.listing(reply, None)
    members = listing.parse(list[groups.GroupOnQueue])
    gapped = _queues_with_gaps(client, members)
    found = for_each(lambda member: _backlog(client, gapped, member)[1], members)
    untouched = [one for rows in found for one in rows if one.time_lag_seconds > seconds]

    def summary() -> list[Row]:
        behind = defaultdict(list)
        for one in (*reply.parse(list[groups.LaggingPartition]), *untouched):
            behind[one.consumer_group, one.queue_name].append(one)
        rows = CommandOutput.listing(listing, None).rows or []
        known = {(row.get("name"), row.get("queueName")): row for row in rows}
        return [
            {
                **known.get((group, queue), {"name": group, "queueName": queue}),
                "totalLag": sum(one.offset_lag for one in partitions),
                "maxTimeLag": max(one.time_lag_seconds for one in partitions),
                "members": len(partitions),
            }
            for (group, queue), partitions in behind.items()
        ]

    whole = report.keeping(None, [*(report.rows or []), *msgspec.to_builtins(untouched)])
    cut = f"the broker lists only {groups.MOST_LAGGING:,} partitions; 'cg list' has whole totals"
    warnings = (cut,) if len(report.rows or []) == groups.MOST_LAGGING else ()
    return replace(whole, raw=report.raw, summary=summary, warnings=warnings)


def describe_group(client: QueenClient, group: str) -> CommandOutput:
    report = CommandOutput.of(groups.description(client, group))
    return report if report.body else replace(report, warnings=(str(groups.no_group(group)),))


def _queues_with_gaps(
    client: QueenClient, members: list[groups.GroupOnQueue]
) -> dict[str, queues.QueueDescription]:
    """The queues on which some group lacks a cursor, so that the broker's lag is too low."""
    partitions = {queue.name: queue.partitions for queue in queues.list_all(client)}
    names = {m.queue_name for m in members if partitions.get(m.queue_name) not in (None, m.members)}
    found = for_each(lambda name: queues.find(client, name), names)
    return {queue.name: queue for queue in found if queue}


def _backlog(
    client: QueenClient, gapped: dict[str, queues.QueueDescription], member: groups.GroupOnQueue
) -> tuple[dict[str, CountBounds], list[_Untouched]]:
    """A group's backlog by partition, and the partitions that wait without a cursor.

    Both are empty if the broker's own figures are whole.
    """
    queue = gapped.get(member.queue_name)
    if queue is None or len(queue.partitions) == member.members:
        return {}, []
    cursors = groups.cursors(client, member.name).get(queue.name, {})
    backlog = backlog_now(client, queue, cursors, member)
    rows = []
    for partition in queue.partitions:
        owed = backlog[partition.name]
        if partition.name in cursors or not (since := _waiting_since(partition, owed.most)):
            continue
        since = max(since, member.start or since)
        seconds = max(0, int((times.now() - since).total_seconds()))
        rows.append(
            _Untouched(
                consumer_group=member.name,
                queue_name=queue.name,
                partition_name=partition.name,
                partition_id=partition.id,
                offset_lag=owed.most,
                time_lag_seconds=seconds,
                lag_hours=round(seconds / 3600, 2),
                oldest_unconsumed_at=since,
            )
        )
    return backlog, rows


def _waiting_since(partition: queues.QueuePartition, owed: int) -> datetime | None:
    if not owed:
        return None
    if owed < partition.stats.total:
        return partition.newest_message
    # Once another group has read some, `oldest_message` is that group's next, not the first.
    return partition.created_at if partition.stats.completed else partition.oldest_message

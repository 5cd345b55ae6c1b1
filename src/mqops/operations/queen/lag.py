"""Reads of consumer groups."""

from collections import defaultdict
from dataclasses import replace

from mqops.brokers.queen import groups, queues
from mqops.brokers.queen.backlog import NOTHING, backlog_now
from mqops.brokers.queen.client import Client, for_each
from mqops.operations.queen.reports import Report, Row
from mqops.support import times


def list_groups(client: Client) -> Report:
    """A row per group and queue, whose lag also counts partitions that the group has not read."""
    reply = groups.listing(client)
    report = Report.listing(reply, None)
    partitions = {queue.name: queue.partitions for queue in queues.every(client)}

    def corrected(pair: tuple[Row, groups.Membership]) -> Row:
        row, member = pair
        if partitions.get(member.queue_name) in (None, member.members):
            return row
        queue = queues.find(client, member.queue_name)
        return row | _whole_lag(client, queue, member) if queue else row

    pairs = zip(report.rows or [], reply.parse(list[groups.Membership]), strict=True)
    return replace(report.keeping(None, for_each(corrected, pairs)), raw=report.raw)


def lagging(client: Client, seconds: int) -> Report:
    """A row per partition that is over `seconds` behind; its table sums them by group."""
    reply = groups.lagging(client, seconds)

    def summary() -> list[Row]:
        behind = defaultdict(list)
        for one in reply.parse(list[groups.LaggingPartition]):
            behind[one.consumer_group, one.queue_name].append(one)
        rows = Report.listing(groups.listing(client), None).rows or []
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

    return replace(Report.listing(reply, None), summary=summary)


def describe_group(client: Client, group: str) -> Report:
    report = Report.of(groups.description(client, group))
    return report if report.body else replace(report, warnings=(str(groups.no_group(group)),))


def _whole_lag(client: Client, queue: queues.Queue, member: groups.Membership) -> Row:
    cursors = groups.cursors(client, member.name).get(queue.name, {})
    backlog = backlog_now(client, queue, cursors, member)
    ages = [
        int((times.now() - partition.oldest_message).total_seconds())
        for partition in queue.partitions
        if partition.name not in cursors
        and partition.oldest_message
        and backlog[partition.name].least == partition.stats.total
    ]
    return {
        "totalLag": sum(backlog.values(), NOTHING).most,
        "partitionsWithLag": sum(bounds.most > 0 for bounds in backlog.values()),
        "maxTimeLag": max([member.max_time_lag or 0, *ages]),
    }

"""Reads of queues, partitions, namespaces, tasks and the status views built from them.

The broker's lists carry counters that are up to ten seconds old, and few settings. Tables ask
each queue for its own, as long as there are few enough.
"""

from collections import defaultdict
from dataclasses import replace

import msgspec

from mqops.brokers.queen import groups, messages, queues
from mqops.brokers.queen.client import QueenClient, api_path, for_each
from mqops.queenctl.output import CommandOutput, Row, lookup, matching, more_rows_warning
from mqops.support import times
from mqops.support.errors import NotFoundError

MAX_LIVE_QUEUES = 200

_STATS_PAGE = 1000
# From 2.7 a depth lists no more.
_DEPTH_PARTITIONS = 1000
_PARTITION_SAMPLE = 50


def list_queues(
    client: QueenClient, namespace: str | None, task: str | None, limit: int, offset: int
) -> CommandOutput:
    report = CommandOutput.listing(queues.listing(client), "queues")
    matches = matching(report.rows, namespace=namespace, task=task)
    rows = matches[offset:][: limit or None]

    def with_options(row: Row) -> Row:
        try:
            settings = queues.settings(client, queues.describe(client, str(row["name"])))
        except NotFoundError:
            return row
        return {**row, "options": settings.options}

    def summary() -> list[Row]:
        return for_each(with_options, rows[:MAX_LIVE_QUEUES]) + rows[MAX_LIVE_QUEUES:]

    rest = more_rows_warning(len(matches) - offset - len(rows))
    return replace(report.keeping("queues", rows), summary=summary, warnings=rest)


def queue_depth(client: QueenClient, name: str, group: str | None) -> CommandOutput:
    reply = queues.depth(client, name, group)
    depth = reply.parse(queues.QueueDepth)
    pending = depth.partitions_pending
    if pending is None:
        pending = sum(partition.pending > 0 for partition in depth.partitions)
    summary: Row = {
        "queue": name,
        "group": group,
        "pending": depth.pending,
        "partitions": len(depth.partitions),
        "partitionsPending": pending,
    }
    if depth.conflation:
        summary |= {"conflation": True, "effective": depth.effective_pending}
    warnings: tuple[str, ...] = ()
    if len(depth.partitions) >= _DEPTH_PARTITIONS:
        summary["partitions"] = count = len(queues.describe(client, name).partitions)
        if unlisted := max(0, count - len(depth.partitions)):
            warnings += (f"the totals are whole, but {unlisted:,} partitions are not listed",)
    # The broker answers for any name, so a misspelt one would pass for a group far behind.
    if group and groups.membership(client, group, name) is None:
        warnings += (f"{groups.no_group(group, name)}, so every message counts as pending",)
    return replace(CommandOutput.of(reply), summary=lambda: summary, warnings=warnings)


def missing_queue_warning(client: QueenClient, queue: str | None) -> tuple[str, ...]:
    """The warning for an empty list, which is also the broker's answer for a misspelt queue."""
    return (str(queues.no_queue(queue)),) if queue and not queues.find(client, queue) else ()


def queue_stats(client: QueenClient, namespace: str | None, task: str | None) -> CommandOutput:
    return replace(_stats(client, namespace, task), rows=None)


def list_partitions(client: QueenClient, queue: str) -> CommandOutput:
    return CommandOutput.listing(queues.status(client, queue), "partitions")


def describe_partition(client: QueenClient, queue: str, name: str) -> CommandOutput:
    """A partition's counts, and its newest messages."""
    found = matching(list_partitions(client, queue).rows, name=name)
    if not found:
        raise NotFoundError(f"queue {queue!r} has no partition {name!r}")
    query: dict[str, str | int] = {"queue": queue, "partition": name, "limit": _PARTITION_SAMPLE}
    sample = messages.listing(client, query).parse(dict[str, object])
    return CommandOutput({"queue": queue, "partition": found[0], **sample})


def list_labels(client: QueenClient, label: str, other: str) -> CommandOutput:
    """Namespaces with the tasks in each, or tasks with their namespaces."""
    report = CommandOutput.listing(client.get(api_path("resources", f"{label}s")), f"{label}s")
    members = defaultdict(list)
    for queue in CommandOutput.listing(queues.listing(client), "queues").rows or []:
        if queue.get(label):
            members[queue[label]].append(queue)
    known = {row.get(label): row for row in report.rows or []}
    # The broker's own list is one of those that lag, so the queues have the last word.
    rows = [
        {
            **known.get(name, {label: name}),
            "queues": len(held),
            f"{other}s": sorted({str(queue[other]) for queue in held if queue.get(other)}),
        }
        for name, held in sorted(members.items(), key=lambda pair: str(pair[0]))
    ]
    return replace(report.keeping(f"{label}s", rows), raw=report.raw)


def cluster_status(client: QueenClient, namespace: str | None, task: str | None) -> CommandOutput:
    report = CommandOutput.of(
        client.get(api_path("status"), {"namespace": namespace, "task": task})
    )
    listed = _stats(client, namespace, task).rows or []

    def live(row: Row) -> Row:
        queue = queues.find(client, str(row["name"]))
        return _status_row(queue) if queue else _stale_row(row)

    rows = for_each(live, listed[:MAX_LIVE_QUEUES])
    return replace(report, rows=rows + [_stale_row(row) for row in listed[MAX_LIVE_QUEUES:]])


def queue_status(client: QueenClient, name: str, *, partitions: bool) -> CommandOutput:
    """One row for the queue and, if asked, one more for each partition."""
    report = CommandOutput.of(queues.status(client, name))
    queue = queues.describe(client, name)
    rows = [_status_row(queue)]
    for one in queue.partitions if partitions else ():
        rows.append({**_status_row(queue, [one]), "partition": one.name, **_counts(one.stats)})
    return replace(report, rows=rows)


def _stats(client: QueenClient, namespace: str | None, task: str | None) -> CommandOutput:
    """Every page of /status/queues as one answer. Some releases ignore its filters and paging."""
    rows: dict[object, Row] = {}
    pages: list[CommandOutput] = []
    while True:
        query = {"namespace": namespace, "task": task, "limit": _STATS_PAGE, "offset": len(rows)}
        pages.append(
            CommandOutput.listing(client.get(api_path("status", "queues"), query), "queues")
        )
        listed = pages[-1].rows or []
        fresh = {row.get("name"): row for row in listed if row.get("name") not in rows}
        rows |= fresh
        if not fresh:
            kept = matching(list(rows.values()), namespace=namespace, task=task)
            return pages[0].keeping("queues", kept)


def _counts(counts: object) -> Row:
    """The columns of a queue's counts, be they parsed or as the broker lists them."""
    listed = msgspec.to_builtins(counts)
    row = {key: lookup(listed, key) for key in ("pending", "processing", "completed", "failed")}
    return row | {"dlq": lookup(listed, "deadLetter")}


def _status_row(
    queue: queues.QueueDescription, partitions: list[queues.QueuePartition] | None = None
) -> Row:
    partitions = partitions or queue.partitions
    now = times.now()
    waiting_since = min((p.oldest_message for p in partitions if p.oldest_message), default=now)
    return {
        "queue": queue.name,
        "namespace": queue.namespace,
        "task": queue.task,
        **_counts(queue.totals),
        "partitions": len(partitions),
        "lagSeconds": max(0, int((now - waiting_since).total_seconds())),
    }


def _stale_row(row: Row) -> Row:
    names = {"queue": row.get("name"), "namespace": row.get("namespace"), "task": row.get("task")}
    counts = _counts(row.get("messages"))
    return {**names, **counts, "partitions": row.get("partitions"), "lagSeconds": None}

"""The data plane: push, pop, tail, ack, tx and lease."""

import os
from datetime import datetime
from typing import Literal, TypedDict, Unpack

import click

from mqops.brokers.queen import data_plane
from mqops.brokers.queen.client import MAX_CONNECTIONS
from mqops.cli.common.flag_rules import not_with
from mqops.cli.common.flag_types import DURATION, ParsedType
from mqops.cli.queenctl import flags
from mqops.cli.queenctl.app import NOTHING_TO_DO, SERVER_ERROR, QueenctlApp
from mqops.cli.queenctl.flags import COUNT, NAME, OPTIONAL_NAME, TIME_HELP
from mqops.queenctl import pushing, values
from mqops.queenctl.acking import AckLine, Acknowledger
from mqops.queenctl.consuming import DEFAULT_WAIT, TAIL_GROUP, BatchConsumer, Tail, TailRequest
from mqops.queenctl.lines import read_lines
from mqops.support.errors import BackendError, UsageError
from mqops.support.text import plural

_START = ParsedType("time", values.subscription_time)
_WORKERS = flags.number(0, MAX_CONNECTIONS)
_MODE = click.Choice(["all", "new", "new-only", ""], case_sensitive=False)
_MODE_HELP = "Where a new group starts: all (the oldest message) or new (the end, by default)."


class _Source(TypedDict):
    partition: str | None
    mode: str | None
    since: datetime | Literal["now"] | None
    max_partitions: int | None
    conflation: bool


_source_flags = flags.combine(
    click.option("--partition", type=OPTIONAL_NAME, help="Read this partition only."),
    click.option("--max-partitions", type=COUNT, help="Partitions that one pop may lease."),
    click.option("--since", type=_START, help=f"The time at which a new group starts: {TIME_HELP}"),
    click.option("--conflation", is_flag=True, help="Only each partition's newest message."),
    click.option(
        "--auto-ack", "--commit-on-delivery", is_flag=True, help="Acknowledge what was written out."
    ),
)


@flags.command()
@click.argument("queue", type=ParsedType("name", values.queue_name))
@click.option("--data", metavar="JSON", help="Push this one payload.")
@click.option("-f", "--file", "path", metavar="FILE", help="Read this file instead of stdin.")
@click.option("--batch", type=COUNT, default=100, show_default=True, help="Messages per request.")
@click.option("--partition", type=OPTIONAL_NAME, help="Partition for lines that name none.")
@click.option("--partition-key", metavar="DOT.PATH", help="Take the partition from this field.")
@click.option("--wrapped", is_flag=True, help="Lines are {data, partition, transactionId}.")
@click.option("--transaction-id", type=OPTIONAL_NAME, help="Id of the first unwrapped message.")
@click.option("--trace-id", type=OPTIONAL_NAME, help="Sent along; 1.x brokers do not store it.")
@flags.dry_run
@not_with("--data", "--file")
def push(
    app: QueenctlApp,
    queue: str,
    data: str | None,
    path: str | None,
    batch: int,
    partition: str | None,
    partition_key: str | None,
    wrapped: bool,
    transaction_id: str | None,
    trace_id: str | None,
    dry_run: bool,
) -> int:
    """Push NDJSON, one message a line. The queue is created if need be.

    \b
    Examples:
      queenctl push events --batch 500 --partition-key user_id < events.ndjson
      queenctl tail src --auto-ack | queenctl push dst --wrapped
    """
    request = pushing.PushRequest(
        queue, batch or 100, partition, partition_key, wrapped, transaction_id, trace_id
    )
    with app.open_input(path) as stream:
        lines = [(1, os.fsencode(data))] if data else read_lines(stream)
        if dry_run:
            if not (counts := pushing.count_by_partition(request, lines)):
                return NOTHING_TO_DO
            amount = f"{plural(counts.total(), 'message')} to {plural(len(counts), 'partition')}"
            would = f'push {amount} of "{queue}"'
            facts = {"queue": queue, "count": counts.total(), "partitions": len(counts)}
            app.show_dry_run(f"would {would}", {"would": would, **facts})
            return 0
        pushed = pushing.push(app.client, request, lines)
    if not pushed.total:
        return NOTHING_TO_DO
    app.say(f"queued={pushed.queued} duplicate={pushed.duplicate} failed={pushed.failed}")
    if pushed.keyless:
        app.warn(
            f"{plural(pushed.keyless, 'line')} had no string, number or boolean at "
            f"{partition_key!r}, and did not go to a partition by key"
        )
    if pushed.spooled:
        app.warn(f"spooled on the broker's disk, and not yet readable: {pushed.spooled:,}")
    if pushed.failed:
        raise BackendError(
            f"the broker did not store {plural(pushed.failed, 'message')}, the first of them on "
            f"line {pushed.first_failed_line}"
        )
    return 0


def _reader(app: QueenctlApp, source: data_plane.PopSource, auto_ack: bool) -> BatchConsumer:
    if source.conflation and source.group is None:
        raise UsageError("--conflation needs a consumer group", suggestion="Add --cg NAME.")
    return BatchConsumer(app.client, source, auto_ack, app.write_data, app.warn)


@flags.command()
@click.argument("queue", type=NAME, required=False)
@click.option("--cg", type=OPTIONAL_NAME, help="Consumer group; without one, the shared cursor.")
@click.option("-n", "--limit", type=COUNT, default=1, show_default=True, help="Most to take.")
@click.option("--batch", type=COUNT, default=0, help="Most to take, if that is below --limit.")
@click.option("--wait", is_flag=True, default=True, help="Wait for one; --wait=false does not.")
@click.option("--timeout", type=DURATION, default="10s", show_default=True, help="How long.")
@click.option("--from-mode", "mode", type=_MODE, metavar="MODE", help=_MODE_HELP)
@_source_flags
@flags.labels
@not_with("queue", "--namespace", "--task")
def pop(
    app: QueenctlApp,
    queue: str | None,
    cg: str | None,
    limit: int,
    batch: int,
    wait: bool,
    timeout: float,
    auto_ack: bool,
    namespace: str | None,
    task: str | None,
    **source: Unpack[_Source],
) -> int:
    """Pop once, from QUEUE or from any queue of a namespace or task. Exits 4 if none came.

    \b
    Example:
      queenctl pop orders --cg billing --from-mode all -n 10 | queenctl ack --batch -
    """
    if queue is None and not (namespace or task):
        raise UsageError("pop needs a queue, --namespace or --task")
    if queue is None and source["partition"]:
        raise UsageError("--partition needs a queue")
    subscription = data_plane.PopSource(queue, namespace=namespace, task=task, group=cg, **source)
    count = min(filter(None, (limit, batch)), default=1)
    consumer = _reader(app, subscription, auto_ack)
    popped = consumer.pop(count, (timeout or DEFAULT_WAIT) if wait else 0)
    if popped:
        consumer.deliver(popped, show_lease=not auto_ack)
    return 0 if popped else NOTHING_TO_DO


@flags.command()
@click.argument("queue", type=NAME)
@click.option("--cg", type=OPTIONAL_NAME, help=f"Consumer group.  [default: {TAIL_GROUP}]")
@click.option("-f", "--follow", is_flag=True, help="Go on until interrupted.")
@click.option("-n", "--limit", type=COUNT, default=0, help="Stop after this many messages.")
@click.option("--batch", type=COUNT, default=0, help="Messages per pop.")
@click.option("--from", "mode", type=_MODE, metavar="MODE", help=_MODE_HELP)
@click.option("--idle-millis", type=COUNT, default=0, help="Stop after this long with no message.")
@click.option("--concurrency", type=_WORKERS, default=0, help="Pops at a time.")
@click.option("--timeout", type=DURATION, default="30s", show_default=True, help="Wait per pop.")
@_source_flags
def tail(
    app: QueenctlApp,
    queue: str,
    cg: str | None,
    follow: bool,
    limit: int,
    batch: int,
    idle_millis: int,
    concurrency: int,
    timeout: float,
    auto_ack: bool,
    **source: Unpack[_Source],
) -> None:
    """Read QUEUE as a consumer group, whose cursor lasts.

    Without --follow or --limit it stops after --batch messages (100), or once the queue is
    drained. A partition gives its next batch only when the last one is acknowledged.

    \b
    Example:
      queenctl tail orders --from all --auto-ack --follow | jq .data
    """
    subscription = data_plane.PopSource(queue, group=cg or TAIL_GROUP, **source)
    idle, wait = idle_millis / 1000 or None, timeout or DEFAULT_WAIT
    request = TailRequest(follow, limit or None, batch or None, idle, wait, concurrency or 1)
    reading = Tail(_reader(app, subscription, auto_ack), request)
    reading.run()
    if not app.flags["quiet"] and (left := reading.left_by_bound()):
        app.warn(f"{plural(left, 'more message')} to read: raise --limit, or add --follow")


@flags.command()
@click.argument("transaction_id", type=NAME, required=False)
@click.option("--partition-id", type=flags.PARTITION_ID, help="The message's partitionId.")
@click.option("--lease-id", type=OPTIONAL_NAME, help="The message's leaseId.")
@click.option("--cg", type=OPTIONAL_NAME, help="Its group; a --batch line names its own.")
@click.option("--failed", is_flag=True, help="Spend a retry instead of completing it.")
@click.option("--error", type=flags.TEXT, help="Why it failed.")
@click.option("--batch", "path", metavar="FILE", help="The lines of pop or tail; - is stdin.")
@not_with("--batch", "--partition-id")
def ack(
    app: QueenctlApp,
    transaction_id: str | None,
    partition_id: str | None,
    lease_id: str | None,
    cg: str | None,
    failed: bool,
    error: str | None,
    path: str | None,
) -> int:
    """Acknowledge a message, which also completes every earlier one of its partition.

    \b
    Example:
      queenctl tail orders --cg billing -n 100 | queenctl ack --batch -
    """
    if bool(path) == bool(transaction_id):
        raise UsageError("ack takes either a transaction id or --batch FILE")
    if transaction_id and not partition_id:
        raise UsageError("--partition-id is required with a transaction id")
    acks = Acknowledger(app.client, app.allow_leaseless_ack, cg, lease_id, failed, error or None)
    if transaction_id and partition_id:
        acks.send([AckLine(transaction_id, partition_id)])
        if acks.refused:
            app.line(f"ack failed: {acks.first_refusal}")
            app.warn(*acks.advice)
            return SERVER_ERROR
        app.say("ack ok")
        return 0
    with app.open_input(path) as stream:
        acks.send_lines(read_lines(stream))
    if not acks.accepted + acks.refused:
        return NOTHING_TO_DO
    app.say(f"ok={acks.accepted} failed={acks.refused}")
    if acks.refused:
        app.warn(*acks.advice)
        raise BackendError(f"{plural(acks.refused, 'ack')} refused", cause=acks.first_refusal)
    return 0


@flags.command()
@click.option("-f", "--file", "path", required=True, metavar="FILE", help="The bundle; - is stdin.")
@flags.dry_run
def tx(app: QueenctlApp, path: str, dry_run: bool) -> None:
    """Commit a JSON bundle of acks and pushes: all of them, or none."""
    from mqops.queenctl import transactions

    bundle = transactions.parse_bundle(*app.read_input(path, transactions.MAX_BUNDLE_BYTES))
    if rounded := bundle.rounded_payloads:
        raise UsageError(
            f"the broker would round a long number in {plural(rounded, 'payload')} of this "
            "transaction, so nothing was sent",
            suggestion="Write the number as a string, or send that message with push.",
        )
    if dry_run:
        operations, leases = len(bundle.operations), len(bundle.required_leases)
        text = f"{operations} operations, {leases} required leases"
        facts = {"would": f"commit {text}", "operations": operations, "requiredLeases": leases}
        app.show_dry_run(text, facts)
        return
    if bundle.has_leaseless_ack:
        app.allow_leaseless_ack()
    transactions.commit(app.client, bundle)
    app.say("transaction committed")


lease = flags.noun("lease", "Renew a lease.")


@lease.command()
@click.argument("lease_id", type=NAME)
def extend(app: QueenctlApp, lease_id: str) -> None:
    """Make a lease last at least another minute."""
    app.say(f"renewed {lease_id} -> {data_plane.extend_lease(app.client, lease_id)}")

"""The commands `queue`, `partition`, `namespace` and `task`."""

import click

from mqops.brokers.queen.queues import description
from mqops.cli.queenctl import flags
from mqops.cli.queenctl.app import QueenctlApp
from mqops.cli.queenctl.flags import COUNT, DELETE, DESCRIBE, LIST, NAME, OPTIONAL_NAME
from mqops.cli.queenctl.formats import TableColumn, joined, key_columns, seconds
from mqops.cli.queenctl.writing import require_yes, write
from mqops.queenctl import queue_reads, queue_writes, values
from mqops.queenctl.group_writes import SeekGroup
from mqops.queenctl.output import CommandOutput
from mqops.support.errors import UsageError
from mqops.support.text import join_words

_QUEUES = (
    *key_columns("name namespace task partitions"),
    TableColumn("PRIORITY", "options.priority"),
    TableColumn("LEASE", "options.leaseTime", spell=seconds),
    TableColumn("RETRY", "options.retryLimit", wide=True),
    TableColumn("MAXSIZE", "options.maxSize", wide=True),
    TableColumn("ENCRYPTED", "options.encryptionEnabled", wide=True),
)
_PARTITIONS = (
    TableColumn("PARTITION", "name"),
    *key_columns("pending processing", under="stats."),
    *key_columns("completed failed", under="stats.", wide=True),
    TableColumn("DLQ", "stats.deadLetter", wide=True),
    TableColumn("TOTAL", "stats.total", wide=True),
    TableColumn("MESSAGES", "messages.total", wide=True),
)
# Flag -> the broker's option, and its help.
_NUMBERS = {
    "lease-time": ("leaseTime", "Seconds that a consumer has for a batch."),
    "retry-limit": ("retryLimit", "Failures before a message is dead-lettered."),
    "delayed-processing": ("delayedProcessing", "Seconds before a new message can be popped."),
    "window-buffer": ("windowBuffer", "Seconds of quiet before a partition can be popped."),
    "retention": ("retentionSeconds", "Delete messages after this many seconds, read or not."),
    "completed-retention": ("completedRetentionSeconds", "The same, for those that were read."),
    "priority": ("priority", "Stored, but without effect on 1.x brokers."),
    "max-size": ("maxSize", "Stored, but without effect on 1.x brokers."),
}

queue = flags.noun("queue", "List, inspect, configure and delete queues.", LIST | DESCRIBE | DELETE)
partition = flags.noun("partition", "Inspect a queue's partitions.", LIST | DESCRIBE)
namespace = flags.noun("namespace", "List namespaces.", LIST)
task = flags.noun("task", "List tasks.", LIST)


_number_flags = flags.combine(
    *(click.option(f"--{flag}", type=COUNT, help=text) for flag, (_, text) in _NUMBERS.items())
)


@queue.command("list")
@flags.labels
@flags.paging(0, "Rows to show; 0 is all.")
def list_queues(
    app: QueenctlApp, namespace: str | None, task: str | None, limit: int, offset: int
) -> None:
    """List queues."""
    app.show(queue_reads.list_queues(app.client, namespace, task, limit, offset), _QUEUES)


@queue.command("describe")
@click.argument("name", type=NAME)
def describe_queue(app: QueenctlApp, name: str) -> None:
    """Show a queue with its partitions and their counts."""
    app.show(CommandOutput.of(description(app.client, name)))


@queue.command()
@click.argument("name", type=NAME)
@click.option("--group", type=OPTIONAL_NAME, help="Count for this group, not the slowest.")
def depth(app: QueenctlApp, name: str, group: str | None) -> None:
    """Show how many messages are waiting."""
    app.show(queue_reads.queue_depth(app.client, name, group))


@queue.command(plannable=True)
@click.argument("name", type=NAME)
@flags.labels
@_number_flags
@click.option("--dlq", is_flag=True, default=None, help="Dead-letter failures; =false drops them.")
@click.option("--encrypt", is_flag=True, default=None, help="Encrypt, if the broker has a key.")
@flags.dry_run
def configure(
    app: QueenctlApp,
    name: str,
    namespace: str | None,
    task: str | None,
    dlq: bool | None,
    encrypt: bool | None,
    dry_run: bool,
    **numbers: int | None,
) -> None:
    """Create a queue, or change the options that you type and keep the others.

    Brokers before 1.6 cannot keep some of the others. There it names them, and asks or takes --yes.

    \b
    Examples:
      queenctl queue configure orders --lease-time 60
      queenctl queue configure orders --dlq=false
    """
    typed = {option: numbers[flag.replace("-", "_")] for flag, (option, _) in _NUMBERS.items()}
    options = queue_writes.from_flags({**typed, "encryptionEnabled": encrypt}, dlq)
    if zeros := [f"--{flag}" for flag, (option, _) in _NUMBERS.items() if typed[option] == 0]:
        app.warn(f"0 leaves {join_words(zeros)} unchanged; to set 0, use: queenctl apply")
    write(app, queue_writes.ConfigureQueue(name, namespace, task, options), dry_run)


@queue.command(plannable=True)
@click.argument("name", type=NAME)
def delete(app: QueenctlApp, name: str) -> None:
    """Delete a queue with its messages, dead letters and cursors. Needs --yes."""
    require_yes(app, f"delete queue {name!r}")
    write(app, queue_writes.DeleteQueue(name))


@queue.command()
@flags.labels
def stats(app: QueenctlApp, namespace: str | None, task: str | None) -> None:
    """Show every queue's counters, which the broker refreshes every ten seconds."""
    app.show(queue_reads.queue_stats(app.client, namespace, task))


@partition.command("list")
@click.argument("queue", type=NAME)
def list_partitions(app: QueenctlApp, queue: str) -> None:
    """List a queue's partitions."""
    app.show(queue_reads.list_partitions(app.client, queue), _PARTITIONS)


@partition.command("describe")
@click.argument("queue", type=NAME)
@click.argument("name", type=NAME)
def describe_partition(app: QueenctlApp, queue: str, name: str) -> None:
    """Show a partition's counts and its newest messages."""
    app.show(queue_reads.describe_partition(app.client, queue, name))


@partition.command(plannable=True)
@click.argument("queue", type=NAME)
@click.argument("name", type=NAME)
@click.option("--cg", type=NAME, required=True, help="The consumer group to move.")
@click.option("--to", default="end", show_default=True, help="Only the end: end, now or latest.")
@flags.dry_run
def seek(app: QueenctlApp, queue: str, name: str, cg: str, to: str, dry_run: bool) -> None:
    """Skip what a group has left to read in one partition."""
    if to.strip().lower() not in ("", *values.END):
        raise UsageError(
            f"partition seek goes only to the end, not to {to!r}",
            suggestion="For a time, move the whole queue with: queenctl cg seek",
        )
    write(app, SeekGroup(cg, queue, None, name), dry_run)


def _add_list(group: click.Group, label: str, other: str) -> None:
    @group.command("list", help=f"List {label}s, and how many queues each has.")
    def list_labels(app: QueenctlApp) -> None:
        others = TableColumn(f"{other.upper()}S", f"{other}s", wide=True, spell=joined)
        columns = (*key_columns(f"{label} queues"), others)
        app.show(queue_reads.list_labels(app.client, label, other), columns)


_add_list(namespace, "namespace", "task")
_add_list(task, "task", "namespace")

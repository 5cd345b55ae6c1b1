"""The commands `status`, `ping`, `version`, `metrics` and `analytics`."""

import platform
from datetime import datetime

import click

from mqops import __version__
from mqops.cli.common.flag_rules import not_with, only_with
from mqops.cli.common.flag_types import DURATION
from mqops.cli.queenctl import flags
from mqops.cli.queenctl.app import QueenctlApp
from mqops.cli.queenctl.formats import TableColumn, key_columns, seconds
from mqops.queenctl import health, queue_reads, server_choice
from mqops.queenctl.output import CommandOutput
from mqops.support.errors import BackendError, MqopsError

_PROBE_SECONDS = 5.0
_COUNTS = key_columns("pending processing completed failed dlq")
_LAG = TableColumn("LAG", "lagSeconds", spell=seconds)
_CLUSTER = (*key_columns("queue namespace"), *key_columns("task", wide=True), *_COUNTS, _LAG)
_ONE_QUEUE = (*key_columns("queue"), *_COUNTS, *key_columns("partitions"), _LAG)
_BY_PARTITION = (*key_columns("queue partition"), *_ONE_QUEUE[1:])
_HEALTH = key_columns("status database version latency")


@flags.command()
@click.argument("queue", type=flags.NAME, required=False)
@flags.labels
@click.option("--partitions", is_flag=True, help="With QUEUE: add a row for each partition.")
@not_with("queue", "--namespace", "--task")
@only_with("queue", "--partitions")
def status(
    app: QueenctlApp, queue: str | None, namespace: str | None, task: str | None, partitions: bool
) -> None:
    """Show depth and lag, of every queue or of QUEUE, as its slowest group has them."""
    if queue is None:
        app.show(queue_reads.cluster_status(app.client, namespace, task), _CLUSTER)
    else:
        report = queue_reads.queue_status(app.client, queue, partitions=partitions)
        app.show(report, _BY_PARTITION if partitions else _ONE_QUEUE)


@flags.command()
@click.option("--timeout", type=DURATION, default="5s", show_default=True, help="How long to wait.")
def ping(app: QueenctlApp, timeout: float) -> None:
    """Exit 0 if the broker is healthy and has its database, else 2."""
    state, report = health.ping(app.client, timeout)
    app.show(report, _HEALTH)
    if not state.healthy:
        raise BackendError(
            f"the broker is {state.status}, its database {state.database or 'unknown'}"
        )


@flags.command()
@click.option("--short", is_flag=True, help="Print only queenctl's version, and contact nothing.")
def version(app: QueenctlApp, short: bool) -> None:
    """Show the versions of queenctl and, if it answers, of the broker."""
    if short:
        app.line(__version__)
        return
    app.line(f"queenctl {__version__} (mqops, Python {platform.python_version()})")
    try:
        state, _ = health.ping(app.client, _PROBE_SECONDS)
        facts = {"server": state.version, "status": state.status, "database": state.database}
    except MqopsError as error:
        facts = {"server": f"unknown ({error})"}
    context = server_choice.chosen_context(app.config, app.flags["context"])
    for label, value in {**facts, "context": context and context.name}.items():
        app.line(f"{label:<9}{value or '-'}")


@flags.command()
@click.option("--prometheus", is_flag=True, help="Print the Prometheus text instead.")
def metrics(app: QueenctlApp, prometheus: bool) -> None:
    """Print the broker's metrics.

    \b
    Example:
      queenctl metrics --prometheus | grep queue_pop_messages
    """
    if prometheus:
        text = app.client.get("/metrics/prometheus").body.decode(errors="replace")
        app.text(text.removesuffix("\n"))
    else:
        app.show(CommandOutput.of(app.client.get("/metrics")))


analytics = flags.noun("analytics", "Read the broker's time series.")


def _add_view(view: str, text: str) -> None:
    @analytics.command(view, help=text)
    @click.option("--from", "since", type=flags.SINCE, help="Start, such as '2h ago' or a date.")
    @click.option("--to", "until", type=flags.UNTIL, help="End.")
    def show(app: QueenctlApp, since: datetime | None, until: datetime | None) -> None:
        app.show(health.analytics(app.client, view, since, until))


for _view, (_, _text) in health.ANALYTICS.items():
    _add_view(_view, _text)

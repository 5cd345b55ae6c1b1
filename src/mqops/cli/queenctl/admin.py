"""The commands `apply`, `maintenance` and `bench`."""

from collections.abc import Sequence
from functools import partial

import click

from mqops.brokers.queen import queues
from mqops.brokers.queen.client import MAX_CONNECTIONS
from mqops.brokers.queen.maintenance import state
from mqops.cli.common.flag_rules import not_with
from mqops.cli.queenctl import flags
from mqops.cli.queenctl.app import NOTHING_TO_DO, QueenctlApp, no_plan_error
from mqops.cli.queenctl.writing import Step, prepare, preview, require_yes, write
from mqops.queenctl import manifests
from mqops.queenctl.bench import Bench, BenchLoad, CreateBenchQueue
from mqops.queenctl.maintenance import SetMaintenance
from mqops.queenctl.output import CommandOutput
from mqops.support.times import format_duration

_WORKERS = flags.number(1, MAX_CONNECTIONS)

_pop = click.option("--pop", is_flag=True, help="Pop maintenance, instead of push maintenance.")


@flags.command(plannable=True)
@click.option(
    "-f", "--file", "path", required=True, metavar="FILE", help="YAML or JSON; - is stdin."
)
@flags.dry_run
def apply(app: QueenctlApp, path: str, dry_run: bool) -> int:
    """Apply Queue and ConsumerGroup documents. An option that a Queue leaves out is reset.

    \b
    Example:
      queenctl apply -f queues.yaml --dry-run
    """
    text, source = app.read_input(path)
    manifest = manifests.parse_manifest(text, source)
    for reason in manifest.skipped:
        (app.warn if app.wants_data else app.say)(reason)
    if not manifest.entries:
        if not manifest.skipped:
            app.warn(f"{source} is empty: it holds no document to apply")
        return NOTHING_TO_DO
    request = manifests.ApplyManifest(tuple(manifest.entries))
    return write(app, request, dry_run, labels=request.labels)


maintenance = flags.noun("maintenance", "Switch push or pop maintenance.")


@maintenance.command()
@_pop
def get(app: QueenctlApp, pop: bool) -> None:
    """Show whether maintenance is on."""
    app.show(CommandOutput.of(state(app.client, pop=pop)))


@maintenance.command(plannable=True)
@_pop
def on(app: QueenctlApp, pop: bool) -> None:
    """Spool pushes to the broker's disk or, with --pop, answer pops with nothing. Needs --yes."""
    require_yes(app, "switch maintenance on")
    write(app, SetMaintenance(pop, on=True))


@maintenance.command(plannable=True)
@_pop
def off(app: QueenctlApp, pop: bool) -> None:
    """End maintenance."""
    write(app, SetMaintenance(pop, on=False))


_setting = partial(click.option, show_default=True)


@flags.command(plannable=True)
@_setting("--queue", type=flags.NAME, default="queenctl-bench", help="The queue to use.")
@_setting("--total", type=flags.POSITIVE, default=10000, help="Messages to push.")
@_setting("--batch", type=flags.number(1, 10000), default=100, help="Messages per request.")
@_setting("--partitions", type=flags.POSITIVE, default=4, help="Partitions to spread them over.")
@_setting("--producers", type=_WORKERS, default=4, help="Pushes at a time.")
@_setting("--consumers", type=_WORKERS, default=4, help="Pops at a time.")
@_setting("--payload-size", type=flags.number(0, 1 << 24), default=64, help="Padding bytes.")
@click.option("--skip-pop", is_flag=True, help="Only push.")
@click.option(
    "--auto-create",
    is_flag=True,
    default=True,
    help="Configure a missing queue; with =false the first push creates it.",
)
@click.option("--auto-delete", is_flag=True, help="Delete the queue afterwards, if this made it.")
@not_with("--skip-pop", "--consumers")
def bench(
    app: QueenctlApp, queue: str, skip_pop: bool, auto_create: bool, auto_delete: bool, **sizes: int
) -> None:
    """Push test messages, drain them as the group queenctl-bench, and time both."""
    load = BenchLoad(queue, skip_pop=skip_pop, **sizes)
    request = CreateBenchQueue(load, auto_delete)
    creates = (auto_create or auto_delete) and not queues.find(app.client, queue)
    if not app.flags["plan_out"]:
        run_bench(app, request, prepare(app, request) if creates else [])
    elif creates:
        preview(app, request)
    else:
        raise no_plan_error("this run creates no queue, so it has no plan to save")


def run_bench(app: QueenctlApp, request: CreateBenchQueue, steps: Sequence[Step]) -> None:
    """Runs a benchmark between the request's steps or, with none, on the queue that is there."""
    run = Bench(app.client, request.load)
    if steps:
        steps[0]()
        run.claim_queue()

    def report(phase: str, seconds: float) -> None:
        total = run.load.total
        rate = f"{total / seconds:.0f} msg/s"
        app.line(f"{phase:<11}{total} messages in {format_duration(seconds)} ({rate})")

    try:
        if not run.load.skip_pop:
            run.subscribe()
        report("PUSH", run.push())
        if not run.load.skip_pop:
            report("POP", run.pop())
            times = map(format_duration, run.residency(50, 95, 99))
            app.line("RESIDENCY  p50={} p95={} p99={}".format(*times))
    finally:
        if request.delete and (reason := run.reason_to_keep()):
            app.warn(f"queue {run.load.queue!r} is not deleted: {reason}")
        else:
            for delete in steps[1:]:
                delete()

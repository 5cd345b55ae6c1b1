"""`mqgov group`."""

import contextlib
import shlex

import click

from mqops.brokers.model import Count
from mqops.cli.common.flag_rules import only_with
from mqops.cli.common.parsing import Group
from mqops.cli.common.values import DURATION
from mqops.cli.mqgov.app import App
from mqops.cli.mqgov.verbs import verb
from mqops.engine.results import Impact, amount, figure
from mqops.operations.groups import describe as diagnosis
from mqops.operations.groups import lag as groups
from mqops.operations.groups.delete import CreateGroup, DeleteGroup
from mqops.operations.groups.reset_offset import ResetOffsets
from mqops.operations.shared import flags
from mqops.support import times
from mqops.support.errors import ValidationError
from mqops.support.text import printable

group = Group("group", help="Inspect consumer groups, and reset their positions.")
_name = click.argument("name", metavar="GROUP")


@verb(group, "group list", "mqgov group list\nmqgov group list --lag")
@flags.pattern
@click.option("--lag", "with_lag", is_flag=True, help="Measure each, and put the largest first.")
def list_groups(app: App, pattern: str, with_lag: bool) -> None:
    """List groups, by name or by lag."""
    result = (groups.list_lags if with_lag else groups.list_groups)(app.invocation, pattern)
    headers = ("GROUP", "MEMBERS", "STATE", "TOPICS", *("LAG", "OLDEST UNREAD") * with_lag)
    app.show("GroupList", result, lambda: app.rows(headers, map(_row, result.items)))


def _row(item: groups.GroupDescription) -> tuple[object, ...]:
    cells = item.coordinate.group, item.members, item.state, ",".join(item.topics)
    if isinstance(item, groups.GroupLag):
        return *cells, figure(Count(item.lag, item.accuracy)), _age(item.lag_seconds)
    return cells


def _age(seconds: float | None) -> str | None:
    return None if seconds is None else times.format_duration(seconds)


def _lag_table(app: App, impact: list[Impact]) -> str:
    rows = (
        (
            row.topic,
            row.partition,
            row.from_position or row.start,
            row.to_position or row.to,
            figure(Count(row.count, row.accuracy)),
            _age(row.lag_seconds),
        )
        for row in impact
    )
    return app.rows(("TOPIC", "PARTITION", "AT", "END", "LAG", "OLDEST UNREAD"), rows)


@verb(group, "group describe", "mqgov group describe billing")
@_name
@click.option("--topic", help="Only its part on this topic.")
@click.option(
    "--observe",
    type=DURATION,
    default=diagnosis.DEFAULT_OBSERVATION,
    help="How long to watch a group that is behind (6s); 0 does not wait.",
)
def describe(app: App, name: str, topic: str | None, observe: float) -> None:
    """Show a group's members and lag, and say why it is behind."""
    result = diagnosis.describe_group(app.invocation, name, topic, observe)

    def text() -> str:
        total = amount(Count(result.total, result.accuracy))
        facts = [
            ("Group", name),
            ("State", result.state),
            ("Members", result.members),
            ("Lag", total),
        ]
        members = [
            (m.id, m.host, " ".join(f"{a.topic}:{a.partition}" for a in m.assignments))
            for m in result.member_list
        ]
        findings = (
            f"Diagnosis: {printable(finding.message)}"
            + (f"\n  {printable(app.aimed(finding.next_step))}" if finding.next_step else "")
            for finding in result.diagnosis
        )
        parts = [app.fields(facts), _lag_table(app, result.impact), "\n".join(findings)]
        if members:
            parts.insert(1, app.rows(("MEMBER", "HOST", "PARTITIONS"), members))
        return "\n\n".join(parts)

    app.show("GroupDescription", result, text)


@verb(group, "group lag", "mqgov group lag billing orders\nmqgov group lag billing --max-lag 5000")
@_name
@click.argument("topic", required=False)
@click.option("--max-lag", type=click.IntRange(0), help="Exit 9 unless the lag is at most this.")
@click.option("--watch", is_flag=True, help="Keep measuring; show the trend and time to drain.")
@click.option("--interval", type=DURATION, default="2s", help="Between two measurements (2s).")
@click.option("--samples", type=click.IntRange(0), default=0, help="Stop after this many.")
@click.option(
    "--timeout", type=DURATION, help="Limit of each request (30s), and of a whole --watch (none)."
)
@only_with("--watch", "--interval", "--samples")
def lag(
    app: App,
    name: str,
    topic: str | None,
    max_lag: int | None,
    watch: bool,
    interval: float,
    samples: int,
    timeout: float | None,
) -> None:
    """Count the messages that a group has yet to read, on one topic or on all."""
    if watch:
        app.bound_requests(timeout or 0)
        pace = max(interval, 0.05), samples, timeout or 0
        stream = groups.watch_lag(app.invocation, name, topic, max_lag, *pace)
        with contextlib.closing(stream):
            for result in stream:
                app.show_line("LagResult", result, _trend_line(result))
    else:
        app.limit_requests(timeout)
        result = groups.group_lag(app.invocation, name, topic, max_lag)
        lead = f"{printable(name)} has {_total(result)} to read\n\n" * (app.format == "table")
        app.show("LagResult", result, lambda: lead + _lag_table(app, result.impact))
    if max_lag is not None and not groups.is_within(result, max_lag):
        is_over = result.accuracy in ("exact", "lower-bound") and (result.total or 0) > max_lag
        verdict = (
            "and at most {:,} are allowed" if is_over else "which may be over the {:,} allowed"
        )
        raise ValidationError(
            f"{name} has {_total(result)} to read, {verdict.format(max_lag)}",
            suggestion=f"See why with: mqgov group describe {shlex.quote(name)}",
        )


def _total(result: groups.LagResult) -> str:
    return amount(Count(result.total, result.accuracy))


def _trend_line(result: groups.LagResult) -> str:
    line = f"{times.now():%H:%M:%S}Z  lag {figure(Count(result.total, result.accuracy))}"
    if result.trend is None:
        return line
    if result.drain_seconds is None:
        return f"{line}  {result.trend:+,.1f}/s  not draining"
    outlook = f"drains in {_age(result.drain_seconds)}" if result.total else "caught up"
    return f"{line}  {result.trend:+,.1f}/s  {outlook}"


@verb(group, "group create", "mqgov group create audit --topic orders --dry-run", writes=True)
@_name
@click.option("--topic", help="The topic that it reads. Most brokers need one.")
@flags.start
@only_with("--topic", "--from")
def create(app: App, name: str, topic: str | None, start: str) -> None:
    """Create a group at a position."""
    app.write(CreateGroup(name, topic, start))


@verb(group, "group delete", "mqgov group delete billing --dry-run", writes=True)
@_name
@click.option("--topic", help="Only its part on this topic.")
def delete(app: App, name: str, topic: str | None) -> None:
    """Delete a group and its positions."""
    app.write(DeleteGroup(name, topic))


@verb(
    group,
    "group reset-offset",
    "mqgov group reset-offset billing orders --to latest --dry-run",
    writes=True,
)
@_name
@click.argument("topic")
@click.option("--to", required=True, metavar="POSITION", help=f"shift:±N, {flags.POSITIONS}.")
@flags.partitions
def reset_offset(app: App, name: str, topic: str, to: str, partitions: tuple[str, ...]) -> None:
    """Move a group's position, skipping or replaying messages."""
    app.write(ResetOffsets(name, topic, to, partitions))

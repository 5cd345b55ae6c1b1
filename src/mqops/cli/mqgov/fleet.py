"""`mqgov fleet`."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import click

from mqops.cli.common.flag_rules import never
from mqops.cli.common.parsing import Group
from mqops.cli.common.values import COMMA_LIST
from mqops.cli.mqgov.app import App
from mqops.cli.mqgov.context_names import context_names
from mqops.cli.mqgov.verbs import verb
from mqops.support.errors import UsageError
from mqops.support.text import printable

if TYPE_CHECKING:
    from mqops.engine.results import Listing

_Verb = TypeVar("_Verb", bound=Callable[..., None])

fleet = Group("fleet", help="Ask several contexts at once. Those that fail are rows of the answer.")


_by_selection = never("--context", because="choose with --contexts or --all")
_FEATURES = ("supportsAcl", "supportsSchema")


def _selecting(function: _Verb) -> _Verb:
    for option in (
        click.option("--strict", is_flag=True, help="Exit 11 if any context failed."),
        click.option(
            "--contexts", type=COMMA_LIST, shell_complete=context_names, help="Ask these."
        ),
        click.option("--all", "everything", is_flag=True, help="Ask every context."),
    ):
        function = option(function)
    return function


def _check_selection(everything: bool, contexts: list[str] | None) -> None:
    if everything == (contexts is not None):
        raise UsageError("give either --all or --contexts", suggestion="See: mqgov ctx list")


def _show(
    app: App,
    kind: str,
    answer: "Listing[Any]",
    headers: Sequence[str],
    rows: Sequence[tuple[object, ...]],
    strict: bool,
) -> None:
    """Failures are counted on stderr, and also under a table, where a row is easy to miss."""
    from mqops.operations.fleet.members import failure_summary, require_all

    failures = failure_summary(answer.items)
    footer = f"\n\n{printable(failures)}" if failures and app.format == "table" else ""
    app.show(kind, answer, lambda: app.rows(headers, rows) + footer)
    if strict:
        require_all(answer.items)
    elif failures:
        app.warn([failures])


@verb(fleet, "fleet status", "mqgov fleet status --contexts sandbox")
@_selecting
@_by_selection
def status(app: App, everything: bool, contexts: list[str] | None, strict: bool) -> None:
    """Show which contexts answer, and what each can do."""
    from mqops.operations.fleet.members import fleet_status

    _check_selection(everything, contexts)
    answer = fleet_status(app.invocation, contexts)
    headers = ("CONTEXT", "STATUS", "BACKEND", "CLUSTER", "NAMESPACE", "ACL", "SCHEMA", "ERROR")
    rows = [
        (
            *(each.context, each.status, each.backend, each.cluster, each.namespace),
            # With no verbs, the backend was never built, so what it can do is unknown.
            *(each.capabilities[key] if each.capabilities["verbs"] else None for key in _FEATURES),
            each.error,
        )
        for each in answer.items
    ]
    _show(app, "FleetStatus", answer, headers, rows, strict)


@verb(fleet, "fleet topics", "mqgov fleet topics --contexts sandbox --pattern 'order*'")
@_selecting
@click.option("--pattern", default="", metavar="GLOB", help="Only the names that match.")
@click.option("--limit", type=click.IntRange(0), default=0, help="At most this many a context.")
@_by_selection
def topics(
    app: App, everything: bool, contexts: list[str] | None, strict: bool, pattern: str, limit: int
) -> None:
    """List the topics of several contexts."""
    from mqops.operations.fleet.members import fleet_topics

    _check_selection(everything, contexts)
    answer = fleet_topics(app.invocation, contexts, pattern, limit)
    headers = ("CONTEXT", "STATUS", "BACKEND", "TOPIC", "PARTITIONS", "ERROR")
    rows: list[tuple[object, ...]] = []
    for each in answer.items:
        member = each.context, each.status, each.backend
        listed = [
            (*member, topic.coordinate.topic, topic.partitions, None) for topic in each.topics
        ]
        rows += listed or [(*member, None, None, each.error)]
    if answer.truncated and app.format != "json":
        app.warn([f"Some contexts have more topics than --limit {limit}."])
    _show(app, "FleetTopics", answer, headers, rows, strict)

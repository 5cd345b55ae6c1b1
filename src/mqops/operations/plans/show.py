"""`mqgov plan`."""

from pathlib import Path

import click

from mqops.cli.common import tables
from mqops.cli.common.flag_rules import never
from mqops.cli.common.parsing import Group
from mqops.cli.mqgov.app import App
from mqops.cli.mqgov.verbs import verb
from mqops.engine import saved_plans
from mqops.engine.saved_plans import PlanDescription
from mqops.governance.plans import PlanFile
from mqops.support import times
from mqops.support.errors import UsageError
from mqops.support.text import printable

plan = Group("plan", help="Show, approve and apply the plans that --plan-out saves.")
_file = click.argument("file")
_in_the_plan = never("--backend", because="the plan says which cluster it is for")


def _text(described: PlanDescription) -> str:
    saved = described.plan
    effect, place = saved.effect, saved.place
    facts = [
        ("Plan", saved.id),
        ("Action", f"{saved.action} ({saved.tier})"),
        ("Guarded by", ", ".join(saved.guards) or "no context"),
        *((name[0].upper() + name[1:], value) for name, value in effect.facts.items() if name),
        (
            "Author (unchecked)",
            f"{saved.author}, through {place.context or place.backend or 'no context'}",
        ),
        *([("Reason (unchecked)", saved.reason)] if saved.reason else []),
        ("Expires", times.format_instant(saved.expires.replace(microsecond=0))),
        ("Undo", saved.undo),
        *(("Warning (unchecked)", warning) for warning in saved.warnings),
        *(("Already signed under", ticket) for ticket in described.tickets),
        ("State", described.problem or "unused; 'plan apply --dry-run' checks all the rest"),
    ]
    table = tables.table(effect.columns, effect.rows) if effect.rows else ""
    return "\n\n".join(filter(None, [printable(effect.summary), table, tables.fields(facts)]))


def _describe(app: App, content: PlanFile) -> PlanDescription:
    if (context := app.flags["context"]) not in (None, content.plan.place.context):
        raise UsageError(
            f"the plan was not made through the context {context!r}",
            suggestion="Leave --context out, and read which cluster it is for.",
        )
    return saved_plans.describe_plan(app.invocation, content)


@verb(plan, "plan show", "mqgov plan show reset.plan")
@_file
@_in_the_plan
def show(app: App, file: str) -> None:
    """Explain a saved plan. It does not contact the broker."""
    described = _describe(app, saved_plans.load_plan(app.invocation, file)[0])
    app.show("SavedPlan", described, lambda: _text(described))


@verb(
    plan, "plan approve", "mqgov plan approve reset.plan --key ~/.ssh/id_ed25519 --ticket OPS-123"
)
@_file
@click.option("--key", required=True, metavar="FILE", help="Your SSH key, or its public half.")
@_in_the_plan
def approve(app: App, file: str, key: str) -> None:
    """Show what a plan's own bytes say, then sign them and the ticket with your SSH key."""
    content, _ = saved_plans.load_plan(app.invocation, file)
    app.console.note(_text(_describe(app, content)) + "\n")
    if not app.dry_run:
        private_key = app.invocation.user_file(Path(key))
        content = saved_plans.approve_plan(app.invocation, file, content, private_key, app.consent)
    line = "Not signed: this is a preview" if app.dry_run else f"✓ Signed {printable(file)}"
    app.show("SavedPlan", _describe(app, content), lambda: line)


@verb(
    plan,
    "plan apply",
    "mqgov plan apply reset.plan --yes --ticket OPS-123 --allow-offset-reset",
    tier="that of the planned write; an approver's signature stands for the flags",
)
@_file
@_in_the_plan
def apply(app: App, file: str) -> None:
    """Do exactly what a plan says, once, if its effect is still the same."""
    app.show_outcome(saved_plans.apply_plan(app.invocation, file, app.consent, dry_run=app.dry_run))

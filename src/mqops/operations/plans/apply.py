"""`plan apply`: does what a saved plan says, once, if its effect is still the same."""

from pathlib import Path

from mqops.engine import writing
from mqops.engine.approval import Consent
from mqops.engine.invocation import Invocation
from mqops.engine.plan import Outcome
from mqops.engine.verbs import Terminal, Verb
from mqops.operations.plans.show import IN_THE_PLAN, PlanPath, load_plan

PLAN_APPLY = Verb(
    "plan apply",
    audited=False,
    local=True,
    refuses=IN_THE_PLAN,
    tier_note="that of the planned write; an approver's signature stands for the flags",
    example="reset.plan --yes --ticket OPS-123 --allow-offset-reset",
)


def apply_plan(
    invocation: Invocation, path: str | Path, consent: Consent, *, dry_run: bool = False
) -> Outcome:
    content, request = load_plan(invocation, path)
    invocation.check_tool(content.plan.place, "plan", "apply", str(path))
    place = content.plan.place.through(invocation.options.context)
    there = invocation.at(place, exact=content.plan.exact)
    if dry_run:
        return writing.preview(there, request, saved=content)
    return writing.execute(there, request, consent, content)


@PLAN_APPLY.command()
def _command(terminal: Terminal, file: PlanPath) -> None:
    """Do exactly what a plan says, once, if its effect is still the same."""
    outcome = apply_plan(terminal.invocation, file, terminal.consent, dry_run=terminal.dry_run)
    terminal.show_outcome(outcome)

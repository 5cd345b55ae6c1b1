"""Runs a management write through the engine as the flags say, and prints what came of it."""

from collections.abc import Callable, Sequence

from mqops.cli.queenctl.app import SERVER_ERROR, QueenctlApp
from mqops.engine import writing
from mqops.engine.approval import Consent
from mqops.engine.plan import Outcome, Preview, Request
from mqops.engine.saved_plans import save_plan
from mqops.governance.plans import PlanFile
from mqops.governance.policy import SIGNED_PLAN, Approvals, MissingApprovalsError
from mqops.queenctl.output import CommandOutput, Row
from mqops.queenctl.planning import WriteResult
from mqops.support.errors import MqopsError, UsageError

Step = Callable[[], Outcome]


def require_yes(app: QueenctlApp, doing: str, remedy: str = "--yes") -> None:
    """Refuses a write without --yes or a prompt. A guarded server is left to the engine."""
    may_go_on = app.flags["yes"] or app.flags["plan_out"] or app.console.interactive
    if not (may_go_on or app.invocation.cluster.enforced):
        raise UsageError(f"refusing to {doing} without --yes", suggestion=f"Add {remedy}.")


def write(
    app: QueenctlApp,
    request: Request,
    dry_run: bool = False,
    saved: PlanFile | None = None,
    *,
    line: str = "",
    labels: Sequence[str] = (),
) -> int:
    """Previews, saves or makes a write, and returns the exit status.

    `line` replaces the one that the write prints, and `labels` name its steps.
    """
    if dry_run or app.flags["plan_out"]:
        preview(app, request, saved)
        return 0
    steps = prepare(app, request, saved)
    if not labels:
        return max(_show(app, make(), line) for make in steps)
    for done, (label, make) in enumerate(zip(labels, steps, strict=True)):
        try:
            outcome = make()
        except MqopsError as error:
            error.message = f"{label}, after {done} of {len(steps)} were applied: {error.message}"
            raise
        _show(app, outcome, f"applied {label}")
    return 0


def prepare(app: QueenctlApp, request: Request, saved: PlanFile | None = None) -> list[Step]:
    """Authorizes a write, and returns a function for each of its steps."""
    flags, announced = app.flags, []
    allow = (name.replace("_", "-") for name in flags if flags[name] and name.startswith("allow_"))
    approvals = Approvals(flags["yes"], flags["ticket"] or "", frozenset(allow))

    def announce(shown: Preview) -> None:
        app.warn_once(*shown.warnings)
        announced.extend([shown.summary, *_details(shown)])

    def ask(_shown: Preview | None, question: str) -> bool:
        if not app.console.confirm("About to " + "\n  ".join(announced) + f"\n{question}"):
            raise UsageError("not confirmed, so nothing was done")
        return True

    consent = Consent(approvals, ask if app.console.interactive else None, announce=announce)
    try:
        return writing.prepare(app.invocation, request, consent, saved)
    except MissingApprovalsError as refusal:
        # Not every command has a dry run, so the refusal itself says what is at stake.
        refusal.suggestion = (
            "Save it with --plan-out FILE if you have not, have an approver sign it with mqgov "
            "plan approve, then run: queenctl plan apply FILE"
            if SIGNED_PLAN in str(refusal.details["required"])
            else f"These approvals are a person's to give. It would {'; '.join(announced[:2])}."
        )
        raise


def preview(
    app: QueenctlApp, request: Request, saved: PlanFile | None = None, *, list_rows: bool = False
) -> Row:
    """Shows a dry run, as text unless a format was asked for, and returns its first document."""
    invocation, path = app.invocation, app.flags["plan_out"]
    if path:
        outcome = save_plan(invocation, request, path, app.flags["plan_ttl"])
    else:
        outcome = writing.preview(invocation, request, saved=saved)
    app.warn_once(*outcome.warnings)
    guarded, documents = invocation.cluster.enforced, []
    for step in outcome.steps or [outcome]:
        shown, impact = step.preview, step.result if isinstance(step.result, dict) else {}
        needs = {"tier": shown.tier, "guarded": guarded, "required": list(shown.required)}
        would = shown.summary if shown.columns == ("DETAIL",) else f"undo it: {shown.summary}"
        documents.append({"dryRun": True, "would": would, **impact, **needs})
        if app.wants_data:
            continue
        rows = impact["rows"] if list_rows else []
        lines = _details(shown) + [" ".join(f"{k}={v}" for k, v in row.items()) for row in rows]
        if guarded:
            required = " ".join(shown.required) or "nothing more"
            lines.append(f"the server is guarded: {shown.tier}, needs {required}")
        app.line(f"[dry-run] would {would}")
        for line in lines:
            app.line(f"  {line}")
    if app.wants_data:
        app.show(CommandOutput(documents if outcome.steps else documents[0]))
    if path:
        app.hint(f"saved; to apply it: {invocation.command_line('plan', 'apply', path)}")
    return documents[0]


def _details(shown: Preview) -> list[str]:
    if shown.columns[-1:] == ("DETAIL",):
        return [": ".join(row) for row in shown.rows]
    names = [name.lower() for name in shown.columns]
    return [" ".join(map("=".join, zip(names, row, strict=True))) for row in shown.rows]


def _show(app: QueenctlApp, outcome: Outcome, line: str) -> int:
    result = outcome.result
    if not isinstance(result, WriteResult):  # an undo by one of mqgov's requests
        result = WriteResult(outcome.sentence or "")
    app.warn_once(*outcome.warnings)
    if result.report and not line and (app.wants_data or not result.line):
        app.show(result.report)
    elif line or result.line:
        app.say(line or result.line)
    if outcome.undo_command:
        app.hint(f"to undo it: {outcome.undo_command}")
    return SERVER_ERROR if result.incomplete else 0

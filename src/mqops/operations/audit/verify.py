"""`mqgov audit`."""

from datetime import datetime, timedelta
from typing import Any

import click
import msgspec

from mqops.cli.common.parsing import Group
from mqops.cli.common.values import Parsed
from mqops.cli.mqgov.app import App
from mqops.cli.mqgov.output import AUDIT_API_VERSION, to_json
from mqops.cli.mqgov.verbs import verb, without_cluster
from mqops.governance.audit import query as querying
from mqops.governance.audit import verify as verifying
from mqops.governance.audit.log import BREAK_EVENT
from mqops.governance.risk import ACTIONS
from mqops.operations.audit.prune import PruneAudit, log_path, parse_since, verify_log
from mqops.support import files, times
from mqops.support.errors import UsageError, ValidationError
from mqops.support.text import plural, printable

audit = Group("audit", help="Query, verify and prune the audit log.")
_WHEN = Parsed("24h|date|time", parse_since)
_STATUSES = ("started", "success", "failed", "denied")
_EVENT_TYPES = sorted({*(a.event for a in ACTIONS.values()), "authorization.denied", BREAK_EVENT})
_path = click.option("--path", metavar="FILE", help="Another audit log.")


def _event_row(event: dict[str, Any]) -> tuple[object, ...]:
    def inner(outer: str, key: str) -> object:
        return event[outer].get(key) if isinstance(event.get(outer), dict) else None

    return (
        event["timestamp"],
        event.get("eventType"),
        event.get("operator"),
        inner("context", "name"),
        inner("target", "resource"),
        event.get("status"),
        f"{event.get('action') or ''}{' (preview)' * bool(event.get('dryRun'))}",
        event.get("id"),
    )


@verb(audit, "audit query", "mqgov audit query --since 1h --status denied")
@click.option("--since", type=_WHEN, help="Only from this long ago, or from this time.")
@click.option(
    "--type",
    "event_type",
    type=click.Choice(_EVENT_TYPES),
    metavar="TYPE",
    help="Only this event type, such as mq.offset.",
)
@click.option("--operator", help="Only this user@host.")
@click.option("--context", metavar="NAME", help="Only in this context.")
@click.option("--ticket", metavar="ID", help="Only under this ticket.")
@click.option("--reason", metavar="TEXT", help="Only with this text in the reason.")
@click.option("--dry-run", "--plan", is_flag=True, help="Only previews.")
@click.option("--status", type=click.Choice(_STATUSES), help="Only with this status.")
@click.option("--limit", type=click.IntRange(0), default=100, help="The newest (100); 0 for all.")
@_path
def query(app: App, limit: int, path: str | None, **wanted: Any) -> None:
    """Show the newest records that match, oldest first."""
    for name in ("backend", "cluster", "namespace"):
        if app.flags.get(name) is not None:
            raise UsageError(
                f"audit records cannot be chosen by --{name}", suggestion="Use --context."
            )
    for name, value in wanted.items():
        if value == "":
            raise UsageError(
                f"--{name} is empty", suggestion="If it came from a variable, check that it is set."
            )
    wanted = {name: value for name, value in wanted.items() if value}
    found = querying.query(log_path(app.invocation, path), querying.Filter(**wanted), limit)
    data = {
        "apiVersion": AUDIT_API_VERSION,
        "events": found.events,
        "malformedEntries": found.malformed,
        "truncated": found.truncated,
    }

    def text() -> str:
        if app.format == "plain":
            return "\n".join(to_json(event, one_line=True) for event in found.events)
        headers = "TIMESTAMP", "TYPE", "OPERATOR", "CONTEXT", "RESOURCE", "STATUS", "ACTION", "ID"
        return app.rows(headers, map(_event_row, found.events))

    app.show("AuditQueryResult", data, text)
    if app.format != "json":
        app.warn(["older records match too; raise --limit"] * found.truncated)
        app.warn([f"{plural(found.malformed, 'line')} could not be read"] * bool(found.malformed))


@verb(audit, "audit verify", "mqgov audit verify --strict")
@click.option(
    "--strict", is_flag=True, help="Also fail on malformed lines, and time that goes back."
)
@_path
def verify(app: App, strict: bool, path: str | None) -> None:
    """Walk the hash chain, and exit 9 on any edit, removal, reordering, addition or cut."""
    log = log_path(app.invocation, path)
    found = verify_log(app.invocation, log)
    totals = {
        "total": sum(file.total for file in found.files),
        "valid": sum(file.valid for file in found.files),
        "malformed": sum(file.malformed for file in found.files),
        "schemaErrors": sum(file.schema_errors for file in found.files),
        "timestampOrderViolations": found.timestamp_order_violations,
    }
    faults = found.problem_count + totals["total"] - totals["valid"]
    intact = not (faults or found.timestamp_order_violations)
    lock = {"path": str(files.lock_path(log)), "present": files.lock_path(log).exists()}
    data = {**totals, **msgspec.to_builtins(found), "intact": intact, "lock": lock}
    counts = " ".join(f"{name}={value}" for name, value in totals.items())
    plain = f"{counts} problems={found.problem_count} openIntents={len(found.open_intents)}"
    app.show(
        "AuditVerifyResult",
        data,
        lambda: plain if app.format == "plain" else _report(app, found, intact),
    )
    if found.problems or (strict and not intact):
        raise ValidationError(
            f"the audit log {log} does not verify",
            cause=found.problems[0].message if found.problems else counts,
            suggestion=f"Put back the key that signed it, as {log}.key."
            if [problem.kind for problem in found.problems] == ["key"]
            else "Keep a copy of its folder as evidence before you change anything.",
        )


def _report(app: App, found: verifying.Verification, intact: bool) -> str:
    rows = ((f.path, f.total, f.valid, f.malformed, f.schema_errors) for f in found.files)
    lines = [
        *(
            f"{p.kind}: {p.path}{f', line {p.line}' if p.line else ''}: {p.message}"
            for p in found.problems
        ),
        *(
            f"No outcome: record {intent.seq} began {intent.action} ({intent.id}); check the broker"
            for intent in found.open_intents
        ),
    ]
    if found.unchained:
        lines.append(f"{plural(found.unchained, 'plain line')} precede the chain")
    if found.timestamp_order_violations:
        lines.append(
            f"The time goes backwards at {plural(found.timestamp_order_violations, 'record')}"
        )
    if [problem.kind for problem in found.problems] == ["key"]:
        lines.append("The log cannot be verified.")
    elif not intact:
        lines.append("The log is NOT intact.")
    elif found.head_seq:
        lines.append(
            f"✓ The chain is intact, up to record {found.head_seq} ({found.head_mac[:16]})."
        )
    else:
        lines.append("The log has no chained records yet.")
    table = app.rows(("PATH", "TOTAL", "VALID", "MALFORMED", "SCHEMA_ERRORS"), rows)
    return "\n".join([table, "", *map(printable, lines)])


@verb(audit, "audit prune", "mqgov audit prune --older-than 90", writes=True)
@click.option("--before", type=_WHEN, help="Files rotated before this time.")
@click.option("--older-than", type=click.IntRange(1, 36500), metavar="DAYS", help="Or by age.")
@click.option("--keep-last", type=click.IntRange(0), metavar="N", help="Or all but the newest N.")
@click.option("--confirm", is_flag=True, help="Delete them; --yes does the same.")
@click.option("--dry-run", "--plan", is_flag=True, help="Only list them, as without --confirm.")
@_path
@without_cluster("the records of all contexts share its files")
def prune(app: App, before: datetime | None, older_than: int | None, **given: Any) -> None:
    """Delete the oldest rotated files, verifiably. A preview unless confirmed."""
    if [before, older_than, given["keep_last"]].count(None) != 2:
        raise UsageError(
            "say which files to prune, in one way",
            suggestion="Give --before, --older-than or --keep-last.",
        )
    confirmed = given["confirm"] or app.flags["yes"]
    if confirmed and given["dry_run"]:
        raise UsageError("--dry-run contradicts a confirmation", suggestion="Leave one out.")
    if older_than is not None:
        before = times.now() - timedelta(days=older_than)
    app.flags |= {"yes": confirmed, "dry_run": not confirmed}
    app.write(PruneAudit(before, given["keep_last"], given["path"]))

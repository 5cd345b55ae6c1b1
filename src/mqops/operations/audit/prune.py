"""`audit prune`: deletes the oldest rotated files, and has the chain say that they went."""

import contextlib
from collections.abc import Iterator
from datetime import datetime, timedelta
from pathlib import Path
from typing import Annotated

import msgspec

from mqops.engine.audit import AuditFields, PrunedFiles
from mqops.engine.plan import Applied, Invocation, Plan, Request, WriteTarget, blocks
from mqops.engine.results import JsonResult
from mqops.engine.verbs import R1, R3, Action, Flag, Terminal, Verb
from mqops.governance.audit.log import AuditLog
from mqops.governance.audit.log_files import LogFiles
from mqops.governance.audit.verify import verify
from mqops.governance.plans import Effect, Instant, new_identifier
from mqops.operations.audit.logs import LogPath, log_path, when
from mqops.support import files, times
from mqops.support.errors import UsageError
from mqops.support.text import plural

AUDIT_PRUNE = Verb(
    "audit prune",
    R1,
    "allow-audit-prune",
    event="audit.prune",
    aggravation=("a guarded context is configured", R3),
    local=True,
    refuses={"--context --backend": "the records of all contexts share its files"},
    example="--older-than 90",
)


class AuditPruneResult(JsonResult, frozen=True):
    deleted_files: list[str]
    count: int


class PruneAudit(Request, frozen=True, tag="audit prune"):
    """Deletes rotated files: those before a time, all but the last few, or the `oldest` named."""

    before: Instant | None = None
    keep_last: int | None = None
    path: str | None = None
    oldest: tuple[str, ...] | None = None

    def subject(self) -> tuple[Action, str]:
        return AUDIT_PRUNE, self.path or ""

    def plan(self, invocation: Invocation) -> Plan:
        path = log_path(invocation, self.path)
        doomed = self._choose(path)
        names = list(map(str, doomed))
        checked = verify(path)
        tallies = [tally for tally in checked.files if tally.path in names]
        damage = tuple(
            f"{problem.path}: {problem.message}, and pruning would erase the evidence"
            for problem in checked.problems
            if problem.path in names or (names and problem.kind == "key")
        )
        through = max((tally.last_seq for tally in tallies), default=0)
        record = PrunedFiles(names, len(names), through)
        result = AuditPruneResult(names, len(names))
        ours = path == invocation.paths.audit_log

        def apply() -> Applied:
            foreign = through and not ours
            noted = _noted_in(path, invocation, record) if foreign else contextlib.nullcontext()
            with noted, files.locked(path), files.io_errors(f"prune {path}"):
                for file in doomed:
                    file.unlink()
            sentence = f"Deleted {plural(len(names), 'rotated file')}"
            return Applied(sentence, "AuditPruneResult", result)

        records = plural(sum(tally.total for tally in tallies), "record")
        summary = f"{plural(len(names), 'rotated audit file')} will be deleted, with {records}"
        rows = tuple((Path(t.path).name, f"{t.total:,}", t.path) for t in tallies)
        return Plan(
            PruneAudit(path=None if ours else str(path), oldest=tuple(f.name for f in doomed)),
            Effect(summary, ("FILE", "RECORDS", "PATH"), rows),
            [WriteTarget.local(AUDIT_PRUNE, invocation.store.guarded(), None)],
            apply,
            blocks(*damage[:5]),
            dry_result=lambda: ("AuditPruneResult", result),
            audit=AuditFields(audit_prune=record if ours and names else None),
        )

    def _choose(self, path: Path) -> list[Path]:
        rotated = LogFiles(path).rotated()
        if self.oldest is not None:
            count = sum(entry.path.name in self.oldest for entry in rotated)
        elif self.before is not None:
            count = sum(entry.time < self.before for entry in rotated)
        else:
            count = 0 if self.keep_last is None else max(0, len(rotated) - self.keep_last)
        return [entry.path for entry in rotated[:count]]


@contextlib.contextmanager
def _noted_in(path: Path, invocation: Invocation, record: PrunedFiles) -> Iterator[None]:
    """Records a pruning in another log, whose chain must say for itself why its start is gone."""
    event = {"id": new_identifier(), "eventType": "audit.prune", "operator": invocation.operator}
    log = AuditLog(path)
    pruned = msgspec.to_builtins(record)
    log.append({**event, "phase": "intent", "status": "started", "auditPrune": pruned})
    status = "failed"
    try:
        yield
        status = "success"
    finally:
        log.append({**event, "phase": "outcome", "status": status})


@AUDIT_PRUNE.command(writes=True)
def _command(
    terminal: Terminal,
    before: Annotated[datetime | None, when("--before", "Files rotated before this time.")] = None,
    older_than: Annotated[
        int | None, Flag("--older-than", "Or by age.", metavar="DAYS", at_least=1, at_most=36500)
    ] = None,
    keep_last: Annotated[
        int | None, Flag("--keep-last", "Or all but the newest N.", metavar="N", at_least=0)
    ] = None,
    confirm: Annotated[bool, Flag("--confirm", "Delete them; --yes does the same.")] = False,
    dry_run: Annotated[
        bool, Flag("--dry-run --plan", "Only list them, as without --confirm.")
    ] = False,
    path: LogPath = None,
) -> None:
    """Delete the oldest rotated files, verifiably. A preview unless confirmed."""
    if [before, older_than, keep_last].count(None) != 2:
        raise UsageError(
            "say which files to prune, in one way",
            suggestion="Give --before, --older-than or --keep-last.",
        )
    confirmed = confirm or terminal.flags["yes"]
    if confirmed and dry_run:
        raise UsageError("--dry-run contradicts a confirmation", suggestion="Leave one out.")
    if older_than is not None:
        before = times.now() - timedelta(days=older_than)
    terminal.flags |= {"yes": confirmed, "dry_run": not confirmed}
    terminal.write(PruneAudit(before, keep_last, path))

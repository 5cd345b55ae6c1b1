"""Pruning the audit log. Only the oldest rotated files go, and the chain says that they did."""

import contextlib
from collections.abc import Iterator
from datetime import datetime, timedelta
from pathlib import Path

from mqops.brokers.model import Advice
from mqops.engine.invocation import Invocation
from mqops.engine.plan import Applied, Plan, Request, WriteTarget
from mqops.engine.results import JsonResult
from mqops.governance.audit.layout import LogFiles
from mqops.governance.audit.log import AuditLog
from mqops.governance.audit.verify import Verification, verify
from mqops.governance.plans import Effect, Instant, new_identifier
from mqops.support import files, times
from mqops.support.errors import UsageError
from mqops.support.text import plural


class AuditPruneResult(JsonResult, frozen=True):
    deleted_files: list[str]
    count: int


def parse_since(text: str) -> datetime:
    """A duration back from now, an RFC 3339 time, or a date, which begins at midnight UTC."""
    if times.is_duration(text):
        return times.now() - timedelta(seconds=times.parse_duration(text))
    return times.parse_instant(f"{text}T00:00:00Z" if len(text) == len("2026-01-31") else text)


def log_path(invocation: Invocation, path: str | None) -> Path:
    """The log that `--path` names, or else our own. Of our own files it can name only that."""
    own = invocation.paths.audit_log
    if path is None or Path(path).expanduser().resolve() == own.resolve():
        return own
    chosen = invocation.user_file(path)
    if not LogFiles(chosen).all():
        raise UsageError(f"there is no audit log at {chosen}", suggestion="Check --path.")
    return chosen


def verify_log(invocation: Invocation, path: Path) -> Verification:
    paths = invocation.paths
    left_by_audited_commands = (
        paths.undo_records,
        paths.used_plans,
        paths.import_journals,
        paths.allowed_programs,
        paths.contacts,
    )
    return verify(path, left_by_audited_commands if path == paths.audit_log else ())


class PruneAudit(Request, frozen=True, tag="audit prune"):
    """Takes the rotated files before a time, all but the last few, or the `oldest` named."""

    before: Instant | None = None
    keep_last: int | None = None
    path: str | None = None
    oldest: tuple[str, ...] | None = None

    def subject(self) -> tuple[str, str]:
        return "audit prune", self.path or ""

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
        record = {"deletedFiles": names, "count": len(names), "throughSeq": through}
        result = AuditPruneResult(names, len(names))
        ours = path == invocation.paths.audit_log

        def apply() -> Applied:
            foreign = through and not ours
            noted = _noted_in(path, invocation, record) if foreign else contextlib.nullcontext()
            with noted, files.locked(path), files.translating(f"prune {path}"):
                for file in doomed:
                    file.unlink()
            return Applied(
                f"Deleted {plural(len(names), 'rotated file')}", "AuditPruneResult", result
            )

        records = plural(sum(tally.total for tally in tallies), "record")
        return Plan(
            PruneAudit(path=None if ours else str(path), oldest=tuple(f.name for f in doomed)),
            Effect(
                f"{plural(len(names), 'rotated audit file')} will be deleted, with {records}",
                ("FILE", "RECORDS", "PATH"),
                tuple((Path(t.path).name, f"{t.total:,}", t.path) for t in tallies),
            ),
            [WriteTarget.local("audit prune", invocation.store.guarded(), None)],
            apply,
            Advice(damage[:5]),
            dry_result=lambda: ("AuditPruneResult", result),
            audit={"auditPrune": record} if ours and names else {},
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
def _noted_in(path: Path, invocation: Invocation, record: dict[str, object]) -> Iterator[None]:
    """Another log's chain must say for itself why its start is gone."""
    event = {"id": new_identifier(), "eventType": "audit.prune", "operator": invocation.operator}
    log = AuditLog(path)
    log.append({**event, "phase": "intent", "status": "started", "auditPrune": record})
    status = "failed"
    try:
        yield
        status = "success"
    finally:
        log.append({**event, "phase": "outcome", "status": status})

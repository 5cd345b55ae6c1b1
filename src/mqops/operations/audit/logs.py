"""Which audit log, and from when: what the verbs of `audit` share."""

from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Annotated

from mqops.engine.invocation import Invocation
from mqops.engine.verbs import Flag
from mqops.governance.audit.log_files import LogFiles
from mqops.support import times
from mqops.support.errors import UsageError


def parse_since(text: str) -> datetime:
    """A duration back from now, an RFC 3339 time, or a date, which begins at midnight UTC."""
    if times.is_duration(text):
        return times.ago(text)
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


LogPath = Annotated[str | None, Flag("--path", "Another audit log.", metavar="FILE")]
when = partial(Flag, metavar="24H|DATE|TIME", parse=parse_since)

"""Finds the newest events that match, and returns them oldest first."""

import collections
import json
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

import msgspec

from mqops.governance.audit.layout import LogFiles, lines_of
from mqops.support import files


class _Fields(msgspec.Struct, rename="camel", gc=False):
    timestamp: datetime
    event_type: str = ""
    operator: str = ""
    status: str = ""


@dataclass(frozen=True)
class Filter:
    """Empty fields match everything; the others must all match exactly."""

    since: datetime | None = None
    event_type: str = ""
    operator: str = ""
    status: str = ""

    def accepts(self, event: _Fields) -> bool:
        return (
            (self.since is None or event.timestamp >= self.since)
            and self.event_type in ("", event.event_type)
            and self.operator in ("", event.operator)
            and self.status in ("", event.status)
        )


@dataclass(frozen=True)
class Matches:
    events: list[dict[str, Any]]
    malformed: int
    truncated: bool


def query(path: Path, wanted: Filter, limit: int) -> Matches:
    """A `limit` of 0 means none."""
    decode = msgspec.json.Decoder(_Fields).decode
    newest: collections.deque[bytes] = collections.deque(maxlen=limit or None)
    matched = malformed = 0
    for part in LogFiles(path).all():
        with files.translating(f"read the audit log {part}"), part.open("rb") as stream:
            for line in filter(bytes.strip, lines_of(stream)):
                try:
                    if wanted.accepts(decode(line)) and line.decode():
                        newest.append(line)
                        matched += 1
                except (msgspec.DecodeError, ValueError, TypeError, RecursionError):
                    malformed += 1
    return Matches([json.loads(line) for line in newest], malformed, matched > len(newest))

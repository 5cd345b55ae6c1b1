"""Names, ids and times as queenctl's users type them. The broker answers bad ones with a 500."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from typing import Literal

from mqops.support import http, times
from mqops.support.errors import UsageError

END = ("now", "end", "latest")
BEGINNING = ("beginning", "earliest", "start")

_CONTROL = re.compile("[\x00-\x1f\ud800-\udfff]")
_PARTITION_ID = re.compile(r"(?i)[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9]+")
_MAX_NAME_BYTES = 65535
_FIRST_UNIX_TIME = 1_000_000_000
_ORDER = "--from is the earlier time, as in: --from '2h ago' --to '1h ago'"
_FORMS = (
    "Write an age such as '5m ago' or 1h30m, Unix seconds, or a date such as 2026-01-31, "
    "'2026-01-31 14:30:00' or 2026-01-31T14:30:00+01:00."
)


def name(text: str) -> str:
    """Checks a queue, partition, group or transaction id. An empty one would mean all."""
    if not text:
        raise UsageError("the name is empty", suggestion="Is a shell variable unset?")
    if _CONTROL.search(text):
        raise UsageError(f"{text[:80]!r} holds a control character, or is not UTF-8")
    if len(text.encode()) > _MAX_NAME_BYTES:
        raise UsageError(f"{text[:40]!r}... is longer than {_MAX_NAME_BYTES:,} bytes")
    return text


def queue_name(text: str) -> str:
    """Checks the queue of a push, whose body takes names that no other route could reach."""
    http.segment(name(text))
    return text


def partition_id(text: str) -> str:
    if not _PARTITION_ID.fullmatch(text):
        raise UsageError(
            f"{text[:80]!r} is not a partition id",
            suggestion="Give the partitionId of a popped or listed message, not a partition name.",
        )
    return text.lower()


def whole_number(text: str, least: int, most: int) -> int:
    with suppress(ValueError):
        if least <= int(text) <= most:
            return int(text)
    raise UsageError(f"{text[:80]!r} is not a whole number from {least} to {most:,}")


def seek_time(text: str) -> datetime | None:
    """Parses where to seek to. None is the end of the queue."""
    word = text.strip().lower()
    if word in END:
        return None
    return times.EPOCH if word in BEGINNING else _moment(text)


def filter_time(text: str) -> datetime | None:
    """Parses a filter's time. None is no bound."""
    word = text.strip().lower()
    if word in ("", *BEGINNING):
        return None
    return times.now() if word == "now" else _moment(text)


def filter_end(text: str) -> datetime | None:
    """Parses a filter's upper time. "beginning" is refused: as no bound, it would match all."""
    word = text.strip().lower()
    if word in BEGINNING:
        raise UsageError("nothing lies before the beginning", suggestion=_ORDER)
    return times.now() if word in END else filter_time(text)


def require_in_order(since: datetime | None, until: datetime | None) -> None:
    """Refuses swapped bounds, which match nothing and would read as good news."""
    if since and until and since > until:
        start, end = times.format_instant(since), times.format_instant(until)
        raise UsageError(f"--from ({start}) is later than --to ({end})", suggestion=_ORDER)


def subscription_time(text: str) -> datetime | Literal["now"] | None:
    """Parses where a new group starts. "now" is left to the broker's own clock."""
    return (seek_time(text) or "now") if text.strip() else None


def _moment(text: str) -> datetime:
    word = text.strip().lower()
    age = word.removesuffix("ago").strip()
    if times.is_duration(age):
        return max(times.EPOCH, times.ago(age))
    with suppress(UsageError, ValueError, OverflowError, OSError):
        if not word.isdigit():
            return times.parse_instant(word, assume_utc=True)
        if int(word) > _FIRST_UNIX_TIME:
            return datetime.fromtimestamp(int(word), UTC)
    raise UsageError(f"{text[:80]!r} is not a time", suggestion=_FORMS)

"""How a write ends when something fails during or after it: never as if nothing had happened."""

import contextlib
from collections.abc import Callable, Iterable, Iterator

from mqops.support.errors import (
    AuditIncompleteError,
    MqopsError,
    PartialFailureError,
    explain,
    leaves_doubt,
)


@contextlib.contextmanager
def reporting_partial_failure(
    summary: str, next_step: str, changed: Callable[[], bool] = bool
) -> Iterator[None]:
    """`changed` says whether a part of the write is known to have landed."""
    try:
        yield
    except (Exception, KeyboardInterrupt) as error:
        if isinstance(error, PartialFailureError) or not (changed() or leaves_doubt(error)):
            raise
        raise PartialFailureError(
            "the change was cut short, and may or may not have been made",
            cause=explain(error),
            uncertain=[summary],
            suggestion=next_step,
        ) from error


def record_outcomes(made: str, recorders: Iterable[Callable[[], None]]) -> None:
    """Tries each, because one failure must not cost the other records."""
    unrecorded = None
    for record in recorders:
        try:
            record()
        except (MqopsError, KeyboardInterrupt) as error:
            unrecorded = error
    if unrecorded is not None:
        raise AuditIncompleteError(
            f"the change was made ({made}), but its outcome is not in the audit log",
            cause=str(unrecorded) or "interrupted",
            suggestion="Do not repeat the change. Check the log with: mqgov audit verify",
        )

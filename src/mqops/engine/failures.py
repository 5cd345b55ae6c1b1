"""Reports a failure during or after a write, and never as if nothing had happened."""

import contextlib
from collections.abc import Callable, Iterable, Iterator

from mqops.support import errors
from mqops.support.partial_writes import PartialWrite


@contextlib.contextmanager
def reporting_partial_failure(
    summary: str, next_step: str, changed: Callable[[], bool]
) -> Iterator[None]:
    """Reports an error as a partial failure if a part may have landed, or `changed` says so."""
    try:
        yield
    except (Exception, KeyboardInterrupt) as error:
        if isinstance(error, errors.PartialFailureError) or not (
            changed() or errors.leaves_doubt(error)
        ):
            raise
        message = "the change was cut short, and may or may not have been made"
        PartialWrite(message, uncertain=[summary], suggestion=next_step).raise_for(error)


def record_outcomes(made: str, recorders: Iterable[Callable[[], None]]) -> None:
    """Writes each outcome record, also after one has failed, and reports any that is missing."""
    unrecorded = None
    for record in recorders:
        try:
            record()
        except (errors.MqopsError, KeyboardInterrupt) as error:
            unrecorded = error
    if unrecorded is not None:
        raise errors.AuditIncompleteError(
            f"the change was made ({made}), but its outcome is not in the audit log",
            cause=str(unrecorded) or "interrupted",
            suggestion="Do not repeat the change. Check the log with: mqgov audit verify",
        )

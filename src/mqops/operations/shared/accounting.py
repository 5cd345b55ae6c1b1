"""Reports a partial failure if a write confirms another count of messages than planned."""

import contextlib
from collections.abc import Callable, Iterator

from mqops.operations.shared.message_views import BodyTally
from mqops.support.errors import PartialFailureError, describe_error, leaves_doubt


@contextlib.contextmanager
def expecting_count(
    confirmed: BodyTally, planned: int, failure: Callable[[str | None], PartialFailureError]
) -> Iterator[None]:
    """Wraps a write of `planned` messages, and raises `failure` if it may have stopped halfway.

    `failure` is given the cause, or None if the write ended by itself on another count.
    """
    try:
        yield
    except (Exception, KeyboardInterrupt) as error:
        if not leaves_doubt(error) and not confirmed.count:
            raise
        raise failure(describe_error(error)) from error
    if confirmed.count != planned:
        raise failure(None)

"""Holds a write of many messages to its plan, so that a failure says how far it got."""

import contextlib
from collections.abc import Callable, Iterator

from mqops.operations.shared.message_views import BodyTally
from mqops.support.errors import PartialFailureError, describe_error, leaves_doubt


@contextlib.contextmanager
def accounting(
    confirmed: BodyTally, planned: int, failure: Callable[[str | None], PartialFailureError]
) -> Iterator[None]:
    """Raises `failure` unless just `planned` are confirmed, or an error shows that none can be.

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

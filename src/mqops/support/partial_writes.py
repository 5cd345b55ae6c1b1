"""Reports a write that an error stopped halfway, and words the counts of any partial failure."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import NoReturn

from mqops.support.errors import PartialFailureError, describe_error, leaves_doubt
from mqops.support.text import plural


@dataclass(frozen=True)
class PartialWrite:
    """How far a write has got, as the PartialFailureError to raise if it fails now.

    Put it in a `with` around the next step, or call `raise_for` on an error that was caught. Each
    list describes pieces of the work in words.
    """

    message: str
    _: KW_ONLY
    succeeded: Sequence[str] = ()
    # Uncertain if the error leaves doubt, and failed if it is a plain refusal.
    attempted: Sequence[str] = ()
    uncertain: Sequence[str] = ()
    failed: Sequence[str] = ()
    suggestion: str | None = None

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, Exception | KeyboardInterrupt):
            self.raise_for(error)

    def raise_for(self, error: BaseException) -> NoReturn:
        """Raises the partial failure, or `error` itself if nothing can have changed."""
        in_doubt = leaves_doubt(error)
        uncertain = [*(self.attempted if in_doubt else ()), *self.uncertain]
        if not (self.succeeded or uncertain):
            raise error
        raise PartialFailureError(
            self.message,
            succeeded=list(self.succeeded),
            uncertain=uncertain,
            failed=[*(() if in_doubt else self.attempted), *self.failed],
            cause=describe_error(error),
            suggestion=self.suggestion,
        ) from error


def counted(count: int, noun: str, outcome: str = "") -> list[str]:
    """A list for a partial failure, such as `["3 messages stored"]`. Empty for a count of 0."""
    return [f"{plural(count, noun)} {outcome}".strip()] if count > 0 else []

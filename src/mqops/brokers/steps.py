"""Helpers for writes that take several requests: steps, read-backs, tallies and batches."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Self, TypeVar

from mqops.brokers.model import Message
from mqops.support.errors import MqopsError, NetworkError, PartialFailureError
from mqops.support.partial_writes import PartialWrite

_T = TypeVar("_T")
_BATCH_BYTES = 32 * 1024 * 1024


def run_steps(doing: str, steps: Mapping[str, Callable[[], object]]) -> None:
    """Runs labelled steps in order. A failure is a partial one unless nothing can have changed."""
    labels = list(steps)
    for done, label in enumerate(labels):
        with PartialWrite(
            f"mqgov set out to {doing}, and stopped at {label}",
            succeeded=labels[:done],
            attempted=[label] if len(labels) > 1 else [],
            failed=labels[done + 1 :],
            suggestion="See where things stand by running it again with --dry-run.",
        ):
            steps[label]()


@contextmanager
def reading_back(what: str) -> Iterator[None]:
    """Wraps the check of an accepted write, so that any failure leaves the write in doubt."""
    try:
        yield
    except PartialFailureError:
        raise
    except MqopsError as error:
        raise NetworkError(
            f"the broker accepted the change, but does not show {what}",
            cause=str(error),
            suggestion="See where things stand before trying again.",
        ) from error


def attempts(seconds: float) -> Iterator[None]:
    """Yields at once, and again after growing pauses until `seconds` have passed."""
    deadline = time.monotonic() + seconds
    pause = 0.005
    yield
    while (left := deadline - time.monotonic()) > 0:
        time.sleep(min(pause, left))
        pause = min(pause * 2, 0.25)
        yield


def wait_for(condition: Callable[[], bool], what: str, timeout: float) -> None:
    """Polls until the broker shows a write that it has accepted."""
    with reading_back(what):
        if not any(condition() for _ in attempts(timeout)):
            raise NetworkError(f"not within {timeout:g} seconds")


class SendTally:
    """Counts messages `sent` and `stored`, and turns a failure into an account of both."""

    def __init__(self, topic: str, total: int) -> None:
        self._topic = topic
        self._total = total
        self.sent = 0
        self.stored = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if not isinstance(error, MqopsError) or (self._total == 1 and not self.stored):
            return

        def piece(count: int) -> list[str]:
            return [f"{count:,} message(s) for {self._topic}"] if count else []

        PartialWrite(
            f"{self.stored:,} of {self._total:,} messages are known to be in {self._topic}",
            succeeded=piece(self.stored),
            uncertain=piece(self.sent - self.stored),
            failed=piece(self._total - self.sent),
            suggestion="Look at the topic before sending them again.",
        ).raise_for(error)


def in_batches(
    items: Iterable[_T],
    size: int,
    message_of: Callable[[_T], Message],
    most_bytes: int = _BATCH_BYTES,
) -> Iterator[list[_T]]:
    """Groups items into lists of at most `size`, and fewer where the bodies are large."""
    batch: list[_T] = []
    weight = 0
    for item in items:
        batch.append(item)
        weight += len(message_of(item).body or b"")
        if len(batch) >= size or weight >= most_bytes:
            yield batch
            batch, weight = [], 0
    if batch:
        yield batch

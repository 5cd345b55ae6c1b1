"""The tally of a write that has several pieces, and can stop halfway."""

from collections.abc import Iterator
from contextlib import contextmanager

from mqops.brokers.kafka.error_codes import IN_DOUBT, refusal
from mqops.support.errors import MqopsError, leaves_doubt
from mqops.support.partial_writes import PartialWrite


class WriteOutcome:
    """Which pieces of a write were applied, which were not, and which may have been."""

    def __init__(self, doing: str) -> None:
        self._doing = doing
        self.succeeded: list[str] = []
        self.failed: list[str] = []
        self.uncertain: list[str] = []
        self.error: MqopsError | None = None

    def note(self, piece: str, code: int, message: str | None = None) -> None:
        if code:
            self.error = self.error or refusal(code, self._doing, message)
            (self.uncertain if code in IN_DOUBT else self.failed).append(piece)
        else:
            self.succeeded.append(piece)

    @contextmanager
    def attempting(self, *pieces: str) -> Iterator[None]:
        """Wraps one request. A refusal fails its pieces; a broken exchange leaves them in doubt."""
        try:
            yield
        except MqopsError as error:
            self.error = self.error or error
            (self.uncertain if leaves_doubt(error) else self.failed).extend(pieces)

    def raise_if_failed(self) -> None:
        """Raises the first error, as a partial failure if anything may have changed."""
        if self.error is not None:
            PartialWrite(
                f"Kafka did not confirm all of the request to {self._doing}",
                succeeded=self.succeeded,
                failed=self.failed,
                uncertain=self.uncertain,
                suggestion="Look at the present state before you try again.",
            ).raise_for(self.error)

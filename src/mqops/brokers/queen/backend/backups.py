"""What goes into a backup: the bytes that were pushed, and not the broker's listing of them."""

from collections.abc import Generator, Iterable, Iterator, Sequence

from msgspec.structs import replace

from mqops.brokers.model import Message, Preflight, Span, StoredTotal, Topic
from mqops.brokers.queen import dead_letters, queues
from mqops.brokers.queen.backend.log import QueenLog
from mqops.brokers.queen.backend.offsets import QueenOffsets, QueenPart
from mqops.brokers.queen.exact_reads import ExactReader
from mqops.brokers.queen.payloads import may_be_rounded
from mqops.support.errors import BackendError
from mqops.support.text import plural
from mqops.support.times import EPOCH, parse_instant


class QueenBackups(QueenPart):
    def __init__(self, offsets: QueenOffsets) -> None:
        super().__init__(offsets)
        self._log = QueenLog(offsets)

    def stored_total(self, topic: Topic, spans: Sequence[Span] | None) -> StoredTotal | None:
        """The broker's total for a deletion, which takes the dead letters too. Else None."""
        if spans is None:
            return None
        totals = queues.describe(self._client, topic.name).totals
        letters = plural(totals.dead_letter or 0, "dead letter")
        beyond = f"it has {letters}, which 'dlq purge --backup' can save"
        return StoredTotal(
            "Queen's total", totals.total, out_of_reach=beyond if totals.dead_letter else None
        )

    def check_restore(self, topic: Topic, message: Message) -> Preflight:
        return Preflight(self._log.check_message(topic, message).blockers)

    def read_originals(self, topic: Topic, spans: Sequence[Span]) -> Generator[Message, None, None]:
        with ExactReader(self._client, topic.name) as originals:
            for span in spans:
                start = span.start
                popped = originals.since(str(span.partition), EPOCH)
                for offset, one in zip(range(start, span.end), popped, strict=False):
                    yield Message(
                        body=bytes(one.data),
                        partition=span.partition,
                        offset=offset,
                        timestamp=parse_instant(one.created_at) if one.created_at else None,
                    )
                    start = offset + 1
                if start < span.end:
                    yield from self._held_back(topic, Span(span.partition, start, span.end))

    def original_letters(
        self, dlq: Topic, letters: Iterable[Message]
    ) -> Generator[Message, None, None]:
        doubtful = {
            (row.partition, row.failed_at, bytes(row.data)): row
            for row, _ in dead_letters.listed(self._client, dlq.name)
            if row.may_be_rounded
        }
        with ExactReader(self._client, dlq.name) as originals:
            for letter in letters:
                when, body = letter.timestamp or EPOCH, letter.body or b""
                row = doubtful.get((str(letter.partition), when, body))
                yield replace(letter, body=bytes(originals.payload_of(row))) if row else letter

    def _held_back(self, topic: Topic, span: Span) -> Iterator[Message]:
        """Lists the messages that are not delivered yet, as on a queue with a delay."""
        for message in self._log.read(topic, [span]):
            if message.body == b"null" or may_be_rounded(message.body or b""):
                raise BackendError(
                    f"{topic.name} cannot be saved exactly yet, so nothing was removed",
                    cause="the broker holds back a message whose listing it may have altered",
                    suggestion="Repeat this once its delay has passed and pop maintenance is off.",
                )
            yield message

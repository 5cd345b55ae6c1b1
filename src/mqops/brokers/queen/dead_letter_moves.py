"""Moves dead letters by pushing copies and then deleting, where the broker's own move cannot do."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from msgspec.structs import replace

from mqops.brokers.model import Message, ProduceReceipt
from mqops.brokers.queen import data_plane, dead_letters
from mqops.brokers.queen.client import QueenClient, for_each
from mqops.brokers.queen.exact_reads import ExactReader
from mqops.brokers.queen.fetching import reader
from mqops.brokers.queen.messages import TICK
from mqops.brokers.steps import reading_back
from mqops.support.errors import BackendError, NotFoundError, PartialFailureError
from mqops.support.partial_writes import PartialWrite, counted

# Is given the copies and a function that sends them, and returns only if they are safe.
CopySafely = Callable[[Sequence[Message], Callable[[], Sequence[ProduceReceipt]]], None]

_NO_END = 2**62


@dataclass
class DeadLetterMove:
    """Moves one batch of dead letters. Each of `letters` is all the rows at one address.

    A copy's id comes from its oldest row, so the broker drops the copy of a second run. Rows of
    several groups make one copy; a transaction id that was reused for another payload, two.
    """

    client: QueenClient
    queue: str
    letters: Sequence[Sequence[dead_letters.DeadLetterRow]]
    # What the broker said of each copy, by its id.
    statuses: dict[str, str] = field(default_factory=dict)

    def run(self, copy_safely: CopySafely) -> Iterator[Sequence[dead_letters.DeadLetterRow]]:
        """Yields the rows of each address once they are deleted."""
        with ExactReader(self.client, self.letters[0][0].queue) as originals:
            exact = [
                replace(row, data=originals.payload_of(row))
                for rows in self.letters
                for row in _distinct(rows)
            ]
        copies = [Message(body=bytes(row.data), partition=row.partition) for row in exact]
        copy_safely(copies, lambda: self._send(exact))
        for rows in self.letters:
            stopped = PartialWrite(
                "a copy is stored, but its dead letter may remain",
                succeeded=[f"copied as {_copy_id(row)}" for row in _distinct(rows)],
                suggestion="Run this again: the broker drops the second copy.",
            )
            with stopped, suppress(NotFoundError):
                dead_letters.delete(self.client, rows[0].address)
            yield rows

    def _send(self, rows: Sequence[dead_letters.DeadLetterRow]) -> list[ProduceReceipt]:
        """Pushes the copies, and finds them by their ids, since a push gives no offsets."""
        partitions = list(dict.fromkeys(row.partition for row in rows))
        ends = dict(zip(partitions, for_each(self._end, partitions), strict=True))
        items = [data_plane.PushItem(self.queue, r.data, _copy_id(r), r.partition) for r in rows]
        statuses = data_plane.push(self.client, items).statuses
        self.statuses = dict(zip(map(_copy_id, rows), statuses, strict=True))
        _require_stored(statuses)

        def locate(partition: str) -> dict[str | None, int]:
            window, start = reader(self.client, self.queue, partition), ends[partition]
            ours = [row for row in rows if row.partition == partition]
            if earlier := [r.failed_at for r in ours if self.statuses[_copy_id(r)] == "duplicate"]:
                first = window.oldest_since(min(earlier) - TICK, start + len(ours))
                start = first.offset if first else start
            wanted: set[str | None] = {_copy_id(row) for row in ours}
            found = {}
            for stored in window.read(start, _NO_END):
                if stored.transaction_id in wanted:
                    found[stored.transaction_id] = stored.offset
                    if len(found) == len(wanted):
                        break
            return found

        with reading_back("the copies"):
            offsets = dict(zip(partitions, for_each(locate, partitions), strict=True))
        return [ProduceReceipt(r.partition, offsets[r.partition].get(_copy_id(r))) for r in rows]

    def _end(self, partition: str) -> int:
        newest = reader(self.client, self.queue, partition).newest()
        return newest.offset + 1 if newest else 0


def _copy_id(row: dead_letters.DeadLetterRow) -> str:
    return f"dlq:{row.id}"


def _distinct(rows: Sequence[dead_letters.DeadLetterRow]) -> list[dead_letters.DeadLetterRow]:
    distinct: dict[bytes, dead_letters.DeadLetterRow] = {}
    for row in sorted(rows, key=lambda row: (row.failed_at, row.id)):
        distinct.setdefault(bytes(row.data), row)
    return list(distinct.values())


def _require_stored(statuses: Sequence[str]) -> None:
    stored = sum(status in data_plane.STORED for status in statuses)
    if "buffered" in statuses:
        raise BackendError(
            "the broker only spooled the copy, as it does in push maintenance, so the dead "
            "letter was kept",
            suggestion="Repeat this once maintenance is off. The broker drops the second copy.",
        )
    if not stored:
        raise BackendError("the broker did not store the copy, so the dead letter was kept")
    if stored < len(statuses):
        raise PartialFailureError(
            "the broker stored only some copies, so their dead letters were all kept",
            succeeded=counted(stored, "message", "copied"),
            suggestion="Run this again: the broker drops the second copies.",
        )

"""Dead letters: one row per message and group, and the only thing that can be deleted singly.

Deletion goes by *address* (partition id and transaction id) and takes every group's row there.
So a row may be deleted only when all the rows at its address are meant to go.
"""

import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import TypeAlias

import msgspec

from mqops.brokers.queen import payloads, queues
from mqops.brokers.queen.client import QueenClient, QueenReply, Verdict, api_path
from mqops.brokers.queen.messages import next_page_size, queue_of
from mqops.support.errors import BackendError, MqopsError, NotFoundError
from mqops.support.partial_writes import PartialWrite, counted
from mqops.support.text import plural

Address: TypeAlias = tuple[str, str]

_FIRST_PAGE = 100
_LARGEST_PAGE = 1000
_MOST_FRUITLESS_PAGES = 50


class DeadLetterRow(msgspec.Struct, rename="camel"):
    """One group's failure on one message."""

    id: str
    transaction_id: str
    partition_id: str
    queue: str
    partition: str
    failed_at: datetime
    consumer_group: str | None = None
    error_message: str | None = None
    retry_count: int | None = None
    data: msgspec.Raw = msgspec.Raw(b"null")

    @property
    def address(self) -> Address:
        return self.partition_id, self.transaction_id

    @property
    def may_be_rounded(self) -> bool:
        return payloads.may_be_rounded(bytes(self.data))


class UnlistableError(BackendError):
    """A page of dead letters that the broker cannot list, since it cannot re-encode a payload."""

    def __init__(self) -> None:
        super().__init__(
            "the broker cannot list these dead letters",
            cause="one holds JSON that it cannot re-encode, such as 1e999 or very deep nesting",
            suggestion="Name another queue, or find that message with 'queenctl messages list "
            "--status failed' (its data shows as null) and remove it with 'queenctl messages "
            "delete'.",
        )


class _Paging(msgspec.Struct, rename="camel"):
    has_more: bool | None = None


class _Page(msgspec.Struct):
    messages: list[msgspec.Raw]
    pagination: _Paging = msgspec.field(default_factory=_Paging)


@dataclass(frozen=True)
class DeadLetterSelection:
    """A selection of rows, split by whether they can go without taking others along."""

    removable: dict[Address, list[DeadLetterRow]]
    shared: list[DeadLetterRow]

    @property
    def rows(self) -> list[DeadLetterRow]:
        return [row for rows in self.removable.values() for row in rows]

    @property
    def warnings(self) -> tuple[str, ...]:
        kept = (
            f"keeping {plural(len(self.shared), 'matching dead letter')}: the broker deletes the "
            "rows of all groups for a message at once, and not all of those match"
        )
        return (kept,) if self.shared else ()


def listed(
    client: QueenClient, queue: str | None, group: str | None = None, page_size: int | None = None
) -> Iterator[tuple[DeadLetterRow, msgspec.Raw]]:
    """Every row, newest first, each with its text as the broker sent it."""
    seen: set[str] = set()
    skip, limit, fruitless = 0, min(page_size or _FIRST_PAGE, _LARGEST_PAGE), 0
    while True:
        query = {"queue": queue, "consumerGroup": group, "limit": limit, "offset": skip}
        reply = client.get(api_path("dlq"), query)
        if reply.body.strip() == b"null":
            raise UnlistableError
        page, known = reply.parse(_Page), len(seen)
        for text in page.messages:
            row = reply.parse_part(text, DeadLetterRow)
            # A new dead letter pushes rows that we have seen onto the next page.
            if row.id not in seen:
                seen.add(row.id)
                yield row, text
        fruitless = 0 if len(seen) > known else fruitless + 1
        more = page.pagination.has_more
        if more is None:  # a short page may only have been cut short
            more = not fruitless or len(page.messages) >= limit
        if not page.messages or not more:
            return
        if fruitless == _MOST_FRUITLESS_PAGES:
            raise BackendError(
                f"the broker lists only the newest {plural(len(seen), 'dead letter')}",
                cause="they arrive too fast, or it limits how many rows can be skipped",
            )
        skip += len(page.messages)
        if not page_size:
            limit = min(_LARGEST_PAGE, next_page_size(len(page.messages), len(reply.body)))


def select_removable(
    selected: Iterable[DeadLetterRow], everything: Iterable[DeadLetterRow]
) -> DeadLetterSelection:
    chosen = defaultdict(list)
    for row in selected:
        chosen[row.address].append(row)
    ids = {row.id for rows in chosen.values() for row in rows}
    taken = {row.address for row in everything if row.id not in ids}
    return DeadLetterSelection(
        removable={address: rows for address, rows in chosen.items() if address not in taken},
        shared=[row for address, rows in chosen.items() if address in taken for row in rows],
    )


def no_dead_letter(address: Address) -> NotFoundError:
    return NotFoundError(f"no dead letter {address[1]!r} is in partition {address[0]}")


def delete(client: QueenClient, address: Address) -> None:
    missing = no_dead_letter(address)
    reply = client.send("DELETE", api_path("messages", *address), missing=missing)
    if not reply.parse(Verdict).success:
        raise missing


def at_address(client: QueenClient, address: Address) -> list[DeadLetterRow]:
    """The rows at one address, newest first."""
    partition_id, transaction_id = address

    @functools.cache
    def other_id(queue: str, partition: str) -> str | None:
        """Queen 2 gives a partition a number in dead letters and pops, and a UUID elsewhere."""
        found = queues.find(client, queue) if not partition_id.isdigit() else None
        partitions = found.partitions if found else []
        return next((one.id for one in partitions if one.name == partition), None)

    return [
        row
        for row, _ in listed(client, queue_of(client, *address))
        if row.transaction_id == transaction_id
        and (row.partition_id == partition_id or other_id(row.queue, row.partition) == partition_id)
    ]


def replay(client: QueenClient, row: DeadLetterRow, *, by_id: bool) -> QueenReply:
    """Asks the broker to move a dead letter itself. Sent once; a 500 holds a verdict too."""
    path = (
        api_path("dlq", row.id, "replay") if by_id else api_path("messages", *row.address, "retry")
    )
    return client.send("POST", path, missing=no_dead_letter(row.address), accept=(500,))


def delete_all(client: QueenClient, planned: DeadLetterSelection) -> int:
    """Deletes the rows, and returns how many. It stops at the first failure."""
    total = len(planned.rows)
    removed = gone = 0
    for address, rows in planned.removable.items():
        try:
            delete(client, address)
            removed += len(rows)
        except NotFoundError:
            gone += len(rows)
        except (MqopsError, KeyboardInterrupt) as error:
            PartialWrite(
                f"stopped after deleting {removed:,} of {plural(total, 'dead letter')}",
                succeeded=counted(removed, "dead letter", "deleted"),
                attempted=[f"transaction {address[1]}"],
                failed=counted(total - removed - gone - len(rows), "dead letter", "not tried"),
                suggestion="Preview and run it again for the rest.",
            ).raise_for(error)
    return removed

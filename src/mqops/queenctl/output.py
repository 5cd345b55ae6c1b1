"""What a command prints: the broker's answer, and the rows in it if it is a list."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Self, TypeAlias

from mqops.brokers.queen.client import QueenReply
from mqops.support.errors import BackendError
from mqops.support.text import plural

Row: TypeAlias = dict[str, object]

_MOST_COUNTED = 5000


@dataclass(frozen=True)
class CommandOutput:
    """A document to print in any `-o` format, with its `rows` if it is a list."""

    body: object
    rows: list[Row] | None = None
    # The bytes as they came, while `body` is no more than their meaning.
    raw: bytes | None = None
    # Makes what a table shows, where that takes more requests than `rows` did.
    summary: Callable[[], list[Row] | Row] | None = None
    warnings: tuple[str, ...] = ()

    @classmethod
    def of(cls, reply: QueenReply) -> Self:
        return cls(reply.parse(object), raw=reply.body)

    @classmethod
    def listing(cls, reply: QueenReply, key: str | None) -> Self:
        """A list whose rows are under `key`; with None, the answer is the list itself."""
        body = reply.parse(object)
        rows = body if key is None else lookup(body, key)
        if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
            raise BackendError(f"the answer of {reply.source} holds no list of {key or 'rows'}")
        return cls(body, rows, reply.body)

    def keeping(self, key: str | None, rows: list[Row]) -> "CommandOutput":
        """The same answer with other rows."""
        if rows == self.rows:
            return self
        if key is None or not isinstance(self.body, dict):
            return CommandOutput(rows, rows)
        total = {"total": len(rows)} if "total" in self.body else {}
        return CommandOutput({**self.body, key: rows, **total}, rows)


def lookup(value: object, path: str) -> object:
    """What is at a dotted path; None if nothing is."""
    for key in path.split("."):
        value = value.get(key) if isinstance(value, Mapping) else None
    return value


def matching(rows: list[Row] | None, **wanted: str | None) -> list[Row]:
    asked = {key: value for key, value in wanted.items() if value is not None}
    return [row for row in rows or [] if all(row.get(key) == asked[key] for key in asked)]


def warning_for_rest(rest: Iterable[object]) -> tuple[str, ...]:
    """The warning for rows that a limit has left out. It counts them only so far."""
    count = sum(1 for _ in islice(rest, _MOST_COUNTED + 1))
    return more_rows_warning(min(count, _MOST_COUNTED), at_least=count > _MOST_COUNTED)


def more_rows_warning(count: int, *, at_least: bool = False) -> tuple[str, ...]:
    amount = f"{'over ' if at_least else ''}{plural(count, 'more row')}"
    return (f"{amount} left out; see them with --limit or --offset",) if count > 0 else ()

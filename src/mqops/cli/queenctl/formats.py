"""Turns a report into the text of one `-o` format."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Self

import msgspec

from mqops.queenctl.output import CommandOutput, Row, lookup
from mqops.support import tables, times
from mqops.support.errors import UsageError
from mqops.support.text import printable_lines

FORMATS = ("table", "wide", "json", "yaml", "ndjson", "raw")

_STEP = re.compile(r"\.([^.\[\]]+)|\[([0-9]{1,9})\]")
_C1_CONTROL = re.compile("[\x7f-\x9f]")


@dataclass(frozen=True)
class TableColumn:
    """A table's column: the row's value at `path`. A `wide` one shows only with -o wide."""

    header: str
    path: str
    wide: bool = False
    spell: Callable[[object], object] | None = None


def key_columns(keys: str, *, wide: bool = False, under: str = "") -> list[TableColumn]:
    """A column for each of the space-separated keys, headed by the key in capitals."""
    return [TableColumn(key.upper(), under + key, wide) for key in keys.split()]


@dataclass(frozen=True)
class OutputFormat:
    """The value of `-o`. `steps` is the path of a jsonpath."""

    name: str
    steps: tuple[str | int, ...] = ()

    @classmethod
    def parse(cls, text: str) -> Self:
        word, equals, expression = text.strip().partition("=")
        name = word.lower().replace("jsonl", "ndjson")
        if equals and name in ("jsonpath", "json-path"):
            return cls("jsonpath", _steps(expression))
        if equals or name not in FORMATS:
            raise UsageError(
                f"unknown output format {text!r}",
                suggestion=f"Use {', '.join(FORMATS)} or jsonpath=EXPR.",
            )
        return cls(name)

    @property
    def tabular(self) -> bool:
        return self.name in ("table", "wide")

    def render(
        self, report: CommandOutput, columns: Sequence[TableColumn], *, headers: bool, color: bool
    ) -> str:
        value = report.body if report.rows is None else report.rows
        if self.tabular:
            value = report.summary() if report.summary else value
            if columns and isinstance(value, list):
                shown = [column for column in columns if self.name == "wide" or not column.wide]
                return _table(shown, value, headers, color)
        match self.name:
            case "json":
                return _indented(value)
            case "ndjson":
                lines = value if isinstance(value, list) else [value]
                return msgspec.json.Encoder().encode_lines(lines).decode().removesuffix("\n")
            case "raw":
                raw = report.raw or msgspec.json.encode(report.body)
                return raw.decode(errors="replace").removesuffix("\n")
            case "jsonpath":
                return _pick(report.body, self.steps)
        from mqops.support.documents import dump

        # Through JSON, so that YAML makes no anchor for a value that occurs twice.
        return dump(msgspec.json.decode(msgspec.json.encode(value))).removesuffix("\n")


def for_terminal(text: str) -> str:
    """Escapes what a terminal would act on. JSON stays JSON."""
    return printable_lines(_C1_CONTROL.sub(lambda found: f"\\u{ord(found[0]):04x}", text))


def seconds(value: object) -> object:
    return times.format_duration(value) if isinstance(value, int | float) else value


def age(value: object) -> object:
    try:
        elapsed = times.now() - datetime.fromisoformat(str(value))
    except (ValueError, TypeError):
        return value
    return f"{times.format_duration(max(0, int(elapsed.total_seconds())))} ago"


def joined(value: object) -> object:
    return ",".join(map(str, value)) if isinstance(value, list) else value


def _cell(column: TableColumn, row: Row) -> object:
    value = lookup(row, column.path)
    value = column.spell(value) if column.spell else value
    if isinstance(value, dict):
        return ",".join(sorted(value))
    return len(value) if isinstance(value, list) else value


def _table(columns: Sequence[TableColumn], rows: list[Row], headers: bool, color: bool) -> str:
    cells = [[_cell(column, row) for column in columns] for row in rows]
    head, _rule, *lines = tables.table([column.header for column in columns], cells).split("\n")
    return "\n".join([f"\x1b[1m{head}\x1b[0m" if color else head, *lines] if headers else lines)


def _indented(value: object) -> str:
    return msgspec.json.format(msgspec.json.encode(value), indent=2).decode()


def _steps(expression: str) -> tuple[str | int, ...]:
    path = expression.strip()
    if path.startswith("{") and path.endswith("}"):  # as kubectl has it
        path = path[1:-1]
    if path == ".":
        return ()
    path = (path if path.startswith((".", "[")) else f".{path}").replace(".[", "[")
    if _STEP.sub("", path):
        raise UsageError(
            f"jsonpath {expression!r} is not a path",
            suggestion="Join keys and positions, as in jsonpath=.queues[0].name",
        )
    return tuple(key or int(index) for key, index in _STEP.findall(path))


def _pick(body: object, steps: Sequence[str | int]) -> str:
    indexed = bool(steps) and isinstance(steps[0], int)
    value = {"data": body} if isinstance(body, list) and not indexed else body
    for step in steps:
        if isinstance(step, str):
            if not isinstance(value, dict):
                raise UsageError(f"jsonpath: there is no object to take .{step} from")
            value = value.get(step)
        elif not isinstance(value, list):
            raise UsageError(f"jsonpath: there is no array to take [{step}] from")
        elif step >= len(value):
            raise UsageError(f"jsonpath: [{step}] is out of range in an array of {len(value)}")
        else:
            value = value[step]
    if value is None or isinstance(value, str):
        return value or ""
    return _indented(value)

"""Aligned and tab-separated text. Every cell is escaped, so it stays one cell of plain text."""

import unicodedata
from collections.abc import Iterable, Sequence

from mqops.support.text import printable

Row = Sequence[object]


def cell(value: object) -> str:
    if value is None or value == "":
        return "-"
    if isinstance(value, bool):
        return str(value).lower()
    return printable(str(value))


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(
        0 if unicodedata.combining(char) else 1 + (unicodedata.east_asian_width(char) in "WF")
        for char in text
    )


def _padded(text: str, width: int) -> str:
    return text + " " * (width - _width(text))


def _align(lines: list[list[str]], widths: list[int]) -> str:
    return "\n".join("  ".join(map(_padded, line, widths)).rstrip() for line in lines)


def table(headers: Sequence[str], rows: Iterable[Row]) -> str:
    """Aligned columns, under headers and a rule."""
    lines = [list(headers), *([cell(value) for value in row] for row in rows)]
    widths = [max(map(_width, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return _align(lines, widths)


def fields(pairs: Iterable[tuple[str, object]]) -> str:
    """Aligned `Label:  value` lines."""
    lines = [[f"{printable(label)}:", cell(value)] for label, value in pairs]
    return _align(lines, [max((_width(label) for label, _ in lines), default=0), 0])


def tab_separated(rows: Iterable[Row]) -> str:
    return "\n".join("\t".join(cell(value) for value in row) for row in rows)

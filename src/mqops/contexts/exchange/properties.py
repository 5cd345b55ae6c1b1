"""Java's `.properties` syntax."""

import re
from collections.abc import Iterator

from mqops.support.errors import ValidationError

_BLANK = " \t\f"
_ENTRY = re.compile(r"((?:[^\\=: \t\f]|\\.)*)[ \t\f]*[=:]?[ \t\f]*(.*)", re.DOTALL)
_ESCAPE = re.compile(r"\\(u.{0,4}|.)", re.DOTALL)
_CONTROLS = {"t": "\t", "n": "\n", "r": "\r", "f": "\f"}


def parse_properties(text: str, source: str) -> dict[str, str]:
    """As in Java, the last of a repeated key wins."""
    entries = {}
    for number, line in _logical_lines(text):
        match = _ENTRY.fullmatch(line)
        assert match  # every part is optional
        try:
            entries[_unescaped(match[1])] = _unescaped(match[2])
        except ValueError:
            raise ValidationError(
                f"{source}, line {number}: a \\u escape is not a character",
                suggestion="Write each backslash of a path or password twice.",
            ) from None
    return entries


def _logical_lines(text: str) -> Iterator[tuple[int, str]]:
    pieces: list[str] = []
    for number, raw in enumerate([*text.split("\n"), ""], 1):
        line = raw.lstrip(_BLANK)
        if not pieces and line[:1] in ("", "#", "!"):
            continue
        continued = (len(line) - len(line.rstrip("\\"))) % 2
        pieces.append(line[:-1] if continued else line)
        if not continued:
            yield number, "".join(pieces)
            pieces = []


def _unescaped(text: str) -> str:
    def character(match: re.Match[str]) -> str:
        if not match[1].startswith("u"):
            return _CONTROLS.get(match[1], match[1])
        if not re.fullmatch("u[0-9a-fA-F]{4}", match[1]):
            raise ValueError
        return chr(int(match[1][1:], 16))

    # Java spells a character beyond U+FFFF as two escapes.
    return _ESCAPE.sub(character, text).encode("utf-16", "surrogatepass").decode("utf-16")

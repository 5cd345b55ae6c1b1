"""Edits a registry's `.proto` text into what protoc accepts. Line numbers and meaning stay.

A registry is more lenient than protoc. It takes custom options that nothing defines, imports by any
name, and the map entries that its own serializers spell out. protoc has no switch for any of them,
so these three are edited as tokens; all parsing is protoc's.
"""

import re
from collections.abc import Callable

# Stands in for `map_entry`, which protoc refuses where it is written by hand.
WRITTEN_MAP_ENTRY = "no_standard_descriptor_accessor"

_TOKEN = re.compile(
    r"""(\s+|//[^\n]*|/\*.*?(?:\*/|\Z))|"(?:[^"\\\n]|\\.)*"?|'(?:[^'\\\n]|\\.)*'?|\w+|.""",
    re.DOTALL,
)


def for_protoc(text: str, file_for: Callable[[str], str | None]) -> str:
    """The edited text. `file_for` names an import's file; one that has none is left out."""
    tokens = list(_TOKEN.finditer(text))
    pieces = [token[0] for token in tokens]
    places = [place for place, token in enumerate(tokens) if not token[1]]
    words = [pieces[place] for place in places]
    _redirect_imports(words, file_for)
    _drop_custom_options(words)
    for at in range(1, len(words)):
        if words[at - 1 : at + 2] == ["option", "map_entry", "="]:
            words[at] = WRITTEN_MAP_ENTRY
    for place, word in zip(places, words, strict=True):
        pieces[place] = word
    return "".join(pieces)


def _redirect_imports(words: list[str], file_for: Callable[[str], str | None]) -> None:
    imported: set[str | None] = {None}
    for start in [at for at, word in enumerate(words) if word == "import"]:
        name = start + 1 + (words[start + 1 : start + 2] in (["public"], ["weak"], ["option"]))
        if words[name + 1 : name + 2] == [";"] and words[name].startswith(("'", '"')):
            file = file_for(words[name][1:-1])
            _blank(words, start, name + 1)
            if file not in imported:
                words[start] = f'import public "{file}";'
                imported.add(file)


def _drop_custom_options(words: list[str]) -> None:
    """Removes every custom option, since they play no part in decoding."""
    previous = 0
    for at, word in enumerate(words):
        if word == "(" and words[previous] in ("option", "[", ","):
            end = _end_of_option(words, at)
            if words[previous] == "option" or (words[previous], words[end]) == ("[", "]"):
                _blank(words, previous, end)
            elif words[end] == ",":
                _blank(words, at, end)
            else:
                _blank(words, previous, end - 1)
        elif word:
            previous = at


def _end_of_option(words: list[str], start: int) -> int:
    depth = 0
    for at in range(start, len(words)):
        if depth == 0 and words[at] in (";", ",", "]"):
            return at
        depth += (words[at] in ("{", "[")) - (words[at] in ("}", "]"))
    return start


def _blank(words: list[str], first: int, last: int) -> None:
    words[first : last + 1] = [""] * (last + 1 - first)

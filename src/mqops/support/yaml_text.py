"""Prepares the text of a YAML or JSON file for the YAML parser, which would misread some of it.

JSON is only nearly a subset of YAML, and a character pasted from a web page is valid YAML that
means something else.
"""

import bisect
import json
import re
import unicodedata
from contextlib import suppress
from operator import itemgetter
from typing import NamedTuple

import yaml

# They look like a space, or like nothing.
INVISIBLE = re.compile("[\xa0\u2000-\u200b\u202f\u205f\u2060\u3000\ufeff]")

_INDENT = re.compile(" *")
_VALUE = re.compile(r"(?<=[:-] ).*")
_COMMENTS = r"(?:\s|//[^\n]*+|/\*.*?\*/)*+"
_JSON_START = re.compile(rf'{_COMMENTS}[\[{{]{_COMMENTS}["\[\]{{}}]', re.DOTALL)
_JSON_TOKEN = re.compile(
    r"""(?P<string>"(?:[^"\\\n]|\\.)*+")|'[^'\n]*+'|(?<!\S)#.*|(?P<tab>\t)"""
    r"|(?P<comment>(?<![^\s,\[\]{}\"\d])/[/*])"
    r"|(?<![\w.])(?P<digits>\d++)(?P<fraction>\.\d++)?[eE](?P<exponent>[-+]?\d++)(?=\s*+[,\]}])"
)


class Flaw(NamedTuple):
    """A mistake and its fix. `line` counts from 1, and is never quoted: it may hold a password."""

    line: int
    problem: str
    fix: str


def as_yaml(text: str) -> str:
    """JSON, respelled line for line as the YAML that means the same. YAML stays as it is."""
    return _JSON_TOKEN.sub(_yaml_spelling, text) if _JSON_START.match(text) else text


def _yaml_spelling(token: re.Match[str]) -> str:
    if token["tab"]:
        return " "
    if token["digits"]:
        return f"{token['digits']}{token['fraction'] or '.0'}e{int(token['exponent'][:9]):+}"
    if token["string"]:
        with suppress(ValueError):
            escaped = json.loads(token["string"]).encode("unicode_escape").decode()
            return '"' + str(escaped).replace('"', '\\"') + '"'
    return token[0]


def find_flaw(text: str, *, stored: bool = False) -> Flaw | None:
    """Finds a comment in JSON, or an invisible character that would become part of a key or value.

    In a file that a program has `stored`, a value may begin or end with an invisible character.
    """
    if _JSON_START.match(text):
        for token in _JSON_TOKEN.finditer(text):
            if token["comment"]:
                problem = f"not valid JSON: it holds a {token[0]} comment"
                return Flaw(_line_at(text, token.start()), problem, "Remove it: JSON has none.")
    text = as_yaml(text)
    if stored:
        text = _VALUE.sub(lambda value: INVISIBLE.sub("x", value[0]), text)
    if (place := _invisible_separator(text)) is None:
        return None
    name = f"{unicodedata.name(text[place]).lower()} (U+{ord(text[place]):04X})"
    return Flaw(
        _line_at(text, place),
        f"not valid YAML: it holds a{'n' * (name[0] in 'ei')} {name} outside a value",
        "Retype the spaces on that line. If the character belongs to a value, quote the value.",
    )


def explain_refusal(text: str, error: yaml.YAMLError) -> Flaw | None:
    """A plainer cause for a syntax error than the parser's, where there is one."""
    if _JSON_START.match(text):
        try:
            json.loads(text)
        except json.JSONDecodeError as fault:
            if fault.msg != "Extra data" or not text[fault.pos :].startswith("---"):
                problem = f"not valid JSON: {fault.msg.removesuffix(' at').lower()}"
                fix = "Check its commas and quotes. A backslash in a string is written twice."
                return Flaw(fault.lineno, problem, fix)
        except (ValueError, RecursionError):
            pass
    if mark := getattr(error, "problem_mark", None):
        line = "".join(text.split("\n")[mark.line : mark.line + 1]).lstrip(" ")
        if line.startswith("\t"):
            problem = "not valid YAML: it is indented with a tab"
            return Flaw(mark.line + 1, problem, "Indent with spaces.")
        if line.startswith("```"):
            problem = "not valid YAML: it is the fence of a Markdown code block"
            return Flaw(mark.line + 1, problem, "Remove the lines that start with ```.")
    return None


def _invisible_separator(text: str) -> int | None:
    """The first invisible character that, were it a space, would be in no scalar or comment."""
    if not INVISIBLE.search(text, 1):
        return None
    spaced, scanned = INVISIBLE.sub(" ", text), 0
    scalars = [(0, 0, True)]
    with suppress(yaml.YAMLError):
        for token in yaml.scan(spaced, yaml.SafeLoader):
            scanned = token.end_mark.index
            if isinstance(token, yaml.ScalarToken):
                scalars.append((token.start_mark.index, scanned, token.plain))
    for found in INVISIBLE.finditer(text, int(text.startswith("\ufeff"))):
        place = found.start()
        _, end, plain = scalars[bisect.bisect_right(scalars, place, key=itemgetter(0)) - 1]
        line_start = text.rfind("\n", 0, place) + 1
        if (plain or place >= end) and _INDENT.fullmatch(spaced, line_start, place):
            return place
        if end <= place < scanned and text.find("#", max(end, line_start), place) < 0:
            return place
    return None


def _line_at(text: str, place: int) -> int:
    return text.count("\n", 0, place) + 1

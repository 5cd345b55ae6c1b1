"""Carries a YAML file's comments into its rewritten text.

A comment belongs to the key on its line, or else to the next key, or to the previous one if it is
indented deeper than the next. Those before the first key and after the last belong to the file. A
removed block takes its comments along; those of a removed single key move up to its block.

ruamel.yaml's round trip is not used. It ties a comment to the value above it, so removing one
context would take the next one's comment along. It also drops the comments before `---` and inside
brackets, and refuses a tab before a comment.
"""

import re
from collections import defaultdict
from collections.abc import Iterator

import yaml

from mqops.support.config_keys import fold_key
from mqops.support.documents import Loader
from mqops.support.yaml_text import as_yaml

KeyPath = tuple[str, ...]

_LINE_BREAK = re.compile("[\n\x85\u2028\u2029]")


class _Layout:
    """Where a text's keys stand, and which parts of its lines belong to values."""

    def __init__(self, text: str) -> None:
        self.keys: dict[int, KeyPath] = {}
        self.content_ends: dict[int, int] = {}
        self.continued: set[int] = set()
        for token in yaml.scan(text, Loader):
            start, end = token.start_mark, token.end_mark
            if (start.line, start.column) != (end.line, end.column):
                self.continued.update(range(start.line, end.line))
                self.content_ends[end.line] = end.column
        for root in yaml.compose_all(text, Loader):
            for line, path in _keys(root, (), set()):
                self.keys.setdefault(line, path)


class _Comments:
    """A text's comments, by the key that each stands above, beside or below."""

    def __init__(self, text: str, staying: set[KeyPath]) -> None:
        self.above = defaultdict[KeyPath, list[str]](list)
        self.beside = defaultdict[KeyPath, list[str]](list)
        self.below = defaultdict[KeyPath, list[str]](list)
        layout = _Layout(text)
        blocks = {path[:depth] for path in layout.keys.values() for depth in range(len(path))}

        def file(place: dict[KeyPath, list[str]], path: KeyPath, lines: list[str]) -> None:
            kept = place[path] if path in staying or path in blocks else self.above[path[:-1]]
            kept += map(str.strip, lines)

        waiting: list[str] = []
        previous: KeyPath = ()
        for number, line in enumerate(_LINE_BREAK.split(text)):
            rest = "" if number in layout.continued else line[layout.content_ends.get(number, 0) :]
            found = [rest] if rest.lstrip().startswith("#") else []
            path = layout.keys.get(number)
            if path is None:
                waiting += found
                continue
            deeper = [each for each in waiting if previous and _indent(each) > _indent(line)]
            level = [each for each in waiting if not previous or _indent(each) <= _indent(line)]
            file(self.below, previous, deeper)
            file(self.above, path if previous else (), level)
            file(self.beside, path, found)
            waiting, previous = [], path
        self.footer = [each.strip() for each in waiting]


def _indent(line: str) -> str:
    return " " * (len(line) - len(line.lstrip(" ")))


def with_comments_of(old: str, new: str) -> str:
    """`new`, which `documents.dump` wrote, with the comments of `old`, which has been parsed."""
    # A value with one of Unicode's rarer line breaks would throw the count of lines off.
    if "#" not in old or _LINE_BREAK.search(new.replace("\n", "")):
        return new
    layout = _Layout(new)
    comments = _Comments(as_yaml(old), set(layout.keys.values()))
    lines = comments.above.pop((), [])
    for number, line in enumerate(new.split("\n")[:-1]):
        path = layout.keys.get(number, ())
        above, beside = comments.above.pop(path, []), comments.beside.pop(path, [])
        below = comments.below.pop(path, [])
        if number in layout.continued:
            above, beside, below = above + beside + below, [], []
        lines += [_indent(line) + comment for comment in above]
        lines += ["  ".join([line, *beside]), *(_indent(line) + comment for comment in below)]
    return "\n".join([*lines, *comments.footer, ""])


def _keys(node: yaml.Node, path: KeyPath, seen: set[int]) -> Iterator[tuple[int, KeyPath]]:
    """The line and path of every key and list item below `node`."""
    if id(node) in seen:  # an alias
        return
    seen.add(id(node))
    if isinstance(node, yaml.MappingNode):
        for key, value in node.value:
            yield key.start_mark.line, (*path, fold_key(key.value))
            yield from _keys(value, (*path, fold_key(key.value)), seen)
    elif isinstance(node, yaml.SequenceNode):
        for index, item in enumerate(node.value):
            yield item.start_mark.line, (*path, _name(item, index))
            yield from _keys(item, (*path, _name(item, index)), seen)


def _name(item: yaml.Node, index: int) -> str:
    """What tells a list's item apart, wherever it moves to."""
    if isinstance(item, yaml.MappingNode):
        names = (str(value.value) for key, value in item.value if fold_key(key.value) == "name")
        return next(names, str(index))
    return item.value if isinstance(item, yaml.ScalarNode) else str(index)

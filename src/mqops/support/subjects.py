"""Validates, matches and intersects NATS subjects and their wildcard patterns.

A pattern is a subject whose tokens may be `*` (any one token) or, last, `>` (one or more). Every
function here also accepts a literal subject wherever it takes a pattern.
"""

from collections.abc import Iterable
from typing import Final

# NATS closes a connection whose protocol line passes 4,096 bytes. The rest is room for our own.
MAX_SUBJECT_BYTES: Final = 3800


def is_literal(pattern: str) -> bool:
    tokens = pattern.split(".")
    return "*" not in tokens and ">" not in tokens


def is_valid(pattern: str) -> bool:
    """Whether the pattern is well formed, and safe to put on a protocol line."""
    tokens = pattern.split(".")
    if "" in tokens or ">" in tokens[:-1] or min(pattern) <= " " or "\x7f" in pattern:
        return False
    try:
        return len(pattern.encode()) <= MAX_SUBJECT_BYTES
    except UnicodeEncodeError:
        return False


def is_publishable(subject: str) -> bool:
    return is_valid(subject) and is_literal(subject)


def covers(wide: str, narrow: str) -> bool:
    """Whether every subject that `narrow` matches is matched by `wide` too."""
    if wide == narrow:
        return True
    outer, inner = wide.split("."), narrow.split(".")
    for index, token in enumerate(outer):
        if index == len(inner):
            return False
        if token == ">":
            return True
        if inner[index] == ">" or (token != "*" and token != inner[index]):
            return False
    return len(outer) == len(inner)


def intersection(first: str, second: str) -> str | None:
    """The pattern of the subjects that both match, if there are any."""
    left, right = first.split("."), second.split(".")
    shared: list[str] = []
    for index in range(min(len(left), len(right))):
        ours, theirs = left[index], right[index]
        if ours == ">":
            return ".".join(shared + right[index:])
        if theirs == ">":
            return ".".join(shared + left[index:])
        if ours != theirs and ours != "*" and theirs != "*":
            return None
        shared.append(theirs if ours == "*" else ours)
    return ".".join(shared) if len(left) == len(right) else None


def intersects(first: str, second: str) -> bool:
    return intersection(first, second) is not None


def widened(first: str, second: str) -> str:
    """The narrowest single pattern that covers two intersecting ones."""
    left, right = first.split("."), second.split(".")
    merged: list[str] = []
    for index in range(min(len(left), len(right))):
        if left[index] == ">" or right[index] == ">":
            merged.append(">")
            break
        merged.append(left[index] if left[index] == right[index] else "*")
    return ".".join(merged)


def disjoint_cover(patterns: Iterable[str]) -> list[str]:
    """Patterns that cover the given ones and do not intersect, as a consumer's filters must be."""
    distinct = sorted(set(patterns))
    cover: list[str] = []
    for pattern in [each for each in distinct if not is_literal(each)]:
        while clashes := [other for other in cover if intersects(pattern, other)]:
            cover.remove(clashes[0])
            pattern = widened(pattern, clashes[0])
        cover.append(pattern)
    literals = [each for each in distinct if is_literal(each)]
    return sorted(
        cover + [each for each in literals if not any(covers(wide, each) for wide in cover)]
    )

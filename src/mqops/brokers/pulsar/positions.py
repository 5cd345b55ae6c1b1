"""Pulsar's positions, packed into integers that sort the same way. No I/O.

A position is a ledger, an entry in it, and an index in that entry's batch.
"""

import bisect
import re
from collections.abc import Iterable

from mqops.support.errors import UsageError

_INDEX_BITS = 24
_ENTRY_BITS = 40
MAX_BATCH = (1 << _INDEX_BITS) - 1
# From the start of one entry to the start of the next.
ENTRY_STEP = 1 << _INDEX_BITS

# Sorted and disjoint; each holds the offsets from its first number up to its second.
Ranges = list[tuple[int, int]]


def pack(ledger: int, entry: int, index: int = 0) -> int:
    return (ledger << _ENTRY_BITS + _INDEX_BITS) + (entry << _INDEX_BITS) + index


def unpack(offset: int) -> tuple[int, int, int]:
    rest, index = divmod(offset, ENTRY_STEP)
    ledger, entry = divmod(rest, 1 << _ENTRY_BITS)
    return ledger, entry, index


def after(ledger: int, entry: int) -> int:
    """The offset that follows an entry. Pulsar writes -1 for "before the first"."""
    return pack(ledger, entry + 1) if ledger >= 0 else 0


def entry_start(offset: int) -> int:
    return offset - offset % ENTRY_STEP


def show(offset: int) -> str:
    ledger, entry, index = unpack(offset)
    return f"{ledger}:{entry}:{index}" if index else f"{ledger}:{entry}"


def merge(ranges: Iterable[tuple[int, int]]) -> Ranges:
    merged: Ranges = []
    for start, end in sorted(ranges):
        if start >= end:
            continue
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((start, end))
    return merged


def clip(ranges: Ranges, start: int, end: int) -> Ranges:
    return merge((max(low, start), min(high, end)) for low, high in ranges)


def gaps(ranges: Ranges, start: int, end: int) -> Ranges:
    """What `ranges` leave out between `start` and `end`."""
    edges = [start, *(edge for pair in clip(ranges, start, end) for edge in pair), end]
    return merge(zip(edges[::2], edges[1::2], strict=True))


def without(ranges: Ranges, removed: Ranges) -> Ranges:
    if not ranges:
        return []
    start, end = ranges[0][0], ranges[-1][1]
    return gaps(merge(gaps(ranges, start, end) + removed), start, end)


def within(ranges: Ranges, allowed: Ranges) -> Ranges:
    return without(ranges, without(ranges, allowed))


def holds(ranges: Ranges, offset: int) -> bool:
    return bool(overlap(ranges, offset, offset + 1))


def overlap(ranges: Ranges, start: int, end: int) -> int:
    """How many of the offsets from `start` up to `end` lie in `ranges`."""
    at = bisect.bisect_right(ranges, start, key=lambda pair: pair[1])
    total = 0
    while at < len(ranges) and ranges[at][0] < end:
        total += min(end, ranges[at][1]) - max(start, ranges[at][0])
        at += 1
    return total


class PositionNotation:
    """Shows and parses offsets as `LEDGER:ENTRY[:INDEX]`."""

    def show_offset(self, offset: int) -> tuple[int, str]:
        return unpack(offset)[1], show(offset)

    def parse_offset(self, text: str) -> int:
        if match := re.fullmatch(r"([0-9]{1,18}):([0-9]{1,12})(?::([0-9]{1,7}))?", text.strip()):
            return pack(*(int(part or 0) for part in match.groups()))
        raise UsageError(
            f"{text!r} is not a Pulsar position",
            suggestion="Write it as LEDGER:ENTRY or LEDGER:ENTRY:INDEX, as `message peek` "
            "shows it, or use earliest, latest or a time.",
        )

"""The one grammar of positions, and how one becomes an offset in each partition."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from mqops.brokers.capabilities import LogReader, OffsetNotation
from mqops.brokers.model import Count, Partition, PartitionId, PurgeRange, Span, Topic
from mqops.engine.cluster import ClusterHandle
from mqops.engine.plan import Effect
from mqops.engine.results import Impact, count_text
from mqops.support import errors, times
from mqops.support.text import plural

GRAMMAR = "earliest, latest, offset:N, shift:±N, datetime:<RFC 3339> or ago:<duration>"
# A group's offset in each partition.
Committed = dict[PartitionId, int | None]


@dataclass(frozen=True)
class Position:
    kind: Literal["earliest", "latest", "offset", "shift", "time"]
    value: str = ""
    moment: datetime | None = None

    def __str__(self) -> str:
        if self.moment is not None:
            return f"datetime:{times.format_instant(self.moment)}"
        return f"{self.kind}:{self.value}" if self.value else self.kind


def parse_position(text: str) -> Position:
    kind, _, value = text.strip().partition(":")
    match kind.lower(), value:
        case "earliest", "":
            return Position("earliest")
        case "latest", "":
            return Position("latest")
        case "offset", _ if re.fullmatch(r"[0-9]{1,40}(:[0-9]{1,20}){0,2}", value):
            return Position("offset", value)
        case "shift", _ if re.fullmatch(r"[+-]?[0-9]{1,19}", value):
            return Position("shift", f"{int(value):+d}")
        case "datetime" | "timestamp", _:
            return Position("time", moment=times.parse_instant(value))
        case "ago", _:
            moment = times.ago(value)
            return Position("time", moment=moment.replace(microsecond=0))
    raise errors.UsageError(f"{text!r} is not a position", suggestion=f"Use {GRAMMAR}.")


def parse_past_position(text: str) -> Position:
    position = parse_position(text)
    if position.moment:
        times.refuse_future(position.moment)
    return position


def incarnation_fact(*topics: Topic) -> dict[str, str]:
    """A plan's fact that each is still the same topic, and not a new one of that name."""
    return {f"incarnation of {each.name}": each.incarnation for each in topics if each.incarnation}


def check_distinct(partitions: Sequence[PartitionId]) -> None:
    """Refuses stored positions that repeat a partition, which could hide from the preview."""
    if len(set(map(str, partitions))) != len(partitions):
        raise errors.ValidationError(
            "the saved positions name one partition twice", suggestion="Save a fresh plan."
        )


def check_incarnation(topic: Topic, incarnation: str | None) -> None:
    if incarnation is not None and topic.incarnation != incarnation:
        raise errors.ConflictError(
            f"{topic.name} has been re-created or renumbered, so its saved positions mean nothing",
            suggestion="Preview the change afresh.",
            details={"planned": [incarnation], "now": [topic.incarnation]},
        )


class Positions:
    """Resolves positions to a topic's offsets. What needed a judgement goes into `warnings`."""

    def __init__(
        self, cluster: ClusterHandle, topic: Topic, chosen: Sequence[PartitionId] = ()
    ) -> None:
        if topic.partitions is None:
            raise errors.NotSupportedError(
                f"{topic.name} is a queue, and its messages have no positions",
                suggestion="Leave out any partition or position. To copy a queue, use "
                "'message export' and 'message import'; to see its head, 'message peek'.",
            )
        self._cluster = cluster
        self.label = cluster.offset_text
        self._notation = cluster.optional(OffsetNotation)
        self.topic = topic
        self.warnings: list[str] = []
        by_name = {str(partition.id): partition for partition in topic.partitions}
        if missing := [str(wanted) for wanted in chosen if str(wanted) not in by_name]:
            raise errors.NotFoundError(
                f"{topic.name} has no partition {missing[0]}",
                suggestion=f"It has {plural(len(by_name), 'partition')}. "
                "'topic describe' shows them; to name several, repeat --partition.",
            )
        wanted = set(map(str, chosen))
        self.partitions = [p for name, p in by_name.items() if not wanted or name in wanted]

    def resolve(
        self, position: Position, current: Committed | None = None
    ) -> dict[PartitionId, int]:
        """The position's offset in each partition. A shift starts from the offsets in `current`."""
        if position.moment is not None:
            return self._at_time(position.moment)
        return {p.id: self._offset(position, p, current) for p in self.partitions}

    def readable(self, start: Position, until: Position | None = None) -> list[Span]:
        """What a reader can see between two positions; spans may be empty."""
        starts = self.resolve(start)
        ends = self.resolve(until or Position("latest"))
        swapped = until and until.moment and start.moment and until.moment < start.moment
        if swapped or any(ends[key] < offset for key, offset in starts.items()):
            raise errors.UsageError(
                f"the range ends at {until}, before its start at {start}",
                suggestion="Swap --from and --until.",
            )
        if open_ones := [p for p in self.partitions if p.readable_end < ends[p.id]]:
            self.warnings.append(
                f"an open transaction hides the newest messages of {_named(open_ones)}"
            )
        limits = {p.id: min(ends[p.id], p.readable_end) for p in self.partitions}
        return [Span(key, starts[key], max(starts[key], end)) for key, end in limits.items()]

    def _offset(self, position: Position, partition: Partition, current: Committed | None) -> int:
        if position.kind == "earliest":
            return partition.start
        if position.kind == "latest":
            return partition.end
        if position.kind == "shift":
            offset = self._committed(partition, current) + int(position.value)
        elif self._notation:
            offset = self._notation.parse_offset(position.value)
        elif position.value.isdigit():
            offset = int(position.value)
        else:
            raise errors.UsageError(
                f"{position} is not an offset", suggestion="Give one whole number."
            )
        if not partition.start <= offset <= partition.end:
            raise errors.UsageError(
                f"{position} lands on {self.label(offset)}, outside partition {partition.id} of "
                f"{self.topic.name}, which runs from {self.label(partition.start)} "
                f"to {self.label(partition.end)}",
                suggestion="Choose a position in that range, or narrow it down with --partition.",
            )
        return offset

    def _committed(self, partition: Partition, current: Committed | None) -> int:
        if current is None or self._notation:
            raise errors.UsageError(
                "shift:±N counts from a group's numeric offset, and there is none here",
                suggestion="Use earliest, latest, an offset or a time.",
            )
        committed = current.get(partition.id)
        if committed is None:
            raise errors.UsageError(
                f"the group has no committed offset to shift on partition {partition.id} "
                f"of {self.topic.name}",
                suggestion="Choose the other partitions with --partition, or give a time.",
            )
        return committed

    def _at_time(self, moment: datetime) -> dict[PartitionId, int]:
        log = self._cluster.use(LogReader, "find positions by time")
        found = log.offsets_at(self.topic, max(moment, times.EPOCH))
        offsets = {p.id: min(max(found[p.id], p.start), p.end) for p in self.partitions}
        filled = [p for p in self.partitions if p.start < p.end]
        when = times.format_instant(moment)
        if late := [p for p in filled if offsets[p.id] >= p.readable_end]:
            self.warnings.append(
                f"{when} is after the last message of {_named(late)}: the end is used"
            )
        if early := [p for p in filled if offsets[p.id] == p.start]:
            self.warnings.append(
                f"no retained message of {_named(early)} is older than {when}: the start is used"
            )
        return offsets


def _named(partitions: Sequence[Partition]) -> str:
    if len(partitions) > 5:
        return plural(len(partitions), "partition")
    return f"partition{'s' * (len(partitions) > 1)} {', '.join(str(p.id) for p in partitions)}"


def range_effect(
    cluster: ClusterHandle, summary: str, ranges: Iterable[PurgeRange], facts: dict[str, str]
) -> Effect:
    """An effect whose table has a row for the messages of each partition."""
    label = cluster.offset_text
    rows = ((str(r.partition), label(r.start), label(r.end), count_text(r.count)) for r in ranges)
    return Effect(summary, ("PARTITION", "FROM", "TO", "MESSAGES"), tuple(rows), facts)


def impact(
    cluster: ClusterHandle, partition: PartitionId, start: int | None, to: int | None, count: Count
) -> Impact:
    start, from_position = cluster.offset_for_json(start)
    to, to_position = cluster.offset_for_json(to)
    return Impact(
        partition=partition,
        start=start,
        to=to,
        count=count.value,
        accuracy=count.accuracy,
        from_position=from_position,
        to_position=to_position,
    )


def non_empty(spans: Sequence[Span]) -> list[Span]:
    return [span for span in spans if span.start < span.end]

"""Counts messages by reading their entries, or from the broker's statistics where that fails."""

import math
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field

from msgspec import Struct
from msgspec.structs import replace

from mqops.brokers.model import Count
from mqops.brokers.pulsar import entries, positions
from mqops.brokers.pulsar.admin import AdminApi, parse_reply
from mqops.brokers.pulsar.names import TopicName
from mqops.brokers.pulsar.partitions import PartitionStats
from mqops.brokers.pulsar.policies import HIDDEN, DispatchRate, PolicyReader
from mqops.brokers.pulsar.positions import Ranges
from mqops.brokers.pulsar.reader import EntryReader, TooSlowError, UnreadableError
from mqops.support.times import now_millis

# Without --exact, a partition is counted by reading up to these bounds.
COUNTED_ENTRIES = 20_000
COUNTED_BYTES = 64 * 1024 * 1024
# How long a count waits for a topic that may have a dispatch rate, at most.
THROTTLED_SECONDS = 10.0
_SLOW_FOR_SECONDS = 60
_PARTLY_READ = (
    "Pulsar does not show which messages of an unfinished batch a consumer has acknowledged, so "
    "each such batch counts as wholly unread. A reset or an undo forgets those acknowledgements."
)


class RangeSummary(Struct, frozen=True):
    """The count and age of the messages in some ranges. Times are of publishing, in ms."""

    count: Count
    # The messages whose delivery time has not come, among those that were read.
    delayed: int = 0
    oldest: int | None = None
    oldest_due: int | None = None


class _Analysis(Struct):
    messages: int
    aborted: bool


@dataclass
class MessageCounter:
    _admin: AdminApi
    _reader: EntryReader
    _policies: PolicyReader
    _warn: Callable[[str], None]
    # So that a command waits for a slow topic once, not for each partition and each count.
    _slow_until: dict[TopicName, float] = field(default_factory=dict)

    def count(
        self, state: PartitionStats, ranges: Ranges, exact: bool, delivered: Ranges | None = None
    ) -> Count:
        return self.summarize(state, ranges, exact, delivered).count

    def summarize(
        self, state: PartitionStats, ranges: Ranges, exact: bool, delivered: Ranges | None = None
    ) -> RangeSummary:
        """Reads and counts `ranges`. A batch in `delivered` makes the count an upper bound."""
        ranges = state.clip(ranges)
        if not ranges:
            return RangeSummary(Count(0))
        try:
            return self._read(state, ranges, exact, positions.within(delivered or [], ranges))
        except UnreadableError as error:
            if isinstance(error, TooSlowError):
                self._slow_until[state.name.base] = time.monotonic() + _SLOW_FOR_SECONDS
            reason = error.cause or error.message
            self._warn(f"{state.name.local} is counted from Pulsar's statistics: {reason}")
            return RangeSummary(self._estimate(state, ranges))

    def may_hide_acks(self, state: PartitionStats, delivered: Ranges, exact: bool) -> bool:
        """Whether `delivered` holds a batch, or more than could be read to find out."""
        return self.count(state, delivered, exact, delivered).accuracy != "exact"

    def deadline(self, state: PartitionStats, entry_count: int, exact: bool) -> float | None:
        """When to give up a read that a dispatch rate may slow; None for no limit.

        Raises if the read cannot finish in time: it would also use up the rate of the topic's
        consumers.
        """
        rates = self._policies.dispatch_rates(state.name)
        if not rates:
            return None
        limit_seconds = min(self._admin.timeout, math.inf if exact else THROTTLED_SECONDS)
        known = [] if rates is HIDDEN else rates
        waits = [_throttled_seconds(rate, state, entry_count) for rate in known]
        was_slow = time.monotonic() < self._slow_until.get(state.name.base, 0)
        if was_slow or any(wait > limit_seconds * exact for wait in waits):
            raise UnreadableError("a dispatch rate holds its readers back")
        return None if exact and rates is HIDDEN else time.monotonic() + limit_seconds

    def _read(
        self, state: PartitionStats, ranges: Ranges, exact: bool, delivered: Ranges
    ) -> RangeSummary:
        start, end = ranges[0][0], ranges[-1][1]
        deadline = self.deadline(state, state.entry_count(start, end), exact)
        found, seen, size = _EntryTotals(), 0, 0
        irregular = too_high = False
        with closing(self._reader.entries(state, start, end, deadline)) as stream:
            for entry in stream:
                if not exact and (seen >= COUNTED_ENTRIES or size >= COUNTED_BYTES):
                    # Chunks, markers and aborted writes are entries, yet not messages.
                    irregular |= seen != state.entry_count(start, entry.offset)
                    rest = _entry_count(state, positions.clip(ranges, entry.offset, end))
                    return found.summarize(rest, uncertain=irregular or too_high)
                found.add(entry, _overlap(ranges, entry))
                seen += 1
                size += len(entry.payload)
                irregular |= entry.is_chunk
                if not too_high and entry.size > 1 and _overlap(delivered, entry):
                    too_high = True
                    self._warn(_PARTLY_READ)
        held_back = self._reader.stable_end(state) < end
        if end == state.end and not held_back:
            found.drop_unfinished()
        summary = found.summarize()
        count = at_least(summary.count) if held_back else summary.count
        return replace(summary, count=at_most(count) if too_high else count)

    def _estimate(self, state: PartitionStats, ranges: Ranges) -> Count:
        """A count from Pulsar's statistics, where each chunk and aborted write counts too."""
        for group in state.stats.groups:
            if state.unread(group) == ranges:
                path = f"{state.name.subscription_path(group)}/analyzeBacklog"
                reply = self._admin.request("POST", path)
                if reply.ok:
                    analysis = parse_reply(reply, _Analysis, f"count the backlog of {group}")
                    if not analysis.aborted:
                        return Count(analysis.messages, "upper-bound")
                    return Count(max(analysis.messages, _entry_count(state, ranges)), "unknown")
                break
        compacted = state.compacted_entries if ranges[0][0] < state.start else 0
        return Count(_entry_count(state, ranges) + compacted, "unknown")


class _EntryTotals:
    def __init__(self) -> None:
        self._now = now_millis()
        self._total = self._delayed = 0
        self._oldest: int | None = None
        self._oldest_due: int | None = None
        # The chunked messages whose last chunk has not come, and whether each is delayed.
        self._unfinished: dict[bytes | None, bool] = {}

    def add(self, entry: entries.Entry, messages: int) -> None:
        if entry.is_last_chunk:
            self._unfinished.pop(entry.chunked_id, None)
        if not messages:
            return
        delayed = (entry.delivery_time or 0) > self._now
        if entry.is_chunk:
            if entry.chunked_id in self._unfinished:  # its producer began it again
                return
            self._unfinished[entry.chunked_id] = delayed
        self._total += messages
        self._delayed += messages * delayed
        self._oldest = self._oldest or entry.published
        if not delayed:
            self._oldest_due = self._oldest_due or max(entry.published, entry.delivery_time or 0)

    def drop_unfinished(self) -> None:
        self._total -= len(self._unfinished)
        self._delayed -= sum(self._unfinished.values())

    def summarize(self, unread_entries: int | None = None, uncertain: bool = False) -> RangeSummary:
        """The totals so far. Each entry that was left unread counts as one message."""
        count = Count(self._total)
        if unread_entries is not None:
            count = Count(self._total + unread_entries, "unknown" if uncertain else "lower-bound")
        return RangeSummary(count, self._delayed, self._oldest, self._oldest_due)


def at_most(count: Count) -> Count:
    return Count.total([count, Count(0, "upper-bound")])


def at_least(count: Count) -> Count:
    return Count.total([count, Count(0, "lower-bound")])


def _throttled_seconds(rate: DispatchRate, state: PartitionStats, entry_count: int) -> float:
    """The seconds for which the rate would hold back so many entries, at the least."""
    size = state.internal.total_size * entry_count / max(state.entry_count(0, state.end), 1)
    pairs = (entry_count, rate.messages), (size, rate.size)
    return (max(math.ceil(need / most) for need, most in pairs if most > 0) - 1) * rate.period


def _entry_count(state: PartitionStats, ranges: Ranges) -> int:
    return sum(state.entry_count(low, high) for low, high in ranges)


def _overlap(ranges: Ranges, entry: entries.Entry) -> int:
    """How many of the entry's messages lie in `ranges`."""
    if entry.compacted:
        return sum(positions.holds(ranges, offset) for offset in entries.surviving(entry))
    return positions.overlap(ranges, entry.offset, entry.offset + entry.size)

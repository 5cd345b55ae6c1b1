"""Reads and counts a stream's messages: by sequence, unless a leaf node's link forbids that."""

import heapq
import sys
from collections.abc import Generator, Iterator, Sequence
from datetime import datetime

from mqops.brokers.model import Count, Message, PartitionId, Span, Topic
from mqops.brokers.nats import headers, leaf_node
from mqops.brokers.nats.api import JetStreamApi
from mqops.brokers.nats.api_types import StreamInfo
from mqops.support.errors import AuthError, BackendError
from mqops.support.nats_types import StoredMessage

# Without `exact`, a count that needs reading stops here and gives a bound.
READ_BOUND = 20_000
_MOST_HOLES_LISTED = 100_000
_DIRECT_TRIES = 16
_LONGEST_STRETCH = 4096
_MOST_IN_FLIGHT = 128
# A server drops a link, a leaf node's with all its users, that lets replies queue up: by default
# 64 MiB of them, or 10 seconds' worth. The first bound goes by the sizes seen, and the second holds
# even if each next message is as large as can be.
_LIKELY_BYTES_IN_FLIGHT = 2 << 20
_MOST_BYTES_IN_FLIGHT = 32 << 20


class NatsLog:
    """Reads and counts a stream, without a consumer wherever that is safe."""

    def __init__(self, api: JetStreamApi) -> None:
        self._api = api

    def offsets_at(self, topic: Topic, moment: datetime) -> dict[PartitionId, int]:
        """The first sequence at or after `moment`, by bisection, which every version allows."""
        (partition,) = topic.partitions or ()
        low, high, found = partition.start, partition.end, partition.end
        while low < high:
            middle = (low + high) // 2
            message = self.first(topic.name, middle, high)
            if message and message.moment < moment:
                low = message.seq + 1
            else:
                high, found = middle, message.seq if message else found
        return {0: found}

    def count(self, topic: Topic, spans: Sequence[Span], exact: bool) -> list[Count]:
        stream = self._api.stream(topic.name)
        return [self.matching(stream, span.start, span.end, (), exact) for span in spans]

    def read(self, topic: Topic, spans: Sequence[Span]) -> Generator[Message, None, None]:
        for span in spans:
            yield from map(headers.to_message, self.stored(topic.name, span.start, span.end))

    def first(
        self, name: str, start: int, end: int, filters: Sequence[str] = ()
    ) -> StoredMessage | None:
        return next(self.stored(name, start, end, filters), None)

    def stored(
        self, name: str, start: int, end: int, filters: Sequence[str] = ()
    ) -> Iterator[StoredMessage]:
        """The matching messages, in order. `filters` must not overlap; none means every subject."""
        walks = [self._walk(name, max(start, 1), end, pattern) for pattern in filters or [">"]]
        return heapq.merge(*walks, key=lambda message: message.seq)

    def matching(
        self, stream: StreamInfo, start: int, end: int, filters: Sequence[str], exact: bool
    ) -> Count:
        """How many messages `stored` would give."""
        state = stream.state
        start, end = max(start, state.start), min(end, state.end)
        if start >= end:
            return Count(0)
        known = None if filters and ">" not in filters else self.count_by_state(stream, start, end)
        if known is None:
            known = self._count_directly(stream, start, end, filters)
        if known is None:
            known = self._count_by_subject(stream, start, end, filters)
        if known is not None:
            return Count(known)
        bound = Count(min(end - start, state.messages), "upper-bound")
        try:
            for seen, _ in enumerate(self.stored(stream.name, start, end, filters), 1):
                if seen > READ_BOUND and not exact:
                    return bound
                known = seen
        except leaf_node.UnsafeReadError:
            if exact:
                raise
            return bound
        return Count(known or 0)

    def _walk(self, name: str, start: int, end: int, pattern: str) -> Iterator[StoredMessage]:
        stream = self._api.stream(name) if self._api.is_remote else None
        if stream and leaf_node.may_break_link(self._api, stream):
            return self._walk_by_consumer(stream, start, end, pattern)
        return self._walk_by_sequence(name, start, end, pattern)

    def _walk_by_consumer(
        self, stream: StreamInfo, start: int, end: int, pattern: str
    ) -> Iterator[StoredMessage]:
        # On any other stream, a consumer changes what is kept.
        obstacle = "" if stream.retention == "limits" else f"it has {stream.retention} retention"
        most, width = 1, self._most_in_flight(stream, pattern)
        while start < end and not obstacle:
            try:
                found = leaf_node.pull(self._api, stream.name, start, pattern, most, width)
            except (AuthError, BackendError) as error:
                obstacle = str(error)
            else:
                yield from (message for message in found if message.seq < end)
                start = found[-1].seq + 1 if found else end
                most = min(8 * most, end - start, _LONGEST_STRETCH)
        if start < end:
            raise leaf_node.UnsafeReadError(self._api, stream, obstacle)

    def _walk_by_sequence(
        self, name: str, start: int, end: int, pattern: str
    ) -> Iterator[StoredMessage]:
        """Reads many sequences at once; where they are sparse, the answers repeat."""
        width, widest = 1, 0
        while start < end:
            starts = range(start, min(start + width, end))
            answers = self._api.first_from(name, starts, pattern)
            found = {message.seq: message for message in answers}
            yield from (found[seq] for seq in sorted(found) if seq < end)
            if len(answers) < len(starts):
                return
            start = max(found) + 1
            if start < end:
                widest = widest or self._most_in_flight(self._api.stream(name), pattern)
                largest = max(len(message.data) + len(message.hdrs) for message in answers)
                width = min(2 * len(found), widest, _fitting(_LIKELY_BYTES_IN_FLIGHT, largest))

    def _most_in_flight(self, stream: StreamInfo, pattern: str) -> int:
        """How many requests may be under way, before any of their messages has been seen."""
        state = stream.state
        # Several times the mean, since the large messages may all lie together.
        likely = _fitting(_LIKELY_BYTES_IN_FLIGHT, 4 * state.size // max(state.messages, 1))
        repeats = state.holes or pattern != ">"
        if not repeats and _fitting(_MOST_BYTES_IN_FLIGHT, state.size) > 1:
            return likely
        largest = min(self._api.wire.greeting.max_payload, state.size)
        return min(likely, _fitting(_MOST_BYTES_IN_FLIGHT, largest))

    def count_by_state(self, stream: StreamInfo, start: int, end: int) -> int | None:
        """Counts from the server's own figures, without reading. None where they do not tell."""
        state = stream.state
        start, end = max(start, state.start), min(end, state.end)
        if (start, end) == (state.start, state.end):
            return state.messages
        if state.holes > _MOST_HOLES_LISTED:
            return None
        if state.holes:
            state = self._api.stream(stream.name, {"deleted_details": True}).state
            if len(state.deleted) != state.holes:
                return None
        start = max(start, state.start)
        return max(end - start, 0) - sum(start <= seq < end for seq in state.deleted)

    def _count_by_subject(
        self, stream: StreamInfo, start: int, end: int, filters: Sequence[str]
    ) -> int | None:
        """Counts a whole stream that is too long to read, if it stood still while we asked."""
        state = stream.state
        if not filters or (start, end) != (state.start, state.end) or state.messages <= READ_BOUND:
            return None
        total = sum(sum(self._api.subject_counts(stream.name, pattern)) for pattern in filters)
        return total if self._api.stream(stream.name).state == state else None

    def _count_directly(
        self, stream: StreamInfo, start: int, end: int, filters: Sequence[str]
    ) -> int | None:
        """Counts by direct gets, which say how many follow. A replica's might be stale."""
        config = stream.config
        if not config.get("allow_direct") or config.get("num_replicas", 1) > 1:
            return None
        if end - start <= READ_BOUND or not self._api.is_at_least(2, 11):
            return None
        total = 0
        for pattern in filters or [">"]:
            beyond, within, beyond_again = (
                self._count_from(stream.name, seq, pattern) for seq in (end, start, end)
            )
            if within is None or beyond is None or beyond != beyond_again:
                return None
            total += within - beyond
        return total

    def _count_from(self, name: str, start: int, pattern: str) -> int | None:
        """How many match from `start` on, by a direct get. None if that cannot be trusted.

        A mirror may answer in the stream's place, and its "not found" does not name it.
        """
        try:
            first = self.first(name, start, sys.maxsize, [pattern])
        except leaf_node.UnsafeReadError:
            return None
        if not first:
            return 0
        body = {"seq": start, "next_by_subj": pattern, "batch": 1}
        request = self._api.request(f"DIRECT.GET.{name}", body)
        for _ in range(_DIRECT_TRIES):
            try:
                (reply,) = self._api.wire.exchange([request])
            except AuthError:
                return None
            said = dict(headers.parse(reply.headers))
            answered = said.get("Nats-Stream"), said.get("Nats-Sequence")
            pending = said.get("Nats-Num-Pending", b"")
            if answered == (name.encode(), b"%d" % first.seq) and pending.isdigit():
                return int(pending) + 1
        return None


def _fitting(budget: int, size: int) -> int:
    """How many replies, which hold a message of that size as base64. One always goes."""
    return max(1, min(_MOST_IN_FLIGHT, budget // (size * 4 // 3 + 1)))

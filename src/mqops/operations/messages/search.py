"""Finding messages. A search is bounded, and says how far it got."""

import contextlib
import math
import re
import time
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from mqops.brokers.capabilities import Scanner
from mqops.brokers.model import Chunk, Message, PartitionId, Span, Topic
from mqops.engine.approval import Consent, authorize_reveal
from mqops.engine.audit import audited_read
from mqops.engine.cluster import ClusterHandle
from mqops.engine.invocation import Invocation
from mqops.engine.results import ClusterResult, Coordinate, JsonResult
from mqops.operations.shared.message_views import MessageView, Viewer, decoded_text, sha256
from mqops.operations.shared.positions import label, occupied
from mqops.operations.shared.reading import EVERYTHING, Window, check_batch, read
from mqops.support.errors import UsageError
from mqops.support.text import plural

if TYPE_CHECKING:
    import regex

MAX_PATTERN_LENGTH = 1000
_MAX_PROBLEMS = 20
_QUEUE_SCAN_LIMIT = 100_000  # a queue holds all that we look at until we are done


@dataclass(frozen=True)
class Criteria:
    """All must hold. A header whose value is None need only be present."""

    key: bytes | None = None
    headers: Sequence[tuple[str, bytes | None]] = ()
    body_sha256: str | None = None
    contains: bytes | None = None
    regex: str | None = None

    @property
    def reads_bodies(self) -> bool:
        return self.contains is not None or self.regex is not None


@dataclass(frozen=True)
class SearchBounds:
    """0 lifts `scan` and `seconds`."""

    matches: int = 100
    scan: int = 10_000_000
    seconds: float = 30.0


class Resume(JsonResult, frozen=True):
    partition: PartitionId
    position: str


class MessageSearchResult(ClusterResult, frozen=True):
    """`resume` says, for each unfinished partition, where a further search would start."""

    coordinate: Coordinate
    count: int
    messages: list[MessageView]
    scanned: int
    reached_end: bool
    stopped_by: str
    resume: list[Resume]
    undecodable: int


class _Matcher:
    def __init__(self, criteria: Criteria, viewer: Viewer, deadline: float) -> None:
        self._criteria, self._viewer, self._deadline = criteria, viewer, deadline
        self._pattern = None if criteria.regex is None else _compile(criteria.regex)
        self._decodes = criteria.reads_bodies and viewer.decodes
        self.undecodable = 0
        self.problems: list[str] = []

    @property
    def needle(self) -> bytes | None:
        """Bytes that every match holds as they are stored, for a scanner to look for."""
        criteria = self._criteria
        if criteria.key:
            return criteria.key
        for name, value in criteria.headers:
            return value or name.encode("utf-8", "surrogateescape")
        return None if self._decodes else criteria.contains or None

    def accepts(self, message: Message) -> bool:
        criteria = self._criteria
        return (
            criteria.key in (None, message.key)
            and all(
                any(name == held and value in (None, content) for held, content in message.headers)
                for name, value in criteria.headers
            )
            and (criteria.body_sha256 is None or criteria.body_sha256 == sha256(message.body))
            and (not criteria.reads_bodies or any(map(self._finds_in, self._bodies(message))))
        )

    def report(self, problem: str) -> None:
        self.undecodable += 1
        self.problems = [*self.problems, problem][:_MAX_PROBLEMS]

    def _bodies(self, message: Message) -> list[bytes]:
        """The body as stored and, if it has a schema, as decoded JSON."""
        bodies = [] if message.body is None else [message.body]
        if self._decodes:
            content = self._viewer.content(message, key=False)
            if text := decoded_text(content):
                bodies.append(text.encode("utf-8", "replace"))
            elif content.decode_error:
                where = f"partition {message.partition}, offset {message.offset}"
                self.report(f"{where} cannot be decoded: {content.decode_error}")
        return bodies

    def _finds_in(self, body: bytes) -> bool:
        if self._criteria.contains is not None and self._criteria.contains not in body:
            return False
        if self._pattern is None:
            return True
        left = min(max(self._deadline - time.monotonic(), 0.001), 86400)
        return self._pattern.search(body.decode("utf-8", "replace"), timeout=left) is not None


def _compile(pattern: str) -> "regex.Pattern[str]":
    import regex  # unlike `re`, it can be given a time limit

    try:
        # The library unrolls counted repeats as it compiles, where no time limit applies.
        repeats = math.prod(max(1, int(n)) for n in re.findall(r"\{\s*(\d{1,12})", pattern))
        if len(pattern) > MAX_PATTERN_LENGTH or repeats > 100_000:
            raise ValueError("it is too long, or its repeat counts multiply to over 100,000")
        return regex.compile(pattern)
    except (regex.error, ValueError, RecursionError, OverflowError) as error:
        raise UsageError(
            "--regex is not a usable regular expression",
            cause=getattr(error, "msg", str(error)),
            suggestion="Correct it, or search for plain text with --contains.",
        ) from None


def _chunks(
    cluster: ClusterHandle,
    topic: Topic,
    spans: Sequence[Span] | None,
    needle: bytes | None,
    most: int,
) -> Generator[Chunk, None, None]:
    scanner = cluster.optional(Scanner)
    if scanner and needle and spans is not None:
        # A scanner reads whole batches, so it is bounded beforehand, by offsets.
        clipped, left = [], most or EVERYTHING
        for span in occupied(spans):
            clipped.append(Span(span.partition, span.start, min(span.end, span.start + left)))
            left -= clipped[-1].end - span.start
        yield from scanner.scan(topic, occupied(clipped), needle)
        yield from (Chunk(span.partition, span.end, 0, []) for span in clipped)
        return
    for message in read(cluster, topic, spans, _QUEUE_SCAN_LIMIT if spans is None else EVERYTHING):
        yield Chunk(message.partition or 0, (message.offset or 0) + 1, 1, [message])
    yield from (Chunk(span.partition, span.end, 0, []) for span in spans or ())


class _Search:
    def __init__(
        self, matcher: _Matcher, viewer: Viewer, bounds: SearchBounds, deadline: float
    ) -> None:
        self._matcher, self._viewer, self._bounds, self._deadline = (
            matcher,
            viewer,
            bounds,
            deadline,
        )
        self.found: list[MessageView] = []
        self.scanned = 0
        self.reached: dict[PartitionId, int] = {}

    def take(self, chunk: Chunk) -> str | None:
        """Returns the bound that ends the search here, if one does."""
        for problem in chunk.problems:
            self._matcher.report(problem)
        for index, message in enumerate(chunk.candidates):
            try:
                if len(self.found) == self._bounds.matches:
                    return self._stop_before(chunk, index, "limit")
                if self._matcher.accepts(message):
                    self.found.append(self._viewer.view(message))
            except TimeoutError:
                return self._stop_before(chunk, index, "timeout")
        self.scanned += chunk.scanned
        self.reached[chunk.partition] = chunk.next_offset
        if len(self.found) == self._bounds.matches:
            return "limit"
        if 0 < self._bounds.scan <= self.scanned:
            return "max-scan"
        return "timeout" if time.monotonic() >= self._deadline else None

    def _stop_before(self, chunk: Chunk, index: int, bound: str) -> str:
        self.scanned += index
        self.reached[chunk.partition] = chunk.candidates[index].offset or 0
        return bound


def search(
    invocation: Invocation,
    name: str,
    criteria: Criteria,
    window: Window,
    bounds: SearchBounds,
    consent: Consent,
    *,
    reveal: bool = False,
) -> MessageSearchResult:
    """Looking inside bodies is a reveal even where they are not shown."""
    with audited_read(invocation, "message search", name) as audit:
        check_batch(bounds.matches, "--limit")
        if criteria == Criteria():
            raise UsageError(
                "nothing to search for",
                suggestion="Give --key, --header, --body-sha256, --contains or --regex.",
            )
        cluster = invocation.cluster
        topic = cluster.topic(name)
        if reveal or criteria.reads_bodies:
            authorize_reveal(invocation, topic, consent, audit)
        spans = window.spans(cluster, topic)
        deadline = time.monotonic() + (bounds.seconds or math.inf)
        viewer = Viewer(cluster, topic, reveal)
        matcher = _Matcher(criteria, viewer, deadline)
        state, stopped_by = _Search(matcher, viewer, bounds, deadline), None
        chunks = _chunks(cluster, topic, spans, matcher.needle, bounds.scan)
        with invocation.progress(f"Searching {name}", None) as advance, contextlib.closing(chunks):
            for chunk in chunks:
                advance(chunk.scanned)
                if stopped_by := state.take(chunk):
                    break
        resume = [
            Resume(span.partition, f"offset:{label(cluster, offset)}")
            for span in spans or ()
            if (offset := state.reached.get(span.partition, span.start)) < span.end
        ]
        if spans is None and state.scanned == _QUEUE_SCAN_LIMIT:
            stopped_by = "max-scan"
        elif spans is not None:
            stopped_by = (stopped_by or "max-scan") if resume else None
        if unlisted := matcher.undecodable - len(matcher.problems):
            matcher.problems.append(f"nor can {plural(unlisted, 'more record')}")
        audit.diff = f"search matches={len(state.found)} scanned={state.scanned}"
        return MessageSearchResult(
            cluster.coordinate(name),
            len(state.found),
            state.found,
            state.scanned,
            stopped_by is None,
            stopped_by or "end",
            resume,
            matcher.undecodable,
            target=cluster.target,
            warnings=matcher.problems + cluster.take_warnings(),
        )

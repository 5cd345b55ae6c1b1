"""Listing dead-letter queues, and peeking into one."""

import collections
import contextlib
import itertools
import re
import shlex
from dataclasses import dataclass

from msgspec import structs

from mqops.brokers.capabilities import DlqLister, DlqReader
from mqops.brokers.model import Accuracy, Count, DeadLetter, Dlq, PartitionId
from mqops.engine.approval import Consent, authorize_reveal
from mqops.engine.audit import audited_read
from mqops.engine.cluster import ClusterHandle
from mqops.engine.invocation import Invocation
from mqops.engine.names import check_name, matches
from mqops.engine.results import ClusterResult, Coordinate, JsonResult, Listing, listing
from mqops.operations.shared.message_views import MessageView, Viewer, sha256
from mqops.operations.shared.reading import EVERYTHING, Window, check_batch
from mqops.support.errors import AuthError, NotSupportedError, UsageError

DEFAULT_SUMMARY_SIZE = 1000
# How far a peek reads in search of letters, and a redrive to count those that it leaves.
MAX_SCAN = 100_000
# RabbitMQ's, those of NATS, and the class names that Kafka's frameworks record.
_USUAL_REASON = re.compile(
    r"(?i:rejected|expired|maxlen|delivery_limit|max-deliveries|terminated)|\S+(Exception|Error)"
)


class DlqDescription(JsonResult, frozen=True):
    coordinate: Coordinate
    native_model: str
    accuracy: Accuracy
    messages: int | None = None
    source_topic: str | None = None
    consumer_group: str | None = None


class Cause(JsonResult, frozen=True):
    reason: str | None
    origin: str | None
    count: int


class DlqPeekResult(ClusterResult, frozen=True):
    """`causes` sums up the first `summarized` of the queue's `total` letters."""

    dlq: Coordinate
    partition: PartitionId
    offset: int | None
    count: int
    messages: list[MessageView]
    total: int | None
    accuracy: Accuracy
    summarized: int
    causes: list[Cause]


@dataclass(frozen=True)
class LetterFilter:
    """None matches every letter."""

    reason: str | None = None
    key_sha256: str | None = None

    def __bool__(self) -> bool:
        return (self.reason, self.key_sha256) != (None, None)

    def __str__(self) -> str:
        """As the end of a sentence about letters."""
        reason = f" with the reason {self.reason}" if self.reason else ""
        return reason + (f" whose key hashes to {self.key_sha256}" if self.key_sha256 else "")

    def matches(self, letter: DeadLetter) -> bool:
        by_key = self.key_sha256 is None or self.key_sha256 == sha256(letter.message.key)
        return by_key and self.reason in (None, letter.reason)


def refuse_note_as_filter(invocation: Invocation, dlq: Dlq, wanted: LetterFilter) -> None:
    """`--reason` is a note for the audit log, and is easily taken for `--dead-reason`."""
    note = invocation.options.reason
    if wanted.reason is not None or not note:
        return
    letters = invocation.cluster.use(DlqReader, "read dead letters").dead_letters(dlq, EVERYTHING)
    # Whoever may not read the letters has not taken the note from them.
    with contextlib.suppress(NotSupportedError, AuthError), contextlib.closing(letters):
        reasons = (letter.reason for letter in letters)
        peeked = set(itertools.islice(reasons, DEFAULT_SUMMARY_SIZE))
        alike = sorted(each for each in peeked if each and each.casefold() == note.casefold())
        could_select = alike or _USUAL_REASON.fullmatch(note)
        if could_select and any(each != note for each in itertools.chain(peeked, reasons)):
            reason = shlex.quote(alike[0] if alike else note)
            raise UsageError(
                f"--reason is a note for the audit log and selects nothing, but {note} is also "
                "a reason for which letters die, and not all of these have it",
                suggestion=f"To take just those, give --dead-reason {reason}. Otherwise, reword "
                "the note.",
            )


def resolve_dlq(
    cluster: ClusterHandle, name: str, source: str | None = None, group: str | None = None
) -> Dlq:
    check_name(name, "DLQ")
    return cluster.use(DlqReader, "read dead-letter queues").resolve_dlq(name, source, group)


def require_dlq(
    cluster: ClusterHandle, name: str, source: str | None = None, group: str | None = None
) -> Dlq:
    """For a verb that removes letters, which must never be let loose on a live topic."""
    for noun, narrower in (("topic", source), ("group", group)):
        if narrower is not None:  # a backend would take an empty one for "all"
            check_name(narrower, noun)
    dlq = resolve_dlq(cluster, name, source, group)
    if not dlq.recognized:
        raise UsageError(
            f"{dlq.topic.name} is not a dead-letter queue",
            suggestion="Find the dead-letter queues with: mqgov dlq list",
        )
    return dlq


def narrowing(dlq: Dlq) -> str:
    """Whose letters are meant, as the end of a sentence, where a DLQ is shared."""
    source = f" that came from {dlq.source}" if dlq.source else ""
    return source + (f" that {dlq.group} gave up on" if dlq.group else "")


def list_dlqs(
    invocation: Invocation, topic: str = "", group: str = "", pattern: str = ""
) -> Listing[DlqDescription]:
    with audited_read(invocation, "dlq list"):
        cluster = invocation.cluster
        found = cluster.use(DlqLister, "list dead-letter queues").list_dlqs()
        canonical = cluster.topics.canonical_name
        wanted = [
            dlq
            for dlq in sorted(found, key=lambda dlq: (dlq.name, dlq.source or "", dlq.group or ""))
            if matches(dlq.name, pattern)
            and group in ("", dlq.group)
            and (
                not topic
                or canonical(topic) in map(canonical, filter(None, (dlq.name, dlq.source)))
            )
        ]
        items = [
            DlqDescription(
                cluster.coordinate(dlq.name),
                dlq.native_model,
                dlq.messages.accuracy,
                dlq.messages.value,
                dlq.source,
                dlq.group,
            )
            for dlq in (cluster.checked(each, each.name) for each in wanted)
        ]
        return listing(items, cluster.target, cluster.take_warnings())


def peek_dlq(
    invocation: Invocation,
    name: str,
    *,
    source: str | None = None,
    group: str | None = None,
    window: Window,
    count: int = 1,
    summarize: int = DEFAULT_SUMMARY_SIZE,
    reveal: Consent | None = None,
) -> DlqPeekResult:
    with audited_read(invocation, "dlq peek", name) as audit:
        check_batch(count, "--count")
        cluster = invocation.cluster
        dlq = resolve_dlq(cluster, name, source, group)
        reader = cluster.use(DlqReader, "read dead-letter queues")
        if reveal:
            authorize_reveal(invocation, dlq.topic, reveal, audit)
        total = Count.total(reader.count_dead_letters(dlq, invocation.options.exact).values())
        narrowed = window != Window()
        spans = window.spans(cluster, dlq.topic) if narrowed else None
        starts = {span.partition: span.start for span in spans or ()}
        viewer = Viewer(cluster, dlq.topic, reveal is not None)
        views: list[MessageView] = []
        causes = collections.Counter[tuple[str | None, str | None]]()
        limit = max(count, summarize, MAX_SCAN * narrowed)
        with contextlib.closing(reader.dead_letters(dlq, limit)) as letters:
            for number, letter in enumerate(letters, 1):
                if number <= summarize:
                    causes[letter.reason, letter.origin] += 1
                if len(views) < count and (spans is None or _lies_after(letter, starts)):
                    view = viewer.view(letter.message)
                    views.append(structs.replace(view, origin=letter.origin, reason=letter.reason))
                if len(views) == count and number >= summarize:
                    break
                if number == limit:
                    cluster.backend.warnings.append(
                        f"only the first {limit:,} letters were searched"
                    )
        audit.diff = f"count={len(views)}"
        return DlqPeekResult(
            cluster.coordinate(dlq.topic.name),
            *((views[0].partition, views[0].offset) if views else (0, None)),
            len(views),
            views,
            total.value,
            total.accuracy,
            causes.total(),
            [Cause(*cause, number) for cause, number in causes.most_common()],
            target=cluster.target,
            warnings=cluster.take_warnings(),
        )


def _lies_after(letter: DeadLetter, starts: dict[PartitionId, int]) -> bool:
    message = letter.message
    return message.partition in starts and (message.offset or 0) >= starts[message.partition]

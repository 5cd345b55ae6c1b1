"""Purging a topic or a DLQ: the planned range goes, and nothing that arrived since."""

import contextlib
import shlex
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field
from functools import partial

from msgspec import structs

from mqops.brokers import capabilities as can
from mqops.brokers.model import (
    Accuracy,
    Advice,
    Count,
    Cut,
    Dlq,
    Message,
    Purged,
    PurgePreview,
    Seek,
    Span,
    Topic,
)
from mqops.engine.cluster import ClusterHandle
from mqops.engine.invocation import Invocation
from mqops.engine.plan import Applied, Plan, Request, Undo, WriteTarget
from mqops.engine.results import (
    Coordinate,
    Fingerprint,
    Impact,
    JsonResult,
    amount,
    figure,
    may_be_some,
)
from mqops.governance.plans import Effect
from mqops.operations.dlq.letter_selection import LetterSelection
from mqops.operations.dlq.peek import LetterFilter, narrowing, refuse_note_as_filter, require_dlq
from mqops.operations.shared.backup import Backup
from mqops.operations.shared.positions import (
    Positions,
    check_incarnation,
    identity_of,
    impact,
    label,
    parse_past_position,
)
from mqops.operations.shared.reading import EVERYTHING
from mqops.support.errors import NotFoundError, NotSupportedError, UsageError
from mqops.support.text import join_words


class Loss(JsonResult, frozen=True):
    group: str
    unread: int | None
    accuracy: Accuracy


class _PurgeResult(JsonResult, frozen=True, kw_only=True):
    impact: list[Impact]
    total: int | None
    accuracy: Accuracy
    fingerprint: Fingerprint
    losses: list[Loss]
    still_stored: int | None = None
    backup: str | None = None


class TopicPurgeResult(_PurgeResult, frozen=True, kw_only=True):
    coordinate: Coordinate
    dlq: bool


class DlqPurgeResult(_PurgeResult, frozen=True, kw_only=True):
    dlq: Coordinate


class PurgeTopic(Request, frozen=True, tag="topic purge"):
    topic: str
    dlq: bool = False
    partitions: tuple[str, ...] = ()
    before: str = "latest"
    backup: str | None = None
    spans: tuple[Span, ...] | None = None
    incarnation: str | None = None

    def subject(self) -> tuple[str, str]:
        return "topic purge", self.topic

    def plan(self, invocation: Invocation) -> Plan:
        cluster = invocation.cluster
        position = parse_past_position(self.before)
        purger = cluster.use(can.Purger, "purge topics")
        topic = cluster.topic(self.topic)
        check_incarnation(topic, self.incarnation)
        if self.dlq:
            require_dlq(cluster, self.topic)
        spans, warnings = None, []
        if topic.partitions is not None or self.partitions or position.kind != "latest":
            chosen = [span.partition for span in self.spans] if self.spans else self.partitions
            positions = Positions(cluster, topic, chosen)
            if self.spans is None:
                ends = positions.resolve(position)
            else:
                ends = {span.partition: span.end for span in self.spans}
            spans = tuple(
                Span(p.id, p.start, max(p.start, min(ends[p.id], p.end)))
                for p in positions.partitions
                if p.id in ends
            )
            warnings = positions.warnings
        preview = purger.preview_purge(topic, spans, invocation.options.exact)
        backup = Backup.planned(invocation, topic, self.backup)
        purge = _Purge(
            cluster,
            topic,
            structs.replace(preview, advice=preview.advice + Advice(warnings=tuple(warnings))),
            _losses(invocation, topic, spans or ()),
            backup,
            kind="TopicPurgeResult",
            result=partial(
                TopicPurgeResult, coordinate=cluster.coordinate(topic.name), dlq=self.dlq
            ),
            save=lambda into, total: into.of_topic(spans, total, preview.bounded),
            remove=lambda: purger.purge(topic, preview.cuts),
            takes_all=preview.bounded,
        )
        pinned = structs.replace(
            self,
            before=str(position),
            backup=backup.name if backup else None,
            spans=spans,
            incarnation=topic.incarnation,
        )
        return purge.plan(pinned)


class PurgeDlq(Request, frozen=True, tag="dlq purge"):
    """With a `reason` or a `key_sha256`, only the letters that match go."""

    dlq: str
    source: str | None = None
    group: str | None = None
    backup: str | None = None
    cuts: tuple[Cut, ...] | None = None
    reason: str | None = None
    key_sha256: str | None = None

    def subject(self) -> tuple[str, str]:
        return "dlq purge", self.dlq

    def plan(self, invocation: Invocation) -> Plan:
        cluster, exact = invocation.cluster, invocation.options.exact
        purger = cluster.use(can.DlqPurger, "purge dead-letter queues")
        dlq = require_dlq(cluster, self.dlq, self.source, self.group)
        wanted = LetterFilter(self.reason, self.key_sha256)
        refuse_note_as_filter(invocation, dlq, wanted)
        if wanted:
            return self._plan_some(invocation, dlq, wanted)
        try:
            preview = purger.preview_dlq_purge(dlq, exact)
        except NotSupportedError:
            if not narrowing(dlq):
                raise
            return self._plan_some(invocation, dlq, wanted)
        if self.cuts is not None and preview.bounded:
            preview = structs.replace(
                preview, cuts=_held_back(cluster, dlq, preview.cuts, self.cuts)
            )
        backup = Backup.planned(invocation, dlq.topic, self.backup)
        purge = _Purge(
            cluster,
            dlq.topic,
            preview,
            _losses(invocation, dlq.topic, _spans_of(dlq.topic, preview)),
            backup,
            kind="DLQPurgeResult",
            result=partial(DlqPurgeResult, dlq=cluster.coordinate(dlq.topic.name)),
            save=lambda into, total: into.of_messages(
                partial(_doomed, cluster, dlq, preview, total), total
            ),
            remove=lambda: purger.purge_dlq(dlq, preview.cuts),
            whose=narrowing(dlq),
            of_pointers=dlq.holds_pointers,
        )
        name = backup.name if backup else None
        return purge.plan(structs.replace(self, backup=name, cuts=preview.cuts))

    def _plan_some(self, invocation: Invocation, dlq: Dlq, wanted: LetterFilter) -> Plan:
        cluster, whose = invocation.cluster, f"{narrowing(dlq)}{wanted}"
        if not cluster.optional(can.LetterRemover):
            raise UsageError(
                f"the {cluster.context.backend} backend cannot purge only the letters{whose}",
                cause="its DLQ is a log, which can only be taken from the front",
                suggestion=f"Look at them with: mqgov dlq peek {shlex.quote(dlq.topic.name)}",
            )
        chosen = LetterSelection(cluster, dlq, wanted, self.cuts)
        backup = Backup.planned(invocation, dlq.topic, self.backup)
        purge = _Purge(
            cluster,
            dlq.topic,
            PurgePreview(chosen.cuts()),
            {},
            backup,
            kind="DLQPurgeResult",
            result=partial(DlqPurgeResult, dlq=cluster.coordinate(dlq.topic.name)),
            save=lambda into, total: into.of_messages(chosen.messages, total),
            remove=chosen.remove,
            whose=whose,
            of_pointers=dlq.holds_pointers,
            facts={"bodies sha256": str(chosen.tally.fingerprint.body_sha256)},
        )
        name = backup.name if backup else None
        return purge.plan(structs.replace(self, backup=name, cuts=chosen.cuts()))


def _spans_of(topic: Topic, preview: PurgePreview) -> list[Span]:
    cuts = preview.cuts if topic.partitions else ()
    return [Span(cut.partition, cut.start or 0, cut.end) for cut in cuts if cut.end is not None]


def _held_back(
    cluster: ClusterHandle, dlq: Dlq, present: Sequence[Cut], planned: Sequence[Cut]
) -> tuple[Cut, ...]:
    """The present cuts, less the letters that arrived after the planned ones."""
    ends = {cut.partition: cut.end for cut in planned}
    kept = []
    for cut in present:
        end = ends.get(cut.partition)
        if end is None or cut.start is None or cut.end is None or cut.end <= end or cut.state:
            kept.append(cut)
            continue
        span = Span(cut.partition, cut.start, max(cut.start, end))
        counts = cluster.use(can.LogReader, "count messages").count(dlq.topic, [span], True)
        kept.append(Cut(span.partition, span.start, span.end, counts[0]))
    return tuple(kept)


def _doomed(
    cluster: ClusterHandle, dlq: Dlq, preview: PurgePreview, total: Count
) -> Generator[Message, None, None]:
    ends = {cut.partition: cut.end for cut in preview.cuts}
    limit = EVERYTHING if preview.bounded or total.value is None else total.value
    letters = cluster.use(can.DlqReader, "read dead letters").dead_letters(dlq, limit)
    with contextlib.closing(letters):
        for message in (letter.message for letter in letters):
            end = None if message.partition is None else ends.get(message.partition)
            if end is None or (message.offset or 0) < end:
                yield message


def _losses(invocation: Invocation, topic: Topic, spans: Sequence[Span]) -> dict[str, Count]:
    """What each group has not read of the spans: just what it would skip by jumping past them."""
    cluster, exact = invocation.cluster, invocation.options.exact
    groups, resetter = cluster.optional(can.GroupReader), cluster.optional(can.GroupResetter)
    ends = {span.partition: span.end for span in spans if span.start < span.end}
    if not (groups and resetter and ends):
        return {}
    losses = {}
    for group in sorted(groups.groups_of(topic)):
        with contextlib.suppress(NotFoundError):  # it was deleted a moment ago
            positions = (row.position for row in groups.progress(group, topic, False))
            seeks = [
                Seek(position.partition, ends[position.partition])
                for position in positions
                if (position.offset or 0) < ends.get(position.partition, 0)
            ]
            moves = resetter.preview_reset(group, topic, seeks, exact).moves if seeks else ()
            losses[group] = Count.total(move.skipped for move in moves)
    return {group: count for group, count in losses.items() if may_be_some(count)}


_POINTERS_UNDO = Undo(
    "approximate",
    "the backup holds the messages that the letters point at, not the letters: "
    "'message import' sends them to the topic that they came from, or to another",
)


@dataclass(frozen=True)
class _Purge:
    """What the two kinds of purge share, once each has been observed."""

    cluster: ClusterHandle
    topic: Topic
    preview: PurgePreview
    losses: dict[str, Count]
    backup: Backup | None
    kind: str
    result: Callable[..., _PurgeResult]
    save: Callable[[Backup, Count], int]
    remove: Callable[[], Purged]
    whose: str = ""
    # Whether it takes all that its cuts span, rather than the letters or the saved ones among them.
    takes_all: bool = False
    of_pointers: bool = False
    facts: dict[str, str] = field(default_factory=dict)

    @property
    def total(self) -> Count:
        return Count.total(cut.count for cut in self.preview.cuts)

    def plan(self, pinned: Request) -> Plan:
        cluster, backup, spans = self.cluster, self.backup, _spans_of(self.topic, self.preview)
        summary = f"{self.topic.name} will lose {amount(self.total)}{self.whose}"
        if self.losses:
            unread = [f"{group} has not read {figure(n)}" for group, n in self.losses.items()]
            # A group of a DLQ also loses the letters that were redriven already.
            beyond = any((n.value or 0) > (self.total.value or 0) for n in self.losses.values())
            summary += "; of all that is cleared, " if beyond else ", of which "
            summary += join_words(unread)
        rows = tuple(
            (
                str(cut.partition),
                label(cluster, cut.start),
                label(cluster, cut.end),
                figure(cut.count),
            )
            for cut in self.preview.cuts
        )
        facts = identity_of(self.topic) | self.facts | (backup.facts if backup else {})
        advice = self.preview.advice
        if backup:
            advice += backup.advice(spans, self.total, self.takes_all)
        return Plan(
            pinned,
            Effect(summary, ("PARTITION", "FROM", "TO", "MESSAGES"), rows, facts),
            [WriteTarget.on(cluster, pinned.subject()[0], [self.topic])],
            self._apply,
            advice,
            _POINTERS_UNDO if backup and self.of_pointers else Backup.undo(backup),
            lambda: (self.kind, self._result(Purged(self.total))),
            {"reveal": backup is not None},
        )

    def _apply(self) -> Applied:
        backup = self.backup
        if backup:
            self.save(backup, self.total)
        if backup and not self.preview.bounded:
            purged = Purged(Count(backup.remove_saved_head()))
        else:
            purged = self.remove()
        sentence = f"Purged {amount(purged.removed)} from {self.topic.name}"
        if purged.still_stored and may_be_some(purged.still_stored):
            sentence += f"; the broker still stores {amount(purged.still_stored)}"
        sentence += f"; the messages are in {backup.name}" if backup else ""
        return Applied(
            sentence, self.kind, self._result(purged), f"purge count={figure(purged.removed)}"
        )

    def _result(self, purged: Purged) -> _PurgeResult:
        cuts, removed = self.preview.cuts, purged.removed
        counts = [removed] if len(cuts) == 1 else [cut.count for cut in cuts]
        return self.result(
            impact=[
                impact(self.cluster, cut.partition, cut.start, cut.end, count)
                for cut, count in zip(cuts, counts, strict=True)
            ],
            total=removed.value,
            accuracy=removed.accuracy,
            fingerprint=Fingerprint(count=removed.value),
            losses=[Loss(group, n.value, n.accuracy) for group, n in self.losses.items()],
            still_stored=purged.still_stored.value if purged.still_stored else None,
            backup=self.backup.name if self.backup else None,
        )

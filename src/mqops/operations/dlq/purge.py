"""`dlq purge`: removes the planned dead letters, and none that arrived since."""

import contextlib
import shlex
from collections.abc import Callable, Generator, Sequence
from functools import partial

from msgspec import structs

from mqops.brokers import capabilities as can
from mqops.brokers.model import Count, Dlq, Message, PurgeCounts, PurgePreview, PurgeRange, Span
from mqops.engine.cluster import ClusterHandle
from mqops.engine.plan import Invocation, Plan, Request
from mqops.engine.results import Coordinate
from mqops.engine.verbs import R3, Verb
from mqops.operations.dlq import filters
from mqops.operations.dlq.filters import LetterFilter, refuse_note_as_filter, whose_letters
from mqops.operations.dlq.letter_selection import LetterSelection
from mqops.operations.shared import flags
from mqops.operations.shared.backup import Backup, Reading
from mqops.operations.shared.dlqs import require_dlq
from mqops.operations.shared.message_views import sha256
from mqops.operations.shared.purging import Purge, PurgeResult, spans_of, unread_by_group
from mqops.operations.shared.reading import EVERYTHING
from mqops.support.errors import NotSupportedError, UsageError

DLQ_PURGE = Verb(
    "dlq purge", R3, "allow-topic-purge", needs=can.DlqPurger, example="dead-letters --dry-run"
)


class DlqPurgeResult(PurgeResult, frozen=True, kw_only=True):
    dlq: Coordinate


class PurgeDlq(Request, frozen=True, tag="dlq purge"):
    """Removes dead letters. With a `reason` or a `key_sha256`, only the letters that match go."""

    verb = DLQ_PURGE
    dlq: str
    source: str | None = None
    group: str | None = None
    backup: str | None = None
    cuts: tuple[PurgeRange, ...] | None = None
    reason: str | None = None
    key_sha256: str | None = None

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
            if not whose_letters(dlq):
                raise
            return self._plan_some(invocation, dlq, wanted)
        if self.cuts is not None and preview.bounded:
            cuts = _without_new_arrivals(cluster, dlq, preview.cuts, self.cuts)
            preview = structs.replace(preview, cuts=cuts)
        letters = partial(_letters_to_purge, cluster, dlq, preview)
        return self._plan(
            invocation, dlq, preview, letters, lambda: purger.purge_dlq(dlq, preview.cuts), {}
        )

    def _plan_some(self, invocation: Invocation, dlq: Dlq, wanted: LetterFilter) -> Plan:
        cluster, whose = invocation.cluster, f"{whose_letters(dlq)}{wanted}"
        if not cluster.optional(can.DeadLetterRemover):
            raise UsageError(
                f"the {cluster.context.backend} backend cannot purge only the letters{whose}",
                cause="its DLQ is a log, which can only be taken from the front",
                suggestion=f"Look at them with: mqgov dlq peek {shlex.quote(dlq.topic.name)}",
            )
        chosen = LetterSelection(cluster, dlq, wanted, self.cuts)
        preview = PurgePreview(chosen.cuts())
        facts = {"bodies sha256": str(chosen.tally.fingerprint.body_sha256)}
        return self._plan(invocation, dlq, preview, chosen.messages, chosen.remove, facts)

    def _plan(
        self,
        invocation: Invocation,
        dlq: Dlq,
        preview: PurgePreview,
        letters: Reading,
        remove: Callable[[], PurgeCounts],
        facts: dict[str, str],
    ) -> Plan:
        backup = Backup.planned(invocation, dlq.topic, self.backup)
        # A selection of letters has no spans, so no group is said to lose any.
        purge = Purge(
            invocation.cluster,
            dlq.topic,
            preview,
            unread_by_group(invocation, dlq.topic, spans_of(dlq.topic, preview)),
            backup,
            kind="DLQPurgeResult",
            result=partial(DlqPurgeResult, dlq=invocation.cluster.coordinate(dlq.topic.name)),
            save=lambda into, total: into.of_messages(letters, total),
            remove=remove,
            whose=f"{whose_letters(dlq)}{LetterFilter(self.reason, self.key_sha256)}",
            of_pointers=dlq.holds_pointers,
            facts=facts,
        )
        name = backup.name if backup else None
        return purge.plan(structs.replace(self, backup=name, cuts=preview.cuts))


def _without_new_arrivals(
    cluster: ClusterHandle, dlq: Dlq, present: Sequence[PurgeRange], planned: Sequence[PurgeRange]
) -> tuple[PurgeRange, ...]:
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
        kept.append(PurgeRange(span.partition, span.start, span.end, counts[0]))
    return tuple(kept)


def _letters_to_purge(
    cluster: ClusterHandle, dlq: Dlq, preview: PurgePreview
) -> Generator[Message, None, None]:
    total = Count.total(cut.count for cut in preview.cuts)
    ends = {cut.partition: cut.end for cut in preview.cuts}
    limit = EVERYTHING if preview.bounded or total.value is None else total.value
    letters = cluster.use(can.DlqReader, "read dead letters").dead_letters(dlq, limit)
    with contextlib.closing(letters):
        for message in (letter.message for letter in letters):
            end = None if message.partition is None else ends.get(message.partition)
            if end is None or (message.offset or 0) < end:
                yield message


@DLQ_PURGE.write
def purge_dlq(
    dlq: filters.DlqName,
    topic: filters.SourceTopic = None,
    group: filters.SourceGroup = None,
    key: filters.LetterKey = None,
    dead_reason: filters.DeadReason = None,
    backup: flags.BackupFile = None,
) -> PurgeDlq:
    """Remove dead letters: all, or those that match."""
    return PurgeDlq(dlq, topic, group, backup, None, dead_reason, sha256(flags.bytes_of(key)))

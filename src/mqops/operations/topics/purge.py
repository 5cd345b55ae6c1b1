"""`topic purge`: removes the planned range of a topic, and nothing that arrived since."""

from functools import partial
from typing import Annotated

from msgspec import structs

from mqops.brokers import capabilities as can
from mqops.brokers.model import Span
from mqops.engine.plan import Invocation, Plan, Request, warns
from mqops.engine.results import Coordinate
from mqops.engine.verbs import R3, Flag, Verb
from mqops.operations.shared import flags
from mqops.operations.shared.backup import Backup
from mqops.operations.shared.dlqs import require_dlq
from mqops.operations.shared.positions import Positions, check_incarnation, parse_past_position
from mqops.operations.shared.purging import Purge, PurgeResult, unread_by_group

TOPIC_PURGE = Verb(
    "topic purge",
    R3,
    "allow-topic-purge",
    needs=can.Purger,
    example="orders --before ago:1h --dry-run",
)
_Dlq = Annotated[bool, Flag("--dlq", "Refuse unless it is a DLQ; on Kafka, any topic is.")]
_Before = Annotated[
    str, Flag("--before", f"Keep from here: {flags.POSITIONS}.", metavar="POSITION")
]


class TopicPurgeResult(PurgeResult, frozen=True, kw_only=True):
    coordinate: Coordinate
    dlq: bool


@TOPIC_PURGE.write
class PurgeTopic(Request, frozen=True, tag="topic purge"):
    """Remove a topic's messages, and say who has not read them."""

    verb = TOPIC_PURGE
    topic: flags.TopicName
    dlq: _Dlq = False
    partitions: flags.Partitions = ()
    before: _Before = "latest"
    backup: flags.BackupFile = None
    spans: tuple[Span, ...] | None = None
    incarnation: str | None = None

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
        preview = structs.replace(preview, preflight=preview.preflight + warns(*warnings))
        backup = Backup.planned(invocation, topic, self.backup)
        purge = Purge(
            cluster,
            topic,
            preview,
            unread_by_group(invocation, topic, spans or ()),
            backup,
            kind="TopicPurgeResult",
            result=partial(
                TopicPurgeResult, coordinate=cluster.coordinate(topic.name), dlq=self.dlq
            ),
            save=lambda into, total: into.of_topic(spans, total, preview.bounded),
            remove=lambda: purger.purge(topic, preview.cuts),
            takes_all=preview.bounded,
        )
        pinned = structs.replace(self, before=str(position), spans=spans)
        name = backup.name if backup else None
        return purge.plan(structs.replace(pinned, backup=name, incarnation=topic.incarnation))

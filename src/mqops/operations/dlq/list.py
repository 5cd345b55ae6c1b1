"""`dlq list`: lists dead-letter queues."""

from mqops.brokers.capabilities import DlqLister
from mqops.brokers.model import Accuracy, Count
from mqops.engine.audit import audited_read
from mqops.engine.invocation import Invocation
from mqops.engine.names import matches
from mqops.engine.results import Coordinate, JsonResult, Listing, count_text, listing
from mqops.engine.terminal import Terminal
from mqops.engine.verbs import Verb
from mqops.governance.risk import R0
from mqops.operations.dlq.filters import SourceGroup, SourceTopic
from mqops.operations.shared import flags

DLQ_LIST = Verb("dlq list", R0, needs=DlqLister)


class DlqDescription(JsonResult, frozen=True):
    """A dead-letter queue in a list."""

    coordinate: Coordinate
    native_model: str
    accuracy: Accuracy
    messages: int | None = None
    source_topic: str | None = None
    consumer_group: str | None = None


def _text(result: Listing[DlqDescription], terminal: Terminal) -> str:
    rows = (
        (
            q.coordinate.topic,
            q.source_topic,
            q.consumer_group,
            q.native_model,
            count_text(Count(q.messages, q.accuracy)),
        )
        for q in result.items
    )
    return terminal.rows(("DLQ", "SOURCE", "GROUP", "NATIVE MODEL", "MESSAGES"), rows)


@DLQ_LIST.read("DLQList", _text, method="dlqs")
def list_dlqs(
    invocation: Invocation,
    pattern: flags.Pattern = "",
    topic: SourceTopic = None,
    group: SourceGroup = None,
) -> Listing[DlqDescription]:
    """List the dead-letter queues that the broker can identify."""
    with audited_read(invocation, DLQ_LIST):
        cluster = invocation.cluster
        found = cluster.use(DlqLister, "list dead-letter queues").list_dlqs()
        canonical = cluster.topics.canonical_name
        wanted = [
            dlq
            for dlq in sorted(found, key=lambda dlq: (dlq.name, dlq.source or "", dlq.group or ""))
            if matches(dlq.name, pattern)
            and (not group or group == dlq.group)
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
            for dlq in (cluster.with_trusted_accuracy(each, each.name) for each in wanted)
        ]
        return listing(items, cluster.target, cluster.take_warnings())

"""`topic list`: lists topics."""

from mqops.brokers.capabilities import TopicReader
from mqops.engine.audit import audited_read
from mqops.engine.invocation import Invocation
from mqops.engine.results import Listing, listing
from mqops.engine.verbs import R0, Terminal, Verb
from mqops.operations.shared import flags
from mqops.operations.topics.describe import TopicDescription, matching_topics

TOPIC_LIST = Verb("topic list", R0, needs=TopicReader, example="--pattern 'orders*'")


def _text(result: Listing[TopicDescription], terminal: Terminal) -> str:
    rows = ((t.coordinate.topic, t.partitions, t.protected, t.internal) for t in result.items)
    return terminal.rows(("TOPIC", "PARTITIONS", "PROTECTED", "INTERNAL"), rows)


@TOPIC_LIST.read("TopicList", _text, method="topics")
def list_topics(invocation: Invocation, pattern: flags.Pattern = "") -> Listing[TopicDescription]:
    """List topics, by name."""
    with audited_read(invocation, TOPIC_LIST) as audit:
        cluster = invocation.cluster
        items = matching_topics(cluster, pattern)
        audit.diff = f"count={len(items)}"
        return listing(items, **cluster.result_fields())

"""Finds the dead-letter queue that a name stands for."""

from mqops.brokers.capabilities import DlqReader
from mqops.brokers.model import Dlq
from mqops.engine.cluster import ClusterHandle
from mqops.engine.names import check_name
from mqops.support.errors import UsageError


def resolve_dlq(
    cluster: ClusterHandle, name: str, source: str | None = None, group: str | None = None
) -> Dlq:
    check_name(name, "DLQ")
    return cluster.use(DlqReader, "read dead-letter queues").resolve_dlq(name, source, group)


def require_dlq(
    cluster: ClusterHandle, name: str, source: str | None = None, group: str | None = None
) -> Dlq:
    """Like `resolve_dlq`, but refuses a live topic. It is for a verb that removes letters."""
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

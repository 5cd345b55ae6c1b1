"""`fleet topics`: lists the topics of several contexts."""

from typing import Annotated

import msgspec

from mqops.engine.cluster import ClusterHandle
from mqops.engine.invocation import Invocation
from mqops.engine.names import matches
from mqops.engine.results import Listing, listing
from mqops.engine.terminal import Terminal
from mqops.engine.verbs import Flag, Verb
from mqops.governance.risk import R0
from mqops.operations.fleet.members import (
    BY_SELECTION,
    Contexts,
    Everything,
    FleetMember,
    Strict,
    ask_all,
    ask_member,
    selected,
    show_members,
)
from mqops.operations.shared import flags
from mqops.operations.topics.describe import TopicDescription, summarize_topic

FLEET_TOPICS = Verb(
    "fleet topics",
    R0,
    refuses=BY_SELECTION,
    example="--contexts sandbox --pattern 'order*'",
)


class MemberTopics(FleetMember, frozen=True, kw_only=True):
    """A context's topics. `count` is null where it did not answer."""

    topics: tuple[TopicDescription, ...] = ()
    count: int | None
    truncated: bool = False


@FLEET_TOPICS.command()
def _command(
    terminal: Terminal,
    everything: Everything = False,
    contexts: Contexts = None,
    strict: Strict = False,
    pattern: flags.Pattern = "",
    limit: Annotated[int, Flag("--limit", "At most this many a context.", at_least=0)] = 0,
) -> None:
    """List the topics of several contexts."""

    def ask(cluster: ClusterHandle) -> Listing[TopicDescription]:
        topics = sorted(cluster.topics.list_topics(), key=lambda topic: topic.name)
        return listing(
            [summarize_topic(cluster, t) for t in topics if matches(t.name, pattern)], limit=limit
        )

    def row(member: Invocation) -> MemberTopics:
        fields, found = ask_member(member, FLEET_TOPICS, ask)
        if found is None:
            return MemberTopics(**fields, count=None)
        return MemberTopics(
            **fields, topics=tuple(found.items), count=found.total, truncated=found.truncated
        )

    answer = ask_all(terminal.invocation, selected(everything, contexts), row)
    answer = msgspec.structs.replace(answer, truncated=any(each.truncated for each in answer.items))
    headers = ("CONTEXT", "STATUS", "BACKEND", "TOPIC", "PARTITIONS", "ERROR")
    rows: list[tuple[object, ...]] = []
    for each in answer.items:
        member = each.context, each.status, each.backend
        listed = [
            (*member, topic.coordinate.topic, topic.partitions, None) for topic in each.topics
        ]
        rows += listed or [(*member, None, None, each.error)]
    if answer.truncated and terminal.format != "json":
        terminal.warn([f"Some contexts have more topics than --limit {limit}."])
    show_members(terminal, "FleetTopics", answer, terminal.rows(headers, rows), strict)

"""`topic alter`: adds partitions to a topic."""

from typing import Annotated

from mqops.brokers import capabilities as can
from mqops.brokers.model import Preflight
from mqops.engine.plan import Applied, Effect, Invocation, Plan, Request, WriteTarget, blocks, warns
from mqops.engine.verbs import R2, Flag, Verb
from mqops.operations.shared import flags
from mqops.operations.shared.positions import incarnation_fact
from mqops.operations.topics.describe import summarize_topic
from mqops.support.text import plural

TOPIC_ALTER = Verb(
    "topic alter", R2, needs=can.PartitionGrower, example="orders --partitions 6 --dry-run"
)


@TOPIC_ALTER.write
class GrowTopic(Request, frozen=True, tag="topic alter"):
    """Add partitions to a topic.

    `partitions` is the new total; 0 changes nothing.
    """

    verb = TOPIC_ALTER
    topic: flags.TopicName
    partitions: Annotated[int, Flag("--partitions", "The new total.", at_least=0, default=0)]

    def plan(self, invocation: Invocation) -> Plan:
        cluster = invocation.cluster
        grower = cluster.use(can.PartitionGrower, "change a topic's partitions")
        topic = cluster.topic(self.topic)
        present = topic.partition_count or 0
        total = self.partitions or present
        summary = f"{topic.name} will go from {plural(present, 'partition')} to {total:,}"
        if total < present:
            preflight = blocks("partitions can be added, but never removed")
        elif total == present:
            summary = f"{topic.name} will keep its {plural(present, 'partition')}"
            preflight = Preflight()
        else:
            moved = "a key may now map to another partition, so order per key can break once"
            preflight = grower.check_grow(topic, total) + warns(moved)

        def apply() -> Applied:
            if total > present:
                grower.grow_partitions(topic, total)
            grown = summarize_topic(cluster, cluster.topic(self.topic))
            return Applied(
                f"{topic.name} has {plural(total, 'partition')}", "TopicDescription", grown
            )

        effect = Effect(summary, facts=incarnation_fact(topic))
        return Plan(self, effect, [WriteTarget.on(cluster, TOPIC_ALTER, [topic])], apply, preflight)

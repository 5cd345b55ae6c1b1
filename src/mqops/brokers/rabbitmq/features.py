"""Every queue type, argument and policy key that mqgov has reasoned about."""

from mqops.brokers.features import Affects, Feature, FeaturesInUse, FeatureTable, feature_rows
from mqops.brokers.rabbitmq.management import ManagementApi

_COUNTING, _READING = Affects.COUNTING, Affects.READING
_COPYING, _REMOVING = Affects.COPYING, Affects.REMOVING
_DELAYS = Feature(
    _COUNTING | _READING | _REMOVING, "holds back each message that is given back", handled=False
)

# By their names in a policy. As arguments they have `x-` in front.
_SETTINGS = {
    "max-length": Feature(_COPYING, "drops the oldest messages, or refuses new ones"),
    "max-length-bytes": Feature(_COPYING, "drops the oldest messages, or refuses new ones"),
    "overflow": Feature(_COPYING, "decides what a full queue does"),
    "message-ttl": Feature(_COPYING | _READING, "lets messages expire, once they reach the head"),
    "max-age": Feature(_COPYING, "removes a stream's old segments"),
    "expires": Feature(_COUNTING | _COPYING, "deletes an unused queue; to count can be to use it"),
    "delivery-limit": Feature(_READING, "drops a message that was given back too often"),
    "dead-letter-exchange": Feature(_COPYING, "decides whether an expired message lives on"),
    "dead-letter-routing-key": Feature(_COPYING, "decides whether an expired message lives on"),
    "dead-letter-strategy": Feature(_COUNTING | _REMOVING, "can hold dead letters out of sight"),
    "single-active-consumer": Feature(_READING, "delivers to one consumer only"),
    "max-priority": Feature(_READING, "puts higher priorities at the head"),
    "stream-max-segment-size-bytes": Feature(_COUNTING, "sets how many offsets hold no message"),
    **feature_rows("delayed-retry-type delayed-retry-min delayed-retry-max", _DELAYS),
    # Where and how it is stored.
    **feature_rows("queue-type queue-mode queue-version stream-filter-size-bytes"),
    **feature_rows("max-in-memory-length max-in-memory-bytes"),
    **feature_rows("queue-leader-locator queue-master-locator initial-cluster-size"),
    **feature_rows("quorum-initial-group-size quorum-target-group-size target-group-size"),
    **feature_rows("ha-mode ha-params ha-sync-mode ha-sync-batch-size"),
    **feature_rows("ha-promote-on-failure ha-promote-on-shutdown"),
    # Many clients still send these, and RabbitMQ has ignored them since 3.0.
    **feature_rows("ha-policy ha-policy-params"),
    # These give a slow reader's messages back to the queue.
    **feature_rows("consumer-timeout consumer-disconnected-timeout"),
    # Federation is one more publisher, or one more consumer.
    **feature_rows("federation-upstream federation-upstream-set federation-upstream-pattern"),
    # For exchanges, in a policy that covers both.
    **feature_rows("alternate-exchange shards-per-node routing-key"),
}
_KINDS = {
    "type=classic": Feature(_READING, "is read by fetching messages and giving them back"),
    "type=quorum": Feature(_COUNTING | _READING, "counts each look as a delivery"),
    "type=stream": Feature(_COUNTING | _REMOVING, "has offsets, and cannot be purged"),
    "exclusive": Feature(_READING | _REMOVING, "serves only the connection that made it"),
    "auto-delete": Feature(_COPYING, "goes with its last consumer"),
    "transient": Feature(_COPYING, "goes when its node restarts"),
    "overflow=drop-head": Feature(_COPYING, "drops the oldest messages"),
    "overflow=reject-publish": Feature(_COPYING, "refuses new messages"),
    "overflow=reject-publish-dlx": Feature(_COPYING, "refuses and dead-letters new messages"),
    **feature_rows("dead-letter-strategy=at-most-once"),
    "dead-letter-strategy=at-least-once": _SETTINGS["dead-letter-strategy"],
    "settings from a policy": Feature(Affects.EVERYTHING, "can be any of the above"),
}
_ARGUMENTS = {f"x-{name}": row for name, row in _SETTINGS.items()}
TABLE = FeatureTable("RabbitMQ", ("3.13", "4.2"), _KINDS | _SETTINGS | _ARGUMENTS, {})


class RabbitFeatures:
    features = TABLE

    def __init__(self, management: ManagementApi) -> None:
        self._management = management

    def topic_features(self, topic: str) -> FeaturesInUse:
        queue = self._management.queue(topic)
        used = [f"type={queue.type}", *queue.arguments, *queue.from_policy]
        used += ["exclusive"] if queue.exclusive else []
        used += ["auto-delete"] if queue.auto_delete else []
        used += [] if queue.durable else ["transient"]
        used += [
            f"{name}={value}"
            for name in ("overflow", "dead-letter-strategy")
            if (value := queue.setting(name)) is not None
        ]
        return FeaturesInUse(tuple(used), ("settings from a policy",) * queue.hides_policy)

    def group_features(self, group: str, topic: str) -> FeaturesInUse:
        return FeaturesInUse()

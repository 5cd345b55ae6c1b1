"""Every setting of a RocketMQ topic or group, and what it does to mqgov's work."""

from collections.abc import Iterator, Mapping

from mqops.brokers.features import Affects, Feature, FeaturesInUse, FeatureTable, feature_rows
from mqops.brokers.rocketmq.offsets import GroupOffsets
from mqops.brokers.rocketmq.queues import MessageQueueFinder

_NO_MASTER = "a master that is down"
_COPYING, _COUNTING, _EVERYTHING = Affects.COPYING, Affects.COUNTING, Affects.EVERYTHING

_TOPICS = {
    **feature_rows("topicName topicFilterType topicSysFlag attributes"),
    "readQueueNums": Feature(_EVERYTHING, "hides the messages of the queues above it"),
    "writeQueueNums": Feature(_COPYING, "decides which queue a key or a priority goes to"),
    "perm": Feature(_COPYING, "can refuse producers"),
    "order": Feature(_COPYING, "keeps related messages in one queue"),
    "mappingDetail": Feature(_EVERYTHING, "spreads one queue over several brokers", False),
    # Only tiered storage heeds it, and removes by age as the broker does.
    **feature_rows("reserve.time"),
    **feature_rows("lite.topic.expiration queue.type=SimpleCQ cleanup.policy=DELETE"),
    "queue.type=BatchCQ": Feature(_EVERYTHING, "stores many messages as one entry", False),
    "cleanup.policy=COMPACTION": Feature(
        _EVERYTHING, "keeps each key's last message in a store that only consumers read", False
    ),
    **feature_rows("message.type=UNSPECIFIED message.type=NORMAL"),
    "message.type=TRANSACTION": Feature(_EVERYTHING, "keeps messages elsewhere until a commit"),
    "message.type=FIFO": Feature(_COPYING, "keeps each ordering key in one queue"),
    "message.type=PRIORITY": Feature(_COPYING, "has a queue for each priority"),
    "message.type=DELAY": Feature(_EVERYTHING, "keeps messages elsewhere until their time"),
    "message.type=MIXED": Feature(_EVERYTHING, "allows every other type"),
    "message.type=LITE": Feature(_COUNTING, "is read through queues that no list shows", False),
    _NO_MASTER: Feature(_EVERYTHING, "may hold messages and offsets that its replica lacks", False),
}
_GROUPS = {
    **feature_rows(
        """
        groupName attributes brokerId groupSysFlag consumeEnable consumeFromMinEnable
        consumeMessageOrderly consumeTimeoutMinute groupRetryPolicy retryMaxTimes
        notifyConsumerIdsChangedEnable whichBrokerWhenConsumeSlowly subscriptionDataSet
        priority.factor lite.sub.model lite.sub.reset.offset.exclusive lite.sub.wildcard
        lite.sub.reset.offset.unsubscribe lite.sub.client.quota lite.sub.client.max.event.cnt
        liteSubClientQuota liteSubExclusive maxClientEventCount priorityFactor
        resetOffsetInExclusiveMode resetOffsetOnUnsubscribe wildcardLiteGroup
        """
    ),
    "consumeBroadcastEnable": Feature(_COUNTING, "lets consumers keep their offsets themselves"),
    "retryQueueNums": Feature(_COUNTING, "is the number of queues that hold its retries"),
    "lite.bind.topic": Feature(_COUNTING, "keeps its offsets in queues that no list shows", False),
}
TABLE = FeatureTable("RocketMQ", ("4.9", "5.5"), _TOPICS, _GROUPS)
# Attributes whose every value is a row of its own.
_KINDS = ("queue.type", "cleanup.policy", "message.type")


def _set_fields(fields: Mapping[str, object]) -> Iterator[str]:
    """The names of the fields that are set. An unset one is absent, empty or false."""
    return (name for name, value in fields.items() if value)


class RocketMqFeatures:
    features = TABLE

    def __init__(self, queues: MessageQueueFinder, offsets: GroupOffsets) -> None:
        self._queues = queues
        self._offsets = offsets

    def topic_features(self, topic: str) -> FeaturesInUse:
        configs = self._queues.configs(topic)
        used: set[str] = set()
        for config in configs.values():
            used.update(_set_fields(config.fields))
            for name, value in config.attributes.items():
                used.add(f"{name}={value}" if name in _KINDS else name)
        if not all(broker.has_master for broker in configs):
            used.add(_NO_MASTER)
        return FeaturesInUse(tuple(sorted(used)))

    def group_features(self, group: str, topic: str) -> FeaturesInUse:
        used: set[str] = set()
        for config in self._offsets.configs_of(group).values():
            attributes = config.get("attributes")
            used.update(_set_fields(config), attributes if isinstance(attributes, dict) else ())
        return FeaturesInUse(tuple(sorted(used)))

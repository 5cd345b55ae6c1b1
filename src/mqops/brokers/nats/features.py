"""Every setting and kind of stream and consumer that mqgov has reasoned about.

The server leaves most settings out of a reply while they are unset, so absence means "not set" for
all but `_ALWAYS_SENT`.
"""

from collections.abc import Collection

from mqops.brokers.features import Affects, Feature, FeaturesInUse, FeatureTable, feature_rows
from mqops.brokers.nats.api import JetStreamApi
from mqops.brokers.nats.api_types import Config
from mqops.support.errors import AuthError

_COUNTING, _COPYING, _REMOVING = Affects.COUNTING, Affects.COPYING, Affects.REMOVING
_EVICTS = Feature(_COPYING, "drops old messages to take new ones")
_LOCKS = Feature(_REMOVING, "makes the server refuse a removal")
_FED_BY_OTHERS = Feature(_COPYING, "stores subjects that the stream does not listen on")
_FILTERS = Feature(_COUNTING, "hides some of the stream from the consumer")

_STREAMS = {
    **feature_rows("name description metadata placement compression first_seq consumer_limits"),
    **feature_rows("max_consumers num_replicas persist_mode republish allow_atomic allow_batched"),
    **feature_rows("storage storage=file storage=memory retention=limits template_owner"),
    "subjects": Feature(_COPYING, "decides which subjects a copy can keep"),
    "subject_transform": Feature(_COPYING, "stores a message under another subject"),
    **feature_rows("mirror sources", _FED_BY_OTHERS),
    "retention": Feature(Affects.EVERYTHING, "decides when a message goes"),
    "retention=interest": Feature(_COPYING | _REMOVING, "keeps only what a consumer waits for"),
    "retention=workqueue": Feature(_COPYING, "removes a message once it is acknowledged"),
    **feature_rows("discard discard=old", _EVICTS),
    "discard=new": Feature(_COPYING, "refuses a message when the stream is full"),
    "discard_new_per_subject": Feature(_COPYING, "refuses a message when its subject is full"),
    **feature_rows("max_msgs max_bytes max_msgs_per_subject", _EVICTS),
    "max_age": Feature(_COPYING, "removes a message that nobody has read"),
    "max_msg_size": Feature(_COPYING, "refuses a large message"),
    "duplicate_window": Feature(_COPYING, "drops a message whose id it has seen"),
    "no_ack": Feature(_COPYING, "confirms no message"),
    "allow_direct": Feature(_COUNTING, "lets replicas and mirrors answer for the stream"),
    "mirror_direct": Feature(_COUNTING, "answers for the stream that it mirrors"),
    **feature_rows("sealed deny_delete deny_purge", _LOCKS),
    "allow_rollup_hdrs": Feature(_COPYING, "lets a header purge older messages"),
    "allow_msg_ttl": Feature(_COUNTING | _COPYING, "lets a header set a message's own age limit"),
    "subject_delete_marker_ttl": Feature(_COPYING, "leaves a marker for an emptied subject"),
    "allow_msg_counter": Feature(_COPYING, "takes increments only, and stores their sums"),
    "allow_msg_schedules": Feature(_COPYING, "lets a header schedule later messages"),
}

_CONSUMERS = {
    **feature_rows("name durable_name description metadata num_replicas mem_storage direct"),
    **feature_rows("sourcing ack_wait backoff replay_policy rate_limit_bps sample_freq"),
    **feature_rows("headers_only max_waiting max_ack_pending max_batch max_expires max_bytes"),
    **feature_rows("inactive_threshold deliver_subject deliver_group flow_control idle_heartbeat"),
    **feature_rows("pause_until priority_groups priority_policy priority_timeout"),
    **feature_rows("opt_start_seq opt_start_time"),
    **feature_rows("ack_policy=explicit ack_policy=all ack_policy=none ack_policy=flow_control"),
    **feature_rows("deliver_policy=all deliver_policy=last deliver_policy=new"),
    **feature_rows("deliver_policy=by_start_sequence deliver_policy=by_start_time"),
    "ack_policy": Feature(_COUNTING, "decides when a message is done with"),
    "deliver_policy": Feature(_COUNTING, "decides which messages are delivered"),
    "deliver_policy=last_per_subject": Feature(_COUNTING, "passes over older messages"),
    **feature_rows("filter_subject filter_subjects", _FILTERS),
    "max_deliver": Feature(_COUNTING | _REMOVING, "gives up on a message that stays stored"),
}

_KINDS = ("retention", "discard", "storage", "ack_policy", "deliver_policy")
_ALWAYS_SENT = ("retention", "discard", "max_msgs", "max_bytes", "max_age", "max_msgs_per_subject")
_ALWAYS_SENT_OF_CONSUMERS = ("ack_policy", "deliver_policy")


class NatsFeatures:
    features = FeatureTable("NATS", ("2.10", "2.15"), _STREAMS, _CONSUMERS)

    def __init__(self, api: JetStreamApi) -> None:
        self._api = api

    def topic_features(self, topic: str) -> FeaturesInUse:
        try:
            return _in_use(self._api.stream(topic).config, _ALWAYS_SENT)
        except AuthError:
            return FeaturesInUse(hidden=("retention",))

    def group_features(self, group: str, topic: str) -> FeaturesInUse:
        try:
            return _in_use(self._api.consumer(topic, group).config, _ALWAYS_SENT_OF_CONSUMERS)
        except AuthError:
            return FeaturesInUse(hidden=("deliver_policy",))


def _in_use(config: Config, always_sent: Collection[str]) -> FeaturesInUse:
    used = (f"{key}={value}" if key in _KINDS else key for key, value in config.items() if value)
    return FeaturesInUse(tuple(used), tuple(name for name in always_sent if name not in config))

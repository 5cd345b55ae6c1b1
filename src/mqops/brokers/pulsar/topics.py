"""Lists, describes, creates, grows and deletes topics."""

from mqops.brokers.model import Preflight, Topic, TopicSpec
from mqops.brokers.pulsar.admin import reason_of, refusal
from mqops.brokers.pulsar.catalog import TopicCatalog, concurrently
from mqops.brokers.pulsar.log import PulsarLog
from mqops.brokers.pulsar.topic_config import PulsarTopicConfig, parse_settings
from mqops.brokers.steps import reading_back
from mqops.support import errors
from mqops.support.partial_writes import PartialWrite

MAX_PARTITIONS = 10_000
# A week, in which its consumers can subscribe again.
_RESTORED_RETENTION = "10080:-1"


class PulsarTopics:
    """Manages topics. One with a single partition is created unpartitioned."""

    def __init__(self, catalog: TopicCatalog, log: PulsarLog, config: PulsarTopicConfig) -> None:
        self._catalog = catalog
        self._admin = catalog.admin
        self._log = log
        self._config = config

    def list_topics(self) -> list[Topic]:
        counts = concurrently(self._catalog.partition_count, self._catalog.partitioned())
        names = self._catalog.names()
        return [Topic(name.local, counts.get(name) or 1, name.internal) for name in names]

    def describe_topic(self, name: str) -> Topic:
        parsed = self._catalog.name(name)
        states = list(self._catalog.partitions(name).values())
        groups = [group for state in states for group in state.stats.groups.items()]
        config = {
            "fullName": str(parsed),
            "partitioned": str(states[0].name != parsed).lower(),
            "subscriptions": str(len(dict(groups))),
            "backlog": str(sum(subscription.msg_backlog for _, subscription in groups)),
            "backlogUnit": "entries",
        }
        created = states[0].stats.topic_creation_time_stamp
        incarnation = str(created) if created > 0 else None
        partitions = tuple(map(self._log.describe, states))
        return Topic(
            name, len(states), parsed.internal, partitions, config=config, incarnation=incarnation
        )

    def canonical_name(self, name: str) -> str:
        return str(self._catalog.name(name).base)

    def is_internal(self, name: str) -> bool:
        try:
            return self._catalog.name(name).internal
        except errors.MqopsError:
            return True

    def check_create(self, spec: TopicSpec) -> Preflight:
        if spec.replicas is not None or spec.subjects:
            raise errors.UsageError(
                "a Pulsar topic has no subjects, and takes its replicas from its namespace",
                suggestion="Leave that flag out.",
            )
        parse_settings(spec.settings)
        name = self._catalog.name(spec.name)
        blockers = _too_many(spec.partitions or 1)
        if "-partition-" in name.local:
            blockers += ("Pulsar keeps names with '-partition-' for partitions.",)
        if not self._catalog.has_namespace(name.namespace):
            blockers += (f"There is no namespace {name.namespace}.",)
        return Preflight(blockers)

    def create_topic(self, spec: TopicSpec) -> None:
        name = self._catalog.name(spec.name)
        count = spec.partitions or 1
        if count > 1:
            reply = self._admin.request("PUT", f"{name.path}/partitions", count)
        else:
            reply = self._admin.request("PUT", name.path)
        if reply.status == 409:
            cause = reason_of(reply)
            raise errors.AlreadyExistsError(f"the topic {name} exists already", cause=cause)
        if not reply.ok:
            raise refusal(reply, f"create {name}")
        with PartialWrite(
            f"the topic {name} was created, but is not known to be as it was asked for",
            succeeded=[f"create {name}"],
            uncertain=[f"set {key}" for key in spec.settings],
            suggestion="Look at it with `mqgov topic config get`.",
        ):
            self._config.alter_config(self.describe_topic(spec.name), spec.settings)

    def spec_of(self, topic: Topic) -> TopicSpec:
        """What creates the topic again, with retention: it comes back without subscriptions."""
        try:
            config = self._config.topic_config(topic)
        except (errors.AuthError, errors.BackendError):
            config = []
        settings = {each.name: each.value for each in config if each.overridden and each.value}
        if {each.name: each.value for each in config}.get("retention") in (None, "0:0"):
            settings["retention"] = _RESTORED_RETENTION
        return TopicSpec(topic.name, topic.partition_count, None, settings)

    def check_grow(self, topic: Topic, total: int) -> Preflight:
        if not self._catalog.partition_count(self._catalog.name(topic)):
            blocker = f"{topic.name} is not a partitioned topic, so Pulsar cannot grow it."
            return Preflight((blocker,))
        return Preflight(_too_many(total))

    def grow_partitions(self, topic: Topic, total: int) -> None:
        name = self._catalog.name(topic)
        self._admin.change("POST", f"{name.path}/partitions", f"grow {name}", total)
        with reading_back(f"{total} partitions"):
            if (count := self._catalog.partition_count(name)) != total:
                raise errors.BackendError(f"{name} has {count}")

    def check_delete(self, topic: Topic) -> Preflight:
        name = self._catalog.name(topic)
        states = self._catalog.partitions(topic).values()
        blockers, warnings = [], ["Pulsar deletes the topic's subscriptions and schemas with it."]
        if name.partition_index is not None and self._catalog.partition_count(name.base):
            blockers.append(f"{name.local} is one partition of {name.base.local}; name the topic.")
        for state in states:
            consumers = sum(len(each.consumers) for each in state.stats.subscriptions.values())
            if consumers or state.stats.publishers:
                blockers.append(
                    f"{state.name.local} has {len(state.stats.publishers)} producer(s) and "
                    f"{consumers} consumer(s) connected; stop them first."
                )
        return Preflight(tuple(blockers), tuple(warnings))

    def delete_topic(self, topic: Topic) -> None:
        name = self._catalog.name(topic)
        # Pulsar would refuse the busy partitions and delete all the others.
        if blockers := self.check_delete(topic).blockers:
            raise errors.BackendError(f"cannot delete {name}", cause=" ".join(blockers))
        layout = self._catalog.layout(name)
        if name in layout.values():
            self._admin.change("DELETE", name.path, f"delete {name}")
        else:
            reply = self._admin.request("DELETE", f"{name.path}/partitions")
            if not reply.ok:
                left = [part.local for part in layout.values() if self._catalog.stats(part)]
                if len(left) == len(layout):
                    raise refusal(reply, f"delete {name}")
                raise errors.PartialFailureError(
                    f"Pulsar deleted only some partitions of {name}",
                    succeeded=[part.local for part in layout.values() if part.local not in left],
                    failed=left,
                    cause=reason_of(reply),
                    suggestion="Stop the topic's clients, and run the command again.",
                )
        with reading_back(f"that {name} is gone"):
            if self._catalog.partition_count(name) is not None:
                raise errors.BackendError("a client has probably created it again")


def _too_many(partitions: int) -> tuple[str, ...]:
    limit = f"mqgov gives a topic {MAX_PARTITIONS:,} partitions at most."
    return (limit,) if partitions > MAX_PARTITIONS else ()

"""Foresees whether a topic takes a message, and what of it would not survive."""

from collections.abc import Iterator, Sequence
from functools import cache

from mqops.brokers.model import Message, Preflight, Span, StoredTotal, Topic
from mqops.brokers.pulsar import encoding, entries
from mqops.brokers.pulsar.catalog import TopicCatalog
from mqops.brokers.pulsar.connection import PulsarConnectionPool
from mqops.brokers.pulsar.policies import HIDDEN, PolicyReader
from mqops.brokers.pulsar.schemas import PulsarSchemas
from mqops.support.times import now_millis


class MessageChecker:
    """Checks messages against a topic's limits, schema and policies before they are sent.

    A policy that this role may not see is left to the broker, which refuses outright.
    """

    def __init__(
        self,
        catalog: TopicCatalog,
        pool: PulsarConnectionPool,
        policies: PolicyReader,
        schemas: PulsarSchemas,
    ) -> None:
        self._catalog = catalog
        self._broker_bytes = cache(pool.max_message_bytes)
        self._policies = policies
        self._versions = cache(schemas.versions_by_digest)
        self._states = cache(lambda name: list(catalog.partitions(name).values()))

    def topic_bytes(self, topic: Topic) -> int:
        """The topic's own limit on an entry, or 0."""
        limit = self._policies.max_message_bytes(self._catalog.name(topic))
        return 0 if limit is HIDDEN else limit

    def schema_version(self, topic: Topic, message: Message) -> int | None:
        """The topic's number for the schema that the message was written with, if it has that."""
        digest = encoding.attributes_of(message).native.get(entries.SCHEMA)
        return self._versions(self._catalog.name(topic)).get(digest) if digest else None

    def check_topic(self, topic: Topic) -> Preflight:
        """Reasons why the topic takes no message at all."""
        blockers = []
        for state in self._states(topic.name):
            if state.terminated:
                blockers.append(f"{topic.name} is terminated, and takes no more messages.")
            quota, backlog = self._policies.quotas_of(state)[0], state.stats.backlog_size or 0
            if quota and not quota.evicts and 0 <= quota.limit_size <= backlog:
                blockers.append(f"{state.name.local} has reached its backlog quota.")
        namespace = self._policies.of_namespace(self._catalog.name(topic))
        if namespace is not HIDDEN and namespace.get("encryption_required"):
            blockers.append(f"{topic.name} takes only messages that are encrypted end to end.")
        return Preflight(tuple(blockers))

    def check_retention(self, topic: Topic) -> Preflight:
        """A warning if neither a subscription nor retention would keep new messages."""
        unheld = not all(state.stats.groups for state in self._states(topic.name))
        if unheld and self._policies.keeps_acknowledged(self._catalog.name(topic)) is False:
            where = f"where {topic.name} has no subscription and no retention"
            return Preflight(warnings=(f"Pulsar soon drops these {where}.",))
        return Preflight()

    def check_content(self, topic: Topic, message: Message) -> Preflight:
        return (
            self._check_size(topic, message)
            + self._check_schema(topic, message)
            + self._check_delay(topic, message)
            + Preflight(warnings=tuple(_header_warnings(message)))
        )

    def _check_size(self, topic: Topic, message: Message) -> Preflight:
        overhead, most = encoding.overhead(message), self._broker_bytes()
        if overhead > most // 2:
            return Preflight((f"A key and headers may take {most // 2:,} bytes at most.",))
        if len(message.body or b"") > entries.MAX_MESSAGE_BYTES:
            return Preflight((f"A body may take {entries.MAX_MESSAGE_BYTES:,} bytes at most.",))
        limit = min(self.topic_bytes(topic) or most, most)
        payload = encoding.compress_to_fit(message, limit)[0]
        if len(payload) + overhead > most:  # a topic's own limit does not apply to chunks
            return Preflight(warnings=(f"A message of over {most:,} bytes is sent in chunks.",))
        if len(payload) + overhead - encoding.VARIABLE_BYTES > limit:
            return Preflight((f"{topic.name} has a maxMessageSize of {limit:,} bytes.",))
        return Preflight()

    def _check_schema(self, topic: Topic, message: Message) -> Preflight:
        if self.schema_version(topic, message) is not None:
            return Preflight()
        name = self._catalog.name(topic)
        if self._policies.enforces_schema(name) is True and self._versions(name):
            blocker = f"{topic.name} takes only messages written with one of its schemas."
            return Preflight((blocker,))
        has_digest = entries.SCHEMA in encoding.attributes_of(message).native
        if message.schema_id is None and not has_digest:
            return Preflight()
        lacks = (
            f"{topic.name} lacks the schema that these were written with, so the copies name none. "
            "Register it there first, and they do."
        )
        return Preflight(warnings=(lacks,))

    def _check_delay(self, topic: Topic, message: Message) -> Preflight:
        delay = (encoding.attributes_of(message).delivery_time or 0) - now_millis()
        if delay <= 0:
            return Preflight()
        policy = self._policies.delayed_delivery(self._catalog.name(topic))
        if policy is HIDDEN:
            return Preflight()
        if not policy.active:
            warning = f"{topic.name} has delayed delivery off, and delivers at once."
            return Preflight(warnings=(warning,))
        if 0 < policy.longest < delay:
            return Preflight((f"{topic.name} takes no delay of over {policy.longest:,} ms.",))
        return Preflight()

    def check_restore(self, topic: Topic, message: Message) -> Preflight:
        return self.check_content(topic, message)

    def stored_total(self, topic: Topic, spans: Sequence[Span] | None) -> StoredTotal | None:
        """Always None: Pulsar counts entries, and an entry is any number of messages."""
        return None


def _header_warnings(message: Message) -> Iterator[str]:
    names = [name.encode("utf-8", "surrogateescape") for name, _ in message.headers]
    values = [value for _, value in message.headers]
    if None in values:
        yield "Pulsar has no null header values: they become empty."
    if len(set(names)) < len(names):
        yield "Pulsar stores repeated headers, but its clients show only one."
    if not all(map(entries.is_text, names + [value or b"" for value in values])):
        yield "Pulsar stores headers that are not UTF-8, but its clients may fail."

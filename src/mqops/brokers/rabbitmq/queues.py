"""Queues: listing, describing, purging and deleting them."""

from collections.abc import Sequence
from contextlib import suppress

from pika import spec as methods

from mqops.brokers import model
from mqops.brokers.model import Advice, Count, Cut, Span, Topic
from mqops.brokers.rabbitmq import settings
from mqops.brokers.rabbitmq.amqp import Amqp
from mqops.brokers.rabbitmq.management import Management, Queue
from mqops.brokers.rabbitmq.routing import sources_by_dlq
from mqops.brokers.rabbitmq.streams import Streams
from mqops.support.errors import (
    AuthError,
    NotFoundError,
    NotSupportedError,
)
from mqops.support.text import join_words, plural

# Server-named queues, and those of the MQTT and federation plugins.
_INTERNAL_PREFIXES = ("amq.", "mqtt-subscription-", "mqtt-will-", "federation: ")


class Queues:
    def __init__(self, management: Management, amqp: Amqp, streams: Streams) -> None:
        self._management = management
        self._amqp = amqp
        self._streams = streams

    def list_topics(self) -> list[Topic]:
        queues = self._management.queues(with_totals=True)
        return [self._topic(queue, Count(queue.messages, "unknown")) for queue in queues]

    def describe_topic(self, name: str) -> Topic:
        queue = self._management.queue(name)
        if queue.type != "stream":
            return self._topic(queue, self.held_in(queue))
        start, end = self._streams.bounds(name)
        members, online = tuple(queue.members or ()), tuple(queue.online or ())
        partition = model.Partition(0, start, end, None, queue.node, members or online, online)
        return self._topic(queue, None, (partition,))

    def canonical_name(self, name: str) -> str:
        return name

    def is_internal(self, name: str) -> bool:
        return name.startswith(_INTERNAL_PREFIXES)

    def held_in(self, queue: Queue) -> Count:
        """The broker's count of this moment leaves out what consumers hold unacknowledged."""
        # Asking over AMQP would count as a use, and put off the queue's expiry.
        if queue.exclusive or queue.type == "stream" or queue.setting("expires"):
            return self._statistic(queue)
        try:
            ready, consumers = self.sizes(queue.name)
        except AuthError:
            return self._statistic(queue)
        return Count(ready, "lower-bound" if consumers else "exact")

    def sizes(self, name: str) -> tuple[int, int]:
        """Ready messages, and consumers."""
        with self._amqp.channel() as channel:
            found = channel.call(
                methods.Queue.Declare(queue=name, passive=True), methods.Queue.DeclareOk
            )
        return found.message_count, found.consumer_count

    def check_delete(self, topic: Topic) -> Advice:
        queue = self._management.queue(topic.name)
        if queue.exclusive:
            return Advice((_exclusive(queue),))
        cut_off = f"of {queue.name} will be cut off, and unacknowledged messages are lost too."
        warnings = []
        if queue.setting("expires"):  # counting them would put off its expiry
            warnings.append(f"Any consumers {cut_off}")
        elif consumers := self.sizes(queue.name)[1]:
            warnings.append(f"{plural(consumers, 'consumer')} {cut_off}")
        if sources := sources_by_dlq(self._management, self._management.queues()).get(queue.name):
            warnings.append(f"{queue.name} takes the dead letters of {join_words(sources)}.")
        return Advice(warnings=tuple(warnings))

    def delete_topic(self, topic: Topic) -> None:
        queue = self._management.queue(topic.name)
        with self._amqp.channel() as channel:
            channel.call(methods.Queue.Delete(queue=queue.name), methods.Queue.DeleteOk)
        if queue.policy == settings.own_policy(queue.name):
            with suppress(AuthError, NotFoundError):
                self._management.send("DELETE", "policies", self._management.vhost, queue.policy)

    def preview_purge(
        self, topic: Topic, spans: Sequence[Span] | None, exact: bool
    ) -> model.PurgePreview:
        queue = self._purgeable(topic)
        if queue.exclusive:
            cut = Cut(0, None, None, self._statistic(queue))
            return model.PurgePreview((cut,), Advice((_exclusive(queue),)), bounded=False)
        ready, consumers = self.sizes(queue.name)
        warnings = []
        if consumers:
            warnings.append("Messages that consumers hold unacknowledged stay, and may come back.")
        if queue.setting("expires"):
            warnings.append(f"Counting was a use of {queue.name}, which puts off its expiry.")
        cuts = (Cut(0, None, None, Count(ready)),)
        return model.PurgePreview(cuts, Advice(warnings=tuple(warnings)), bounded=False)

    def purge(self, topic: Topic, cuts: Sequence[Cut]) -> model.Purged:
        purge = methods.Queue.Purge(queue=self._purgeable(topic).name)
        with self._amqp.channel() as channel:
            return model.Purged(Count(channel.call(purge, methods.Queue.PurgeOk).message_count))

    def _statistic(self, queue: Queue) -> Count:
        return Count(self._management.total(queue.name), "unknown")

    def _purgeable(self, topic: Topic) -> Queue:
        queue = self._management.queue(topic.name)
        if queue.type == "stream":
            raise NotSupportedError(
                f"{queue.name} is a stream, which RabbitMQ cannot purge",
                suggestion=f"Shorten its retention: mqgov topic config set {queue.name} max-age=1h",
            )
        return queue

    def _topic(
        self,
        queue: Queue,
        messages: Count | None,
        partitions: tuple[model.Partition, ...] | None = None,
    ) -> Topic:
        internal = self.is_internal(queue.name)
        return Topic(queue.name, 1, internal, partitions, messages, settings.summary(queue))


def _exclusive(queue: Queue) -> str:
    return f"{queue.name} is exclusive: only the connection that made it may use it."

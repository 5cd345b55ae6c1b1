"""Queues: listing, describing, purging and deleting them."""

import shlex
from collections.abc import Sequence
from contextlib import suppress

from pika import spec as methods

from mqops.brokers import model
from mqops.brokers.model import Advice, Count, Cut, Span, Topic
from mqops.brokers.rabbitmq import settings
from mqops.brokers.rabbitmq.amqp import Amqp
from mqops.brokers.rabbitmq.depths import Depths
from mqops.brokers.rabbitmq.management import Management
from mqops.brokers.rabbitmq.policies import own_name
from mqops.brokers.rabbitmq.records import Queue
from mqops.brokers.rabbitmq.routing import bindings_of, sources_by_dlq
from mqops.brokers.rabbitmq.streams import Streams
from mqops.support.errors import AuthError, NotFoundError, NotSupportedError
from mqops.support.text import join_words, plural

# From 4.0, RabbitMQ stores a message in its publisher's protocol, and converts it for each reader.
CONVERTED = (
    "a message that was published over AMQP 1.0 is read in its AMQP 0-9-1 form, which lacks its "
    "to, subject, absolute-expiry-time, group-sequence, reply-to-group-id, footer and annotations "
    "without x- in front, has its group-id as app-id, and has its creation time in whole seconds"
)
_BINDINGS_NAMED = 20
# Server-named queues, and those of the MQTT and federation plugins.
_INTERNAL_PREFIXES = ("amq.", "mqtt-subscription-", "mqtt-will-", "federation: ")


class Queues:
    def __init__(
        self,
        management: Management,
        amqp: Amqp,
        depths: Depths,
        streams: Streams,
        warnings: list[str],
    ) -> None:
        self._management = management
        self._amqp = amqp
        self._depths = depths
        self._streams = streams
        self._warnings = warnings

    def list_topics(self) -> list[Topic]:
        return [self._topic(queue, None) for queue in self._management.queues()]

    def describe_topic(self, name: str) -> Topic:
        queue = self._management.queue(name)
        if queue.type != "stream":
            return self._topic(queue, self._depths.total(queue))
        start, end = self._streams.bounds(name)
        members, online = tuple(queue.members or ()), tuple(queue.online or ())
        partition = model.Partition(0, start, end, None, queue.node, members or online, online)
        return self._topic(queue, None, (partition,))

    def canonical_name(self, name: str) -> str:
        return name

    def is_internal(self, name: str) -> bool:
        return name.startswith(_INTERNAL_PREFIXES)

    def check_delete(self, topic: Topic) -> Advice:
        queue = self._management.queue(topic.name)
        if queue.exclusive:
            return Advice((_exclusive(queue),))
        cut_off = f"of {queue.name} will be cut off, and unacknowledged messages are lost too."
        warnings = []
        # Counting them would put off its expiry.
        consumers = None if queue.setting("expires") else self._depths.consumers(queue)
        if consumers is None:
            warnings.append(f"Any consumers {cut_off}")
        elif consumers:
            warnings.append(f"{plural(consumers, 'consumer')} {cut_off}")
        if held := self._depths.held_dead_letters(queue):
            letters = plural(held, "dead letter")
            warnings.append(f"{queue.name} holds {letters} that no queue has taken yet.")
        bindings = bindings_of(self._management, queue)
        warnings += [
            f"Its binding to the exchange {binding} goes too, and an undo does not bring it back."
            for binding in bindings[:_BINDINGS_NAMED]
        ]
        if more := len(bindings[_BINDINGS_NAMED:]):
            warnings.append(f"It has {plural(more, 'more binding')}.")
        if sources := sources_by_dlq(self._management, self._management.queues()).get(queue.name):
            warnings.append(f"{queue.name} takes the dead letters of {join_words(sources)}.")
        return Advice(warnings=tuple(warnings))

    def delete_topic(self, topic: Topic) -> None:
        queue = self._management.queue(topic.name)
        with self._amqp.channel() as channel:
            channel.call(methods.Queue.Delete(queue=queue.name), methods.Queue.DeleteOk)
        if queue.policy == (own := own_name(queue.name)):
            try:
                with suppress(NotFoundError):
                    self._management.send("DELETE", "policies", self._management.vhost, own)
            except AuthError:
                self._warnings.append(
                    f"Only a policymaker can remove the policy {own}. Until then, it applies to "
                    "a new queue of that name."
                )

    def preview_purge(
        self, topic: Topic, spans: Sequence[Span] | None, exact: bool
    ) -> model.PurgePreview:
        queue = self._purgeable(topic)
        cuts = (Cut(0, None, None, self._depths.ready(queue)),)
        if queue.exclusive:
            return model.PurgePreview(cuts, Advice((_exclusive(queue),)), bounded=False)
        warnings = []
        if (taken := self._depths.unacknowledged(queue)) != 0:
            some = "Messages" if taken is None else plural(taken, "message")
            warnings.append(
                f"{some} that clients hold unacknowledged will stay, and may come back."
            )
        if queue.holds_dead_letters:
            warnings.append(f"Dead letters that {queue.name} has yet to pass on will stay.")
        return model.PurgePreview(cuts, Advice(warnings=tuple(warnings)), bounded=False)

    def purge(self, topic: Topic, cuts: Sequence[Cut]) -> model.Purged:
        purge = methods.Queue.Purge(queue=self._purgeable(topic).name)
        with self._amqp.channel() as channel:
            return model.Purged(Count(channel.call(purge, methods.Queue.PurgeOk).message_count))

    def _purgeable(self, topic: Topic) -> Queue:
        queue = self._management.queue(topic.name)
        if queue.type == "stream":
            name = shlex.quote(queue.name)
            raise NotSupportedError(
                f"{queue.name} is a stream, which RabbitMQ cannot purge",
                suggestion=f"Shorten its retention: mqgov topic config set {name} max-age=1h",
            )
        return queue

    def _topic(
        self,
        queue: Queue,
        messages: Count | None,
        partitions: tuple[model.Partition, ...] | None = None,
    ) -> Topic:
        internal, facts = self.is_internal(queue.name), settings.summary(queue)
        caveat = CONVERTED if queue.release >= (4,) else None
        return Topic(queue.name, 1, internal, partitions, messages, facts, read_caveat=caveat)


def _exclusive(queue: Queue) -> str:
    return f"{queue.name} is exclusive: only the connection that made it may use it."

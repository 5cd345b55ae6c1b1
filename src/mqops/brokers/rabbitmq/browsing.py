"""Looks at the head of a classic or quorum queue, by fetching messages and giving them back."""

import itertools
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager, suppress

from mqops.brokers.model import Message, Topic
from mqops.brokers.rabbitmq.amqp import Amqp, Delivery, Session
from mqops.brokers.rabbitmq.management import Management, Queue
from mqops.brokers.rabbitmq.properties import Properties
from mqops.brokers.rabbitmq.queues import Queues
from mqops.brokers.rabbitmq.quorum import QuorumReader
from mqops.support.errors import NotSupportedError
from mqops.support.text import plural

Fetched = Iterator[tuple[Delivery, Properties]]


class Browser:
    def __init__(
        self, management: Management, amqp: Amqp, queues: Queues, warnings: list[str]
    ) -> None:
        self._management = management
        self._amqp = amqp
        self._queues = queues
        self._warnings = warnings

    def check_browse(self, topic: Topic) -> None:
        refuse_if_unsafe(self._management.queue(topic.name))

    def browse(self, topic: Topic, limit: int) -> Generator[Message, None, None]:
        with self.holding(topic) as (_, fetched):
            for offset, (delivery, properties) in enumerate(itertools.islice(fetched, limit)):
                self.leave_trace(topic)
                yield properties.to_message(delivery.body, offset)

    def remove_head(self, topic: Topic, is_next: Callable[[Message], bool], limit: int) -> int:
        removed = 0
        with self.holding(topic) as (channel, fetched):
            for delivery, properties in itertools.islice(fetched, limit):
                if not is_next(properties.to_message(delivery.body, removed)):
                    break
                channel.remove(delivery)
                removed += 1
        return removed

    @contextmanager
    def holding(self, topic: Topic) -> Iterator[tuple[Session, Fetched]]:
        """Fetches no more than is there now, and at the end gives back what was not removed."""
        queue = self._management.queue(topic.name)
        refuse_if_unsafe(queue)
        ready, consumers = self._queues.sizes(queue.name)
        if consumers:
            self._warn(f"What consumers of {queue.name} hold unacknowledged cannot be read.")
        with self._amqp.channel() as channel:
            quorum = None
            if queue.type == "quorum":
                quorum = QuorumReader(channel, queue, lambda: self._queues.sizes(queue.name))
                deliveries = quorum.deliveries()
            else:
                deliveries = itertools.islice(iter(lambda: channel.get(queue.name), None), ready)
            taken = 0

            def fetched() -> Fetched:
                nonlocal taken
                for delivery in deliveries:
                    taken += 1
                    yield delivery, Properties.parse(delivery.properties)

            # A reader that stops early is no failure.
            with suppress(GeneratorExit):
                yield channel, fetched()
            if quorum:
                quorum.give_back()
            if not consumers:
                away = channel.removed if quorum else taken
                self._note_losses(queue.name, ready - away)

    def _note_losses(self, name: str, expected: int) -> None:
        ready, consumers = self._queues.sizes(name)
        if ready < expected and not consumers:
            self._warn(
                f"{plural(expected - ready, 'message')} left {name} meanwhile. RabbitMQ removes an "
                "expired message only at the head, so reading can set that off."
            )

    def leave_trace(self, topic: Topic) -> None:
        note = f"The messages read from {topic.name} went back in order, marked as redelivered."
        if "expires" in topic.config:
            note += " Reading was a use of the queue, which puts off its expiry."
        self._warn(note)

    def _warn(self, note: str) -> None:
        if note not in self._warnings:
            self._warnings.append(note)


def refuse_if_unsafe(queue: Queue) -> None:
    if queue.type == "classic" or (queue.type == "quorum" and queue.delivers_without_limit):
        return
    if queue.type != "quorum":
        raise NotSupportedError(
            f"{queue.name} is a {queue.type} queue, from which single messages cannot be taken",
            suggestion="Copy them with: mqgov message mirror",
        )
    way_out = f"Lift the limit with: mqgov topic config set {queue.name} delivery-limit=-1"
    if queue.arguments.get("x-delivery-limit", -1) >= 0:
        way_out = "Its limit is an argument, so only a queue declared without one can be read."
    elif queue.operator_policy:
        way_out = f"Take any limit out of the operator policy {queue.operator_policy}. {way_out}"
    raise NotSupportedError(
        f"reading the quorum queue {queue.name} could destroy messages",
        cause=f"each look spends one of a message's deliveries (limit: {queue.delivery_limit})",
        suggestion=way_out,
    )

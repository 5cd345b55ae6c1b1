"""Checks that a backup of a queue is complete, and that it can be restored."""

from collections.abc import Sequence
from dataclasses import dataclass

from mqops.brokers.model import Message, Preflight, Span, StoredTotal, Topic
from mqops.brokers.rabbitmq.capacity import RabbitCapacity
from mqops.brokers.rabbitmq.counting import QueueCounter
from mqops.brokers.rabbitmq.management import ManagementApi
from mqops.brokers.rabbitmq.producer import RabbitProducer
from mqops.support.text import plural

_SOURCE = "RabbitMQ's total"


@dataclass
class RabbitBackups:
    """Gives the broker's own count of a queue, and what a restore would refuse."""

    _management: ManagementApi
    _counter: QueueCounter
    _capacity: RabbitCapacity
    _producer: RabbitProducer
    _checked: tuple[Topic, Preflight] | None = None

    def stored_total(self, topic: Topic, spans: Sequence[Span] | None) -> StoredTotal | None:
        """The queue's total. None for a stream, whose offsets do not all hold a message."""
        queue = self._management.queue(topic.name)
        if queue.type not in ("classic", "quorum"):
            return None
        sizes = self._counter.passive_declare(queue) if queue.type == "quorum" else None
        if sizes and sizes.consumers:
            unseen = "what its consumers hold unacknowledged cannot be read: stop them first"
            return StoredTotal(_SOURCE, sizes.ready + sizes.consumers, out_of_reach=unseen)
        if sizes:
            held, unacknowledged = self._counter.held_dead_letters(queue), 0
            total: int | None = sizes.ready + held
        else:
            is_quorum = queue.type == "quorum"
            now = self._counter.next_report(queue) if is_quorum else self._management.totals(queue)
            total, unacknowledged = now.messages, now.messages_unacknowledged or 0
            held = (total or 0) - (now.messages_ready or 0) - unacknowledged
        reasons = []
        if unacknowledged:
            messages = plural(unacknowledged, "message")
            reasons.append(f"clients hold {messages} unacknowledged: stop them first")
        if held:
            reasons.append(
                f"it holds {plural(held, 'dead letter')} that no queue has taken: bind one to "
                "its dead-letter exchange, and let them leave"
            )
        return StoredTotal(_SOURCE, total, out_of_reach="; ".join(reasons) or None)

    def check_restore(self, topic: Topic, message: Message) -> Preflight:
        if self._checked is None or self._checked[0] is not topic:  # once, not for each message
            self._checked = topic, Preflight(tuple(self._capacity.excess(topic)))
        return self._checked[1] + self._producer.check_message(topic, message)

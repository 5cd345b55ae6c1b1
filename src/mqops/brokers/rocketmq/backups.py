"""Checks that a backup of a topic is complete, and that it can be restored."""

from collections.abc import Sequence

from mqops.brokers.model import Count, Message, Preflight, Span, StoredTotal, Topic
from mqops.brokers.rocketmq import encoding
from mqops.brokers.rocketmq.held_back import HeldBackMessages
from mqops.brokers.rocketmq.membership import Broker
from mqops.brokers.rocketmq.queues import MAX_QUEUES, MessageQueue, MessageQueueFinder
from mqops.support.times import now_millis

# Queues above a topic's count are looked at until this many in a row were never written to.
_EMPTY_RUN = 16


class RocketMqBackups:
    """Counts what a topic holds that no read gives, and finds what a restore would refuse."""

    def __init__(self, queues: MessageQueueFinder, held_back: HeldBackMessages) -> None:
        self._queues = queues
        self._held_back = held_back

    def held_back(self, topic: Topic, exact: bool) -> dict[str, Count]:
        delayed, uncommitted, hidden = [], [], 0
        for broker, config in self._queues.configs(topic.name).items():
            delayed.append(self._held_back.scheduled(broker, topic.name, None, exact))
            delayed.append(self._held_back.timed(broker, topic.name))
            uncommitted.append(self._held_back.uncommitted(broker, topic.name, exact))
            hidden += self._count_above(broker, topic.name, config.queue_count)
        return {
            "waiting for a delivery time": Count.total(delayed),
            "in open transactions": Count.total(uncommitted),
            "in queues above the topic's count": Count(hidden),
        }

    def _count_above(self, broker: Broker, topic: str, count: int) -> int:
        """Counts the messages in queues above the topic's count, which lowering it only hides."""
        total = 0
        for first in range(count, MAX_QUEUES, _EMPTY_RUN):
            numbers = range(first, first + _EMPTY_RUN)
            held = self._queues.bounds([MessageQueue(n, topic, broker, n, False) for n in numbers])
            if not any(each.end for each in held):
                break
            total += sum(each.end - each.start for each in held)
        return total

    def stored_total(self, topic: Topic, spans: Sequence[Span] | None) -> StoredTotal:
        spans = spans or ()
        queues = self._queues.chosen(topic.name, (span.partition for span in spans))
        total = sum(
            max(span.end - max(span.start, held.start), 0)
            for span, held in zip(spans, self._queues.bounds(queues), strict=True)
        )
        clauses = []
        for where, count in self.held_back(topic, True).items():
            total += count.value or 0
            if count.value:
                clauses.append(f"{count.value:,} are {where}")
            elif count != Count(0):
                clauses.append(f"this login cannot see what is {where}")
        return StoredTotal("RocketMQ's total", total, out_of_reach="; ".join(clauses) or None)

    def check_restore(self, topic: Topic, message: Message) -> Preflight:
        now = now_millis()
        preflight = encoding.check(message, encoding.prepare(message, topic.name, (), now), now)
        if encoding.is_too_large(message):
            preflight += Preflight(("A body stays over 4 MiB when it is compressed with zlib.",))
        return preflight

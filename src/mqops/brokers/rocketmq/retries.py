"""What a group has still to read of a topic behind its own offsets.

A message that failed comes back through a retry topic: one for the group, or with POP one for each
of its topics. On its way there it waits for its delay, or with POP for its invisible time.
"""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from mqops.brokers.model import Count
from mqops.brokers.rocketmq import records
from mqops.brokers.rocketmq.held_back import HeldBackMessages
from mqops.brokers.rocketmq.log import RocketMqLog
from mqops.brokers.rocketmq.membership import Broker
from mqops.brokers.rocketmq.offsets import GroupOffsets, QueuePosition
from mqops.brokers.rocketmq.queues import MessageQueueFinder
from mqops.brokers.rocketmq.records import RETRY_PREFIX
from mqops.support.errors import AuthError

# Without --exact, the retries of one topic are told from another's by reading up to this many.
_MOST_READ = 5000


def pop_prefixes(group: str) -> list[str]:
    """What the name of a POP retry topic starts with, in each of its two forms."""
    return [f"{RETRY_PREFIX}{group}{separator}" for separator in "_+"]


class RetryBacklog(NamedTuple):
    """One group's retries and unacknowledged messages of one topic, on one broker."""

    ready: Count
    delayed: Count
    # Taken by POP and not acknowledged, by the number of their queue.
    popped: Counter[int]

    @property
    def retries(self) -> Count:
        return Count.total([self.ready, self.delayed])


@dataclass
class RetryCounter:
    """Counts the messages that are on their way back to a group."""

    _queues: MessageQueueFinder
    _offsets: GroupOffsets
    _log: RocketMqLog
    _held_back: HeldBackMessages

    def backlog(self, broker: Broker, group: str, topic: str, exact: bool) -> RetryBacklog:
        """Counts each stage in the order that a message moves, so one under way is not missed."""
        pop_topics = [prefix + topic for prefix in pop_prefixes(group)]
        taken, whole = self._held_back.popped(broker, group, [topic, *pop_topics], exact)
        again = sum(name != topic for name, _ in taken)
        delayed = [Count(again, "exact" if whole else "lower-bound")]
        ready = [Count(0)]
        if shared := self._queues.on_broker(broker, RETRY_PREFIX + group):
            delayed.append(self._held_back.scheduled(broker, RETRY_PREFIX + group, topic, exact))
            positions = self._offsets.positions(group, shared)
            ready += [self._count_from(topic, position, exact) for position in positions]
        # A login may see the routes, and the group's own topics, without any right to these.
        for name, route in zip(pop_topics, self._queues.routes(pop_topics), strict=True):
            if broker.name in route and name in self._offsets.topics_of(group, [broker]):
                ready.append(self._in_pop_topic(broker, group, name))
        popped = Counter(number for name, number in taken if name == topic)
        return RetryBacklog(Count.total(ready), Count.total(delayed), popped)

    def _in_pop_topic(self, broker: Broker, group: str, name: str) -> Count:
        try:
            positions = self._offsets.positions(group, self._queues.on_broker(broker, name))
        except AuthError:
            self._queues.client.warn(
                f"The POP retries of {group} cannot be counted without the Get action on the "
                f"group {name.removeprefix(RETRY_PREFIX)}."
            )
            return Count(0, "lower-bound")
        return Count(sum(len(each.unread) for each in positions))

    def _count_from(self, topic: str, position: QueuePosition, exact: bool) -> Count:
        offsets = position.unread
        if len(offsets) > _MOST_READ and not exact:
            return Count(len(offsets), "upper-bound")
        unread = self._log.stored(position.queue, offsets.start, offsets.stop)
        return Count(sum(stored.text(records.ORIGIN) == topic for stored in unread))

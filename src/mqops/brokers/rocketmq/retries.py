"""What a group has still to read of a topic behind its own offsets.

A message that failed comes back through a retry topic: one for the group, or with POP one for each
of its topics. On its way there it waits for its delay, or with POP for its invisible time.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple

from mqops.brokers.model import Count
from mqops.brokers.rocketmq import records
from mqops.brokers.rocketmq.log import Log
from mqops.brokers.rocketmq.membership import Broker
from mqops.brokers.rocketmq.offsets import Offsets
from mqops.brokers.rocketmq.queues import Queue, Queues, queues_in
from mqops.brokers.rocketmq.waiting import Waiting
from mqops.support.errors import AuthError

PREFIX = "%RETRY%"
# Without --exact, the retries of one topic are told from another's by reading up to this many.
_MOST_READ = 5000


def pop_prefixes(group: str) -> list[str]:
    """What the name of a POP retry topic starts with, in each of its two forms."""
    return [f"{PREFIX}{group}{separator}" for separator in "_+"]


class Backlog(NamedTuple):
    """Of one group and one topic, on one broker."""

    ready: Count
    delayed: Count
    # Taken by POP and not acknowledged, by the number of their queue.
    popped: Counter[int]

    @property
    def retries(self) -> Count:
        return Count.total([self.ready, self.delayed])


class Retries:
    def __init__(
        self,
        queues: Queues,
        offsets: Offsets,
        log: Log,
        waiting: Waiting,
        warn: Callable[[str], None],
    ) -> None:
        self._queues = queues
        self._offsets = offsets
        self._log = log
        self._waiting = waiting
        self._warn = warn

    def queues_on(self, broker: Broker, topics: Iterable[str]) -> list[Queue]:
        configs = {name: self._queues.config_on(broker, name) for name in topics}
        return [
            queue
            for name, config in configs.items()
            if config
            for queue in queues_in(name, {broker: config}).values()
        ]

    def backlog(self, broker: Broker, group: str, topic: str, exact: bool) -> Backlog:
        """Counted in the order that a message moves, so one under way is not missed."""
        pop_topics = [prefix + topic for prefix in pop_prefixes(group)]
        taken, whole = self._waiting.popped(broker, group, [topic, *pop_topics], exact)
        again = sum(name != topic for name, _ in taken)
        delayed = [Count(again, "exact" if whole else "lower-bound")]
        ready = [Count(0)]
        if shared := self.queues_on(broker, [PREFIX + group]):
            delayed.append(self._waiting.scheduled(broker, PREFIX + group, topic, exact))
            ready += [self._from(topic, *each, exact) for each in self._unread(group, shared)]
        # A login may see the routes, and the group's own topics, without any right to these.
        for name, route in zip(pop_topics, self._queues.routes(pop_topics), strict=True):
            if broker.name in route and name in self._offsets.topics_of(group, [broker]):
                ready.append(self._in_pop_topic(broker, group, name))
        popped = Counter(number for name, number in taken if name == topic)
        return Backlog(Count.total(ready), Count.total(delayed), popped)

    def _in_pop_topic(self, broker: Broker, group: str, name: str) -> Count:
        try:
            unread = self._unread(group, self.queues_on(broker, [name]))
        except AuthError:
            self._warn(
                f"The POP retries of {group} cannot be counted without the Get action on the "
                f"group {name.removeprefix(PREFIX)}."
            )
            return Count(0, "lower-bound")
        return Count(sum(len(offsets) for _, offsets in unread))

    def _unread(self, group: str, queues: list[Queue]) -> list[tuple[Queue, range]]:
        """With no offset, a consumer reads a retry topic from its start."""
        marks = self._offsets.committed(group, queues)
        return [
            (queue, range(max(mark or 0, held.start), held.end))
            for queue, mark, held in zip(queues, marks, self._queues.bounds(queues), strict=True)
        ]

    def _from(self, topic: str, queue: Queue, offsets: range, exact: bool) -> Count:
        if len(offsets) > _MOST_READ and not exact:
            return Count(len(offsets), "upper-bound")
        unread = self._log.stored(queue, offsets.start, offsets.stop)
        return Count(sum(stored.text(records.ORIGIN) == topic for stored in unread))

"""How many messages a classic or quorum queue holds.

A classic queue tells all of its figures over HTTP, as of that moment. A quorum queue tells its
ready messages and its consumers to a passive declare, and the rest only in a periodic report.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from pika import spec as methods

from mqops.brokers.model import Count
from mqops.brokers.rabbitmq.connection import RabbitConnectionPool
from mqops.brokers.rabbitmq.management import ManagementApi
from mqops.brokers.rabbitmq.queue_info import QueueInfo, QueueTotals
from mqops.support.errors import AuthError, BackendError, NetworkError

# A quorum queue reports every five seconds.
_REPORT_SECONDS = 6.0
_COMMAND_SECONDS = 30.0
# A quorum queue whose leader takes 250 ms to answer is declared empty.
_SUSPECT_SECONDS = 0.2


class DeclaredCounts(NamedTuple):
    """The reply to a passive declare."""

    ready: int
    # A quorum queue's include each client that holds a message from `basic.get`.
    consumers: int


@dataclass
class QueueCounter:
    """Counts a queue's messages and consumers, from the freshest source that its type has."""

    _management: ManagementApi
    _amqp: RabbitConnectionPool
    _warn: Callable[[str], None]
    _awaited: dict[str, float] = field(default_factory=dict)

    def total(self, queue: QueueInfo) -> Count:
        """Counts all that a deletion would destroy, without a wait or a use of the queue."""
        if queue.type == "classic":
            messages = self._management.totals(queue).messages
            return Count.unknown() if messages is None else Count(messages)
        may_ask = queue.type == "quorum" and not queue.setting("expires")
        sizes = self.passive_declare(queue) if may_ask else None
        if sizes is None:
            return Count(self._management.totals(queue).messages, "unknown")
        if queue.holds_dead_letters:
            reported = self._management.totals(queue)
            beside = (reported.messages or 0) - (reported.messages_ready or 0)
            return Count(sizes.ready + beside, "unknown")
        return Count(sizes.ready, "lower-bound" if sizes.consumers else "exact")

    def ready(self, queue: QueueInfo) -> Count:
        """Counts what a purge would take, and a reader could get."""
        if queue.type == "classic":
            return Count(self._ready_in(queue, self._management.totals(queue)))
        if sizes := self.passive_declare(queue):
            return Count(sizes.ready)
        return Count(self._ready_in(queue, self.next_report(queue)), "unknown")

    def unacknowledged(self, queue: QueueInfo) -> int | None:
        """Counts what clients hold unacknowledged; None if there may be some."""
        if queue.type == "classic":
            return self._management.totals(queue).messages_unacknowledged
        sizes = self.passive_declare(queue)
        return 0 if sizes and not sizes.consumers else None

    def consumers(self, queue: QueueInfo) -> int | None:
        sizes = self.passive_declare(queue)
        return sizes.consumers if sizes else self._management.statistics(queue).consumers

    def latest(self, queue: QueueInfo) -> DeclaredCounts:
        """A quorum queue's counts: as of now if this user may ask, else as last reported."""
        if sizes := self.passive_declare(queue):
            return sizes
        reported = self._management.totals(queue)
        holders = min(reported.messages_unacknowledged or 0, 1)
        return DeclaredCounts(reported.messages_ready or 0, holders)

    def held_dead_letters(self, queue: QueueInfo) -> int:
        """Counts the dead letters not yet passed on. It waits for one report in a command."""
        if not queue.holds_dead_letters:
            return 0
        is_recent = time.monotonic() < self._awaited.get(queue.name, 0) + _COMMAND_SECONDS
        has_waited = queue.name in self._awaited and is_recent
        report = self._management.totals(queue) if has_waited else self.next_report(queue)
        others = self._ready_in(queue, report) + (report.messages_unacknowledged or 0)
        return (report.messages or 0) - others

    def next_report(self, queue: QueueInfo) -> QueueTotals:
        """Waits for a quorum queue's next report. One has no date, so only waiting is sure."""
        time.sleep(_REPORT_SECONDS)
        self._awaited[queue.name] = time.monotonic()
        return self._management.totals(queue)

    def passive_declare(self, queue: QueueInfo) -> DeclaredCounts | None:
        """The counts from a passive declare; None if this user may not ask.

        4.2.6 and 4.3.0 want the right `configure`, later versions any right.
        """
        if queue.exclusive:
            return None
        try:
            sizes = self._declare(queue)
        except AuthError:
            return None
        if queue.setting("expires"):
            self._warn(f"Counting was a use of {queue.name}, which puts off its expiry.")
        return sizes

    def _declare(self, queue: QueueInfo) -> DeclaredCounts:
        declare = methods.Queue.Declare(queue=queue.name, passive=True)
        deadline = time.monotonic() + self._management.timeout
        with self._amqp.channel() as channel:
            while (asked := time.monotonic()) < deadline:
                found = channel.call(declare, methods.Queue.DeclareOk)
                sizes = DeclaredCounts(found.message_count, found.consumer_count)
                answered = time.monotonic()
                if any(sizes) or queue.type != "quorum" or answered - asked < _SUSPECT_SECONDS:
                    return sizes
                channel.sync()
                if (answered - asked) - (time.monotonic() - answered) < _SUSPECT_SECONDS:
                    return sizes  # the network was slow, not the queue
        raise NetworkError(
            f"the leader of {queue.name} does not say how many messages it holds",
            suggestion="Check the queue's nodes, then try again.",
        )

    def _ready_in(self, queue: QueueInfo, totals: QueueTotals) -> int:
        if totals.messages_ready is None or totals.messages is None:
            raise BackendError(
                f"RabbitMQ does not say how many messages {queue.name} holds",
                suggestion="Check the queue's nodes, then try again.",
            )
        return totals.messages_ready

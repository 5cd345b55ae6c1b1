"""Fetches from a quorum queue so that what is given back keeps its order.

The queue sorts what one consumer gives back, but takes each `basic.get` for another consumer. And
it puts what comes back behind what came back before. So all is fetched under one consumer tag, up
to the first message that was never delivered.
"""

import time
from collections.abc import Iterator
from functools import partial

from pika import spec

from mqops.brokers.rabbitmq.connection import RabbitConnection, RabbitDelivery
from mqops.brokers.rabbitmq.counting import QueueCounter
from mqops.brokers.rabbitmq.queue_info import QueueInfo
from mqops.support.errors import NetworkError, NotSupportedError

_TAG = "mqgov"
_LARGEST_BATCH = 256
_MOST_HELD = 65535  # a prefetch count has 16 bits
# How long an empty queue may still have our deliveries on their way.
_IN_FLIGHT = 1.0


class QuorumReader:
    """Fetches up to `ready` messages."""

    def __init__(
        self, channel: RabbitConnection, queue: QueueInfo, ready: int, counter: QueueCounter
    ) -> None:
        self._channel = channel
        self._name = queue.name
        self._sizes = partial(counter.latest, queue)
        self._left, self._other_consumers = ready, self._sizes().consumers
        self._fetched = 0
        self._in_redelivered = False
        if self._other_consumers and queue.arguments.get("x-single-active-consumer"):
            raise NotSupportedError(
                f"{queue.name} serves only its single active consumer",
                suggestion="Stop that consumer first.",
            )

    def deliveries(self) -> Iterator[RabbitDelivery]:
        while batch := self._next_batch():
            yield from batch

    def give_back(self) -> None:
        while self._in_redelivered and self._held < _MOST_HELD and self._next_batch():
            pass
        if self._channel.removed:
            self._flush_acknowledgements()
        self._channel.close_channel()
        # The queue takes them back a moment later, and counts us as a consumer until then.
        deadline = time.monotonic() + 5 * _IN_FLIGHT
        while self._sizes().consumers > self._other_consumers and time.monotonic() < deadline:
            time.sleep(0.01)

    def _flush_acknowledgements(self) -> None:
        """Makes sure that every acknowledgement has reached the queue.

        With 32 commands under way, a channel holds the next back, and drops them if it closes.
        Consuming and cancelling wait for the queue. The first round lets the channel send what it
        held back, and the second waits for that.
        """
        self._channel.prefetch(max(self._held, 1))
        for _ in range(2):
            self._consume()
            self._cancel()

    def _consume(self) -> None:
        consume = spec.Basic.Consume(queue=self._name, consumer_tag=_TAG)
        self._channel.call(consume, spec.Basic.ConsumeOk)

    def _cancel(self) -> None:
        self._channel.call(spec.Basic.Cancel(_TAG), spec.Basic.CancelOk)

    @property
    def _held(self) -> int:
        return self._fetched - self._channel.removed

    def _next_batch(self) -> list[RabbitDelivery]:
        if not self._left:
            return []
        size = min(self._left, self._fetched + 1, _LARGEST_BATCH, _MOST_HELD - self._held)
        if not size:
            raise NotSupportedError(
                f"no more than {_MOST_HELD:,} messages of a quorum queue can be looked at",
                suggestion="Ask for fewer.",
            )
        self._channel.prefetch(self._held + size)
        self._consume()
        self._await(size)
        self._cancel()
        batch = list(self._channel.deliveries)
        self._channel.deliveries.clear()
        self._fetched += len(batch)
        self._left = 0 if len(batch) < size else max(self._left - len(batch), 0)
        self._in_redelivered = bool(batch) and batch[-1].redelivered
        return batch

    def _await(self, size: int) -> None:
        """Waits for `size` deliveries. Fewer come if consumers or expiry empty the queue."""
        started = last_filled = time.monotonic()
        while True:
            self._channel.sync()
            if len(self._channel.deliveries) >= size:
                return
            if self._sizes().ready:
                last_filled = time.monotonic()
            if time.monotonic() - last_filled > _IN_FLIGHT:
                return
            if time.monotonic() - started > self._channel.timeout:
                raise NetworkError(
                    f"{self._name} did not deliver its messages in time",
                    suggestion="Check the queue's nodes, and its consumers' priorities.",
                )
            time.sleep(0.002)

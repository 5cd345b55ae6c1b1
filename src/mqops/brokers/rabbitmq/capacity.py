"""What a queue or a stream, with every policy in force, would do with more messages."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from mqops.brokers import model
from mqops.brokers.model import Message, RetentionLimit, Span, TargetCapacity, Topic
from mqops.brokers.rabbitmq import settings
from mqops.brokers.rabbitmq.byte_usage import ByteUsage, stream_capacity
from mqops.brokers.rabbitmq.connection import RawMessage
from mqops.brokers.rabbitmq.counting import QueueCounter
from mqops.brokers.rabbitmq.management import ManagementApi
from mqops.brokers.rabbitmq.properties import PREFIX, RawProperties
from mqops.brokers.rabbitmq.queue_info import QueueInfo
from mqops.brokers.rabbitmq.routing import next_queues
from mqops.brokers.rabbitmq.streams import RabbitStreams

_SHORT_MILLIS = model.SHORT_LIFE_SECONDS * 1000


class _ExpiryPath(NamedTuple):
    """The queues that an expiring copy has passed, and how many messages wait ahead of it."""

    passed: frozenset[str]
    ahead: int


@dataclass
class RabbitCapacity:
    """Works out whether a queue would keep the copies that are sent to it."""

    _management: ManagementApi
    _counter: QueueCounter
    _streams: RabbitStreams
    _usage: ByteUsage

    def capacity_for(self, topic: Topic, copies: Sequence[Message]) -> TargetCapacity:
        queue = self._management.queue(topic.name)
        if queue.hides_policy:
            hazard = f"RabbitMQ does not show which policy limits {queue.name}"
            return TargetCapacity(hazards=(hazard,))
        if queue.type == "stream":
            return self._in_stream(queue, copies)
        sizes = self._counter.passive_declare(queue)
        consumers = sizes.consumers if sizes else self._management.statistics(queue).consumers
        if queue.type == "classic":
            totals = self._management.totals(queue)
            depth, ready = totals.messages, totals.messages_ready
            # A client that polls is no consumer, but shows by what it holds.
            is_drained = bool(consumers or totals.messages_unacknowledged)
        else:
            depth = ready = sizes.ready if sizes else None
            # Without a depth of this moment, nothing can rule a consumer out.
            is_drained = bool(consumers) or sizes is None
        limits = self._limits(queue, ready, copies, bool(consumers))
        path = _ExpiryPath(frozenset({queue.name}), ready or 0)
        drops, hazards = self._expiry(queue, copies, bool(consumers), path) if copies else ((), ())
        if queue.refuses_when_full:
            if not consumers or queue.setting("overflow") == "reject-publish-dlx":
                drops += tuple(_refusals(queue, limits))
            limits = ()
        return TargetCapacity(limits, drops, hazards, depth, is_drained)

    def batch_size_for(self, topic: Topic, copies: Sequence[Message]) -> int:
        """How many to send at once, so that a queue which fills up refuses none but a lone one."""
        if topic.config.get("overflow", "drop-head") == "drop-head":
            return len(copies)
        queue, count = self._management.queue(topic.name), len(copies)
        ready = self._counter.ready(queue).value
        while count > 1 and any(
            limit.used is None or limit.used + limit.needed > limit.most
            for limit in self._limits(queue, ready, copies[:count], True)
        ):
            count //= 2
        return count

    def excess(self, topic: Topic) -> list[str]:
        """Why an empty queue with the same limits could not take all that this one holds."""
        queue = self._management.queue(topic.name)
        if queue.type == "stream":
            name, most = "max-length-bytes", stream_capacity(queue)
            used = None if most is None else self._usage.in_stream(queue, topic.spans()[0])
        else:
            name, most = "max-length", queue.setting("max-length")
            ready = None if most is None else self._counter.ready(queue).value or 0
            used = None if ready is None else ready - _overshoot(queue)
        if used is None or most is None or used <= most:
            return []
        return [f"{queue.name} holds more than its {name} of {queue.setting(name):,} lets back in"]

    def _limits(
        self, queue: QueueInfo, ready: int | None, copies: Sequence[Message], is_consumed: bool
    ) -> tuple[RetentionLimit, ...]:
        most, most_bytes = queue.setting("max-length"), queue.setting("max-length-bytes")
        if not copies or (most, most_bytes) == (None, None):
            return ()
        if ready is None:
            ready = self._counter.ready(queue).value or 0
        limits = [] if most is None else [RetentionLimit("max-length", most, ready, len(copies))]
        if most_bytes is not None:
            needed = self._needed(queue, copies)
            used = self._usage.in_queue(queue, ready, most_bytes - needed, is_consumed)
            limits.append(RetentionLimit("max-length-bytes", most_bytes, used, needed))
        return tuple(limits)

    def _expiry(
        self, queue: QueueInfo, copies: Sequence[Message], is_consumed: bool, path: _ExpiryPath
    ) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """The drops and the hazards that come of time."""
        drops, hazards = [], []
        lives = {f"{queue.name} has message-ttl": queue.setting("message-ttl")}
        if len(path.passed) == 1:  # dead-lettering takes a message's own expiration off
            lives["a message has expiration"] = min(_expirations(copies), default=None)
        for what, life in lives.items():
            if life is None or life >= _SHORT_MILLIS or (life and is_consumed):
                continue
            if not life and not is_consumed:
                drops.append(f"{what}=0, and {queue.name} has no consumer to take it at once")
            elif not any(
                self._keeps(name, copies, path)
                for name in sorted(next_queues(self._management, queue) - path.passed)
            ):
                hazards.append(
                    f"{what}={life}, and no dead-letter exchange of {queue.name} leads to a queue "
                    "that would keep what expires"
                )
        if not is_consumed and (queue.setting("expires") or _SHORT_MILLIS) < _SHORT_MILLIS:
            hazards.append(
                f"{queue.name} has expires={queue.setting('expires')} and no consumer, so it is "
                "about to be deleted with its messages"
            )
        return tuple(drops), tuple(hazards)

    def _keeps(self, name: str, copies: Sequence[Message], path: _ExpiryPath) -> bool:
        """Whether copies that expire into this queue stay, there or further on."""
        queue = self._management.queue(name)
        if queue.hides_policy:
            return False
        if queue.type == "stream":
            room = self._in_stream(queue, copies)
            limits, dangers = room.limits, room.hazards
        else:
            sizes = self._counter.passive_declare(queue)
            consumers = sizes.consumers if sizes else self._management.statistics(queue).consumers
            ready = sizes.ready if sizes else None
            limits = self._limits(queue, ready, copies, bool(consumers))
            onward = _ExpiryPath(path.passed | {name}, path.ahead + (ready or 0))
            drops, hazards = self._expiry(queue, copies, bool(consumers), onward)
            dangers = drops + hazards
        # Those ahead arrive first, and are taken to be of the copies' size.
        share = (len(copies) + path.ahead) / len(copies)
        return not dangers and all(
            limit.used is not None and limit.used + round(limit.needed * share) <= limit.most
            for limit in limits
        )

    def _in_stream(self, queue: QueueInfo, copies: Sequence[Message]) -> TargetCapacity:
        start, end = self._streams.bounds(queue.name)
        most, age = stream_capacity(queue), queue.setting("max-age")
        limits, hazards = [], []
        if copies and most is not None:
            used = self._usage.in_stream(queue, Span(0, start, end))
            needed = self._needed(queue, copies)
            limits.append(RetentionLimit("max-length-bytes", most, used, needed))
        if age and settings.max_age_seconds(age) * 1000 < _SHORT_MILLIS:
            hazards.append(f"{queue.name} keeps messages for only max-age={age}")
        return TargetCapacity(tuple(limits), (), tuple(hazards), end)

    def _needed(self, queue: QueueInfo, copies: Sequence[Message]) -> int:
        encoded = [RawMessage(RawProperties.of_message(x).encode(), x.body or b"") for x in copies]
        return self._usage.needed(queue, encoded)


def _expirations(copies: Sequence[Message]) -> Iterator[int]:
    for copy in copies:
        for name, value in copy.headers:
            if name == f"{PREFIX}expiration" and value and value.isdigit() and len(value) < 20:
                yield int(value)


def _overshoot(queue: QueueInfo) -> int:
    """How many messages a queue takes beyond its limit: a quorum queue refuses only then."""
    return int(queue.type == "quorum" and queue.refuses_when_full)


def _refusals(queue: QueueInfo, limits: Sequence[RetentionLimit]) -> Iterator[str]:
    for limit in limits:
        grace = _overshoot(queue) if limit.name == "max-length" else 0
        if (limit.used or 0) + limit.needed > limit.most + grace:
            held = "an unknown amount" if limit.used is None else f"{limit.used:,}"
            yield (
                f"{queue.name} refuses what goes over its {limit.name} limit of {limit.most:,}: "
                f"it holds {held}, and this adds {limit.needed:,}"
            )

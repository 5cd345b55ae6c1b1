"""Dead-letter queues: ordinary queues that a dead-letter exchange feeds, or that are named so."""

import itertools
import re
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from typing import Any, NamedTuple

from mqops.brokers import model
from mqops.brokers.model import Count, DeadLetter, Dlq, PartitionId, Span, Topic
from mqops.brokers.rabbitmq.amqp import Delivery
from mqops.brokers.rabbitmq.browsing import Browser, Fetched
from mqops.brokers.rabbitmq.depths import Depths
from mqops.brokers.rabbitmq.management import Management
from mqops.brokers.rabbitmq.properties import Properties, message_of
from mqops.brokers.rabbitmq.queues import Queues
from mqops.brokers.rabbitmq.routing import sources_by_dlq
from mqops.brokers.rabbitmq.streams import Streams
from mqops.support.errors import NotSupportedError, UsageError

_NAMED_AS_DLQ = re.compile(r"[-_.]dlq$", re.IGNORECASE)


class Held(NamedTuple):
    """A letter that was fetched, and is not yet acknowledged or given back."""

    delivery: Delivery
    properties: Properties
    letter: DeadLetter


class DeadLetters:
    def __init__(
        self,
        management: Management,
        queues: Queues,
        depths: Depths,
        streams: Streams,
        browser: Browser,
    ) -> None:
        self._management = management
        self._queues = queues
        self._depths = depths
        self._streams = streams
        self._browser = browser

    def list_dlqs(self) -> list[model.DlqListing]:
        queues = self._management.queues()
        sources = sources_by_dlq(self._management, queues)
        listings = []
        for queue in queues:
            if queue.name in sources:
                count = self._depths.total(queue)
                listings += [
                    model.DlqListing(queue.name, "dead-letter-exchange", count, source)
                    for source in sources[queue.name]
                ]
            elif _NAMED_AS_DLQ.search(queue.name):
                listings.append(model.DlqListing(queue.name, "queue", self._depths.total(queue)))
        return listings

    def resolve_dlq(self, name: str, source: str | None, group: str | None) -> Dlq:
        if group:
            raise UsageError("RabbitMQ has no groups", suggestion="Leave --group out.")
        topic = self._queues.describe_topic(name)
        recognized = bool(_NAMED_AS_DLQ.search(name)) or name in sources_by_dlq(
            self._management, self._management.queues()
        )
        return Dlq(topic, None, recognized, source=source or None)

    def count_dead_letters(self, dlq: Dlq, exact: bool) -> dict[PartitionId, Count]:
        is_stream = dlq.topic.partitions is not None
        if is_stream and not dlq.source:
            return {0: Count.total(self._streams.count(dlq.topic, _whole(dlq.topic), exact))}
        found = Count(sum(1 for _ in self._letters(dlq))) if dlq.source else None
        if is_stream and found:
            return {0: found}
        queue = self._management.queue(dlq.topic.name)
        found = found or self._depths.ready(queue)
        # What clients hold unacknowledged is in neither number.
        is_all = found.accuracy != "exact" or self._depths.unacknowledged(queue) == 0
        return {0: found if is_all else Count(found.value, "lower-bound")}

    def dead_letters(self, dlq: Dlq, limit: int) -> Generator[DeadLetter, None, None]:
        with closing(self._letters(dlq)) as letters:
            yield from itertools.islice(letters, limit)

    def remove_letters(
        self, dlq: Dlq, is_chosen: Callable[[DeadLetter], bool]
    ) -> Generator[DeadLetter, None, None]:
        with self._browser.holding(dlq.topic) as (channel, fetched):
            for delivery, _, letter in as_letters(fetched):
                if dlq.source not in (None, letter.origin) or not is_chosen(letter):
                    self._browser.leave_trace(dlq.topic)
                    continue
                channel.remove(delivery)
                yield letter

    def preview_dlq_purge(self, dlq: Dlq, exact: bool) -> model.PurgePreview:
        return self._queues.preview_purge(_all_of(dlq), None, exact)

    def purge_dlq(self, dlq: Dlq, cuts: Sequence[model.Cut]) -> model.Purged:
        return self._queues.purge(_all_of(dlq), cuts)

    def _letters(self, dlq: Dlq) -> Generator[DeadLetter, None, None]:
        if dlq.topic.partitions is not None:
            for message in self._streams.read(dlq.topic, _whole(dlq.topic)):
                letter = DeadLetter(message, *_last_death(Properties.of_message(message)))
                if dlq.source in (None, letter.origin):
                    yield letter
            return
        with self._browser.holding(dlq.topic) as (_channel, fetched):
            for *_, letter in as_letters(fetched):
                self._browser.leave_trace(dlq.topic)
                if dlq.source in (None, letter.origin):
                    yield letter


def as_letters(fetched: Fetched) -> Iterator[Held]:
    for offset, (delivery, properties) in enumerate(fetched):
        letter = DeadLetter(message_of(delivery, properties, offset), *_last_death(properties))
        yield Held(delivery, properties, letter)


def _last_death(properties: Properties) -> tuple[str | None, str | None]:
    """The queue and the reason. A publisher can put anything into these headers."""
    deaths = properties.header("x-death")
    death: dict[str, Any] = {}
    if isinstance(deaths, list) and deaths and isinstance(deaths[0], dict):
        death = deaths[0]
    queue, reason = (
        death.get(key) or properties.header(f"x-last-death-{key}") for key in ("queue", "reason")
    )
    return queue if isinstance(queue, str) else None, reason if isinstance(reason, str) else None


def _whole(topic: Topic) -> list[Span]:
    return [Span(0, partition.start, partition.end) for partition in topic.partitions or ()]


def _all_of(dlq: Dlq) -> Topic:
    if dlq.source:
        raise NotSupportedError(
            f"RabbitMQ's own purge cannot take only the letters from {dlq.source}",
            suggestion="Look at them with: mqgov dlq peek",
        )
    return dlq.topic

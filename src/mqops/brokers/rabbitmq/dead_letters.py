"""Dead-letter queues: ordinary queues that a dead-letter exchange feeds, or that are named so."""

import itertools
import re
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from typing import Any

from mqops.brokers import model
from mqops.brokers.capabilities import Redrive
from mqops.brokers.model import Advice, Count, DeadLetter, Dlq, PartitionId, Span, Topic
from mqops.brokers.rabbitmq.amqp import Delivery
from mqops.brokers.rabbitmq.browsing import Browser, Fetched, refuse_if_unsafe
from mqops.brokers.rabbitmq.management import Management
from mqops.brokers.rabbitmq.producing import discarding, not_taken
from mqops.brokers.rabbitmq.properties import PREFIX, Properties
from mqops.brokers.rabbitmq.queues import Queues
from mqops.brokers.rabbitmq.routing import sources_by_dlq
from mqops.brokers.rabbitmq.streams import Streams
from mqops.support.errors import NotSupportedError, UsageError

_NAMED_AS_DLQ = re.compile(r"[-_.]dlq$", re.IGNORECASE)


class DeadLetters:
    selective = True

    def __init__(
        self,
        management: Management,
        queues: Queues,
        streams: Streams,
        browser: Browser,
        user: str,
    ) -> None:
        self._management = management
        self._queues = queues
        self._streams = streams
        self._browser = browser
        self._user = user

    def list_dlqs(self) -> list[model.DlqListing]:
        queues = self._management.queues()
        sources = sources_by_dlq(self._management, queues)
        listings = []
        for queue in queues:
            if queue.name in sources:
                count = self._queues.held_in(queue)
                listings += [
                    model.DlqListing(queue.name, "dead-letter-exchange", count, source)
                    for source in sources[queue.name]
                ]
            elif _NAMED_AS_DLQ.search(queue.name):
                listings.append(model.DlqListing(queue.name, "queue", self._queues.held_in(queue)))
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
        ready, consumers = (0, 0) if is_stream else self._queues.sizes(dlq.topic.name)
        found = sum(1 for _ in self._letters(dlq)) if dlq.source else ready
        # What consumers hold unacknowledged is in neither number.
        return {0: Count(found, "lower-bound" if consumers else "exact")}

    def dead_letters(self, dlq: Dlq, limit: int) -> Generator[DeadLetter, None, None]:
        with closing(self._letters(dlq)) as letters:
            yield from itertools.islice(letters, limit)

    def check_redrive(self, dlq: Dlq, targets: Sequence[Topic]) -> Advice:
        refuse_if_unsafe(self._management.queue(dlq.topic.name))
        blockers = []
        warnings = [
            "Bodies, properties and header types stay as they are. So does x-death, though "
            f"RabbitMQ counts from 1 again. CC, BCC and another's user-id become {PREFIX}* headers."
        ]
        for target in targets:
            if target.name == dlq.topic.name:
                blockers.append(f"{target.name} cannot be redriven into itself.")
            elif target.config.get("message-ttl") == "0" and not _dead_letters_on(target):
                blockers.append(
                    f"{target.name} has message-ttl=0, so it confirms and drops each copy that no "
                    "consumer takes at once: give it a dead-letter exchange first."
                )
            elif discarding(target) and not _dead_letters_on(target):
                blockers.append(
                    f"Once {target.name} is full it drops its oldest messages, so a redrive could "
                    "lose some: give it overflow=reject-publish first."
                )
            elif discarding(target):
                warnings.append(f"Once {target.name} is full, it dead-letters its oldest messages.")
            elif target.partitions is None and (most := target.config.get("max-length")):
                warnings.append(f"The redrive stops once {target.name} holds its limit of {most}.")
            elif target.partitions is not None:
                warnings.append(f"{target.name} is a stream, which does not keep all header types.")
        return Advice(tuple(blockers), tuple(warnings))

    def redrive(self, dlq: Dlq, job: Redrive) -> Generator[DeadLetter, None, None]:
        moved = 0
        with self._browser.holding(dlq.topic) as (channel, fetched):
            for delivery, properties, letter in _as_letters(fetched) if job.limit else ():
                target = job.target_of(letter) if dlq.source in (None, letter.origin) else None
                if target is None:
                    self._browser.leave_trace(dlq.topic)
                    continue
                properties.make_sendable(self._user)
                if not channel.publish(target.name, [(properties.encode(), delivery.body)]):
                    raise not_taken(target)
                channel.remove(delivery)
                moved += 1
                yield letter
                if moved == job.limit:
                    return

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
            for *_, letter in _as_letters(fetched):
                self._browser.leave_trace(dlq.topic)
                if dlq.source in (None, letter.origin):
                    yield letter


def _dead_letters_on(queue: Topic) -> bool:
    return "dead-letter-exchange" in queue.config


def _as_letters(fetched: Fetched) -> Iterator[tuple[Delivery, Properties, DeadLetter]]:
    for offset, (delivery, properties) in enumerate(fetched):
        letter = DeadLetter(properties.to_message(delivery.body, offset), *_last_death(properties))
        yield delivery, properties, letter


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
            f"RabbitMQ cannot purge only the letters from {dlq.source}",
            suggestion="Leave --topic out to purge them all.",
        )
    return dlq.topic

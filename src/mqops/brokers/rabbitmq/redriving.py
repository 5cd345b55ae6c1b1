"""Moves dead letters: a batch is acknowledged only once its copies are safe in their queue."""

import itertools
from collections.abc import Generator, Iterator, Sequence
from functools import partial

from mqops.brokers.capabilities import Redrive
from mqops.brokers.model import Advice, DeadLetter, Dlq, Receipt, Topic
from mqops.brokers.rabbitmq.amqp import Encoded, Session
from mqops.brokers.rabbitmq.browsing import Browser, Fetched, refuse_if_unsafe
from mqops.brokers.rabbitmq.capacity import Capacity
from mqops.brokers.rabbitmq.dead_letters import Held, as_letters
from mqops.brokers.rabbitmq.management import Management
from mqops.brokers.rabbitmq.producing import Publisher, not_taken
from mqops.brokers.rabbitmq.properties import PREFIX
from mqops.brokers.steps import in_batches
from mqops.support.errors import PartialFailureError
from mqops.support.text import plural


class Redriver:
    selective = True

    def __init__(
        self, management: Management, browser: Browser, capacity: Capacity, publisher: Publisher
    ) -> None:
        self._management = management
        self._browser = browser
        self._capacity = capacity
        self._publisher = publisher

    def check_redrive(self, dlq: Dlq, targets: Sequence[Topic]) -> Advice:
        refuse_if_unsafe(self._management.queue(dlq.topic.name))
        warnings = [
            "Bodies, properties and header types stay as they are. So does x-death, though "
            f"RabbitMQ counts from 1 again. CC, BCC and another's user-id become {PREFIX}* headers."
        ]
        if caveat := dlq.topic.read_caveat:
            warnings.append(f"In the copy, {caveat}.")
        return Advice(warnings=(*warnings, *itertools.chain(*map(_traits, targets))))

    def redrive(self, dlq: Dlq, job: Redrive) -> Generator[DeadLetter, None, None]:
        with self._browser.holding(dlq.topic) as (channel, fetched):
            chosen = itertools.islice(self._chosen(dlq, job, fetched), job.limit)
            for batch in in_batches(chosen, job.batch, lambda each: each[1].letter.message):
                for target in {target.name: target for target, _ in batch}.values():
                    letters = [held for each, held in batch if each.name == target.name]
                    yield from self._move(channel, job, target, letters)

    def _chosen(self, dlq: Dlq, job: Redrive, fetched: Fetched) -> Iterator[tuple[Topic, Held]]:
        for held in as_letters(fetched):
            is_meant = dlq.source in (None, held.letter.origin)
            if target := job.target_of(held.letter) if is_meant else None:
                yield target, held
            else:
                self._browser.leave_trace(dlq.topic)

    def _move(
        self, channel: Session, job: Redrive, target: Topic, letters: list[Held]
    ) -> Iterator[DeadLetter]:
        while letters:
            copies = [held.letter.message for held in letters]
            count = self._capacity.fitting(target, copies)
            run, letters = letters[:count], letters[count:]
            job.copy_safely(target, copies[:count], partial(self._send, channel, target, run))
            channel.remove(*(held.delivery for held in run))
            yield from (held.letter for held in run)

    def _send(self, channel: Session, target: Topic, letters: list[Held]) -> list[Receipt]:
        copies = [Encoded(self._publisher.sendable(x.properties), x.delivery.body) for x in letters]
        taken = self._publisher.publish(channel, target, copies)
        if not taken:
            raise not_taken(target)
        if taken < len(copies):
            raise PartialFailureError(
                f"{target.name} took only {taken:,} of {plural(len(copies), 'message')}",
                uncertain=[f"{plural(taken, 'letter')} copied, and still in the DLQ"],
                suggestion="No letter is lost. See whether the queue is full.",
            )
        return [Receipt(0, None)] * taken


def _traits(target: Topic) -> Iterator[str]:
    """What a copy meets there, beside the limits that are checked."""
    name, config = target.name, target.config
    if target.partitions is not None:
        yield f"{name} is a stream, which does not keep all header types."
    if "message-ttl" in config:
        yield f"A copy that waits in {name} for {config['message-ttl']} ms expires."
    if "expires" in config:
        yield f"{name} is deleted, with its messages, once unused for {config['expires']} ms."
    if "auto-delete" in config or "exclusive" in config:
        yield f"{name} is deleted, with its messages, when its clients leave."
    if config.get("durable") == "false":
        yield f"{name} is not durable, so a restart of its node takes the copies."

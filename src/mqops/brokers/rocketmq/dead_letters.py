"""Dead-letter topics.

A message cannot be removed, so the offsets of a group of ours mark how far a redrive has come. They
move only after the copies are stored.
"""

import itertools
from collections.abc import Generator, Iterator, Sequence

from msgspec.structs import replace

from mqops.brokers.capabilities import Redrive
from mqops.brokers.model import Advice, Count, DeadLetter, Dlq, DlqListing, PartitionId, Topic
from mqops.brokers.rocketmq import records
from mqops.brokers.rocketmq.log import Log
from mqops.brokers.rocketmq.offsets import Offsets
from mqops.brokers.rocketmq.producer import Producer
from mqops.brokers.rocketmq.queues import Queue, Queues
from mqops.brokers.rocketmq.topics import Topics
from mqops.brokers.steps import in_batches
from mqops.support.errors import BackendError, ConflictError, UsageError

CURSOR = "mqgov-redrive"
_PREFIX = "%DLQ%"
# Without --exact, the letters of one origin are counted by reading up to this many in a queue.
_COUNTED = 20_000

# A letter, and the application's flag on it.
_Letter = tuple[DeadLetter, int]


class DeadLetters:
    selective = False

    def __init__(
        self, queues: Queues, topics: Topics, log: Log, offsets: Offsets, producer: Producer
    ) -> None:
        self._queues = queues
        self._topics = topics
        self._log = log
        self._offsets = offsets
        self._producer = producer

    def _pending(self, topic: str) -> dict[Queue, range]:
        queues = list(self._queues.of(topic).values())
        marks = self._offsets.committed(CURSOR, queues)
        return {
            queue: range(max(mark or 0, held.start), held.end)
            for queue, mark, held in zip(queues, marks, self._queues.bounds(queues), strict=True)
        }

    def _letters(self, queue: Queue, offsets: range) -> Iterator[_Letter]:
        for stored in self._log.stored(queue, offsets.start, offsets.stop):
            origin = stored.properties.get(records.ORIGIN, b"").decode("utf-8", "replace")
            yield DeadLetter(stored.message(queue.id), origin or None), stored.flag

    def list_dlqs(self) -> list[DlqListing]:
        return [
            DlqListing(
                name,
                "%DLQ%{consumerGroup}",
                Count(sum(map(len, self._pending(name).values()))),
                group=name.removeprefix(_PREFIX),
            )
            for name in self._topics.names()
            if name.startswith(_PREFIX)
        ]

    def resolve_dlq(self, name: str, source: str | None, group: str | None) -> Dlq:
        if group and name != _PREFIX + group:
            raise UsageError(
                f"the dead letters of {group} are in {_PREFIX}{group}, not in {name}",
                suggestion="Name that topic, or leave --group out.",
            )
        topic = self._topics.describe_topic(name)
        return Dlq(topic, recognized=name.startswith(_PREFIX), source=source or None)

    def count_dead_letters(self, dlq: Dlq, exact: bool) -> dict[PartitionId, Count]:
        counts = {}
        for queue, offsets in self._pending(dlq.topic.name).items():
            if dlq.source is None:
                counts[queue.id] = Count(len(offsets))
            elif exact or len(offsets) <= _COUNTED:
                letters = self._letters(queue, offsets)
                counts[queue.id] = Count(sum(each.origin == dlq.source for each, _ in letters))
            else:
                counts[queue.id] = Count(len(offsets), "upper-bound")
        return counts

    def _all_letters(self, dlq: Dlq) -> Iterator[DeadLetter]:
        for queue, offsets in self._pending(dlq.topic.name).items():
            yield from (letter for letter, _ in self._letters(queue, offsets))

    def dead_letters(self, dlq: Dlq, limit: int) -> Generator[DeadLetter, None, None]:
        letters = (each for each in self._all_letters(dlq) if dlq.source in (None, each.origin))
        yield from itertools.islice(letters, limit)

    def check_redrive(self, dlq: Dlq, targets: Sequence[Topic]) -> Advice:
        blockers = [
            f"{target.name} is read-only: its perm lacks 2."
            for target in targets
            if not any(queue.writable for queue in self._queues.of(target.name).values())
        ]
        if dlq.source and any(each.origin != dlq.source for each in self._all_letters(dlq)):
            blockers.append(
                f"{dlq.topic.name} also holds letters from other topics, and RocketMQ cannot move "
                "some and leave others; use --to-origin without --topic."
            )
        warnings = (
            f"The letters stay stored until they expire; the group {CURSOR} marks them as moved.",
            "Every group that reads the target gets the copies, as new messages with new ids.",
        )
        return Advice(tuple(blockers), warnings)

    def check_letter(self, target: Topic, letter: DeadLetter) -> Advice:
        return self._producer.check_message(target, letter.message)

    def redrive(self, dlq: Dlq, job: Redrive) -> Generator[DeadLetter, None, None]:
        left = job.limit
        ends = {span.partition: span.end for span in job.spans or ()}
        for queue, offsets in self._pending(dlq.topic.name).items():
            end = offsets.stop if job.spans is None else min(offsets.stop, ends.get(queue.id, 0))
            planned = range(offsets.start, end)[:left]
            if not planned:
                continue
            left -= len(planned)
            self._offsets.add_group(queue.broker, CURSOR, {})
            letters = self._letters(queue, planned)
            for batch in in_batches(letters, job.batch, lambda letter: letter[0].message):
                for target, run in itertools.groupby(
                    batch, lambda letter: job.target_of(letter[0])
                ):
                    yield from self._move(queue, list(run), target)

    def _move(self, queue: Queue, letters: list[_Letter], target: Topic | None) -> list[DeadLetter]:
        first = letters[0][0].message.offset or 0
        if target is None:
            raise BackendError(f"the letter at offset {first} of {queue} has nowhere to go")
        if (self._offsets.committed(CURSOR, [queue])[0] or 0) > first:
            raise ConflictError(
                f"another redrive is moving the letters of {queue.topic}",
                suggestion="Let it finish, then look at what is left.",
            )
        copies = [(replace(letter.message, partition=None), flag) for letter, flag in letters]
        self._producer.send(target, copies)
        self._offsets.commit(CURSOR, queue, (letters[-1][0].message.offset or 0) + 1)
        return [letter for letter, _ in letters]

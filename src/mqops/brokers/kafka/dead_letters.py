"""Dead-letter queues, which on Kafka are ordinary topics that some framework writes failures to.

A redrive copies a run of letters, and only when Kafka has confirmed every copy does it trim the
queue up to the last of them. A crash in between repeats that one run and loses nothing.
"""

from collections import Counter
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import islice

from msgspec import structs

from mqops.brokers import model
from mqops.brokers.capabilities import RedriveJob
from mqops.brokers.kafka import dead_letter_headers
from mqops.brokers.kafka.client import KafkaClient
from mqops.brokers.kafka.log import KafkaLog
from mqops.brokers.kafka.producer import KafkaProducer
from mqops.brokers.kafka.purge import KafkaPurger
from mqops.brokers.kafka.topics import KafkaTopics
from mqops.brokers.kafka.write_outcome import WriteOutcome
from mqops.brokers.model import Count, DeadLetter, Dlq, Message, Preflight, Span, Topic
from mqops.brokers.steps import in_batches
from mqops.support.errors import UsageError
from mqops.support.text import plural


def _matches_filter(dlq: Dlq, message: Message) -> bool:
    if not (dlq.source or dlq.group):
        return True
    failure = dead_letter_headers.failure_headers_of(message)
    return dlq.source in (None, failure.topic) and dlq.group in (None, failure.group)


def _partition_in(target: Topic, message: Message) -> int | None:
    """The letter's original partition, if it is going home. Producers hash keys differently."""
    failure = dead_letter_headers.failure_headers_of(message)
    if failure.topic != target.name or failure.partition is None:
        return None
    return failure.partition if failure.partition < len(target.partitions or ()) else None


@dataclass
class KafkaDeadLetters:
    _client: KafkaClient
    _topics: KafkaTopics
    _log: KafkaLog
    _producer: KafkaProducer
    _purger: KafkaPurger
    # Kafka removes only from the start of a partition.
    selective = False

    def resolve_dlq(self, name: str, source: str | None, group: str | None) -> Dlq:
        return Dlq(self._topics.describe_topic(name), group or None, source=source or None)

    def count_dead_letters(self, dlq: Dlq, exact: bool) -> dict[model.PartitionId, Count]:
        spans = dlq.topic.spans()
        if not (dlq.source or dlq.group):
            counts = self._log.count(dlq.topic, spans, exact)
            return {span.partition: count for span, count in zip(spans, counts, strict=True)}
        with closing(self._log.read(dlq.topic, spans)) as messages:
            matching = Counter(each.partition for each in messages if _matches_filter(dlq, each))
        return {
            each.id: Count(matching[each.id], "exact" if each.stable_end is None else "lower-bound")
            for each in dlq.topic.partitions or ()
        }

    def _require_all_match(self, dlq: Dlq) -> None:
        """Refuses a filter that leaves letters out, since Kafka removes only from the start."""
        if not (dlq.source or dlq.group):
            return
        with closing(self._log.read(dlq.topic, dlq.topic.spans())) as messages:
            all_match = all(map(partial(_matches_filter, dlq), messages))
        if not all_match or any(each.stable_end is not None for each in dlq.topic.partitions or ()):
            flags = " and ".join(["--topic"] * bool(dlq.source) + ["--group"] * bool(dlq.group))
            name = dlq.topic.name
            raise UsageError(
                f"not every letter in {name} is known to match {flags}",
                cause="Kafka removes only from the start of a partition, and cannot pick letters",
                suggestion=f"See where they came from: mqgov dlq peek {name}",
            )

    def dead_letters(self, dlq: Dlq, limit: int) -> Generator[DeadLetter, None, None]:
        with closing(self._log.read(dlq.topic, dlq.topic.spans())) as messages:
            matching = filter(partial(_matches_filter, dlq), messages)
            yield from map(dead_letter_headers.to_dead_letter, islice(matching, limit))

    def check_redrive(self, dlq: Dlq, targets: Sequence[Topic]) -> Preflight:
        self._require_all_match(dlq)
        preflight = self._purger.check_trim(dlq.topic)
        preflight += self._client.check_right(dlq.topic.name, "read")
        for target in targets:
            preflight += self._producer.limits_of(target).preflight
            if target.name == dlq.topic.name:
                preflight += Preflight((f"{target.name} cannot be redriven into itself.",))
        warning = "A copy keeps its key, body and headers, and gets the time of the redrive."
        return preflight + Preflight(warnings=(warning,))

    def check_letter(self, target: Topic, letter: DeadLetter) -> Preflight:
        copy = self.copy_of(target, letter)
        preflight = self._producer.check_message(target, copy)
        failure = dead_letter_headers.failure_headers_of(letter.message)
        if dead_letter_headers.is_headers_only(letter.message):
            empty = "A share group's letter holds only the offset of its record, not a copy."
            preflight += Preflight((empty,))
        if failure.topic == target.name and copy.partition != failure.partition:
            gone = f"{target.name} no longer has a letter's partition, so its key chooses another."
            preflight += Preflight(warnings=(gone,))
        return preflight

    def copy_of(self, target: Topic, letter: DeadLetter) -> Message:
        """The copy to send, without the old time, for which retention could remove it unread."""
        old = letter.message
        copy = Message(old.key, old.body, old.headers, _partition_in(target, old))
        # A number that is no time in milliseconds means something to its readers alone.
        if old.attributes:
            whole = structs.replace(copy, attributes=old.attributes)
            if not self._producer.limits_of(target).time_refusal(whole):
                return whole
        return copy

    def redrive(self, dlq: Dlq, job: RedriveJob) -> Generator[DeadLetter, None, None]:
        topic = dlq.topic
        spans = topic.spans() if job.spans is None else job.spans
        passed_over = [Span(span.partition, 0, span.start) for span in spans]
        if Count.total(self._log.count(topic, passed_over, True)).value:
            raise UsageError(
                "a redrive on Kafka must begin with the oldest letter of a partition",
                suggestion="Kafka removes only from the start. To copy a part, use message mirror.",
            )
        with closing(self._log.read(topic, spans)) as messages:
            letters = map(dead_letter_headers.to_dead_letter, islice(messages, job.limit))
            for run in in_batches(letters, job.batch, lambda letter: letter.message):
                self._move(topic, run, job)
                yield from run

    def _move(self, dlq: Topic, run: list[DeadLetter], job: RedriveJob) -> None:
        targets: dict[str, Topic] = {}
        bound_for: dict[str, list[Message]] = {}
        for letter in run:
            target = job.target_of(letter)
            if target is None:
                raise UsageError(
                    f"a letter in {dlq.name} has no target, and Kafka cannot leave one behind",
                    suggestion="Name a topic for the letters with --target.",
                )
            targets[target.name] = target
            bound_for.setdefault(target.name, []).append(self.copy_of(target, letter))
        outcome = WriteOutcome(f"move letters out of {dlq.name}")
        for name, copies in bound_for.items():
            piece = f"copying {plural(len(copies), 'letter')} to {name}"
            with outcome.attempting(piece):
                send = partial(self._producer.produce, targets[name], copies)
                job.copy_safely(targets[name], copies, send)
                outcome.succeeded.append(piece)
            outcome.raise_if_failed()
        ends = {int(each.message.partition or 0): (each.message.offset or 0) + 1 for each in run}
        self._purger.trim(dlq.name, ends, outcome)
        outcome.raise_if_failed()

    def preview_dlq_purge(self, dlq: Dlq, exact: bool) -> model.PurgePreview:
        self._require_all_match(dlq)
        return self._purger.preview_purge(dlq.topic, None, exact)

    def purge_dlq(self, dlq: Dlq, cuts: Sequence[model.PurgeRange]) -> model.PurgeCounts:
        return self._purger.purge(dlq.topic, cuts)

"""Dead-letter queues, which on Kafka are ordinary topics that some framework writes failures to.

A redrive copies a run of letters, and only when Kafka has confirmed every copy does it trim the
queue up to the last of them. A crash in between repeats that one run and loses nothing.
"""

import re
from collections.abc import Generator, Sequence
from contextlib import closing
from itertools import islice

from mqops.brokers.capabilities import Redrive
from mqops.brokers.kafka.client import Client
from mqops.brokers.kafka.log import Log
from mqops.brokers.kafka.producing import Producing
from mqops.brokers.kafka.purging import Purging
from mqops.brokers.kafka.refusals import Outcome
from mqops.brokers.kafka.topics import LEGAL_NAME, Topics
from mqops.brokers.model import (
    Advice,
    Count,
    Cut,
    DeadLetter,
    Dlq,
    Message,
    PartitionId,
    Purged,
    PurgePreview,
    Span,
    Topic,
)
from mqops.brokers.steps import in_batches
from mqops.support.errors import UsageError
from mqops.support.text import plural

# As written by Kafka Connect, Kafka Streams, Spring Kafka, Spring Cloud Stream and SmallRye.
_ORIGIN_HEADERS = (
    "__connect.errors.topic",
    "__streams.errors.topic",
    "kafka_dlt-original-topic",
    "x-original-topic",
    "dead-letter-topic",
)
_REASON_HEADERS = (
    "__connect.errors.exception.class.name",
    "__streams.errors.exception",
    "kafka_dlt-exception-cause-fqcn",
    "kafka_dlt-exception-fqcn",
    "x-exception-fqcn",
    "dead-letter-exception-class-name",
)
# Reasons are shown without a reveal, so only a class's name passes, never an exception's text.
_CLASS_NAME = re.compile(r"[A-Za-z_$][A-Za-z0-9_$.]{0,254}")


def _header(message: Message, names: Sequence[str], form: re.Pattern[str]) -> str | None:
    # Where a retry added a header again, the first says where the message began.
    values = dict(reversed(message.headers))
    texts = ((values.get(name) or b"").decode("ascii", "replace") for name in names)
    return next(filter(form.fullmatch, texts), None)


def _letter(message: Message) -> DeadLetter:
    origin = _header(message, _ORIGIN_HEADERS, LEGAL_NAME)
    return DeadLetter(message, origin, _header(message, _REASON_HEADERS, _CLASS_NAME))


def _copy(letter: DeadLetter) -> Message:
    """Without its old time, for which the target's retention could remove it unread."""
    return Message(letter.message.key, letter.message.body, letter.message.headers)


class DeadLetters:
    # Kafka removes only from the start of a partition.
    selective = False

    def __init__(
        self, client: Client, topics: Topics, log: Log, producing: Producing, purging: Purging
    ) -> None:
        self._client = client
        self._topics = topics
        self._log = log
        self._producing = producing
        self._purging = purging

    def resolve_dlq(self, name: str, source: str | None, group: str | None) -> Dlq:
        if source or group:
            self._client.warn(
                f"On Kafka the DLQ is all of the topic {name}; --topic and --group narrow nothing."
            )
        return Dlq(self._topics.describe_topic(name))

    def count_dead_letters(self, dlq: Dlq, exact: bool) -> dict[PartitionId, Count]:
        spans = dlq.topic.spans()
        counts = self._log.count(dlq.topic, spans, exact)
        return {span.partition: count for span, count in zip(spans, counts, strict=True)}

    def dead_letters(self, dlq: Dlq, limit: int) -> Generator[DeadLetter, None, None]:
        with closing(self._log.read(dlq.topic, dlq.topic.spans())) as messages:
            yield from map(_letter, islice(messages, limit))

    def check_redrive(self, dlq: Dlq, targets: Sequence[Topic]) -> Advice:
        advice = self._purging.check_trim(dlq.topic)
        advice += self._client.check_right(dlq.topic.name, "read")
        for target in targets:
            advice += self._producing.rules(target.name).advice
            if target.name == dlq.topic.name:
                advice += Advice((f"{target.name} cannot be redriven into itself.",))
        warning = "A copy keeps its key, body and headers, and gets the time of the redrive."
        return advice + Advice(warnings=(warning,))

    def check_letter(self, target: Topic, letter: DeadLetter) -> Advice:
        return self._producing.check_message(target, _copy(letter))

    def redrive(self, dlq: Dlq, job: Redrive) -> Generator[DeadLetter, None, None]:
        topic = dlq.topic
        spans = topic.spans() if job.spans is None else job.spans
        passed_over = [Span(span.partition, 0, span.start) for span in spans]
        if Count.total(self._log.count(topic, passed_over, True)).value:
            raise UsageError(
                "a redrive on Kafka must begin with the oldest letter of a partition",
                suggestion="Kafka removes only from the start. To copy a part, use message mirror.",
            )
        with closing(self._log.read(topic, spans)) as messages:
            letters = map(_letter, islice(messages, job.limit))
            for run in in_batches(letters, job.batch, lambda letter: letter.message):
                self._move(topic, run, job)
                yield from run

    def _move(self, dlq: Topic, run: list[DeadLetter], job: Redrive) -> None:
        targets: dict[str, Topic] = {}
        bound_for: dict[str, list[Message]] = {}
        for letter in run:
            target = job.target_of(letter)
            if target is None:
                raise UsageError(
                    f"a letter in {dlq.name} has no target, and Kafka cannot leave one behind",
                    suggestion="Redrive them all to one topic with --target.",
                )
            targets[target.name] = target
            bound_for.setdefault(target.name, []).append(_copy(letter))
        outcome = Outcome(f"move letters out of {dlq.name}")
        for name, copies in bound_for.items():
            piece = f"copying {plural(len(copies), 'letter')} to {name}"
            with outcome.attempting(piece):
                self._producing.produce(targets[name], copies)
                outcome.succeeded.append(piece)
            outcome.conclude()
        ends = {int(each.message.partition or 0): (each.message.offset or 0) + 1 for each in run}
        self._purging.trim(dlq.name, ends, outcome)
        outcome.conclude()

    def preview_dlq_purge(self, dlq: Dlq, exact: bool) -> PurgePreview:
        return self._purging.preview_purge(dlq.topic, None, exact)

    def purge_dlq(self, dlq: Dlq, cuts: Sequence[Cut]) -> Purged:
        return self._purging.purge(dlq.topic, cuts)

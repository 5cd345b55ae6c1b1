"""What a stream would do with more messages, and how many a removal would take from it."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from mqops.brokers import model
from mqops.brokers.model import Message, RetentionLimit, Span, StoredTotal, TargetCapacity, Topic
from mqops.brokers.nats import headers, settings
from mqops.brokers.nats.api import JetStreamApi
from mqops.brokers.nats.api_types import StreamInfo
from mqops.brokers.nats.log import NatsLog
from mqops.brokers.nats.producer import NatsPublisher
from mqops.brokers.nats.routing import route
from mqops.support.errors import AuthError
from mqops.support.subjects import covers

_PER_SUBJECT = "max_msgs_per_subject"
# The most that a stream counts for a message beside its subject, headers and body.
_RECORD_BYTES = {"file": 34, "memory": 16}
_LONGEST_SUBJECT = 4096
_SUBJECTS_ASKED_SINGLY = 50


class NatsCapacity:
    def __init__(self, api: JetStreamApi, log: NatsLog, publisher: NatsPublisher) -> None:
        self._api = api
        self._log = log
        self._publisher = publisher

    def capacity_for(self, topic: Topic, copies: Sequence[Message]) -> TargetCapacity:
        stream = self._api.stream(topic.name)
        routed = [(found.stored, copy) for copy in copies if (found := route(stream, copy))]
        subjects = {subject for subject, _ in routed if subject}
        limits, hazards, drops = [], [], []
        for limit, refuses in self._limits(stream, routed):
            if not refuses:
                limits.append(limit)
            elif (limit.used or 0) + limit.needed > limit.most:
                hazards.append(
                    f"{stream.name} refuses what goes over {limit.name}: it holds "
                    f"{limit.used:,} of {limit.most:,}, and this adds {limit.needed:,}"
                )
        age = stream.config.get("max_age", 0)
        if 0 < age < model.SHORT_LIFE_SECONDS * settings.SECOND:
            shown = settings.show_duration(age)
            hazards.append(f"{stream.name} has max_age={shown}, and then removes what is unread")
        by_subject = stream.retention == "interest" or stream.config.get(_PER_SUBJECT, 0) > 0
        if by_subject and any(subject is None for subject, _ in routed):
            hazards.append(
                f"what {stream.name} keeps depends on the subject, and mqgov cannot compute its "
                "subject_transform"
            )
        if stream.retention == "interest" and routed:
            try:
                drops += self._without_interest(stream, subjects)
            except AuthError:
                hazards.append(
                    f"{stream.name} drops what no consumer waits for, and this user may not list "
                    "its consumers"
                )
        taken = stream.retention != "limits" and stream.state.consumer_count > 0
        depth = stream.state.messages
        return TargetCapacity(tuple(limits), tuple(drops), tuple(hazards), depth, taken)

    def stored_total(self, topic: Topic, spans: Sequence[Span] | None) -> StoredTotal | None:
        stream = self._api.stream(topic.name)
        spans = topic.spans() if spans is None else spans
        counts = [self._log.count_by_state(stream, span.start, span.end) for span in spans]
        total = StoredTotal("JetStream's count", sum(filter(None, counts)))
        return None if None in counts else total

    def check_restore(self, topic: Topic, message: Message) -> model.Preflight:
        return self._publisher.check_content(topic, message)

    def _limits(
        self, stream: StreamInfo, routed: Sequence[tuple[str | None, Message]]
    ) -> Iterator[tuple[RetentionLimit, bool]]:
        """Each limit, and whether the stream keeps it by refusing new messages."""
        config, state = stream.config, stream.state
        refuses = config.get("discard") == "new"
        if (most := config.get("max_msgs", 0)) > 0:
            yield RetentionLimit("max_msgs", most, state.messages, len(routed)), refuses
        if (most := config.get("max_bytes", 0)) > 0:
            needed = sum(_size(stream, *each) for each in routed)
            yield RetentionLimit("max_bytes", most, state.size, needed), refuses
        if (most := config.get(_PER_SUBJECT, 0)) > 0:
            added = Counter(subject for subject, _ in routed if subject)
            refuses = refuses and bool(config.get("discard_new_per_subject"))
            for subject, held in self._held(stream, added).items():
                name = f"{_PER_SUBJECT} on {subject}"
                yield RetentionLimit(name, most, held, added[subject]), refuses
        # A schedule replaces all that its subject holds.
        schedules = Counter(s for s, copy in routed if s and headers.is_schedule(stream, copy))
        for subject, held in self._held(stream, schedules).items():
            yield RetentionLimit(f"one schedule on {subject}", 1, held, schedules[subject]), False

    def _held(self, stream: StreamInfo, subjects: Collection[str]) -> dict[str, int]:
        held = dict.fromkeys(subjects, 0)
        for pattern in subjects if len(subjects) <= _SUBJECTS_ASKED_SINGLY else [">"]:
            held.update(row for row in self._api.subjects(stream.name, pattern) if row[0] in held)
        return held

    def _without_interest(self, stream: StreamInfo, subjects: Collection[str]) -> list[str]:
        reason = f"{stream.name} has interest retention and no consumer"
        if not stream.state.consumer_count:
            return [reason]
        consumers = self._api.consumers(stream.name)
        wanted = {pattern for consumer in consumers for pattern in consumer.filters or [">"]}
        return [
            f"{reason} of {subject}"
            for subject in sorted(subjects)
            if not any(covers(pattern, subject) for pattern in wanted)
        ]


def _size(stream: StreamInfo, subject: str | None, message: Message) -> int:
    record = _RECORD_BYTES.get(stream.config.get("storage", ""), _RECORD_BYTES["file"])
    name = _LONGEST_SUBJECT if subject is None else len(subject.encode())
    return record + name + len(headers.encode(stream, message)) + len(message.body or b"")

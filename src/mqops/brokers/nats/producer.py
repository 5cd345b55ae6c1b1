"""Publishes into a stream. A message counts as stored only when that stream says so.

What NATS cannot keep of a copy is a warning; of a message that a person wrote, it is a blocker.
"""

from collections.abc import Iterator, Sequence

import msgspec
from msgspec.structs import replace

from mqops.brokers.model import Message, Preflight, ProduceReceipt, Topic
from mqops.brokers.nats import headers
from mqops.brokers.nats.api import JetStreamApi, refusal
from mqops.brokers.nats.api_types import ApiReply, StreamInfo
from mqops.brokers.nats.routing import listens_on, route
from mqops.brokers.nats.wire import NatsRequest
from mqops.brokers.steps import SendTally
from mqops.support import errors
from mqops.support.errors import AlreadyExistsError, MqopsError, NetworkError, UsageError
from mqops.support.nats_protocol import NatsMessage

_MOST_IN_FLIGHT = 256
_MOST_HEADER_BYTES = 65_535


class NatsPublisher:
    def __init__(self, api: JetStreamApi, warnings: list[str]) -> None:
        self._api = api
        self._warnings = warnings
        self._streams: dict[tuple[str, str | None], StreamInfo] = {}

    def check_message(self, topic: Topic, message: Message) -> Preflight:
        stream = self._stream(topic)
        blockers = list(self.obstacles(topic))
        if not blockers and route(stream, message) is None and not _is_altered(stream, message):
            blockers.append(
                f"{topic.name} listens on {', '.join(stream.subjects)}, and the message has no "
                "subject among those. Produce, mirror and import take one with --subject."
            )
        if message.partition not in (None, 0):
            blockers.append("A stream has only partition 0.")
        return Preflight(tuple(blockers)) + self.check_content(topic, message)

    def check_content(self, topic: Topic, message: Message) -> Preflight:
        """What the stream would refuse or change of this message, as it would not of others."""
        stream = self._stream(topic)
        blockers, warnings = [], []
        found = route(stream, message)
        if stream.config.get("allow_msg_counter"):
            blockers.append(f"{topic.name} holds counters, and takes nothing but increments.")
        if found is None and _is_altered(stream, message):
            blockers.append(
                f"The subject_transform of {topic.name} would store a copy under another subject "
                "than its original's."
            )
        elif found and message.subject not in (None, found.stored):
            subject = found.stored or "what its subject_transform makes of that"
            warnings.append(
                f"Subjects that {topic.name} does not listen on become {subject}."
                if message.is_copy
                else f"{topic.name} stores {message.subject} as {subject}."
            )
        block, most = headers.encode(stream, message), self._size_limit(stream)
        if len(message.body or b"") + len(block) > most:
            blockers.append(f"{topic.name} takes no message over {most:,} bytes.")
        if len(block) > _MOST_HEADER_BYTES:
            blockers.append(f"JetStream takes no headers over {_MOST_HEADER_BYTES:,} bytes.")
        for loss, fatal in _losses(stream, message):
            (blockers if fatal and not message.is_copy else warnings).append(loss)
        return Preflight(tuple(dict.fromkeys(blockers)), tuple(dict.fromkeys(warnings)))

    def produce(self, topic: Topic, messages: Sequence[Message]) -> list[ProduceReceipt]:
        receipts: list[ProduceReceipt] = []
        with SendTally(topic.name, len(messages)) as tally:
            for run in _batches(messages):
                requests = [self._request(topic, message) for message in run]
                tally.sent += len(run)
                outcomes = self._send(topic, run, requests)
                receipts += [outcome for outcome in outcomes if isinstance(outcome, ProduceReceipt)]
                tally.stored = len(receipts)
                tally.sent = tally.stored + sum(isinstance(x, NetworkError) for x in outcomes)
                for outcome in outcomes:
                    if isinstance(outcome, MqopsError):
                        raise outcome
        return receipts

    def obstacles(self, topic: Topic) -> Iterator[str]:
        """Why the stream takes no message at all."""
        stream = self._stream(topic)
        if stream.config.get("sealed"):
            yield f"{topic.name} is sealed, so it takes no message."
        if not stream.subjects:
            yield f"{topic.name} only copies other streams: send the message to its source."
        if stream.config.get("no_ack"):
            yield f"{topic.name} is marked no_ack, so it would never confirm a message."

    def _send(
        self, topic: Topic, run: Sequence[Message], requests: Sequence[NatsRequest]
    ) -> list[ProduceReceipt | MqopsError]:
        replies = self._api.wire.exchange(requests)
        outcomes = [_outcome(topic, reply) for reply in replies]
        if isinstance(outcomes[0], AlreadyExistsError) and run[0].is_copy and _has_id(run[0]):
            note = f"{topic.name} had seen some ids, which moved to {headers.FORMER_ID_HEADER}."
            if note not in self._warnings:
                self._warnings.append(note)
            again = replace(run[0], headers=headers.without_id(run[0].headers))
            return self._send(topic, [again], [self._request(topic, again)])
        return outcomes

    def _request(self, topic: Topic, message: Message) -> NatsRequest:
        if blockers := self.check_message(topic, message).blockers:
            raise UsageError(f"cannot send the message to {topic.name}", suggestion=blockers[0])
        stream = self._stream(topic)
        found = route(stream, message)
        assert found is not None
        return NatsRequest(found.published, message.body or b"", headers.encode(stream, message))

    def _stream(self, topic: Topic) -> StreamInfo:
        key = topic.name, topic.incarnation
        if key not in self._streams:
            self._streams[key] = self._api.stream(topic.name)
        return self._streams[key]

    def _size_limit(self, stream: StreamInfo) -> int:
        own: int = stream.config.get("max_msg_size", -1)
        server = self._api.wire.greeting.max_payload
        return min(own, server) if own > 0 else server


def _has_id(message: Message) -> bool:
    return any(name == headers.ID_HEADER for name, _ in message.headers)


def _is_altered(stream: StreamInfo, message: Message) -> bool:
    """Whether a message lacks a route because of the transform, not the subject list."""
    return message.is_copy and listens_on(stream, message.subject or "")


def _losses(stream: StreamInfo, message: Message) -> Iterator[tuple[str, bool]]:
    """What NATS cannot keep of a message, and whether each is more than a change of form."""
    if message.body is None:
        yield "NATS has no null body: it is stored as an empty one.", False
    if message.timestamp is not None:
        yield "NATS stamps each message with the time when it is stored.", False
    withheld = headers.withheld(stream, message)
    for name, value in message.headers:
        if name == headers.TTL_HEADER and name in withheld:
            yield f"{stream.name} lacks allow_msg_ttl, so a message's own {name} is lost.", True
        elif name == headers.TTL_HEADER and message.is_copy:
            yield f"A message's own {name} starts again when its copy is stored.", False
        elif name == headers.SCHEDULE_HEADER and name in withheld and message.is_copy:
            yield f"{stream.name} cannot run a copied {name}, so the schedule is lost.", True
        elif name == "Nats-Rollup":
            if not headers.is_schedule(stream, message):  # the server adds a schedule's again
                yield f"{name} would purge older messages, and is not sent.", True
        elif name in withheld:
            yield "Headers that start with Nats- instruct the server, and are not sent.", True
        elif not headers.fits(name, value):
            yield "NATS cannot hold a header with a line break, or a name beyond ASCII words.", True
        elif value is None:
            yield "NATS has no null header: it is stored as an empty one.", False


def _batches(messages: Sequence[Message]) -> Iterator[list[Message]]:
    """Splits messages into batches. One with an id goes alone, so a resend keeps the order."""
    run: list[Message] = []
    for message in messages:
        if run and (len(run) == _MOST_IN_FLIGHT or _has_id(message) or _has_id(run[0])):
            yield run
            run = []
        run.append(message)
    if run:
        yield run


def _outcome(topic: Topic, reply: NatsMessage) -> ProduceReceipt | MqopsError:
    try:
        answer = msgspec.json.decode(reply.payload, type=ApiReply)
    except msgspec.DecodeError:
        answer = ApiReply()
    if answer.error:
        return refusal(f"store a message in {topic.name}", answer.error)
    if answer.duplicate:
        return AlreadyExistsError(
            f"{topic.name} dropped the message as a duplicate of sequence {answer.seq}",
            suggestion=f"Give it another {headers.ID_HEADER}, or none.",
        )
    if answer.stream != topic.name:
        # When another subscriber answers, the stream may have stored the message all the same.
        kind = errors.BackendError if reply.status() else NetworkError
        return kind(
            f"{topic.name} did not confirm the message",
            cause="nothing listens there" if reply.status() else "something else answered first",
            suggestion="Check that the stream still exists, and who listens on its subjects.",
        )
    return ProduceReceipt(0, answer.seq)

"""Moves a consumer: in place where the server can, and otherwise by creating it again."""

from collections.abc import Sequence
from datetime import datetime

import msgspec

from mqops.brokers.model import Count, Preflight, ResetPreview, Seek, SeekEffect, Topic
from mqops.brokers.nats import interest_retention
from mqops.brokers.nats.api import JetStreamApi
from mqops.brokers.nats.api_types import Config, ConsumerInfo, StreamInfo
from mqops.brokers.nats.log import NatsLog
from mqops.support.errors import BackendError, UsageError
from mqops.support.partial_writes import PartialWrite
from mqops.support.text import plural

RESET_SINCE = (2, 14)


class ConsumerResetter:
    def __init__(self, api: JetStreamApi, log: NatsLog) -> None:
        self._api = api
        self._log = log

    def preview_reset(
        self, group: str, topic: Topic, seeks: Sequence[Seek], exact: bool
    ) -> ResetPreview:
        consumer, stream, target = self._observe(group, topic, seeks)
        still = topic.partitions is not None and topic.partitions[0].end == stream.state.end
        change, doubt = self._effect(consumer, stream, target, exact, still)
        preflight = self._check(consumer, stream, target) + Preflight(warnings=doubt)
        if change.skipped.value and stream.retention == "workqueue":
            stay = f"{topic.name} is a work queue: skipped ones stay stored until they are purged."
            preflight += Preflight(warnings=(stay,))
        lost = interest_retention.count_released(self._api, self._log, stream, consumer, target)
        preflight += interest_retention.preflight_for(stream, consumer, lost)
        return ResetPreview((change,), preflight, lost)

    def reset(self, group: str, topic: Topic, seeks: Sequence[Seek]) -> None:
        consumer, stream, target = self._observe(group, topic, seeks)
        if blockers := self._check(consumer, stream, target).blockers:
            raise BackendError(f"cannot reset {group} on {topic.name}", suggestion=blockers[0])
        if self._why_not_in_place(consumer, stream, target):
            self._create_again(consumer, target)
        else:
            reset_consumer(self._api, topic.name, group, target)

    def _observe(
        self, group: str, topic: Topic, seeks: Sequence[Seek]
    ) -> tuple[ConsumerInfo, StreamInfo, int]:
        if len(seeks) != 1 or seeks[0].offset is None:
            raise UsageError(
                "a NATS consumer always has exactly one position", suggestion="Give it one."
            )
        consumer = self._api.consumer(topic.name, group)
        stream = self._api.stream(topic.name)
        # The server accepts a target past the end, and then skips messages yet to be sent.
        return consumer, stream, min(max(seeks[0].offset, 1), stream.state.end)

    def _effect(
        self, consumer: ConsumerInfo, stream: StreamInfo, target: int, exact: bool, still: bool
    ) -> tuple[SeekEffect, tuple[str, ...]]:
        """What a reset skips and replays. `still` says that nothing arrived while we looked."""

        def between(start: int, end: int) -> Count:
            return self._log.matching(stream, start, end, consumer.filters, exact)

        floor, unsent, unacked = consumer.position, consumer.undelivered, consumer.num_ack_pending
        if target >= stream.state.end:
            return SeekEffect(0, Count(consumer.lag), Count(0)), ()
        if consumer.config.get("deliver_policy") == "last_per_subject" and consumer.num_pending:
            # It passes over older messages of each subject, and the server does not say which.
            skipped = _at_most(between(floor, target), consumer.lag)
            return SeekEffect(0, skipped, _at_most(between(target, stream.state.end))), ()
        if target >= unsent:
            ahead = between(unsent, target)
            ahead = ahead if ahead.accuracy == "exact" else _at_most(ahead, consumer.num_pending)
            return SeekEffect(0, _plus(ahead, unacked), Count(0)), ()
        if target <= stream.state.start <= floor and still:
            # A whole stream can be counted without reading it.
            replayed = _plus(between(target, stream.state.end), -consumer.lag)
            return SeekEffect(0, Count(0), replayed), ()
        if target <= floor:
            return SeekEffect(0, Count(0), _plus(between(target, unsent), -unacked)), ()
        before, after = between(floor, target), between(target, unsent)
        acked = _plus(Count.total([before, after]), -unacked)
        if acked == Count(0):
            return SeekEffect(0, before, Count(0)), ()
        doubt = (
            f"{consumer.name} has acknowledged messages out of order around that position, and "
            "the server does not say which."
        )
        return SeekEffect(0, _at_most(before, unacked), _at_most(after, acked.value)), (doubt,)

    def _check(self, consumer: ConsumerInfo, stream: StreamInfo, target: int) -> Preflight:
        name = consumer.name
        blockers, warnings = [], []
        obstacle = self._why_not_in_place(consumer, stream, target)
        if obstacle and stream.retention != "limits":
            blockers.append(
                f"{obstacle}, and creating {name} again would lose messages or fail "
                f"on a stream with {stream.retention} retention."
            )
        elif obstacle and consumer.clients:
            blockers.append(f"{obstacle}, so {name} must be created again: stop its clients first.")
        elif obstacle:
            warnings.append(f"{obstacle}, so {name} is deleted and created again at the target.")
        elif consumer.clients:
            warnings.append(f"Clients are reading as {name}, and go on from the target at once.")
        if waiting := consumer.num_ack_pending:
            warnings.append(f"The server stops waiting for {plural(waiting, 'acknowledgement')}.")
        return Preflight(tuple(blockers), tuple(warnings))

    def _why_not_in_place(
        self, consumer: ConsumerInfo, stream: StreamInfo, target: int
    ) -> str | None:
        if not self._api.is_at_least(*RESET_SINCE):
            return f"NATS {self._api.wire.greeting.version} cannot move a consumer"
        config = consumer.config
        policy = config.get("deliver_policy", "all")
        if policy == "by_start_sequence":
            too_early = target < config["opt_start_seq"]
        elif policy == "by_start_time":
            first = self._log.first(stream.name, target, stream.state.end, consumer.filters)
            started = datetime.fromisoformat(config["opt_start_time"])
            too_early = first is not None and first.moment < started
        else:
            return None if policy == "all" else f"NATS cannot move a deliver-{policy} consumer"
        return "NATS cannot move a consumer to before its start" if too_early else None

    def _create_again(self, consumer: ConsumerInfo, target: int) -> None:
        name, stream = consumer.name, consumer.stream_name
        wanted = starting_at(consumer.config, target)
        # This changes nothing, and shows before the deletion that we may create it.
        create_consumer(self._api, stream, name, consumer.config, action="update")
        self._api.call(f"delete the consumer {name}", f"CONSUMER.DELETE.{stream}.{name}")
        with PartialWrite(
            f"the consumer {name} was deleted, and may not have been created again",
            succeeded=[f"delete {name}"],
            uncertain=[f"create {name} at {target}"],
            suggestion=f"Create it on {stream} from: {msgspec.json.encode(wanted).decode()}",
        ):
            create_consumer(self._api, stream, name, wanted)


def reset_consumer(api: JetStreamApi, stream: str, name: str, offset: int) -> None:
    """Resets a consumer in place. It must exist: the server does not answer for a missing one."""
    api.call(f"reset {name}", f"CONSUMER.RESET.{stream}.{name}", {"seq": offset})


def create_consumer(
    api: JetStreamApi, stream: str, name: str, config: Config, action: str = "create"
) -> None:
    body = {"stream_name": stream, "config": config, "action": action}
    api.call(f"{action} the consumer {name}", f"CONSUMER.CREATE.{stream}.{name}", body)


def starting_at(config: Config, offset: int) -> Config:
    kept = {name: value for name, value in config.items() if name != "opt_start_time"}
    return kept | {"deliver_policy": "by_start_sequence", "opt_start_seq": offset}


def _plus(count: Count, more: int) -> Count:
    return Count(max((count.value or 0) + more, 0), count.accuracy)


def _at_most(count: Count, limit: int | None = None) -> Count:
    value = count.value or 0
    return Count.at_most(value if limit is None else min(value, limit))

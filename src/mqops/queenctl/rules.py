"""Holds queenctl's writes to mqgov's rules: the unknown fails closed, and no message is lost."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

from mqops.brokers.backend import Capability
from mqops.brokers.capabilities import TopicReader
from mqops.brokers.model import Message, Receipt, Topic
from mqops.brokers.queen.backend import QueenBackend
from mqops.brokers.queen.client import Client
from mqops.engine.unknown_features import UnknownFeatures
from mqops.operations.shared import safe_copy
from mqops.queenctl.changes import Change
from mqops.support.errors import BackendError

T = TypeVar("T")


class Rules:
    """mqgov's Queen backend on queenctl's own connection, as `conservation.Destination`."""

    def __init__(self, client: Client) -> None:
        self._backend = QueenBackend(client)
        self._unknowns = UnknownFeatures(self._backend)

    def use(self, capability: Callable[..., Capability], doing: str) -> Capability:
        return self._backend.require(capability, doing)

    def topic(self, name: str) -> Topic:
        return self.use(TopicReader, "read queues").describe_topic(name)

    def doubted(self, change: Change[T]) -> Change[T]:
        """The change, with what is unknown of its queues named, and then no exact count."""
        doubts = [
            sentence
            for queue in change.queues
            for sentence in self._unknowns.why_inexact(queue, change.group)
        ]
        if not doubts:
            return change
        impact = {key: _inexact(value) for key, value in change.impact.items()}
        warnings = (*change.warnings, *doubts)
        return replace(change, impact=impact | {"accuracy": "unknown"}, warnings=warnings)

    def check_move(self, queue: str, copies: Sequence[Message]) -> None:
        """Raises unless dead letters may be removed once these copies are in the queue."""
        forecast = safe_copy.CapacityForecast(self, Topic(queue, None))
        for copy in copies:
            forecast.add(copy)
        if blockers := (self._unknowns.block_removal([queue]) + forecast.for_move()).blockers:
            raise BackendError(
                f"queue {queue!r} cannot safely take the copy, so the dead letter stays",
                cause="; ".join(blockers),
                suggestion="Change that setting, or push the payload yourself.",
            )

    def copy_safely(
        self, queue: str, copies: Sequence[Message], send: Callable[[], Sequence[Receipt]]
    ) -> None:
        safe_copy.copy_safely(self, self.topic(queue), copies, send)


def _inexact(value: object) -> object:
    if isinstance(value, list):
        return list(map(_inexact, value))
    if isinstance(value, dict):
        return {k: "unknown" if k == "accuracy" else _inexact(each) for k, each in value.items()}
    return value

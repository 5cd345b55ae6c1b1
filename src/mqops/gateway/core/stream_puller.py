"""Pulls from a durable JetStream consumer, for AMQP queues and MQTT shared subscriptions.

A pulled message is held until it is acknowledged or handed back. If this gateway dies, JetStream
gives it to another after the ack wait; until then `extend_ack_wait` restarts that wait.

A stream that is made again or restored uses a sequence for a second message, so a message is known
by its sequence together with the time at which it was stored.
"""

import contextlib
from collections.abc import Callable
from typing import Final, Generic, TypeVar

from mqops.gateway.core.routing import BoundStream
from mqops.gateway.net.nats.pull import Puller
from mqops.support.errors import MqopsError
from mqops.support.nats_protocol import DeliveryMetadata, NatsMessage

NAK: Final = b"-NAK"
_IN_PROGRESS: Final = b"+WPI"
_MAX_ACKS: Final = 65536  # in each generation of `RecentAcks`


class PulledMessage:
    """A message and its place in a stream. `stored_at` is decimal nanoseconds since 1970."""

    __slots__ = ("message", "sequence", "stored_at")

    def __init__(self, message: NatsMessage, sequence: int, stored_at: str) -> None:
        self.message = message
        self.sequence = sequence
        self.stored_at = stored_at


class RecentAcks:
    """The messages that this gateway has acknowledged, until a stored record covers them.

    A consumer knows them too, but is deleted with its stream and goes back in time with a restore.
    """

    def __init__(self) -> None:
        # Two generations of sequence -> time, so that the oldest can be dropped in one step.
        self._current: dict[int, str] = {}
        self._earlier: dict[int, str] = {}

    def add(self, sequence: int, stored_at: str) -> None:
        if len(self._current) >= _MAX_ACKS:
            self._earlier, self._current = self._current, {}
        self._current[sequence] = stored_at

    def has(self, sequence: int, stored_at: str) -> bool:
        return self._current.get(sequence) == stored_at or self._earlier.get(sequence) == stored_at

    def start_generation(self) -> None:
        if len(self._earlier) >= _MAX_ACKS:
            self._earlier = {}
        self._earlier.update(self._current)
        self._current = {}


M = TypeVar("M", bound=PulledMessage)


class StreamPuller(Generic[M]):
    """Pulls one consumer's messages and holds them, by sequence, until they are settled.

    `on_messages` gets those that are neither held nor in `acks` already. `on_idle(healthy)` says
    that a pull has ended.
    """

    def __init__(
        self,
        stream: BoundStream,
        consumer: str,
        acks: RecentAcks,
        on_messages: Callable[[list[M]], None],
        on_idle: Callable[[bool], None],
    ) -> None:
        self.stream = stream
        self.consumer = consumer
        self.held: dict[int, M] = {}
        self.pending = 0  # in the stream, behind the last delivery
        self._acks = acks
        self._link = stream.jetstream.link
        self._on_messages = on_messages
        self._on_idle = on_idle
        self._requests: Puller | None = None
        self._received = 0
        self._last_ack = ""  # its subject

    @property
    def pulling(self) -> bool:
        return self._requests is not None and self._requests.outstanding > 0

    def pull(self, count: int, max_bytes: int, wait: bool = True) -> None:
        """Ask for up to `count` messages, unless a pull is open."""
        if self._requests is None:
            stream = self.stream
            self._requests = Puller(
                stream.jetstream, stream.name, self.consumer, self._receive, self._pull_ended
            )
        self._requests.pull(count, max_bytes, wait)

    async def finish_pull(self) -> None:
        """End the open pull. What it has brought by then is held."""
        requests, self._requests = self._requests, None
        if requests is not None:
            with contextlib.suppress(MqopsError):  # the pull went with the connection
                await requests.finish()

    def cancel_pull(self) -> None:
        """End the open pull at once. Deliveries on their way return after the ack wait."""
        if self._requests is not None:
            self._requests.close()
            self._requests = None

    def acknowledge(self, pulled: M) -> bool:
        """Returns False, and sends nothing, for a message that is not held any more."""
        was_held = self._release(pulled)
        if was_held:
            self._send_ack(pulled.message.reply, pulled.sequence, pulled.stored_at)
        return was_held

    def hand_back(self, pulled: M, nak: bytes = NAK) -> None:
        """Have JetStream deliver the message again, to whoever pulls."""
        if self._release(pulled):
            self._link.publish(pulled.message.reply, "", b"", nak)

    def extend_ack_wait(self) -> None:
        for pulled in self.held.values():
            self._link.publish(pulled.message.reply, "", b"", _IN_PROGRESS)

    def _wrap(self, message: NatsMessage, position: DeliveryMetadata) -> M:
        """What to hold for a new delivery."""
        raise NotImplementedError

    def _pull_ended(self, healthy: bool) -> None:
        self._on_idle(healthy)

    def _release(self, pulled: M) -> bool:
        """Stop holding a message. Returns whether JetStream is to be told."""
        if self.held.get(pulled.sequence) is not pulled:
            return False
        del self.held[pulled.sequence]
        return True

    def _send_ack(self, reply: str, sequence: int, stored_at: str) -> None:
        self._last_ack = reply
        self._link.publish(reply, "", b"", b"")
        self._acks.add(sequence, stored_at)

    def _receive(self, messages: list[NatsMessage]) -> None:
        arrivals: list[M] = []
        for message in messages:
            position = DeliveryMetadata(message.reply)
            sequence, stored_at = position.sequence, position.timestamp
            self.pending = position.pending
            # One comes again after a restore, or if its ack wait ran out while NATS was away.
            pulled = self.held.get(sequence)
            if self._acks.has(sequence, stored_at):
                self._send_ack(message.reply, sequence, stored_at)
            elif pulled is not None and pulled.stored_at == stored_at:
                pulled.message.reply = message.reply
            else:
                pulled = self.held[sequence] = self._wrap(message, position)
                arrivals.append(pulled)
        self._received += len(messages)
        self._on_messages(arrivals)

"""`pop` and `tail`: lease, write out, and only then acknowledge.

No more is leased than will be written. A batch that could not be written whole is handed back.
"""

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

import msgspec

from mqops.brokers.queen import data_plane, messages, queues
from mqops.brokers.queen.client import QueenClient
from mqops.support.errors import BackendError, MqopsError, NetworkError, UnreachableError
from mqops.support.text import plural

TAIL_GROUP = "queenctl-tail"
DEFAULT_WAIT = 30.0

_DEFAULT_BATCH = 200
_LARGEST_BATCH = 10_000
_SINGLE_LOOK_SIZE = 100
_DRAINED_AFTER = 1.0
_SHORTEST_ROUND = 0.25
RECONNECT_PAUSE = 2.0
_TIME_TO_FINISH = 5.0


class _Line(msgspec.Struct, rename="camel", omit_defaults=True):
    queue: str | None
    partition: str | None
    transaction_id: str
    partition_id: str
    consumer_group: str | None
    created_at: str | None
    retry_count: int
    data: msgspec.Raw
    lease_id: str | None = None
    producer_sub: str | None = None


@dataclass(frozen=True)
class BatchConsumer:
    """Pops batches, writes them out, and acknowledges them or hands them back.

    `write` takes one caller at a time, and returns once the bytes have left this process.
    """

    client: QueenClient
    source: data_plane.PopSource
    auto_ack: bool
    write: Callable[[bytes], None]
    warn: Callable[[str], None]

    def pop(self, batch: int, wait: float) -> list[data_plane.PoppedMessage]:
        popped = data_plane.pop(self.client, self.source, batch, wait)
        if popped.conflation_conflict and popped.messages:
            self.warn("the group keeps the conflation setting that it was first used with")
        return popped.messages

    def deliver(self, batch: Sequence[data_plane.PoppedMessage], *, show_lease: bool) -> None:
        try:
            self.write(self._encode(batch, show_lease))
        except BaseException:
            self.give_back(batch)
            raise
        if self.auto_ack:
            self._complete(batch)

    def give_back(self, batch: Sequence[data_plane.PoppedMessage]) -> None:
        with suppress(MqopsError):  # then the lease runs out instead
            data_plane.release(self.client, self.source.group, batch)

    def _encode(self, batch: Sequence[data_plane.PoppedMessage], show_lease: bool) -> bytes:
        samples = {message.partition_id: message for message in batch}
        queues = {key: self.source.queue or self._queue_of(one) for key, one in samples.items()}
        lines = [
            _Line(
                queues[message.partition_id],
                message.partition,
                message.transaction_id,
                message.partition_id,
                message.consumer_group or self.source.group,
                message.created_at,
                message.retry_count or max(0, (message.delivery_attempt or 1) - 1),
                message.data,
                message.lease_id or None if show_lease else None,
                message.producer_sub or None,
            )
            for message in batch
        ]
        text = msgspec.json.Encoder().encode_lines(lines)
        if text.count(b"\n") == len(lines) and b"\r" not in text:
            return text
        # A payload was pushed indented. In JSON a raw line break is never more than spacing.
        return b"".join(msgspec.json.encode(one).translate(None, b"\r\n") + b"\n" for one in lines)

    def _queue_of(self, message: data_plane.PoppedMessage) -> str | None:
        """A message's queue, which a pop by namespace or task does not name."""
        with suppress(MqopsError):
            address = message.partition_id, message.transaction_id
            return message.queue or messages.queue_of(self.client, *address)
        return None

    def _complete(self, batch: Sequence[data_plane.PoppedMessage]) -> None:
        """Acks a batch in one call: an old message is accepted only with its whole batch."""
        acks = [message.ack() for message in batch]
        try:
            verdicts = data_plane.acknowledge(self.client, self.source.group, acks)
        except MqopsError as error:
            written = plural(len(acks), "message")
            error.message = f"{written} written may come again: {error.message}"
            raise
        if refused := [verdict for verdict in verdicts if not verdict.success]:
            raise BackendError(
                f"{plural(len(refused), 'message')} written but not acknowledged will come again",
                cause=refused[0].error,
                suggestion="If the reader is slower than the queue's lease, use a smaller --batch.",
            )


@dataclass(frozen=True)
class TailRequest:
    follow: bool = False
    limit: int | None = None
    batch: int | None = None
    idle: float | None = None
    wait: float = DEFAULT_WAIT
    workers: int = 1


class Tail:
    """One run of `tail`. Workers pop in parallel and write in turn; the caller awaits Ctrl-C."""

    def __init__(self, consumer: BatchConsumer, request: TailRequest) -> None:
        self._consumer = consumer
        self._request = request
        # Without a limit or --follow, this is one look at what is there.
        self._single_look = not request.follow and request.limit is None
        self._bound = (request.batch or _SINGLE_LOOK_SIZE) if self._single_look else request.limit
        self._unclaimed = self._bound
        self._state = threading.Condition()
        self._claims = self._delivering = self._delivered = 0
        self._running = request.workers
        self._stopped = self._reached = False
        self._failure: BaseException | None = None
        self._last_message = time.monotonic()

    def run(self) -> int:
        try:
            for _ in range(self._request.workers):
                threading.Thread(target=self._work, daemon=True).start()
            with self._state:
                # Short waits, because on Windows an endless one would not notice Ctrl-C.
                while self._running and not self._failure:
                    self._state.wait(1)
        except KeyboardInterrupt:
            pass
        with self._state:
            self._stopped = True
            self._state.notify_all()
            self._state.wait_for(lambda: not self._delivering, _TIME_TO_FINISH)
        if self._failure:
            raise self._failure
        return self._delivered

    def left_by_bound(self) -> int:
        """How many messages the group has yet to be given, if it was the limit that ended this."""
        source = self._consumer.source
        if self._delivered != self._bound or source.queue is None:
            return 0
        with suppress(MqopsError):  # what was asked for is done
            reply = queues.depth(self._consumer.client, source.queue, source.group)
            depth = reply.parse(queues.QueueDepth)
            chosen = [one.pending for one in depth.partitions if one.partition == source.partition]
            pending = sum(chosen) if source.partition else depth.pending
            return max(0, pending - (0 if self._consumer.auto_ack else self._delivered))
        return 0

    def _work(self) -> None:
        try:
            while claim := self._claim():
                batch = []
                try:
                    batch = self._pop(claim)
                    if batch:
                        self._deliver(batch)
                finally:
                    self._settle(claim, len(batch))
        except BaseException as error:
            self._failure = self._failure or error
        with self._state:
            self._running -= 1
            self._state.notify_all()

    def _claim(self) -> int:
        """How many this worker may lease: its share of what the limit leaves. 0 ends it."""
        # Unacknowledged, a partition gives one batch only, so that one should be all there is.
        whole = None if self._consumer.auto_ack else self._request.limit
        size = self._request.batch or min(whole or _DEFAULT_BATCH, _LARGEST_BATCH)
        with self._state:
            self._state.wait_for(lambda: self._stopped or self._unclaimed != 0 or not self._claims)
            if self._stopped or self._unclaimed == 0:
                return 0
            if self._unclaimed is not None:
                size = min(size, self._unclaimed)
                self._unclaimed -= size
            self._claims += 1
            return size

    def _settle(self, claim: int, taken: int) -> None:
        with self._state:
            self._claims -= 1
            if self._unclaimed is not None:
                self._unclaimed += claim - min(claim, taken)
            if not taken and not self._delivering and self._idle_time_left() <= 0:
                self._stopped = True
            self._state.notify_all()

    def _idle_time_left(self) -> float:
        """Seconds of silence left before the tail ends."""
        idle, wait = self._request.idle, self._request.wait
        if idle is None and self._single_look:
            idle = min(_DRAINED_AFTER, wait) if self._delivered else wait
        return float("inf") if idle is None else self._last_message + idle - time.monotonic()

    def _pop(self, size: int) -> list[data_plane.PoppedMessage]:
        started = time.monotonic()
        wait = max(0.001, min(self._request.wait, self._idle_time_left()))
        if self._request.follow and not self._reached:
            wait = 0  # learn at once whether there is a broker worth waiting for
        try:
            batch = self._consumer.pop(size, wait)
        except (NetworkError, UnreachableError) as error:
            if not (self._request.follow and self._reached) or self._idle_time_left() <= 0:
                raise
            self._consumer.warn(f"{error}; trying again")
            time.sleep(RECONNECT_PAUSE)
            return []
        self._reached = True
        if not batch:
            # In pop maintenance the broker answers at once, however long we offered to wait.
            time.sleep(max(0, started + min(wait, _SHORTEST_ROUND) - time.monotonic()))
        return batch

    def _deliver(self, batch: list[data_plane.PoppedMessage]) -> None:
        with self._state:
            self._delivering += 1
            unwanted = self._stopped or self._failure is not None
        try:
            if unwanted:
                self._consumer.give_back(batch)
                return
            self._consumer.deliver(batch, show_lease=True)
        finally:
            with self._state:
                self._delivering -= 1
                self._delivered += 0 if unwanted else len(batch)
                self._last_message = time.monotonic()
                self._state.notify_all()

"""Reads one stream for one session.

The record's cursor is the truth: it names the last sequence that was skipped or entered in the
window, and any reader may be thrown away and started again after it.
"""

import asyncio
import contextlib
from collections import deque
from collections.abc import Callable
from time import time_ns
from typing import Final

from mqops.gateway.common.causes import Drop
from mqops.gateway.core.routing import BoundStream
from mqops.gateway.mqtt.codec import codes
from mqops.gateway.mqtt.codec.content import attributes_of
from mqops.gateway.mqtt.delivery.outbox import DeliverySource, MqttDelivery
from mqops.gateway.mqtt.delivery.positions import SessionPositions
from mqops.gateway.mqtt.delivery.subscriptions import SubscriptionTable
from mqops.gateway.net.nats.jetstream import SECOND, STREAM_NOT_FOUND, ApiError, nanoseconds
from mqops.gateway.net.nats.pull import OrderedReader
from mqops.gateway.net.nats.stream_positions import StreamPosition
from mqops.support.errors import MqopsError
from mqops.support.nats_protocol import DeliveryMetadata, NatsMessage

READ_AHEAD: Final = 4096


class SessionStreamReader(DeliverySource):
    """Reads ahead of a session's cursor in one stream."""

    def __init__(
        self,
        table: SubscriptionTable,
        positions: SessionPositions,
        stream: BoundStream,
        filters: list[str],
        on_replaced: Callable[[], None],  # hears that the stream was made again or restored
    ) -> None:
        super().__init__(stream.key)
        self.filters = filters
        self._table = table
        self._positions = positions
        self._context = table.context
        self._record = table.context.store.record
        self._cursor = self._record.cursor
        self._times = self._record.times
        self._stream = stream
        self._on_replaced = on_replaced
        self._ready: deque[tuple[NatsMessage, DeliveryMetadata]] = deque()
        self._bytes = 0
        self._pending = -1  # in the stream, behind those that are ready
        self._half_buffer = table.context.client_socket.max_buffered // 2
        self._restored_at = 0  # messages from before this time came from a backup
        self._paused = False  # no pull was open, so the stream may have overtaken us
        self._latest: DeliveryMetadata | None = None  # of the last pull, if it brought any
        self._checking: asyncio.Task[object] | None = None
        self._reader = self._open()

    def close(self) -> None:
        self._reader.close()
        self._ready.clear()
        self._bytes = 0
        if self._checking is not None:
            self._checking.cancel()

    def waiting(self) -> int | None:
        """How many messages are next, or None until the stream has said."""
        return None if self._pending < 0 else len(self._ready) + self._pending

    def take(self) -> MqttDelivery | None:
        while self._ready:
            message, position = self._ready.popleft()
            self._bytes -= len(message.payload) + len(message.headers)
            self._cursor[self.name] = position.sequence
            self._context.store.changed()
            time = int(position.timestamp)
            if time < self._restored_at and self._is_old(message, time):
                continue
            self._times[self.name] = time
            delivery = self._delivery(message, position.sequence)
            if delivery is not None:
                delivery.sequence = position.sequence
                return delivery
        return None

    def refill(self) -> None:
        self._reader.pump()

    def _is_old(self, message: NatsMessage, time: int) -> bool:
        """Whether a restored message was read before. A position found mid-restore is too early."""
        return time <= self._record.restored.get(self.name, 0) or all(
            time <= subscription.options.since_times.get(self.name, time)
            for subscription in self._table.matching(message.subject)
        )

    def _delivery(self, message: NatsMessage, sequence: int) -> MqttDelivery | None:
        matching = self._table.matching(message.subject)
        for subscription in matching:
            since = subscription.options.since.get(self.name)
            if since is not None and sequence > since:
                break
        else:
            return None
        if not self._context.identity.may_receive(message.subject):
            self._context.dropped(Drop.DENIED, 1, message.subject)
            return None
        return self._table.merged(matching, message, attributes_of(message.headers, ""))

    def _open(self) -> OrderedReader:
        stream = self._stream
        reader = OrderedReader(
            stream.jetstream,
            stream.name,
            self.filters,
            self._cursor[self.name] + 1,
            self._free_capacity,
            self._arrived,
            self._half_buffer,
        )
        reader.replicas = 1 if stream.retention == "limits" else 0
        reader.before_reading, reader.on_error = self._review, self._failed
        reader.on_caught_up = self._caught_up
        reader.open()
        return reader

    def _free_capacity(self) -> int:
        if len(self._ready) > READ_AHEAD // 2 or self._bytes > self._half_buffer:
            self._paused = True
            return 0
        latest, self._latest = self._latest, None
        if latest is not None and (latest.pending or int(latest.timestamp) < time_ns() - SECOND):
            self._paused = True  # the pull ended with messages left, or a while ago
        if self._paused and self._checking is None:
            self._paused = False
            scheduler = self._context.client_socket.scheduler
            self._checking = scheduler.spawn(self._check_for_gap(self._reader.last))
        return READ_AHEAD - len(self._ready)

    def _arrived(self, message: NatsMessage, position: DeliveryMetadata) -> None:
        self._ready.append((message, position))
        self._latest, self._pending = position, position.pending
        self._bytes += len(message.payload) + len(message.headers)
        self._table.outbox.wake()

    def _caught_up(self, sequence: int) -> None:
        if not self._ready and sequence > self._record.settled.get(self.name, 0):
            self._record.settled[self.name] = sequence

    def _failed(self, error: MqopsError) -> None:
        """Close the client, unless the stream is missing: it may be being restored."""
        if not (isinstance(error, ApiError) and error.err_code == STREAM_NOT_FOUND):
            self._context.refuse(codes.IMPLEMENTATION_SPECIFIC, str(error))

    async def _check_for_gap(self, reached: int) -> None:
        with contextlib.suppress(MqopsError):
            info = await self._stream.info()
            if info.created == self._record.created.get(self.name):
                self._positions.report_overtaken(self._stream, info, reached)
        self._checking = None

    async def _review(self, pending: int) -> None:
        positions, stream = self._positions, self._stream
        async with positions.lock:
            if self.name not in self._cursor:
                return
            ahead: StreamPosition | None = None
            if self._ready:
                newest = self._ready[-1][1]
                ahead = StreamPosition("", newest.sequence, int(newest.timestamp))
            info = await stream.info()
            if await positions.is_unchanged(stream, info, ahead):
                positions.report_overtaken(stream, info, self._reader.last)
                self._pending = pending
                if not pending:
                    self._caught_up(info.state.last_seq)
            else:
                self._ready.clear()
                self._bytes, self._pending = 0, -1
                self._reader.last = self._cursor[self.name]
                await positions.relocate(stream, info)
                self._reader.last = self._cursor[self.name]
                self._on_replaced()
            if self.name in self._record.restored:
                self._restored_at = nanoseconds(self._record.created[self.name])

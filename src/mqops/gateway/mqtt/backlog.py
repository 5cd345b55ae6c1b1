"""One session's place in one stream.

The record's cursor is the truth: it names the last sequence that was skipped or entered in the
window, and any reader may be thrown away and started again after it.
"""

import logging
from collections import deque
from typing import Final

from mqops.gateway.mqtt import codes
from mqops.gateway.mqtt.content import content_of
from mqops.gateway.mqtt.matching import Table
from mqops.gateway.mqtt.outbox import Delivery, Source
from mqops.gateway.nats.codec import Message, Position
from mqops.gateway.nats.pull import OrderedReader
from mqops.gateway.routing import Stream
from mqops.support.errors import MqopsError

log = logging.getLogger("mqops.gateway.mqtt")

READ_AHEAD: Final = 4096
# Below this many messages, or above this many filters, reading is cheaper than asking.
_WORTH_SKIPPING: Final = 1000
_FILTERS_ASKED: Final = 32


async def skip_quiet_stretch(stream: Stream, cursor: int, since: dict[str, int]) -> int:
    """The cursor, moved on over what no filter wants. `since` is where each filter begins.

    A quiet subscription leaves the cursor far behind. Without this, the reader for a new and busy
    one would fetch all its messages since then, only to skip them.
    """
    newest = max(since.values())
    older = [pattern for pattern, start in since.items() if start < newest]
    if newest - cursor < _WORTH_SKIPPING or len(older) > _FILTERS_ASKED:
        return cursor
    for pattern in older:
        query = {"seq": max(cursor, since[pattern]) + 1, "next_by_subj": pattern}
        try:
            first = await stream.jetstream.get(stream.name, query)
        except MqopsError:
            return cursor
        if first is not None:
            newest = min(newest, first.seq - 1)
    return newest


class Backlog(Source):
    def __init__(self, table: Table, stream: Stream, filters: list[str]) -> None:
        super().__init__(stream.key)
        self.filters = filters
        self._table = table
        self._context = table.context
        self._cursor = table.context.store.record.cursor
        self._stream = stream
        self._ready: deque[tuple[Message, int]] = deque()
        self._bytes = 0
        self._half_buffer = table.context.wire.max_buffered // 2
        self._reader = self._open()

    def close(self) -> None:
        self._reader.close()
        self._ready.clear()
        self._bytes = 0

    def take(self) -> Delivery | None:
        while self._ready:
            message, sequence = self._ready.popleft()
            self._bytes -= len(message.payload) + len(message.headers)
            self._cursor[self.name] = sequence
            self._context.store.changed()
            delivery = self._delivery(message, sequence)
            if delivery is not None:
                delivery.sequence = sequence
                return delivery
        return None

    def refill(self) -> None:
        self._reader.pump()

    def _delivery(self, message: Message, sequence: int) -> Delivery | None:
        matching = self._table.matching(message.subject)
        for subscription in matching:
            since = subscription.options.since.get(self.name)
            if since is not None and sequence > since:
                break
        else:
            return None
        if not self._context.identity.may_receive(message.subject):
            return None
        return self._table.merged(matching, message, content_of(message.headers, ""))

    def _open(self) -> OrderedReader:
        stream = self._stream
        reader = OrderedReader(
            stream.jetstream,
            stream.name,
            self.filters,
            self._cursor[self.name] + 1,
            self._room,
            self._arrived,
            self._half_buffer,
        )
        reader.replicas = 1 if stream.retention == "limits" else 0
        reader.before_reading, reader.on_error = self._check_stream_is_the_same, self._failed
        reader.open()
        return reader

    def _room(self) -> int:
        crowded = len(self._ready) > READ_AHEAD // 2 or self._bytes > self._half_buffer
        return 0 if crowded else READ_AHEAD - len(self._ready)

    def _arrived(self, message: Message, position: Position) -> None:
        self._ready.append((message, position.sequence))
        self._bytes += len(message.payload) + len(message.headers)
        self._table.outbox.wake()

    def _failed(self, error: MqopsError) -> None:
        self._context.refuse(codes.IMPLEMENTATION_SPECIFIC, str(error))

    async def _check_stream_is_the_same(self) -> None:
        """A stream that was made anew counts from 1, and would be silent up to our cursor.

        One that lost its tail looks the same. It may have used some sequences again since, so
        only reading all of it is sure to lose nothing.
        """
        if await self._stream.peek_last_sequence() < self._reader.last:
            log.warning("the stream went back; reading it all", extra={"stream": self.name})
            self._ready.clear()
            self._bytes = 0
            self._cursor[self.name] = 0
            for options in self._context.store.record.subs.values():
                if self.name in options.since:
                    options.since[self.name] = 0
            self._context.store.changed()
            self._reader.last = 0

"""Notices when a stream that queues read is made again or restored, and mends their consumers.

The gateway keeps a pull open on a sentinel: a consumer of its own that matches no message. NATS
ends the pull as soon as the stream goes, and gives a restored consumer a new creation time. So
while the sentinel lasts, the stream is the one that was last checked.
"""

import asyncio
import logging
import time
from typing import Final

from msgspec.structs import replace

from mqops.gateway.amqp.codec.errors import AmqpError, unless_gone
from mqops.gateway.amqp.queues.broker import QueueBroker
from mqops.gateway.amqp.queues.consumers import consumer_info, is_stranded
from mqops.gateway.amqp.queues.evictions import EvictionCounter
from mqops.gateway.amqp.queues.records import QueueRecord
from mqops.gateway.amqp.queues.restores import move_to_leader, predates, wait_out_restore
from mqops.gateway.common.counters import Counters
from mqops.gateway.core.routing import BoundStream
from mqops.gateway.net.nats import jetstream
from mqops.gateway.net.nats.jetstream import ApiError, ConsumerInfo, is_transient, nanoseconds
from mqops.gateway.net.nats.pull import CREATE_TIMEOUT, Puller, reader_config
from mqops.gateway.net.nats.stream_positions import StreamPosition, end_of, is_still_valid
from mqops.support.errors import MqopsError, NetworkError

log = logging.getLogger("mqops.gateway.amqp")

TICK: Final = 0.25
RETRY_PAUSE: Final = 0.1
UNGUARDED_PAUSE: Final = 30.0
_CHECKED_TOGETHER: Final = 64
_GONE: Final = (jetstream.CONSUMER_NOT_FOUND, jetstream.STREAM_NOT_FOUND)
_NO_MESSAGE: Final = "$MQGW.none"


class StreamWatch:
    def __init__(self, broker: QueueBroker, stream: BoundStream, counters: Counters) -> None:
        self._broker = broker
        self._stream = stream
        self._counters = counters
        self._link = stream.jetstream.link
        self._evictions = EvictionCounter(broker, stream, counters)
        self._sentinel = ""
        self._sentinel_created = ""
        self._checked = False  # since the sentinel was made
        self._lost = False  # an interest stream has lost its sentinel since it was last checked
        self._end: StreamPosition | None = None
        self._close_gate()

    async def run(self) -> None:
        """Check and watch the stream in turn, until cancelled."""
        try:
            while True:
                while self._stream.retention != "interest" and not self._queues():
                    self._stream.gate.release(True)
                    self._discard_sentinel()
                    self._end = None
                    await asyncio.sleep(TICK)
                if await self._check_until_open():
                    await self._watch()
                else:
                    await asyncio.sleep(UNGUARDED_PAUSE)
        finally:
            self._discard_sentinel()

    def _queues(self) -> list[QueueRecord]:
        key = self._stream.key
        return [queue for queue in self._broker.catalog.queues.values() if key in queue.starts]

    def _close_gate(self) -> None:
        self._stream.gate.closed = self._stream.retention == "interest"

    async def _check_until_open(self) -> bool:
        """Check the stream until publishes may go on. Returns whether there is a sentinel."""
        timeout = self._link.scheduler.spawn(self._time_out_writers())
        try:
            while True:
                try:
                    await self._check()
                    break
                except MqopsError as error:
                    if _is_gone(error):  # a queue may read its successor before we do
                        self._stream.created = str(time.time_ns())
                    elif not is_transient(error):
                        about = {"stream": self._stream.name, "error": str(error)}
                        log.warning("cannot watch a stream for being replaced", extra=about)
                        self._discard_sentinel()
                        break
                await asyncio.sleep(RETRY_PAUSE)
        finally:
            timeout.cancel()
        self._stream.gate.release(True)
        return bool(self._sentinel)

    async def _time_out_writers(self) -> None:
        """Fail the publishes that have waited too long at the gate.

        While NATS is away they wait on, as for any stream, until `nats.outage_limit`.
        """
        while True:
            await asyncio.sleep(jetstream.RETRY_TIMEOUT)
            if self._stream.gate.closed and self._link.up:
                self._stream.gate.release(False)

    async def _check(self) -> None:
        stream = self._stream
        if not await self._sentinel_exists():
            if stream.gate.closed:
                stream.gate.losses += 1
                self._lost = self._lost or bool(self._sentinel_created)
            self._checked, stream.awaited = False, ""
            self._discard_sentinel()
            await stream.jetstream.require_stream(stream.name, CREATE_TIMEOUT)
            self._sentinel = f"mqgw_w_{self._link.token()}"
            config = reader_config([_NO_MESSAGE], 1 if stream.retention == "limits" else 0)
            config |= {"deliver_policy": "all", "ack_policy": "explicit"}
            self._sentinel_created = ""
            made = await stream.jetstream.create_consumer(
                stream.name, self._sentinel, config, CREATE_TIMEOUT
            )
            self._sentinel_created = made.created
        if not self._checked:
            await self._repair()
            self._checked, self._lost = True, False
            if not await self._sentinel_exists():
                raise NetworkError(f'stream "{stream.name}" was replaced while it was checked')

    async def _sentinel_exists(self) -> bool:
        if not self._sentinel:
            return False
        operation = f"CONSUMER.INFO.{self._stream.name}.{self._sentinel}"
        try:
            info = await self._stream.jetstream.call(operation, None, ConsumerInfo, CREATE_TIMEOUT)
        except MqopsError as error:
            missing = isinstance(error, ApiError) and error.err_code in _GONE
            if missing or self._stream.retention == "limits":  # it may be on a dead server
                return False
            raise
        return info.created == self._sentinel_created

    def _discard_sentinel(self) -> None:
        if self._sentinel:
            self._stream.jetstream.discard_consumer(self._stream.name, self._sentinel)
            self._sentinel = ""

    async def _repair(self) -> None:
        stream = self._stream
        info = await stream.info()
        created = nanoseconds(info.created)
        await self._broker.catalog.sync()
        if any(self._may_be_restored(queue, created) for queue in self._queues()):
            await wait_out_restore(stream, info)
        stream.learn(info.config)
        end = self._end
        replaced = end is not None and not await is_still_valid(stream.jetstream, info, end)
        if replaced:
            log.warning("a stream was made again or restored", extra={"stream": stream.name})
            self._evictions.forget()
        # A stream whose files were put back, or that lost its tail, keeps its creation time.
        rewound = replaced and self._end is not None and self._end.created == info.created
        await self._broker.catalog.sync()
        queues = self._queues()
        for at in range(0, len(queues), _CHECKED_TOGETHER):
            batch = queues[at : at + _CHECKED_TOGETHER]
            await asyncio.gather(*(self._repair_queue(queue, created, rewound) for queue in batch))
        self._end = end_of(info)

    def _may_be_restored(self, queue: QueueRecord, created: int) -> bool:
        """Whether the stream may be a restored one. On nats-server 2.10 only the sentinel tells."""
        return self._lost or predates(queue, self._stream.key, created)

    async def _repair_queue(self, queue: QueueRecord, created: int, rewound: bool) -> None:
        stream, storage = self._stream, self._broker.storage
        reader = self._broker.readers.get(queue.name)
        if reader is not None and stream.key in reader.pullers:
            await reader.pullers[stream.key].recheck()
        if queue.editor and not (rewound or predates(queue, stream.key, created)):
            return  # only half changed, and waiting for a dead editor would hold up every publish
        info = await consumer_info(stream, queue)
        try:
            with unless_gone():
                wanted = storage.filters(queue).get(stream)
                lost = info is None or await is_stranded(stream, info)
                if lost or (info and info.config.get("filter_subjects") != wanted):
                    await storage.update_consumers(queue)
                if self._may_be_restored(queue, created):
                    await move_to_leader(stream, queue)
                if predates(queue, stream.key, created):
                    ours_to_report = await self._claim_gap(queue, created)
                else:
                    leading = self._broker.tenant.leases.leading
                    ours_to_report = (lost and not queue.editor) or (rewound and leading)
                if ours_to_report:
                    self._counters.replaced("queue", queue.name, stream.name)
        except (AmqpError, ApiError) as error:
            if isinstance(error, ApiError) and (_is_gone(error) or is_transient(error)):
                raise
            log.warning(str(error), extra={"queue": queue.name})

    async def _claim_gap(self, queue: QueueRecord, created: int) -> bool:
        """Note a gap in the record, and return whether no other gateway has reported it.

        None need have been running when it arose.
        """
        key, first = self._stream.key, False

        def claim(found: QueueRecord) -> QueueRecord:
            nonlocal first
            first = predates(found, key, created)
            return replace(found, gaps=found.gaps | {key: created}) if first else found

        await self._broker.storage.update_record(queue, claim)
        return first

    async def _watch(self) -> None:
        """Wait until the sentinel may be gone, or is not needed any more."""
        stream = self._stream
        ended = asyncio.Event()

        def on_idle(healthy: bool) -> None:
            if healthy:
                puller.pull(1, 0)
            else:
                self._close_gate()
                ended.set()

        puller = Puller(stream.jetstream, stream.name, self._sentinel, lambda _: None, on_idle)
        sampling = self._link.scheduler.spawn(self._sample(ended))
        try:
            puller.pull(1, 0)
            await ended.wait()
        finally:
            sampling.cancel()
            puller.close()

    async def _sample(self, ended: asyncio.Event) -> None:
        while (queues := self._queues()) or self._stream.retention == "interest":
            pause = TICK
            if queues:
                try:
                    info = await self._stream.info()
                    self._end = end_of(info)
                    pause = max(TICK, await self._evictions.sample(info, queues))
                except MqopsError as error:
                    log.debug(str(error), extra={"stream": self._stream.name})
            await asyncio.sleep(pause)
        ended.set()


def _is_gone(error: MqopsError) -> bool:
    return isinstance(error, ApiError) and error.err_code == jetstream.STREAM_NOT_FOUND

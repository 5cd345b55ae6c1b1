"""Keeps a queue's JetStream consumers, one per stream that it touches, in line with its record.

On an interest stream, a filter that goes missing for a moment loses messages. So a change of
filters first names this gateway as the record's `editor`, and other gateways wait their turn.
An editor that died leaves its name behind, and whoever comes next finishes its work.
"""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Final
from weakref import WeakValueDictionary

from msgspec.structs import replace

from mqops.gateway.amqp.codec import addresses
from mqops.gateway.amqp.codec.errors import AmqpError, Fault
from mqops.gateway.amqp.queues import matching, records
from mqops.gateway.amqp.queues.catalog import QueueCatalog
from mqops.gateway.amqp.queues.consumers import consumer_info, consumer_name, is_stranded, start_of
from mqops.gateway.amqp.queues.records import QueueBinding, QueueRecord, StreamPlace
from mqops.gateway.amqp.queues.restores import predates, wait_out_restore
from mqops.gateway.core.routing import BoundStream
from mqops.gateway.core.tenant import Tenant
from mqops.gateway.net.nats import jetstream
from mqops.gateway.net.nats.jetstream import ApiError, StreamInfo, nanoseconds, with_retries
from mqops.gateway.net.nats.stream_positions import locate
from mqops.support import subjects

MAX_FILTERS: Final = 64
EDIT_PATIENCE: Final = 2 * jetstream.RETRY_TIMEOUT

Change = Callable[[QueueRecord], QueueRecord]


class _OtherEditorError(Exception):
    def __init__(self, instance: str) -> None:
        self.instance = instance


class QueueStorage:
    """Creates, changes and deletes queues: their records and their consumers together."""

    def __init__(self, tenant: Tenant, catalog: QueueCatalog, ack_wait: float) -> None:
        self.ack_wait = ack_wait
        self.tenant = tenant
        self._routes = tenant.amqp_routes
        self.catalog = catalog
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    def stream_for(self, subject: str) -> BoundStream:
        """The stream of a queue's or an exchange's subject."""
        stream = self._routes.stream_of(subject)
        if stream is None:
            text = "queues and exchanges need a stream: bind amqp.> and list it in amqp.bindings"
            raise AmqpError(Fault.NOT_IMPLEMENTED, text)
        return stream

    def stream(self, key: str) -> BoundStream:
        if key not in self._routes.streams:
            text = f"the queue reads stream '{key}', which this gateway's amqp.bindings do not list"
            raise AmqpError(Fault.PRECONDITION_FAILED, text)
        return self._routes.streams[key]

    def filters(self, queue: QueueRecord) -> dict[BoundStream, list[str]]:
        own = addresses.queue_subject(queue.name)
        filters = {} if queue.subscription else {self.stream_for(own): [own]}
        for stream, parts in self.stored_parts(matching.patterns_of(queue.binds)).items():
            filters.setdefault(stream, []).extend(parts)
        return {stream: _disjoint(parts) for stream, parts in filters.items()}

    def stored_parts(self, patterns: list[str]) -> dict[BoundStream, list[str]]:
        """The patterns cut down to each stream. A leading wildcard does not reach into `amqp.>`."""
        parts: dict[BoundStream, list[str]] = {}
        for pattern in patterns:
            for stream, cuts in self._routes.bound_parts([pattern]).items():
                for cut in cuts:
                    if pattern.startswith("amqp.") or not cut.startswith("amqp."):
                        parts.setdefault(stream, []).append(cut)
        return parts

    async def positions(self, patterns: list[str]) -> dict[str, StreamPlace]:
        """The end of each stream that the patterns touch."""
        return {stream.key: await end_place(stream) for stream in self.stored_parts(patterns)}

    async def update_record(self, queue: QueueRecord, change: Change) -> QueueRecord:
        """Change a record in a way that its consumers need not follow."""
        async with self._lock(queue):
            return await self._update(queue, change)

    async def create(self, queue: QueueRecord) -> QueueRecord:
        """Create a queue. Returns the one of that name: another, if someone else was first."""
        queue = replace(queue, editor=self.tenant.instance)
        async with self._lock(queue):
            key = records.queue_key(queue.name)
            stored = await self.catalog.update(key, QueueRecord, lambda found: found or queue)
            stored = stored or queue
            if stored.id != queue.id:
                return stored
            try:
                return await self._align(stored)
            except Exception:
                await self._erase(stored)
                raise

    async def update_consumers(
        self, queue: QueueRecord, change: Change = lambda same: same
    ) -> QueueRecord:
        """Change the binds, and return once the consumers have followed."""
        async with self._lock(queue):
            return await self._align(await self._claim(queue, change))

    async def complete(self, queue: QueueRecord) -> QueueRecord:
        """The queue once its consumers exist, which they may not while it has an editor."""
        return await self.update_consumers(queue) if queue.editor else queue

    async def delete(self, queue: QueueRecord, check: Change = lambda same: same) -> QueueRecord:
        """Delete a queue, unless `check` raises. Returns its last record."""
        async with self._lock(queue):
            last = await self._claim(queue, check)
            await self._erase(last)
            return last

    async def spent_binds(self, queue: QueueRecord) -> list[QueueBinding]:
        """The bindings that were unbound, and whose every message has been settled."""
        ended = [bind for bind in queue.binds if bind.until is not None]
        return [bind for bind in ended if not await self._still_holds_messages(queue, bind)]

    async def _still_holds_messages(self, queue: QueueRecord, bind: QueueBinding) -> bool:
        for stream, parts in self.stored_parts(matching.patterns(bind)).items():
            info = await consumer_info(stream, queue)
            since, until = bind.since.get(stream.key), (bind.until or {}).get(stream.key)
            after = max(info.ack_floor.stream_seq if info else 0, since.sequence if since else 0)
            for part in parts:
                query = {"seq": after + 1, "next_by_subj": part}
                first = await with_retries(partial(stream.jetstream.get, stream.name, query))
                if first and until and until.is_past(first.seq, str(nanoseconds(first.time))):
                    return True
        return False

    def _lock(self, queue: QueueRecord) -> asyncio.Lock:
        return self._locks.setdefault(queue.name, asyncio.Lock())

    async def _update(self, queue: QueueRecord, change: Change) -> QueueRecord:
        def of_this_queue(found: QueueRecord | None) -> QueueRecord:
            if found is None or found.id != queue.id:
                raise AmqpError(Fault.NOT_FOUND, f"no queue '{queue.name}'")
            return change(found)

        key = records.queue_key(queue.name)
        return await self.catalog.update(key, QueueRecord, of_this_queue) or queue

    async def _claim(self, queue: QueueRecord, change: Change) -> QueueRecord:
        clock = asyncio.get_running_loop().time
        deadline = clock() + EDIT_PATIENCE
        absent = {"", self.tenant.instance}

        def claim(found: QueueRecord) -> QueueRecord:
            if found.editor not in absent:
                raise _OtherEditorError(found.editor)
            return replace(change(found), editor=self.tenant.instance)

        while True:
            try:
                return await self._update(queue, claim)
            except _OtherEditorError as other:
                if await self.tenant.leases.is_gone(other.instance):
                    absent.add(other.instance)
                elif clock() > deadline:
                    busy = f"queue '{queue.name}' is being changed by another gateway"
                    raise AmqpError(Fault.RESOURCE_LOCKED, busy) from None
                await asyncio.sleep(0.02)

    async def _align(self, queue: QueueRecord) -> QueueRecord:
        # A gateway that lacks one of the streams would take its consumer for unwanted.
        streams = [self.stream(key) for key in queue.starts]
        filters = self.filters(queue)
        name = consumer_name(queue)
        for stream in streams:
            if stream in filters:
                await self._set_filters(stream, queue, filters[stream])
            else:
                await stream.delete_consumer(name)
        starts = {each.key: queue.starts[each.key] for each in streams if each in filters}
        return await self._update(queue, lambda found: replace(found, editor="", starts=starts))

    async def _set_filters(
        self, stream: BoundStream, queue: QueueRecord, filters: list[str]
    ) -> None:
        name = consumer_name(queue)
        info, described = await asyncio.gather(consumer_info(stream, queue), stream.info())
        created = nanoseconds(described.created)
        if info is None and (stream.gate.closed or predates(queue, stream.key, created)):
            await wait_out_restore(stream, described)
            info, described = await consumer_info(stream, queue), await stream.info()
        if info is not None and await is_stranded(stream, info):
            await stream.delete_consumer(name)
            info = None
        start = await _first_unsettled(stream, described, queue) if info is None else start_of(info)
        config: dict[str, object] = {
            "durable_name": name,
            "filter_subjects": filters,
            "deliver_policy": "by_start_sequence",
            "opt_start_seq": start,
            "ack_policy": "explicit",
            "ack_wait": int(self.ack_wait * jetstream.SECOND),
            "max_ack_pending": -1,
            "max_deliver": -1,
        }
        if info is not None and all(info.config.get(key) == config[key] for key in config):
            return
        try:
            await with_retries(partial(stream.jetstream.create_consumer, stream.name, name, config))
        except ApiError:
            if info is not None or await consumer_info(stream, queue) is None:
                raise
            await self._set_filters(stream, queue, filters)  # a restore has just brought it back

    async def _erase(self, queue: QueueRecord) -> None:
        for stream in [self.stream(key) for key in queue.starts]:
            await stream.delete_consumer(consumer_name(queue))
        await self.catalog.update(
            records.queue_key(queue.name),
            QueueRecord,
            lambda found: None if found is None or found.id == queue.id else found,
        )


async def end_place(stream: BoundStream) -> StreamPlace:
    end = await stream.end()
    return StreamPlace(end.sequence, end.time)


async def _first_unsettled(stream: BoundStream, info: StreamInfo, queue: QueueRecord) -> int:
    """Where a new consumer begins, in what may no longer be the stream that the record knew."""

    async def resolve(place: StreamPlace) -> int:
        if nanoseconds(info.state.last_ts) <= place.time:
            return min(place.sequence, info.state.last_seq)
        if 0 < place.sequence <= info.state.last_seq:
            stored = await stream.jetstream.find(stream.name, {"seq": place.sequence})
            if stored is not None and nanoseconds(stored.time) <= place.time:
                return place.sequence
        return min(place.sequence, (await locate(stream.jetstream, info, place.time)).sequence)

    after = await resolve(queue.starts[stream.key])
    for settled in queue.settled.get(stream.key, []):
        if await resolve(StreamPlace(settled.last.sequence, settled.first - 1)) <= after:
            after = max(after, await resolve(settled.last))
    return after + 1


def _disjoint(patterns: list[str]) -> list[str]:
    """Filters that cover the patterns. Many become few: JetStream's work grows as their square."""
    if len(set(patterns)) > MAX_FILTERS:
        patterns = [_whole_exchange(each) for each in patterns]
    return subjects.disjoint_cover(patterns)


def _whole_exchange(pattern: str) -> str:
    tokens = pattern.split(".")
    kept = 3 if pattern.startswith("amqp.") else 1
    return ".".join([*tokens[:kept], ">"]) if len(tokens) > kept else pattern

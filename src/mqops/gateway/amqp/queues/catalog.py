"""This gateway's copy of an account's exchanges and queues.

A watch keeps it nearly current, which is enough to route. Whoever is about to act on something
being absent calls `sync` first, which reads on from the bucket's leader.
"""

import contextlib
import logging
from collections.abc import Callable, Iterator
from typing import Final

import msgspec
from msgspec.structs import replace

from mqops.gateway.amqp.codec import addresses
from mqops.gateway.amqp.codec.errors import AmqpError, Fault
from mqops.gateway.amqp.codec.fields import Table
from mqops.gateway.amqp.queues import records
from mqops.gateway.amqp.queues.bind_index import BindIndex
from mqops.gateway.amqp.queues.records import ExchangeRecord, QueueRecord, R
from mqops.gateway.common.keys import unescape_token
from mqops.gateway.net.nats.bucket import BucketEntry, KeyValue
from mqops.gateway.net.nats.shared_request import SharedRequest
from mqops.support.errors import ConflictError

log = logging.getLogger("mqops.gateway.amqp")

MARKER_LIFE: Final = 600.0  # how long a deleted record leaves a trace for gateways that lag


class QueueCatalog:
    def __init__(self, bucket: KeyValue) -> None:
        self.exchanges: dict[str, ExchangeRecord] = dict(records.BUILT_IN)
        self.queues: dict[str, QueueRecord] = {}
        self.generation = 0  # grows whenever some message may be routed differently from before
        self.on_queue: Callable[[str, QueueRecord | None], None] = lambda name, queue: None
        self._bucket = bucket
        self._link = bucket.jetstream.link
        self._clock = self._link.scheduler.loop.time
        self._binds = BindIndex()
        self._owned: dict[str, set[str]] = {}  # exclusive queues, by connection
        self._changed_at: dict[str, float] = {}
        self._unreadable: dict[str, AmqpError] = {}
        self._position = 0  # every change up to this revision is applied
        self._ahead: dict[str, int] = {}  # and so are these, which we wrote ourselves
        self._syncs: SharedRequest[None] = SharedRequest(self._read_on)
        self._watch = bucket.watch([records.ALL_KEYS], lambda entry, _: self._follow(entry))

    def open(self) -> None:
        self._watch.open()
        self._link.watchers.append(self._reload_if_long_away)

    def close(self) -> None:
        self._watch.close()

    async def sync(self) -> None:
        """Catch up with everything written before this call. Callers share the work."""
        await self._syncs.get()

    async def _read_on(self) -> None:
        while entry := await self._bucket.next_after(records.ALL_KEYS, self._position):
            self._follow(entry)

    async def update(
        self, key: str, kind: type[R], change: Callable[[R | None], R | None]
    ) -> R | None:
        """Change a record by compare-and-set. `change` gets a copy of its own, maybe many times."""
        while True:
            entry = await self._bucket.get(key)
            old = None if entry.value is None else records.decode(entry.value, kind, entry.written)
            before = None if old is None else msgspec.json.encode(old)
            record = change(old)
            value = None if record is None else msgspec.json.encode(record)
            if value == before:
                break
            with contextlib.suppress(ConflictError):
                entry = BucketEntry(key, value, await self._bucket.swap(key, value, entry.revision))
                break
        if self._is_newer(entry):
            self._ahead[key] = entry.revision
            self._apply(entry)
        return record

    def queue(self, name: str) -> QueueRecord:
        if name in self.queues:
            return self.queues[name]
        raise self._absent(records.queue_key(name), f"no queue '{name}'")

    def exchange(self, name: str) -> ExchangeRecord:
        if name in self.exchanges:
            return self.exchanges[name]
        raise self._absent(records.exchange_key(name), f"no exchange '{name}'")

    def bound_queues(self, exchange: str) -> list[str]:
        return self._binds.queues_of(exchange)

    def owned_by(self, connection: str) -> list[QueueRecord]:
        return [self.queues[name] for name in self._owned.get(connection, ())]

    def routed_queues(self, exchange: str, subject: str, headers: Table) -> Iterator[QueueRecord]:
        """The queues to which the exchange routes a message."""
        if not exchange:
            queue = self.queues.get(addresses.origin(subject)[1])
            if queue is not None and not queue.subscription:
                yield queue
            return
        for name in self._binds.routed_queues(exchange, subject, headers):
            yield self.queues[name]

    def unchanged_for(self, queue: str) -> float:
        """Seconds, by our own clock, since we saw the queue's record change, but for progress."""
        now = self._clock()
        return now - self._changed_at.get(queue, now)

    def _absent(self, key: str, text: str) -> AmqpError:
        if unreadable := self._unreadable.get(key):
            return AmqpError(unreadable.fault, unreadable.text)
        return AmqpError(Fault.NOT_FOUND, text)

    def _is_newer(self, entry: BucketEntry) -> bool:
        return entry.revision > max(self._position, self._ahead.get(entry.key, 0))

    def _follow(self, entry: BucketEntry) -> None:
        if self._is_newer(entry):
            self._apply(entry)
        if self._ahead.get(entry.key, 0) <= entry.revision:
            self._ahead.pop(entry.key, None)
        self._position = max(self._position, entry.revision)

    def _apply(self, entry: BucketEntry) -> None:
        name = unescape_token(entry.key.rpartition(".")[2])
        self._unreadable.pop(entry.key, None)
        if entry.key.startswith(records.QUEUE_KEYS):
            self._set_queue(name, self._decoded(entry, QueueRecord))
        elif entry.key.startswith(records.EXCHANGE_KEYS) and name not in records.BUILT_IN:
            self.generation += 1
            self.exchanges.pop(name, None)
            if exchange := self._decoded(entry, ExchangeRecord):
                self.exchanges[name] = exchange

    def _decoded(self, entry: BucketEntry, kind: type[R]) -> R | None:
        try:
            return None if entry.value is None else records.decode(entry.value, kind, entry.written)
        except AmqpError as error:
            log.error(error.text, extra={"key": entry.key})
            self._unreadable[entry.key] = error
            return None

    def _set_queue(self, name: str, queue: QueueRecord | None) -> None:
        old = self.queues.pop(name, None)
        changed_at = self._changed_at.pop(name, 0.0)
        if old is not None and old.connection:
            self._owned[old.connection].remove(name)
            if not self._owned[old.connection]:
                del self._owned[old.connection]
        if queue is not None and queue.connection:
            self._owned.setdefault(queue.connection, set()).add(name)
        if queue is not None:
            self.queues[name] = queue
            only_progress = old is not None and replace(old, settled=queue.settled) == queue
            self._changed_at[name] = changed_at if only_progress else self._clock()
        if old is None or queue is None or old.binds != queue.binds:
            self.generation += 1
            self._binds.replace(name, old.binds if old else [], queue.binds if queue else [])
        self.on_queue(name, queue)

    def _reload_if_long_away(self, up: bool) -> None:
        """Read all records again after a long outage: the markers of deletions may be gone."""
        if up and self._clock() - self._link.down_since > MARKER_LIFE / 2:
            for name in list(self.queues):
                self._set_queue(name, None)
            self.exchanges = dict(records.BUILT_IN)
            self.generation += 1
            self._position = self._watch.last = 0
            self._ahead.clear()
            self._watch.open()

"""Declaring and deleting exchanges, and binding queues to them."""

from collections.abc import Callable
from typing import Final

from msgspec.structs import replace

from mqops.gateway.amqp.codec import addresses
from mqops.gateway.amqp.codec.errors import AmqpError, Fault, unless_gone
from mqops.gateway.amqp.queues import matching, records, rights
from mqops.gateway.amqp.queues.catalog import QueueCatalog
from mqops.gateway.amqp.queues.records import ExchangeRecord, QueueBinding, QueueRecord
from mqops.gateway.amqp.queues.storage import QueueStorage
from mqops.gateway.common.reserved_subjects import is_reserved
from mqops.gateway.core.identity import Identity
from mqops.support import subjects

KINDS: Final = ("direct", "topic", "fanout", "headers")
MAX_BINDS: Final = 1000


class ExchangeManager:
    """Changes one account's exchanges and bindings, for a user who has the rights."""

    def __init__(self, catalog: QueueCatalog, storage: QueueStorage) -> None:
        self._catalog = catalog
        self._storage = storage

    async def find(self, name: str) -> ExchangeRecord:
        await self._catalog.sync()
        return self._catalog.exchange(name)

    async def declare(self, identity: Identity, wanted: ExchangeRecord) -> None:
        if wanted.kind not in KINDS:
            text = f"the exchange type '{wanted.kind}' is not one of {', '.join(KINDS)}"
            raise AmqpError(Fault.PRECONDITION_FAILED, text)
        await self._catalog.sync()
        found = self._catalog.exchanges.get(wanted.name)
        if found is None or not wanted.name:
            self._require_changing(identity, wanted.name)
            self._storage.stream_for(addresses.subject_for(wanted.name, ""))
            key = records.exchange_key(wanted.name)
            found = await self._catalog.update(key, ExchangeRecord, lambda other: other or wanted)
        for setting in ("kind", "durable", "auto_delete", "internal"):
            require_same(f"exchange '{wanted.name}'", setting, found, wanted)

    async def delete(self, identity: Identity, name: str, if_unused: bool) -> None:
        self._require_changing(identity, name)
        await self._catalog.sync()
        bound = [self._catalog.queues[each] for each in self._catalog.bound_queues(name)]
        if bound and if_unused:
            raise AmqpError(Fault.PRECONDITION_FAILED, f"exchange '{name}' is in use")
        for queue in bound:
            with unless_gone():
                await self._end_binds(queue, lambda bind: bind.exchange == name)
        await self._erase(name)

    async def bind(self, identity: Identity, queue: QueueRecord, bind: QueueBinding) -> None:
        patterns = matching.patterns(bind)
        if not all(subjects.is_valid(each) and not is_reserved(each) for each in patterns):
            raise AmqpError(Fault.ACCESS_REFUSED, f"the key '{bind.key}' is reserved")
        rights.require_reading(identity, self._storage, replace(queue, binds=[bind]))
        if any(each.is_active(bind) for each in queue.binds):
            return
        since = await self._storage.positions(patterns)
        if not since and not queue.owner:
            text = f"no stream in amqp.bindings has '{bind.key}'; only exclusive queues may bind it"
            raise AmqpError(Fault.PRECONDITION_FAILED, text)

        def add(found: QueueRecord) -> QueueRecord:
            if any(each.is_active(bind) for each in found.binds):
                return found
            if len(found.binds) >= MAX_BINDS:
                raise AmqpError(Fault.PRECONDITION_FAILED, f"a queue takes {MAX_BINDS} bindings")
            starts = since | found.starts
            return replace(found, binds=[*found.binds, replace(bind, since=since)], starts=starts)

        await self._storage.update_consumers(queue, add)

    async def unbind(self, queue: QueueRecord, bind: QueueBinding) -> None:
        if any(each.is_active(bind) for each in queue.binds):
            await self._end_binds(queue, lambda each: each.is_active(bind))
            await self.drop_abandoned({bind.exchange})

    async def forget_spent_binds(self, queue: QueueRecord) -> None:
        if spent := await self._storage.spent_binds(queue):
            await self._storage.update_consumers(
                queue,
                lambda found: replace(found, binds=[b for b in found.binds if b not in spent]),
            )

    async def drop_abandoned(self, names: set[str]) -> None:
        """Delete those of these exchanges that are auto-delete and have lost their last binding."""
        for name in names:
            exchange = self._catalog.exchanges.get(name)
            if exchange is not None and exchange.auto_delete:
                await self._catalog.sync()
                if not self._catalog.bound_queues(name):
                    await self._erase(name)

    async def _erase(self, name: str) -> None:
        await self._catalog.update(records.exchange_key(name), ExchangeRecord, lambda _: None)

    async def _end_binds(self, queue: QueueRecord, chosen: Callable[[QueueBinding], bool]) -> None:
        """End bindings. Their filters stay until the messages that they routed have been read."""
        until = await self._storage.positions(matching.patterns_of(filter(chosen, queue.binds)))

        def ended(bind: QueueBinding) -> QueueBinding:
            return replace(bind, until=until) if bind.until is None and chosen(bind) else bind

        queue = await self._storage.update_record(
            queue, lambda found: replace(found, binds=[ended(bind) for bind in found.binds])
        )
        await self.forget_spent_binds(queue)

    def _require_changing(self, identity: Identity, name: str) -> None:
        if not name or name.startswith("amq."):
            text = f"the default exchange and names that start with 'amq.' are reserved: '{name}'"
            raise AmqpError(Fault.ACCESS_REFUSED, text)
        rights.require_publishing(identity, addresses.exchange_prefix(name) + ">")


def require_same(what: str, setting: str, found: object, wanted: object) -> None:
    current, asked = getattr(found, setting), getattr(wanted, setting)
    if current != asked:
        text = f"inequivalent {setting} for {what}: it is {current!r}, not {asked!r}"
        raise AmqpError(Fault.PRECONDITION_FAILED, text)

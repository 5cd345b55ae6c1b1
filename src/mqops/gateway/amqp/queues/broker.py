"""One account's queues, as both versions of AMQP use them."""

from msgspec.structs import replace

from mqops.gateway.amqp.codec import addresses
from mqops.gateway.amqp.codec.errors import AmqpError, Fault, unless_gone
from mqops.gateway.amqp.queues import maintenance, matching, rights
from mqops.gateway.amqp.queues.catalog import QueueCatalog
from mqops.gateway.amqp.queues.dead_letters import dead_letter_pattern
from mqops.gateway.amqp.queues.exchanges import ExchangeManager, require_same
from mqops.gateway.amqp.queues.puller import HeldMessage
from mqops.gateway.amqp.queues.reader import QueueConsumer, QueueReader
from mqops.gateway.amqp.queues.records import QueueBinding, QueuePolicy, QueueRecord
from mqops.gateway.amqp.queues.rights import QueueUser
from mqops.gateway.amqp.queues.storage import Change, QueueStorage, end_place
from mqops.gateway.amqp.queues.unrouted import UnroutedCounter
from mqops.gateway.common.causes import Drop
from mqops.gateway.core.service import GatewayCore
from mqops.gateway.core.tenant import Tenant
from mqops.support import subjects

# A use of an expiring queue is written down at most this often, as a share of its `x-expires`.
USE_RESOLUTION = 0.25


class QueueBroker:
    """Declares, binds and deletes one account's queues, and attaches consumers to their readers."""

    def __init__(self, core: GatewayCore, tenant: Tenant, ack_wait: float) -> None:
        self.tenant = tenant
        self.catalog = QueueCatalog(tenant.sessions)
        self.storage = QueueStorage(tenant, self.catalog, ack_wait)
        self.exchanges = ExchangeManager(self.catalog, self.storage)
        self.unrouted = UnroutedCounter(core, self.catalog)
        self.readers: dict[str, QueueReader] = {}
        self.connections: set[str] = set()
        self.catalog.on_queue = self._queue_changed
        self._core = core

    async def find(self, user: QueueUser, name: str, fresh: bool = True) -> QueueRecord:
        """A queue that the user may use. Unless `fresh`, one that we know of is not looked up."""
        if fresh or name not in self.catalog.queues:
            await self.catalog.sync()
        queue = self.catalog.queue(name)
        rights.require_using(user, self.storage, queue)
        return await self.storage.complete(queue)

    def reader(self, queue: QueueRecord) -> QueueReader:
        if queue.name not in self.readers:
            current = self.catalog.queue(queue.name)
            self.readers[queue.name] = QueueReader(self._core, self.storage, current)
        return self.readers[queue.name]

    async def declare(self, user: QueueUser, wanted: QueueRecord) -> tuple[QueueRecord, bool]:
        """Find or create a queue. Returns it, and whether it is new."""
        name = wanted.name
        await self.catalog.sync()
        queue = self.catalog.queues.get(name) or await self._create(user, wanted)
        if queue.id == wanted.id:
            return queue, True
        rights.require_using(user, self.storage, queue)
        if queue.connection != wanted.connection:
            raise AmqpError(Fault.RESOURCE_LOCKED, f"queue '{name}' differs in being exclusive")
        for setting in ("durable", "auto_delete"):
            require_same(f"queue '{name}'", setting, queue, wanted)
        for setting in QueuePolicy.__struct_fields__:
            require_same(f"queue '{name}'", setting, queue.policy, wanted.policy)
        return await self.storage.complete(queue), False

    async def bind(self, user: QueueUser, queue: QueueRecord, bind: QueueBinding) -> None:
        rights.refuse_private_subjects(bind)
        if queue.owner and bind.exchange == addresses.BRIDGE:
            # Before, so that a refusal by NATS leaves no bind. After, as any change of the
            # record in between has closed the subscriptions that it does not name.
            await self.reader(queue).listen_live(user, matching.patterns(bind))
            await self.exchanges.bind(user.identity, queue, bind)
            await self.reader(queue).listen_live(user, matching.patterns(bind))
        else:
            await self.exchanges.bind(user.identity, queue, bind)

    async def listen(self, user: QueueUser, consumer: QueueConsumer, pattern: str) -> QueueReader:
        """Attach to a nameless queue that exists only here, and hears an unbound pattern."""
        reader = self._nameless_reader(QueueBinding("", "subject", pattern))
        await reader.listen_live(user, [pattern])
        reader.consumers.append(consumer)
        return reader

    async def listen_for_replies(
        self, user: QueueUser, consumer: QueueConsumer
    ) -> tuple[QueueReader, str]:
        """`listen` on a new inbox, whose subject is returned too."""
        inbox = addresses.new_inbox()
        reader = self._nameless_reader(QueueBinding("", matching.OWN_INBOX, inbox))
        await reader.live_subscriptions_of(user).add_inbox(inbox)
        reader.consumers.append(consumer)
        return reader, inbox

    async def get(
        self, user: QueueUser, queue: QueueRecord
    ) -> tuple[QueueReader, HeldMessage | None]:
        await self.use(queue)
        reader = self.reader(queue)
        held = await reader.get()
        try:
            # The message may have come by a bind that is newer than `queue`.
            rights.require_reading(user.identity, self.storage, reader.queue)
        except AmqpError:
            if held is not None:
                reader.requeue(held)
            raise
        return reader, held

    async def use(self, queue: QueueRecord) -> None:
        """Restart the clock of a queue that expires when unused."""
        expires = queue.policy.expires
        if expires and self.catalog.unchanged_for(queue.name) > USE_RESOLUTION * expires / 1000:
            await self.storage.update_record(queue, lambda old: replace(old, uses=old.uses + 1))

    async def delete(self, queue: QueueRecord, check: Change = lambda same: same) -> None:
        with unless_gone():
            waiting = await maintenance.count_stored(self.reader(queue))
            last = await self.storage.delete(queue, check)
            self._core.counters.dropped(Drop.QUEUE_DELETED, "queue", queue.name, waiting)
            await self.exchanges.drop_abandoned({b.exchange for b in last.binds if b.until is None})

    async def delete_if_unused(self, queue: QueueRecord) -> None:
        """Delete a queue, unless it has had a consumer or a use since this record was read."""

        def untouched(found: QueueRecord) -> QueueRecord:
            if found.consumers or found.uses != queue.uses:
                raise AmqpError(Fault.NOT_FOUND, "the queue is in use again")
            return found

        await self.delete(queue, untouched)

    async def attach(
        self, queue: QueueRecord, consumer: QueueConsumer, sole: bool = False
    ) -> QueueReader:
        """Add a consumer, which should take nothing until its client has been told of it."""
        reader = self.reader(queue)

        def add(found: QueueRecord) -> QueueRecord:
            others = len(reader.consumers) > 1 or set(found.consumers) - {self._core.instance}
            if others and (sole or found.sole_consumer):
                raise AmqpError(Fault.ACCESS_REFUSED, f"queue '{queue.name}' is in exclusive use")
            return replace(self._with_consumers(found, reader), sole_consumer=sole)

        # From here on, a change of the binds is checked against every consumer.
        rights.require_reading(consumer.identity, self.storage, reader.queue)
        reader.consumers.append(consumer)
        try:
            await self.storage.update_record(queue, add)
        except BaseException:
            if consumer in reader.consumers:
                reader.consumers.remove(consumer)
            raise
        return reader

    async def detach(self, reader: QueueReader, consumer: QueueConsumer) -> None:
        """Remove a consumer. Requeue its messages first, if they are to go back."""
        if consumer in reader.consumers:
            reader.consumers.remove(consumer)
        if not reader.queue.name:
            reader.close(AmqpError(Fault.RESOURCE_DELETED, "the subscription has ended"))
        elif not reader.closed:
            await self.recount(reader)

    async def recount(self, reader: QueueReader) -> None:
        """Write down how many consumers we have. With none, leave the queue to others."""
        if not reader.consumers:
            await reader.give_back()
        with unless_gone():
            queue = await self.storage.update_record(
                reader.queue, lambda found: self._with_consumers(found, reader)
            )
            if queue.auto_delete and not queue.consumers:
                await self.delete_if_unused(queue)

    def _with_consumers(self, queue: QueueRecord, reader: QueueReader) -> QueueRecord:
        return with_consumers(queue, {self._core.instance: len(reader.consumers)})

    async def _create(self, user: QueueUser, queue: QueueRecord) -> QueueRecord:
        rights.require_reading(user.identity, self.storage, queue)
        subject = addresses.queue_subject(queue.name)
        stream_for = self.storage.stream_for(subject)
        target = dead_letter_pattern(queue.policy)
        if target is not None:
            if not subjects.is_valid(target) or not self.tenant.amqp_routes.wholly_bound(target):
                text = f"dead letters must be stored, but no stream in amqp.bindings has '{target}'"
                raise AmqpError(Fault.PRECONDITION_FAILED, text)
            rights.require_publishing(user.identity, target)
        starts = {stream_for.key: await end_place(stream_for)}
        return await self.storage.create(replace(queue, starts=starts))

    def _nameless_reader(self, bind: QueueBinding) -> QueueReader:
        queue = QueueRecord(name="", id="", subscription=True, binds=[bind])
        return QueueReader(self._core, self.storage, queue)

    def _queue_changed(self, name: str, queue: QueueRecord | None) -> None:
        reader = self.readers.get(name)
        if reader is None:
            return
        try:
            if queue is None or queue.id != reader.queue.id:
                raise AmqpError(Fault.RESOURCE_DELETED, f"queue '{name}' was deleted")
            rebound = queue.binds != reader.queue.binds
            reader.follow(queue)
        except AmqpError as error:
            self.readers.pop(name).close(error)
            return
        if rebound:
            self._binds_changed(reader)

    def _binds_changed(self, reader: QueueReader) -> None:
        queue = reader.queue
        if reader.live_subscriptions is not None:
            active = [bind for bind in queue.binds if bind.until is None]
            reader.live_subscriptions.keep(set(matching.patterns_of(active)))
        for consumer in list(reader.consumers):
            try:
                rights.require_reading(consumer.identity, self.storage, queue)
            except AmqpError as error:
                reader.consumers.remove(consumer)
                consumer.cancelled(error)


def with_consumers(queue: QueueRecord, changed: dict[str, int]) -> QueueRecord:
    """The record with these gateways' counts of consumers."""
    counts = {instance: count for instance, count in (queue.consumers | changed).items() if count}
    return replace(queue, consumers=counts, sole_consumer=queue.sole_consumer and bool(counts))

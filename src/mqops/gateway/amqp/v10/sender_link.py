"""A link on which the client receives: from a queue, a subject pattern or a dynamic address."""

from mqops.gateway.amqp.codec import addresses
from mqops.gateway.amqp.codec.errors import AmqpError, Fault
from mqops.gateway.amqp.codec.v10 import frames
from mqops.gateway.amqp.codec.v10 import performatives as p
from mqops.gateway.amqp.queues import rights
from mqops.gateway.amqp.queues.puller import HeldMessage
from mqops.gateway.amqp.queues.reader import QueueReader
from mqops.gateway.amqp.queues.records import QueueBinding
from mqops.gateway.amqp.v10 import messages, subscriptions
from mqops.gateway.amqp.v10.link import AmqpLink
from mqops.gateway.amqp.v10.session import AmqpSession
from mqops.gateway.common.keys import digest
from mqops.support import subjects

_OUTCOMES = [f"amqp:{name}:list" for name in ("accepted", "rejected", "released", "modified")]


class SenderLink(AmqpLink):
    """Sends a queue's messages to the client, as far as its credit allows."""

    def __init__(self, session: AmqpSession, attach: p.Attach) -> None:
        super().__init__(session, attach)
        self.identity = self.connection.identity
        self._broker = self.connection.broker
        self._presettled = attach.snd_settle_mode == p.SETTLED
        self._default_outcome: object = p.Released()
        self._reader: QueueReader | None = None
        self._released = False
        self._draining = False
        self._drain_due = False

    async def open(self) -> p.Attach:
        source = self.request.source
        if not isinstance(source, p.Source):
            source = await self._recall_subscription()
        if source.filter:
            raise AmqpError(Fault.NOT_IMPLEMENTED, "filters and selectors are not supported")
        if isinstance(source.default_outcome, (p.Accepted, p.Rejected)):
            self._default_outcome = source.default_outcome
        address = source.address or ""
        if source.dynamic:
            self._reader, address = await self._broker.listen_for_replies(self.connection, self)
        else:
            self._reader = await self._subscribe(address, source)
        if self not in self._reader.consumers:
            raise AmqpError(Fault.RESOURCE_DELETED, "the queue was deleted")
        answer = self.answer()
        answer.source = p.Source(
            address,
            durable=source.durable,
            expiry_policy=source.expiry_policy,
            dynamic=source.dynamic,
            default_outcome=type(self._default_outcome)(),
            outcomes=_OUTCOMES,
            capabilities=source.capabilities,
        )
        target = self.request.target
        answer.target = p.Target(target.address if isinstance(target, p.Target) else None)
        return answer

    def wake(self) -> None:
        if self._reader is None or not self.attached:
            return
        self._reader.wake()
        if self._draining and not self._drain_due:
            self._drain_due = True
            self.connection.defer(self._drain(self._reader))

    def flow(self, flow: p.Flow) -> None:
        if flow.link_credit is not None:
            unseen = frames.serial_distance(flow.delivery_count or 0, self.delivery_count)
            self.credit = max(0, flow.link_credit - max(0, unseen))
        self._draining = flow.drain
        self.wake()

    def free_capacity(self) -> int:
        return min(self.credit, self.session.free_capacity()) if self.attached else 0

    def deliver(self, held: HeldMessage) -> None:
        assert self._reader is not None
        encoded = messages.encoded_for(held)
        if 0 < (self.request.max_message_size or 0) < len(encoded):
            self._reader.requeue(held)
            self.fail(AmqpError(Fault.TOO_LARGE, "the next message is over the link's size limit"))
            return
        self.credit -= 1
        self.delivery_count = (self.delivery_count + 1) & frames.SERIAL_MASK
        self.session.transfer(self, held, encoded, self._presettled)

    def settle(self, held: HeldMessage, outcome: object) -> None:
        """Act on the client's outcome; with none, on the source's default."""
        assert self._reader is not None
        outcome = outcome or self._default_outcome
        if isinstance(outcome, p.Accepted):
            held.acknowledge()
        elif isinstance(outcome, p.Rejected):
            self._reader.reject(held)
        elif isinstance(outcome, p.Modified):
            self._modify(self._reader, held, outcome)
        else:
            self._reader.requeue(held)

    def _modify(self, reader: QueueReader, held: HeldMessage, outcome: p.Modified) -> None:
        held.failures += int(outcome.delivery_failed)
        if outcome.message_annotations:
            reader.requeue(held)
            self.fail(AmqpError(Fault.NOT_IMPLEMENTED, "a stored message cannot be annotated"))
        elif outcome.undeliverable_here:
            reader.reject(held)
        else:
            reader.requeue(held)

    def cancelled(self, error: AmqpError) -> None:
        self.fail(error)

    def stop(self) -> None:
        super().stop()
        self.session.drop_tail(self)

    async def release(self, closed: bool = False) -> None:
        self.stop()
        reader = self._reader
        if reader is None or self._released:
            return
        self._released = True
        for held in self.session.take_unsettled(self):
            reader.requeue(held)
        await self._broker.detach(reader, self)
        if closed and reader.queue.subscription:
            await self._broker.delete(reader.queue)

    async def _drain(self, reader: QueueReader) -> None:
        """Send what there is, then use up the rest of the credit."""
        await reader.drain(self)
        self._drain_due = False
        if self.attached and (not self.credit or self.free_capacity()):
            self.delivery_count = (self.delivery_count + self.credit) & frames.SERIAL_MASK
            self.credit, self._draining = 0, False
            self.send_flow(drained=True)

    async def _subscribe(self, address: str, source: p.Source) -> QueueReader:
        user, broker = self.connection, self._broker
        pattern = addresses.parse_address(address)
        name = addresses.queue_at(pattern) if subjects.is_literal(pattern) else None
        if name is not None:
            if source.distribution_mode == "copy":
                raise AmqpError(Fault.NOT_IMPLEMENTED, "queues cannot be browsed")
            return await broker.attach(await broker.find(user, name), self)
        if pattern != address:
            raise AmqpError(Fault.COMMAND_INVALID, "an exchange is no source: bind a queue to it")
        rights.refuse_private_subjects(QueueBinding("", "subject", pattern))
        if source.durable:
            name = self._subscription_name()
            queue = await subscriptions.ensure_durable(broker, user, name, pattern)
            return await broker.attach(queue, self, sole=True)
        return await subscriptions.attach_temporary(broker, user, self, pattern)

    async def _recall_subscription(self) -> p.Source:
        """The source of a client's durable subscription, for an attach that names no source."""
        queue = await self._broker.find(self.connection, self._subscription_name())
        return p.Source(queue.binds[0].key, durable=2, expiry_policy="never")

    def _subscription_name(self) -> str:
        return f"amq.link-{digest(repr(self.session.container), repr(self.request.name))[:32]}"

"""The methods of the exchange and queue classes."""

import secrets

from mqops.gateway.amqp.codec import addresses
from mqops.gateway.amqp.codec.errors import AmqpError, Fault, unless_gone
from mqops.gateway.amqp.codec.v091 import methods
from mqops.gateway.amqp.queues import maintenance
from mqops.gateway.amqp.queues.arguments import bind_arguments, queue_policy, refuse_unknown
from mqops.gateway.amqp.queues.records import ExchangeRecord, QueueBinding, QueueRecord, new_id
from mqops.gateway.amqp.v091.channel import AmqpChannel

_MAX_COUNT = 2**32 - 1


class TopologyHandler:
    """Declares, binds, purges and deletes exchanges and queues for one channel."""

    def __init__(self, channel: AmqpChannel) -> None:
        self._channel = channel
        self._user = channel.connection
        self._broker = channel.connection.broker

    async def declare_exchange(self, method: methods.ExchangeDeclare) -> None:
        if method.passive:
            await self._broker.exchanges.find(method.exchange)
        else:
            refuse_unknown(method.arguments)
            wanted = ExchangeRecord(
                method.exchange, method.kind, method.durable, method.auto_delete, method.internal
            )
            await self._broker.exchanges.declare(self._user.identity, wanted)
        self._channel.answer(method, methods.ExchangeDeclareOk())

    async def delete_exchange(self, method: methods.ExchangeDelete) -> None:
        await self._broker.exchanges.delete(self._user.identity, method.exchange, method.if_unused)
        self._channel.answer(method, methods.ExchangeDeleteOk())

    async def declare_queue(self, method: methods.QueueDeclare) -> None:
        if method.queue.startswith(addresses.DIRECT_REPLY):
            # Responders declare a reply address before they use it.
            self._channel.answer(method, methods.QueueDeclareOk(method.queue, 0, 1))
            return
        if method.passive:
            queue, is_new = await self._channel.find_queue(method.queue), False
        else:
            queue, is_new = await self._declare(method)
        self._channel.last_queue = queue.name
        await self._broker.use(queue)
        count = 0
        if not (is_new or method.no_wait):
            count = min(await maintenance.count(self._broker.reader(queue)), _MAX_COUNT)
        consumers = sum(queue.consumers.values())
        self._channel.answer(method, methods.QueueDeclareOk(queue.name, count, consumers))

    async def bind(self, method: methods.QueueBind) -> None:
        await self._broker.bind(self._user, *await self._bind_of(method))
        self._channel.answer(method, methods.QueueBindOk())

    async def unbind(self, method: methods.QueueUnbind) -> None:
        with unless_gone():
            await self._broker.exchanges.unbind(*await self._bind_of(method))
        self._channel.send(methods.QueueUnbindOk())

    async def purge(self, method: methods.QueuePurge) -> None:
        reader = self._broker.reader(await self._channel.find_queue(method.queue))
        count = await maintenance.purge(reader, self._broker.storage)
        self._channel.answer(method, methods.QueuePurgeOk(min(count, _MAX_COUNT)))

    async def delete_queue(self, method: methods.QueueDelete) -> None:
        count = 0

        def check(queue: QueueRecord) -> QueueRecord:
            if method.if_unused and queue.consumers:
                raise AmqpError(Fault.PRECONDITION_FAILED, f"queue '{queue.name}' is in use")
            if method.if_empty and count:
                raise AmqpError(Fault.PRECONDITION_FAILED, f"queue '{queue.name}' is not empty")
            return queue

        with unless_gone():
            queue = await self._channel.find_queue(method.queue)
            count = await maintenance.count(self._broker.reader(queue))
            await self._broker.delete(queue, check)
        self._channel.answer(method, methods.QueueDeleteOk(min(count, _MAX_COUNT)))

    async def _declare(self, method: methods.QueueDeclare) -> tuple[QueueRecord, bool]:
        if method.queue.startswith("amq."):
            text = f"queue names that start with 'amq.' are reserved: '{method.queue}'"
            raise AmqpError(Fault.ACCESS_REFUSED, text)
        wanted = QueueRecord(
            name=method.queue or f"amq.gen-{secrets.token_urlsafe(16)}",
            id=new_id(),
            durable=method.durable and not method.exclusive,
            auto_delete=method.auto_delete,
            policy=queue_policy(method.arguments),
            owner=self._broker.tenant.instance if method.exclusive else "",
            connection=self._user.id if method.exclusive else "",
        )
        return await self._broker.declare(self._user, wanted)

    async def _bind_of(
        self, method: methods.QueueBind | methods.QueueUnbind
    ) -> tuple[QueueRecord, QueueBinding]:
        if not method.exchange:
            raise AmqpError(Fault.ACCESS_REFUSED, "the default exchange takes no bindings")
        queue = await self._channel.find_queue(method.queue)
        kind = self._broker.catalog.exchange(method.exchange).kind
        key = method.routing_key if method.queue or method.routing_key else queue.name
        arguments = bind_arguments(kind, method.arguments)
        return queue, QueueBinding(method.exchange, kind, key, arguments)

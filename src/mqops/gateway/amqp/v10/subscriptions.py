"""The queues behind links whose source is a subject pattern."""

import secrets

from msgspec.structs import replace

from mqops.gateway.amqp.codec.errors import AmqpError, Fault
from mqops.gateway.amqp.queues import rights
from mqops.gateway.amqp.queues.broker import QueueBroker
from mqops.gateway.amqp.queues.reader import QueueConsumer, QueueReader
from mqops.gateway.amqp.queues.records import QueueBinding, QueueRecord, new_id


async def attach_temporary(
    broker: QueueBroker, user: rights.QueueUser, consumer: QueueConsumer, pattern: str
) -> QueueReader:
    """Attach to a queue that lives as long as the link. It is stored as far as streams go."""
    if not broker.storage.stored_parts([pattern]):
        return await broker.listen(user, consumer, pattern)
    queue = await _new(broker, user, f"amq.link-{secrets.token_hex(16)}", pattern)
    queue = replace(queue, auto_delete=True, owner=broker.tenant.instance, connection=user.id)
    queue = await broker.storage.create(queue)
    try:
        await broker.reader(queue).listen_live(user, [pattern])
    except AmqpError:
        await broker.delete(queue)
        raise
    return await broker.attach(queue, consumer)


async def ensure_durable(
    broker: QueueBroker, user: rights.QueueUser, name: str, pattern: str
) -> QueueRecord:
    """Find or create a durable subscription. One to another pattern is replaced, as in JMS."""
    if not broker.tenant.amqp_routes.wholly_bound(pattern):
        text = f"a durable source must lie within amqp.bindings, and '{pattern}' does not"
        raise AmqpError(Fault.PRECONDITION_FAILED, text)
    wanted = replace(await _new(broker, user, name, pattern), durable=True)
    queue = await broker.storage.create(wanted)
    rights.require_using(user, broker.storage, queue)
    if [bind.key for bind in queue.binds] == [pattern]:
        return await broker.storage.complete(queue)
    await broker.delete_if_unused(queue)
    if (await broker.storage.create(wanted)).id != wanted.id:
        raise AmqpError(Fault.RESOURCE_LOCKED, "the subscription is in use with another source")
    return wanted


async def _new(broker: QueueBroker, user: rights.QueueUser, name: str, pattern: str) -> QueueRecord:
    since = await broker.storage.positions([pattern])
    binds = [QueueBinding("", "subject", pattern, since=since)]
    queue = QueueRecord(name=name, id=new_id(), subscription=True, binds=binds, starts=since)
    rights.require_reading(user.identity, broker.storage, queue)
    return queue

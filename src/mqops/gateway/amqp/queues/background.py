"""The background tasks of an account's queues.

Every gateway keeps its own held messages alive. The account's leading gateway also expires messages
and queues, and tidies up after gateways that are gone.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import Coroutine, Iterator
from typing import Final

from msgspec.structs import replace

from mqops.gateway.amqp.codec.errors import AmqpError, Fault, unless_gone
from mqops.gateway.amqp.queues import maintenance, matching, records
from mqops.gateway.amqp.queues.broker import USE_RESOLUTION, QueueBroker, with_consumers
from mqops.gateway.amqp.queues.catalog import MARKER_LIFE
from mqops.gateway.amqp.queues.progress import with_span
from mqops.gateway.amqp.queues.puller import QueuePuller
from mqops.gateway.core.leases import RENEW_EVERY
from mqops.support.errors import MqopsError

log = logging.getLogger("mqops.gateway.amqp")

PROGRESS_TICK: Final = 0.5
PROGRESS_REST: Final = 30  # times the work, which keeps it to a few hundredths
EXPIRY_TICK: Final = 0.25
REST_PER_WORK: Final = 4  # so that many queues make expiry later, not the gateway slower


def tasks(broker: QueueBroker) -> list[Coroutine[object, object, None]]:
    """The work that runs until it is cancelled."""
    chores = (extend_ack_waits, expire_periodically, repair_records, save_progress_periodically)
    return [chore(broker) for chore in chores]


@contextlib.contextmanager
def logging_failure(queue: str) -> Iterator[None]:
    """Log one queue's failure, so that it does not keep the others from their turn."""
    try:
        with unless_gone():
            yield
    except (MqopsError, AmqpError) as error:
        log.warning(str(error), extra={"queue": queue})


async def extend_ack_waits(broker: QueueBroker) -> None:
    """Extend the ack wait of held messages and close unused readers."""
    while True:
        await asyncio.sleep(broker.storage.ack_wait / 3)
        for name, reader in list(broker.readers.items()):
            for puller in reader.pullers.values():
                puller.extend_ack_wait()
            if not reader.in_use:
                broker.readers.pop(name).close(AmqpError(Fault.RESOURCE_DELETED, "unused"))


async def save_progress_periodically(broker: QueueBroker) -> None:
    clock = asyncio.get_running_loop().time
    while True:
        began = clock()
        await save_progress(broker)
        await asyncio.sleep(min(max(PROGRESS_TICK, PROGRESS_REST * (clock() - began)), 30.0))


async def save_progress(broker: QueueBroker) -> None:
    """Write down how far each queue is settled, where a restore of its stream cannot undo it."""
    for reader in list(broker.readers.values()):
        for puller in list(reader.pullers.values()):
            if puller.acks.unsaved and broker.tenant.link.up:
                with contextlib.suppress(MqopsError, AmqpError):  # the next round tries again
                    await _save_span(broker, reader.queue, puller)


async def _save_span(broker: QueueBroker, queue: records.QueueRecord, puller: QueuePuller) -> None:
    count = puller.acks.unsaved
    info = await puller.info()
    if info is not None:
        if span := puller.acks.span_of(info):
            key = puller.stream.key
            await broker.storage.update_record(queue, lambda found: with_span(found, key, span))
            puller.acks.forget(span)
        puller.acks.unsaved -= count


async def expire_periodically(broker: QueueBroker) -> None:
    """Expire messages and unused queues."""
    clock = asyncio.get_running_loop().time
    while True:
        began = clock()
        for queue in list(broker.catalog.queues.values()):
            if _ours_to_expire(broker, queue):
                with logging_failure(queue.name):
                    await _expire(broker, queue)
        await asyncio.sleep(min(max(EXPIRY_TICK, REST_PER_WORK * (clock() - began)), 5.0))


def _ours_to_expire(broker: QueueBroker, queue: records.QueueRecord) -> bool:
    tenant = broker.tenant
    if queue.editor or not tenant.link.up or queue.policy == records.QueuePolicy():
        return False
    return queue.owner == tenant.instance if queue.owner else tenant.leases.leading


async def _expire(broker: QueueBroker, queue: records.QueueRecord) -> None:
    policy = queue.policy
    if policy.expires and not queue.consumers:
        unused_for = broker.catalog.unchanged_for(queue.name)
        if unused_for > (1 + USE_RESOLUTION) * policy.expires / 1000:
            await broker.delete_if_unused(queue)
            return
    if policy.message_ttl is not None or policy.dead_letter_exchange is not None:
        await maintenance.expire(broker.reader(queue))


async def repair_records(broker: QueueBroker) -> None:
    """Repair the records that we failed to write, or that a peer changed, taking us for dead."""
    instance = broker.tenant.instance
    while True:
        await asyncio.sleep(RENEW_EVERY)
        for queue in list(broker.catalog.queues.values()):
            reader = broker.readers.get(queue.name)
            with logging_failure(queue.name):
                if queue.owner == instance and queue.connection not in broker.connections:
                    await broker.delete(queue)
                elif queue.consumers.get(instance, 0) != (len(reader.consumers) if reader else 0):
                    await broker.recount(broker.reader(queue))
                elif queue.editor == instance:
                    await broker.storage.update_consumers(queue)


async def sweep(broker: QueueBroker) -> None:
    """Clear what dead gateways have left in the records, and remove old deletion markers."""
    await broker.catalog.sync()
    queues = list(broker.catalog.queues.values())
    named = {each for queue in queues for each in (queue.owner, queue.editor, *queue.consumers)}
    gone = {each for each in named if each and await broker.tenant.leases.is_gone(each)}
    for queue in queues:
        with logging_failure(queue.name):
            await _tidy(broker, queue, gone)
    bucket = broker.tenant.sessions
    async with contextlib.aclosing(bucket.scan([records.ALL_KEYS])) as entries:
        async for entry in entries:
            if entry.value is None and entry.written < time.time() - MARKER_LIFE:
                await bucket.forget(entry)


async def _tidy(broker: QueueBroker, queue: records.QueueRecord, gone: set[str]) -> None:
    if queue.owner in gone:
        await broker.delete(queue)
        return
    if gone & set(queue.consumers):
        none = dict.fromkeys(gone, 0)
        queue = await broker.storage.update_record(queue, lambda found: with_consumers(found, none))
        if queue.auto_delete and not queue.consumers:
            await broker.delete_if_unused(queue)
            return
    if queue.editor in gone:
        queue = await broker.storage.update_consumers(queue)
    if any(map(matching.reaches_private_subjects, queue.binds)) and not queue.subscription:
        log.warning("removing binds to private subjects", extra={"queue": queue.name})
        queue = await broker.storage.update_consumers(queue, _without_private_binds)
    await broker.exchanges.forget_spent_binds(queue)


def _without_private_binds(queue: records.QueueRecord) -> records.QueueRecord:
    kept = [bind for bind in queue.binds if not matching.reaches_private_subjects(bind)]
    return replace(queue, binds=kept)

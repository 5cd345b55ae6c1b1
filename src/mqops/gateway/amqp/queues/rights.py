"""Who may use a queue or an exchange.

Queues are read and dead letters are sent on the gateway's own connection, so a client's NATS
permissions are tested here, against every subject that could reach it.
"""

from typing import Protocol

from mqops.gateway.amqp.codec import addresses
from mqops.gateway.amqp.codec.errors import AmqpError, Fault
from mqops.gateway.amqp.queues import matching
from mqops.gateway.amqp.queues.puller import LiveByteBudget
from mqops.gateway.amqp.queues.records import QueueBinding, QueueRecord
from mqops.gateway.amqp.queues.storage import QueueStorage
from mqops.gateway.core.identity import Identity
from mqops.support import subjects


class QueueUser(Protocol):
    """The connection of a client that uses queues."""

    id: str
    live_budget: LiveByteBudget

    @property
    def identity(self) -> Identity: ...


def require_reading(identity: Identity, storage: QueueStorage, queue: QueueRecord) -> None:
    if identity.permissions.subscribe is None and not queue.subscription:
        return  # and reserved subjects were refused when they were bound
    wanted = matching.patterns_of(queue.binds)
    stored = [part for parts in storage.stored_parts(wanted).values() for part in parts]
    for pattern in stored if queue.subscription else [addresses.queue_subject(queue.name), *stored]:
        if not identity.permissions.may_read_stored(pattern):
            raise AmqpError(Fault.ACCESS_REFUSED, f"no right to subscribe to all of '{pattern}'")


def refuse_private_subjects(bind: QueueBinding) -> None:
    if matching.reaches_private_subjects(bind):
        text = f"'{bind.key}' would hear replies or queues, which are private to their own clients"
        raise AmqpError(Fault.ACCESS_REFUSED, text)


def require_using(user: QueueUser, storage: QueueStorage, queue: QueueRecord) -> None:
    require_reading(user.identity, storage, queue)
    if queue.owner and queue.connection != user.id:
        text = f"queue '{queue.name}' is exclusive to another connection"
        raise AmqpError(Fault.RESOURCE_LOCKED, text)


def require_publishing(identity: Identity, pattern: str) -> None:
    rules = identity.permissions.publish
    denied = rules.deny if rules and rules.deny else ()
    if not identity.may_publish(pattern) or any(subjects.intersects(r, pattern) for r in denied):
        raise AmqpError(Fault.ACCESS_REFUSED, f"no right to publish to '{pattern}'")

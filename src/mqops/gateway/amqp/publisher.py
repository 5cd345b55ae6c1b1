"""Checks and routes one connection's publishes, and passes them to the stream writer."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Final, cast

from mqops.gateway.amqp.codec import addresses
from mqops.gateway.amqp.codec.errors import AmqpError, Fault, unless_gone
from mqops.gateway.amqp.queues.broker import QueueBroker
from mqops.gateway.amqp.queues.envelopes import OutgoingHeaders
from mqops.gateway.common.memo import remember
from mqops.gateway.core.identity import Identity
from mqops.gateway.core.outcomes import ACCEPTED, DENIED, FULL, REFUSED, TOO_LARGE
from mqops.gateway.core.routing import BoundStream
from mqops.gateway.core.writer import OrderedWriter
from mqops.gateway.net.client_socket import ClientSocket
from mqops.support import subjects

Settle = Callable[[int], None]

_REMEMBERED_TARGETS: Final = 1024
_REFUSALS: Final = {
    DENIED: (Fault.ACCESS_REFUSED, "NATS denied the publish"),
    TOO_LARGE: (Fault.TOO_LARGE, "the message is larger than NATS or its stream allows"),
    FULL: (Fault.STREAM_FULL, "the stream is full"),
    REFUSED: (Fault.PRECONDITION_FAILED, "the stream refused the message"),
}


@dataclass(eq=False)
class PublishTarget:
    """A subject that this client may publish to."""

    subject: str
    stream: BoundStream | None
    exchange: str | None  # None if nothing routes it
    routed_at: int = -1  # the catalog's generation when any message here had a queue
    last_routed: tuple[int, OutgoingHeaders] | None = None  # the same for one set of headers


class AmqpPublisher:
    """Publishes for one connection, in either version of AMQP."""

    def __init__(
        self,
        broker: QueueBroker,
        identity: Identity,
        client_socket: ClientSocket,
        on_broken: Callable[[str], None],
    ) -> None:
        self.writer = OrderedWriter(identity.link, client_socket, _report, on_broken)
        self._broker = broker
        self._catalog = broker.catalog
        self._identity = identity
        self._counters = client_socket.counters
        self._targets: dict[str, PublishTarget] = {}

    def target(self, subject: str) -> PublishTarget:
        target = self._targets.get(subject)
        if target is None:
            target = self._new_target(subject)
            remember(self._targets, subject, target, _REMEMBERED_TARGETS)
        return target

    def check_user(self, outgoing: OutgoingHeaders) -> None:
        if outgoing.user_id and outgoing.user_id != self._identity.user.user.encode():
            text = "the message's user id is not the user that NATS knows this connection as"
            raise AmqpError(Fault.PRECONDITION_FAILED, text)

    def is_known_route(
        self, target: PublishTarget, outgoing: OutgoingHeaders, mandatory: bool
    ) -> bool:
        """Whether the exchange takes the message and, if mandatory, a queue does.

        If not, our records may just be behind: ask `routes`.
        """
        catalog = self._catalog
        name = target.exchange
        if name is None or target.routed_at == catalog.generation:
            return True
        exchange = catalog.exchanges.get(name)
        if exchange is None or exchange.internal:
            return False
        if not mandatory:
            return True
        if target.last_routed == (catalog.generation, outgoing):
            return True
        routed_queues = catalog.routed_queues(name, target.subject, outgoing.table)
        routed = any(not queue.editor for queue in routed_queues)
        if routed and exchange.kind != "headers":
            target.routed_at = catalog.generation
        elif routed:
            target.last_routed = catalog.generation, outgoing
        return routed

    async def routes(
        self, target: PublishTarget, outgoing: OutgoingHeaders, mandatory: bool
    ) -> bool:
        """`is_known_route` by the latest records. Raises if the exchange does not take messages."""
        await self.require_exchange(target)
        if self.is_known_route(target, outgoing, mandatory):
            return True
        routed = self._catalog.routed_queues(target.exchange or "", target.subject, outgoing.table)
        for queue in list(routed):
            with unless_gone():
                await self._broker.storage.complete(queue)
                return True
        return False

    async def require_exchange(self, target: PublishTarget) -> None:
        if target.exchange is not None:
            exchange = await self._broker.exchanges.find(target.exchange)
            if exchange.internal:
                raise AmqpError(Fault.ACCESS_REFUSED, f"exchange '{exchange.name}' is internal")

    def send(
        self, target: PublishTarget, outgoing: OutgoingHeaders, payload: bytes, settle: Settle
    ) -> None:
        """Publish a message. `settle` gets the outcome, after those of all earlier messages."""
        stream = target.stream
        reply = outgoing.reply if stream is None else ""
        self._counters.messages_received += 1
        if target.exchange is not None and target.routed_at != self._catalog.generation:
            settle = self._watching_for_no_route(target, outgoing, settle)
        self.writer.publish(target.subject, reply, outgoing.headers(), payload, stream, settle)

    def refusal(self, outcome: int) -> AmqpError:
        """Why the writer did not accept the message that it is settling."""
        error = AmqpError(*_REFUSALS[outcome])
        error.subject = self.writer.settling
        return error

    def count(self, outcome: int) -> None:
        if outcome == ACCEPTED:
            self._counters.messages_stored += 1
        else:
            self._counters.messages_refused += 1

    def _watching_for_no_route(
        self, target: PublishTarget, outgoing: OutgoingHeaders, settle: Settle
    ) -> Settle:
        """Wrap `settle` to count a message that no queue takes, which its client is never told."""
        exchange = target.exchange or ""
        exists = exchange in self._catalog.exchanges
        if exists and self.is_known_route(target, outgoing, mandatory=True):
            return settle

        def note(outcome: int) -> None:
            if outcome == ACCEPTED:
                self._broker.unrouted.add(exchange, target.subject, outgoing.table)
            settle(outcome)

        return note

    def _new_target(self, subject: str) -> PublishTarget:
        if not subjects.is_publishable(subject):
            raise AmqpError(Fault.PRECONDITION_FAILED, f"cannot publish to '{subject}'")
        if not self._identity.may_publish(subject):
            raise AmqpError(Fault.ACCESS_REFUSED, f"no right to publish to '{subject}'")
        exchange = addresses.origin(subject)[0]
        if exchange == addresses.BRIDGE or not subject.startswith("amqp."):
            # Subscribers of other protocols may want it, so it is never unroutable.
            stream = self._identity.tenant.amqp_routes.stream_of(subject)
            return PublishTarget(subject, stream, None)
        return PublishTarget(subject, self._broker.storage.stream_for(subject), exchange)


def _report(settle: object, outcome: int) -> None:
    cast("Settle", settle)(outcome)

"""One AMQP 1.0 session: its links, its windows and its unsettled deliveries.

A delivery begins only while the client's window is open, so at most the tail of one is waiting.
"""

from collections import deque
from typing import TYPE_CHECKING, Final

from mqops.gateway.amqp.codec.errors import AmqpError, Fault
from mqops.gateway.amqp.codec.v10 import encoding, frames
from mqops.gateway.amqp.codec.v10 import performatives as p
from mqops.gateway.amqp.codec.v10.frames import SERIAL_MASK
from mqops.gateway.amqp.connection import MAX_CONSUMERS, all_of
from mqops.gateway.amqp.queues.puller import Held
from mqops.gateway.amqp.v10.link import Link
from mqops.gateway.amqp.v10.receiver_link import Intake
from mqops.gateway.amqp.v10.sender_link import Outlet

if TYPE_CHECKING:
    from mqops.gateway.amqp.v10.connection import Connection10

# Link credit bounds what a client sends, so our own windows never close.
WINDOW: Final = 0x3FFFFFFF
_OUTCOMES: Final = (p.Accepted, p.Rejected, p.Released, p.Modified)


class Session:
    def __init__(self, connection: "Connection10", number: int, begin: p.Begin) -> None:
        self.connection = connection
        self.number = number
        self.links: dict[int, Link] = {}
        self._wire = connection.wire
        self._next_incoming = begin.next_outgoing_id
        self._next_outgoing = 0
        self._window = begin.incoming_window
        self._next_delivery = 0
        self._tail: deque[bytes] = deque()
        self._tail_of: Link | None = None
        self._unsettled: dict[int, tuple[Outlet, Held]] = {}
        self._accepted: list[int] = []  # the first and last of a run not yet told
        answer = p.Begin(
            remote_channel=number,
            next_outgoing_id=0,
            incoming_window=WINDOW,
            outgoing_window=WINDOW,
            handle_max=MAX_CONSUMERS - 1,
        )
        self.send(answer)

    def handle(self, performative: p.Composite, payload: bytes) -> None:
        if isinstance(performative, p.Transfer):
            self._next_incoming = (self._next_incoming + 1) & SERIAL_MASK
            link = self._link(performative.handle)
            if not isinstance(link, Intake):
                raise AmqpError(Fault.UNEXPECTED_FRAME, "a transfer came on a receiving link")
            if link.attached:
                link.transfer(performative, payload)
        elif isinstance(performative, p.Disposition):
            if performative.is_receiver:
                self._dispose(performative)
        elif isinstance(performative, p.Flow):
            self._flow(performative)
        elif isinstance(performative, p.Attach):
            self._attach(performative)
        elif isinstance(performative, p.Detach):
            self.connection.defer(
                self._detach(self._link(performative.handle), performative.closed)
            )
        elif isinstance(performative, p.End):
            self.connection.defer(self._end())
        else:
            raise AmqpError(
                Fault.UNEXPECTED_FRAME, f"{type(performative).__name__} is out of place"
            )

    def send(self, performative: p.Composite) -> None:
        self.flush()
        self._wire.send(encoding.performative_frame(self.number, performative))

    def flow_state(self) -> p.Flow:
        return p.Flow(
            next_incoming_id=self._next_incoming,
            incoming_window=WINDOW,
            next_outgoing_id=self._next_outgoing,
            outgoing_window=WINDOW,
        )

    def settle(self, delivery_id: int, outcome: bytes) -> None:
        """Settle a delivery of the client's. Accepted ones in a row share a frame."""
        run = self._accepted
        if outcome is frames.ACCEPTED and run and run[1] + 1 == delivery_id:
            run[1] = delivery_id
            return
        self.flush()
        if outcome is frames.ACCEPTED:
            self._accepted = [delivery_id, delivery_id]
            self._wire.turn.at_end(self.flush)
        else:
            self._wire.send(frames.settlement(self.number, delivery_id, delivery_id, outcome))

    def flush(self) -> None:
        if self._accepted:
            (first, last), self._accepted = self._accepted, []
            self._wire.send(frames.settlement(self.number, first, last, frames.ACCEPTED))

    def room(self) -> int:
        return 0 if self._tail else min(self._window, self.connection.room())

    def transfer(self, link: Outlet, held: Held, encoded: bytes, settled: bool) -> None:
        delivery_id = self._next_delivery
        self._next_delivery = (delivery_id + 1) & SERIAL_MASK
        self._wire.counters.messages_sent += 1
        if settled:
            held.acknowledge()
        else:
            self._unsettled[delivery_id] = link, held
            self.connection.lent(held)
        max_frame = self.connection.max_frame
        self._tail += frames.transfers(
            self.number, link.handle, delivery_id, settled, encoded, max_frame
        )
        self._tail_of = link
        self._send_tail()

    def drop_tail(self, link: Link) -> None:
        if self._tail_of is link:
            self._tail.clear()

    def take_unsettled(self, link: Outlet) -> list[Held]:
        ids = [each for each, (owner, _) in self._unsettled.items() if owner is link]
        return [self._take(each)[1] for each in ids]

    def wake(self) -> None:
        for link in self.links.values():
            link.wake()

    async def release(self) -> None:
        self.flush()
        links, self.links = self.links, {}
        self.connection.consumer_count -= len(links)
        await all_of([link.release() for link in links.values()])

    def _link(self, handle: int) -> Link:
        link = self.links.get(handle)
        if link is None:
            raise AmqpError(Fault.CHANNEL_ERROR, f"no link has the handle {handle}")
        return link

    def _take(self, delivery_id: int) -> tuple[Outlet, Held]:
        delivery = self._unsettled.pop(delivery_id)
        self.connection.settled(delivery[1])
        return delivery

    def _send_tail(self) -> None:
        while self._tail and self._window > 0:
            self._wire.send(self._tail.popleft())
            self._window -= 1
            self._next_outgoing = (self._next_outgoing + 1) & SERIAL_MASK

    def _flow(self, flow: p.Flow) -> None:
        was_closed = not self._window
        unseen = frames.serial_distance(flow.next_incoming_id or 0, self._next_outgoing)
        self._window = max(0, flow.incoming_window - max(0, unseen))
        self._send_tail()
        link = None if flow.handle is None else self._link(flow.handle)
        if link is None and flow.echo:
            self.send(self.flow_state())
        elif link is not None and link.attached:
            link.flow(flow)
            if flow.echo:
                link.send_flow()
        if was_closed:
            self.wake()

    def _dispose(self, disposition: p.Disposition) -> None:
        state = disposition.state
        outcome = state if isinstance(state, _OUTCOMES) else None
        if outcome is None and state is not None and not isinstance(state, p.Received):
            raise AmqpError(Fault.NOT_IMPLEMENTED, "transactions are not supported")
        if outcome is None and not disposition.settled:
            return
        first = disposition.first
        span = 0 if disposition.last is None else (disposition.last - first) & SERIAL_MASK
        if span < len(self._unsettled):
            ids = [(first + step) & SERIAL_MASK for step in range(span + 1)]
        else:
            ids = [each for each in self._unsettled if (each - first) & SERIAL_MASK <= span]
        for delivery_id in ids:
            if delivery_id in self._unsettled:
                link, held = self._take(delivery_id)
                link.settle(held, outcome)
        if outcome is not None and not disposition.settled:
            self.send(p.Disposition(False, first, disposition.last, True, type(outcome)()))

    def _attach(self, attach: p.Attach) -> None:
        if attach.handle in self.links:
            raise AmqpError(Fault.HANDLE_IN_USE, f"the handle {attach.handle} is in use")
        self.connection.require_room_for_consumer()
        self.connection.consumer_count += 1
        link = Outlet(self, attach) if attach.is_receiver else Intake(self, attach)
        self.links[attach.handle] = link
        self.connection.defer(self._open(link))

    async def _open(self, link: Link) -> None:
        await self.connection.publisher.writer.drain()
        await link.attach()

    async def _detach(self, link: Link, closed: bool) -> None:
        await self.connection.publisher.writer.drain()
        answer_due = link.attached
        await link.release(closed and answer_due)
        del self.links[link.handle]
        self.connection.consumer_count -= 1
        if answer_due:
            self.send(p.Detach(link.handle, closed))

    async def _end(self) -> None:
        await self.connection.publisher.writer.drain()
        await self.release()
        del self.connection.sessions[self.number]
        self.send(p.End())

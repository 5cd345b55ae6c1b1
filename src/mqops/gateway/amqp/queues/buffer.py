"""The messages of one queue that this gateway holds and no client has, in the queue's order.

A message is published once and routed here, when it is read: what no bind takes is acknowledged
and skipped. That cannot be undone, so it waits until the record is known to be recent enough.
"""

import heapq
import time
from collections import deque
from collections.abc import Callable
from typing import Final

from mqops.gateway.amqp.codec import addresses, fields
from mqops.gateway.amqp.queues import envelopes, matching
from mqops.gateway.amqp.queues.puller import HeldMessage, LiveByteBudget, QueuePuller
from mqops.gateway.amqp.queues.records import QueueBinding, QueueRecord, StreamPlace
from mqops.gateway.common.memo import remember
from mqops.gateway.core.envelope import decode_envelope
from mqops.gateway.net.nats.jetstream import SECOND
from mqops.support.nats_protocol import NatsMessage

_REMEMBERED_SUBJECTS: Final = 4096


class QueueBuffer:
    """Orders, routes and expires the messages that wait here for a consumer.

    `needs_check` is set when `head` is held up by a message that NATS must be asked about. Either
    no known binding takes it, or it may have come from a backup.
    """

    def __init__(self, queue: QueueRecord, on_expired: Callable[[HeldMessage], None]) -> None:
        self.queue = queue
        self.needs_check = False
        self._done_below = _highest_done(queue)  # spares most messages the test
        self.live_bytes = 0
        self._subject = "" if queue.subscription else addresses.queue_subject(queue.name)
        self._on_expired = on_expired
        self._fresh: deque[HeldMessage] = deque()
        self._returned: list[HeldMessage] = []  # a heap
        self._binds: dict[str, list[QueueBinding]] = {}  # those that take a subject

    def size(self) -> int:
        return len(self._fresh) + len(self._returned)

    def waiting(self) -> list[HeldMessage]:
        return [*self._returned, *self._fresh]

    def follow(self, queue: QueueRecord) -> int:
        """Take up a changed record. Returns how many another gateway's purge dropped here."""
        purged = queue.floor != self.queue.floor
        self.queue = queue
        self._done_below = _highest_done(queue)
        self._binds = {}
        return self.purge(queue.floor) if purged else 0

    def add(self, held: HeldMessage) -> None:
        if held.puller is None:
            self.live_bytes += held.size
        if held.redelivered:
            heapq.heappush(self._returned, held)
        else:
            self._fresh.append(held)

    def add_pulled(self, arrivals: list[HeldMessage]) -> bool:
        """Add stored messages. Returns whether any was delivered before.

        Gateways that pull together take turns, so what another gives back may belong behind
        messages that wait here.
        """
        latest: dict[QueuePuller | None, int] = {}
        for held in arrivals:
            self.add(held)
            if held.redelivered:
                latest[held.puller] = max(held.sequence, latest.get(held.puller, 0))
        if latest:
            waiting, self._fresh = self._fresh, deque()
            for held in waiting:
                if held.sequence < latest.get(held.puller, 0):
                    heapq.heappush(self._returned, held)
                else:
                    self._fresh.append(held)
        return bool(latest)

    def head(self, now: float) -> HeldMessage | None:
        """The next message to deliver, once those before it are skipped or expired by `now`."""
        self.needs_check = False
        while self._returned or self._fresh:
            held = self._returned[0] if self._returned else self._fresh[0]
            if held.puller is not None and held.stored_at < held.puller.unverified_before:
                self.needs_check = True
                return None
            if held.routed or self._route(held):
                if not held.deadline or held.deadline > now:
                    return held
                self._on_expired(self.pop())
            elif held.puller is not None and not held.puller.binds_known_until.is_past(
                held.sequence, held.stored_at
            ):
                self.needs_check = True
                return None
            else:
                self.pop().acknowledge()
        return None

    def pop(self) -> HeldMessage:
        held = heapq.heappop(self._returned) if self._returned else self._fresh.popleft()
        if held.puller is None:
            self.live_bytes -= held.size
        elif held.stored_at < held.puller.stream.created:
            held.redelivered = True  # a backup knows nothing of the deliveries that followed it
        return held

    def take_stored(self) -> list[HeldMessage]:
        """Remove and return all that a stream also has."""
        everything = self._take_all()
        for held in everything:
            if held.puller is None:
                self.add(held)
        return [held for held in everything if held.puller is not None]

    def purge(self, floor: dict[str, StreamPlace]) -> int:
        """Drop what came live or lies at or below the floor. Returns how many were this queue's."""
        count = 0
        kept: list[HeldMessage] = []
        for held in self._take_all():
            puller = held.puller
            if puller is None or _is_past(floor, puller.stream.key, held.sequence, held.stored_at):
                count += held.routed or self._route(held)
                held.acknowledge()
            else:
                kept.append(held)
        self.add_pulled(kept)
        return count

    def routes(self, message: NatsMessage, stream: str, sequence: int, stored_at: str) -> bool:
        """Whether the message is still this queue's to deliver. A live one has no stream."""
        if sequence <= self._done_below and stream and self._is_done(stream, sequence, stored_at):
            return False
        if message.subject == self._subject:
            return True
        binds = self._binds.get(message.subject)
        if binds is None:
            binds = [b for b in self.queue.binds if matching.routes_subject(b, message.subject)]
            remember(self._binds, message.subject, binds, _REMEMBERED_SUBJECTS)
        for bind in binds:
            if _in_force(bind, stream, sequence, stored_at) and (
                bind.kind != "headers" or matching.routes_headers(bind, table_of(message.headers))
            ):
                return True
        return False

    def deadline(self, message: NatsMessage, stored_at: float) -> float:
        """When the message expires, in seconds since 1970; 0 for never."""
        ttl = self.queue.policy.message_ttl
        deadline = 0.0 if ttl is None else stored_at + ttl / 1000
        if b"Mqgw-Expires" in message.headers:
            own = decode_envelope(message.headers).expires
            if own is not None and (not deadline or own < deadline):
                return max(own, 1.0)
        return deadline

    def _is_done(self, stream: str, sequence: int, stored_at: str) -> bool:
        return _is_past(self.queue.starts, stream, sequence, stored_at) or any(
            each.holds(sequence, stored_at) for each in self.queue.settled.get(stream, [])
        )

    def _route(self, held: HeldMessage) -> bool:
        message = held.message
        stream = held.puller.stream.key if held.puller else ""
        if not self.routes(message, stream, held.sequence, held.stored_at):
            return False
        held.routed = True
        if message.headers or self.queue.policy.message_ttl is not None:
            held.deadline = self.deadline(message, int(held.stored_at) / SECOND)
        return True

    def add_live(self, message: NatsMessage, live_budget: LiveByteBudget) -> None:
        now = time.time_ns()
        held = HeldMessage(message, None, now, str(now))
        if self._route(held):
            held.live_budget = live_budget
            live_budget.left -= held.size
            self.add(held)

    def _take_all(self) -> list[HeldMessage]:
        everything = [*sorted(self._returned), *self._fresh]
        self._returned = []
        self._fresh.clear()
        self.live_bytes = 0
        return everything


def _highest_done(queue: QueueRecord) -> int:
    places = [each.last for spans in queue.settled.values() for each in spans]
    return max([place.sequence for place in [*places, *queue.starts.values()]], default=0)


def _is_past(places: dict[str, StreamPlace], stream: str, sequence: int, stored_at: str) -> bool:
    place = places.get(stream)
    return place is not None and place.is_past(sequence, stored_at)


def _in_force(bind: QueueBinding, stream: str, sequence: int, stored_at: str) -> bool:
    if not stream:
        return bind.until is None
    since = bind.since.get(stream)
    if since is None or since.is_past(sequence, stored_at):
        return False
    return bind.until is None or _is_past(bind.until, stream, sequence, stored_at)


def table_of(headers: bytes) -> fields.Table:
    """What a headers exchange routes a stored message by."""
    properties = envelopes.properties_of(headers)
    return fields.decode_table(properties.headers or b"") | envelopes.deaths_of(headers)

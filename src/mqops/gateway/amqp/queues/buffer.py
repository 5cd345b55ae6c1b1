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
from mqops.gateway.amqp.queues.puller import Allowance, Feed, Held
from mqops.gateway.amqp.queues.records import Bind, Place, Queue
from mqops.gateway.common.memo import remember
from mqops.gateway.core.envelope import decode_envelope
from mqops.gateway.net.nats.codec import Message
from mqops.gateway.net.nats.jetstream import SECOND

_REMEMBERED_SUBJECTS: Final = 4096


class Backlog:
    """Orders, routes and expires the messages that wait here for a consumer.

    `doubtful` is set when `head` is held up by a message that NATS must be asked about. Either no
    known binding takes it, or it may have come from a backup.
    """

    def __init__(self, queue: Queue, on_expired: Callable[[Held], None]) -> None:
        self.queue = queue
        self.doubtful = False
        self._done_below = _highest_done(queue)  # spares most messages the test
        self.live_bytes = 0
        self._subject = "" if queue.subscription else addresses.queue_subject(queue.name)
        self._on_expired = on_expired
        self._fresh: deque[Held] = deque()
        self._returned: list[Held] = []  # a heap
        self._binds: dict[str, list[Bind]] = {}  # those that take a subject

    def size(self) -> int:
        return len(self._fresh) + len(self._returned)

    def waiting(self) -> list[Held]:
        return [*self._returned, *self._fresh]

    def follow(self, queue: Queue) -> int:
        """Take up a changed record.

        Returns how many messages another gateway's purge dropped here.
        """
        purged = queue.floor != self.queue.floor
        self.queue = queue
        self._done_below = _highest_done(queue)
        self._binds = {}
        return self.purge(queue.floor) if purged else 0

    def add(self, held: Held) -> None:
        if held.feed is None:
            self.live_bytes += held.size
        if held.redelivered:
            heapq.heappush(self._returned, held)
        else:
            self._fresh.append(held)

    def add_pulled(self, arrivals: list[Held]) -> bool:
        """Add stored messages. Returns whether any was delivered before.

        Gateways that pull together take turns, so what another gives back may belong behind
        messages that wait here.
        """
        latest: dict[Feed | None, int] = {}
        for held in arrivals:
            self.add(held)
            if held.redelivered:
                latest[held.feed] = max(held.sequence, latest.get(held.feed, 0))
        if latest:
            waiting, self._fresh = self._fresh, deque()
            for held in waiting:
                if held.sequence < latest.get(held.feed, 0):
                    heapq.heappush(self._returned, held)
                else:
                    self._fresh.append(held)
        return bool(latest)

    def head(self, now: float) -> Held | None:
        """The next message to deliver, once those before it are skipped or expired by `now`."""
        self.doubtful = False
        while self._returned or self._fresh:
            held = self._returned[0] if self._returned else self._fresh[0]
            if held.feed is not None and held.stored_at < held.feed.unsure_before:
                self.doubtful = True
                return None
            if held.judged or self._judge(held):
                if not held.deadline or held.deadline > now:
                    return held
                self._on_expired(self.pop())
            elif held.feed is not None and not held.feed.proven.is_past(
                held.sequence, held.stored_at
            ):
                self.doubtful = True
                return None
            else:
                self.pop().acknowledge()
        return None

    def pop(self) -> Held:
        held = heapq.heappop(self._returned) if self._returned else self._fresh.popleft()
        if held.feed is None:
            self.live_bytes -= held.size
        elif held.stored_at < held.feed.stream.created:
            held.redelivered = True  # a backup knows nothing of the deliveries that followed it
        return held

    def take_stored(self) -> list[Held]:
        """Remove and return all that a stream also has."""
        everything = self._take_all()
        for held in everything:
            if held.feed is None:
                self.add(held)
        return [held for held in everything if held.feed is not None]

    def purge(self, floor: dict[str, Place]) -> int:
        """Drop what came live or lies at or below the floor. Returns how many were this queue's."""
        count = 0
        kept: list[Held] = []
        for held in self._take_all():
            if held.feed is None or _is_past(
                floor, held.feed.stream.key, held.sequence, held.stored_at
            ):
                count += held.judged or self._judge(held)
                held.acknowledge()
            else:
                kept.append(held)
        self.add_pulled(kept)
        return count

    def routes(self, message: Message, stream: str, sequence: int, stored_at: str) -> bool:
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

    def deadline(self, message: Message, stored_at: float) -> float:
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

    def _judge(self, held: Held) -> bool:
        message = held.message
        stream = held.feed.stream.key if held.feed else ""
        if not self.routes(message, stream, held.sequence, held.stored_at):
            return False
        held.judged = True
        if message.headers or self.queue.policy.message_ttl is not None:
            held.deadline = self.deadline(message, int(held.stored_at) / SECOND)
        return True

    def add_live(self, message: Message, allowance: Allowance) -> None:
        now = time.time_ns()
        held = Held(message, None, now, str(now))
        if self._judge(held):
            held.allowance = allowance
            allowance.left -= held.size
            self.add(held)

    def _take_all(self) -> list[Held]:
        everything = [*sorted(self._returned), *self._fresh]
        self._returned = []
        self._fresh.clear()
        self.live_bytes = 0
        return everything


def _highest_done(queue: Queue) -> int:
    places = [each.last for spans in queue.settled.values() for each in spans]
    return max([place.sequence for place in [*places, *queue.starts.values()]], default=0)


def _is_past(places: dict[str, Place], stream: str, sequence: int, stored_at: str) -> bool:
    place = places.get(stream)
    return place is not None and place.is_past(sequence, stored_at)


def _in_force(bind: Bind, stream: str, sequence: int, stored_at: str) -> bool:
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

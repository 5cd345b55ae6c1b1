"""Sends a queue's rejected and expired messages on to its dead-letter exchange, in order.

A message is acknowledged only after its copy is stored, so a crash between the two repeats it and
loses nothing. Its history goes in a header of its own, which leaves any protocol's message intact.
"""

import asyncio
import base64
import logging
import time
from collections import deque
from typing import Final

from mqops.gateway.amqp.codec import addresses, fields
from mqops.gateway.amqp.codec.values import Timestamp
from mqops.gateway.amqp.queues.buffer import table_of
from mqops.gateway.amqp.queues.envelopes import DEATHS, death_entries, deaths_of, properties_of
from mqops.gateway.amqp.queues.puller import HeldMessage
from mqops.gateway.amqp.queues.records import QueuePolicy, QueueRecord
from mqops.gateway.amqp.queues.unrouted import UnroutedCounter
from mqops.gateway.common.causes import Drop
from mqops.gateway.common.counters import Counters
from mqops.gateway.common.private_subjects import QUEUES
from mqops.gateway.core.envelope import MESSAGE_ID
from mqops.gateway.core.outcomes import ACCEPTED, TOO_LARGE
from mqops.gateway.core.tenant import Tenant
from mqops.gateway.core.writer import OrderedWriter
from mqops.support.nats_protocol import decode_headers, encode_headers

log = logging.getLogger("mqops.gateway.amqp")

BATCH: Final = 256
RETRY_PAUSE: Final = 1.0


def dead_letter_pattern(policy: QueuePolicy) -> str | None:
    """The subjects that a queue with this policy may send to."""
    exchange, key = policy.dead_letter_exchange, policy.dead_letter_routing_key
    if exchange is None:
        return None
    if key is not None:
        return addresses.subject_for(exchange, key)
    return addresses.exchange_prefix(exchange) + ">" if exchange else QUEUES + "*"


class DeadLetterSender:
    """Publishes one queue's dead letters, or drops them if it has no dead-letter exchange."""

    def __init__(
        self, tenant: Tenant, queue: QueueRecord, counters: Counters, unrouted: UnroutedCounter
    ) -> None:
        self.waiting: deque[tuple[HeldMessage, str]] = deque()
        self._tenant = tenant
        self._queue = queue
        self._counters = counters
        self._unrouted = unrouted
        self._sending: asyncio.Task[object] | None = None
        self._bare: set[HeldMessage] = set()  # too large for the stream with their history added

    def add(self, held: HeldMessage, reason: str) -> None:
        if self._queue.policy.dead_letter_exchange is None or self._is_in_cycle(held, reason):
            self._counters.dropped(Drop(reason), "queue", self._queue.label)
            held.acknowledge()
            return
        self.waiting.append((held, reason))
        if self._sending is None or self._sending.done():
            self._sending = self._tenant.link.scheduler.spawn(self._send_all())

    async def finish(self) -> None:
        """Wait a moment for what is under way. The rest stays unacknowledged, and comes again."""
        if self._sending is not None:
            await asyncio.wait([self._sending], timeout=RETRY_PAUSE)

    def close(self) -> None:
        if self._sending is not None:
            self._sending.cancel()
        for held, _ in self.waiting:
            if held.puller is None:
                self._counters.dropped(Drop.QUEUE_DELETED, "queue", self._queue.label)
                held.acknowledge()

    def _is_in_cycle(self, held: HeldMessage, reason: str) -> bool:
        """Whether it expires here again with no client ever having had a say."""
        history = death_entries(deaths_of(held.message.headers))
        been_here = any(death.get("queue") == self._queue.name for death in history)
        return been_here and {reason, *(str(d.get("reason")) for d in history)} == {"expired"}

    async def _send_all(self) -> None:
        while self.waiting:
            batch = [self.waiting[index] for index in range(min(BATCH, len(self.waiting)))]
            stored = await self._send(batch)
            for _ in batch:
                self.waiting.popleft()
            failed = [letter for letter in batch if letter[0] not in stored]
            self.waiting.extendleft(reversed(failed))
            if failed:
                log.warning("cannot store dead letters yet", extra={"queue": self._queue.name})
                await asyncio.sleep(RETRY_PAUSE)

    async def _send(self, batch: list[tuple[HeldMessage, str]]) -> set[HeldMessage]:
        stored: set[HeldMessage] = set()

        def settled(held: object, outcome: int) -> None:
            if isinstance(held, HeldMessage) and outcome == ACCEPTED:
                stored.add(held)
                self._bare.discard(held)
                held.acknowledge()
            elif isinstance(held, HeldMessage) and outcome == TOO_LARGE:
                self._bare.add(held)

        writer = OrderedWriter(self._tenant.link, None, settled, lambda reason: None)
        letters = [(held, self._subject(held), self._headers(held, why)) for held, why in batch]
        for held, subject, headers in letters:
            stream = self._tenant.amqp_routes.stream_of(subject)
            writer.publish(subject, "", headers, held.message.payload, stream, held)
        await writer.drain()
        exchange = self._queue.policy.dead_letter_exchange or ""
        if exchange != addresses.BRIDGE:  # where clients of other protocols may want it
            for held, subject, headers in letters:
                if held in stored:
                    self._unrouted.add(exchange, subject, table_of(headers), self._queue.name)
        return stored

    def _subject(self, held: HeldMessage) -> str:
        policy = self._queue.policy
        key = policy.dead_letter_routing_key
        if key is None:
            key = addresses.short_origin(held.message.subject)[1]
            if not policy.dead_letter_exchange:
                return addresses.queue_subject(key)
        return addresses.subject_for(policy.dead_letter_exchange or "", key)

    def _headers(self, held: HeldMessage, reason: str) -> bytes:
        pairs = [
            (name, value)
            for name, value in decode_headers(held.message.headers)
            if name not in ("Mqgw-Expires", DEATHS) and not name.lower().startswith("nats-")
        ]
        if held not in self._bare:
            deaths = fields.encode_table(self._deaths(held, reason))
            pairs.append((DEATHS, base64.b64encode(deaths).decode()))
            pairs.append((MESSAGE_ID, f"{self._queue.id}.{held.sequence}.{held.stored_at}"))
        return encode_headers(pairs)

    def _deaths(self, held: HeldMessage, reason: str) -> fields.Table:
        """RabbitMQ's `x-death`: an entry for each queue and reason, the latest first."""
        deaths = deaths_of(held.message.headers)
        exchange, key = addresses.short_origin(held.message.subject)
        where: fields.Table = {"queue": self._queue.name, "reason": reason, "exchange": exchange}
        latest = where | {"count": 1, "time": Timestamp(time.time()), "routing-keys": [key]}
        expiration = properties_of(held.message.headers).expiration
        if expiration is not None and not deaths:
            latest["original-expiration"] = fields.to_text(expiration)
        others = []
        for death in death_entries(deaths):
            count = death.get("count")
            same = (death.get("queue"), death.get("reason")) == (self._queue.name, reason)
            if same and isinstance(count, int):
                latest = death | {"count": min(count + 1, 1 << 62)}
            else:
                others.append(death)
        first = {f"x-first-death-{name}": value for name, value in where.items()}
        last = {f"x-last-death-{name}": value for name, value in where.items()}
        return first | deaths | last | {"x-death": [latest, *others]}

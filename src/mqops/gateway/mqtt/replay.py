"""What a session is sent ahead of its live messages: unfinished deliveries, and retained values.

Both are read through the gateway's own connection, so each message is tested against the client's
rights. The outbox is held meanwhile, which keeps newer messages behind these.
"""

import asyncio
import contextlib

from mqops.gateway.causes import Drop
from mqops.gateway.mqtt import codes
from mqops.gateway.mqtt.content import content_of, topic_field
from mqops.gateway.mqtt.matching import Subscription, Table
from mqops.gateway.mqtt.outbox import Delivery, Source
from mqops.gateway.mqtt.record import RETAINED_SOURCE, Unfinished
from mqops.gateway.mqtt.retained import read_retained, retained_message
from mqops.gateway.nats.codec import Message
from mqops.support.errors import MqopsError

_FETCHED_TOGETHER = 16
_RETAINED = Source(RETAINED_SOURCE)


class Replay:
    def __init__(self, table: Table) -> None:
        self._table = table
        self._context = table.context
        self._outbox = table.outbox
        self._retained_due: dict[str, None] = {}
        self._task: asyncio.Task[object] | None = None

    def resend_unfinished(self) -> None:
        if self._outbox.unresent:
            self._start()

    def send_retained(self, names: list[str]) -> None:
        self._retained_due.update(dict.fromkeys(names))
        if names and self._task is None:
            self._start()

    def close(self) -> None:
        if self._task is not None:
            self._task.cancel()

    def _start(self) -> None:
        self._outbox.hold()
        self._task = self._context.wire.turn.spawn(self._work())

    async def _work(self) -> None:
        try:
            await self._resend()
            while self._retained_due:
                name = next(iter(self._retained_due))
                del self._retained_due[name]
                if name in self._table.subscriptions:
                    await self._send_retained(self._table.subscriptions[name])
        except MqopsError as error:
            self._context.refuse(codes.SERVER_BUSY, str(error))
        self._task = None
        self._outbox.release()

    async def _resend(self) -> None:
        outbox = self._outbox
        out = self._context.store.record.out
        due = [(packet_id, out[packet_id]) for packet_id in out if packet_id in outbox.unresent]
        for start in range(0, len(due), _FETCHED_TOGETHER):
            chunk = due[start : start + _FETCHED_TOGETHER]
            fetched = await asyncio.gather(*(self._fetch(entry) for _, entry in chunk))
            for (packet_id, entry), message in zip(chunk, fetched, strict=True):
                if not entry.released:
                    await outbox.wait_for_room()
                outbox.resend(packet_id, self._redelivery(entry, message))

    async def _fetch(self, entry: Unfinished) -> Message | None:
        if entry.released:
            return None
        if entry.source == RETAINED_SOURCE:
            bucket = self._context.identity.tenant.retained
            return retained_message(await bucket.get_revision(entry.sequence))
        stream = self._context.routes.streams.get(entry.source)
        if stream is None or not entry.sequence:
            return None
        stored = await stream.jetstream.find(stream.name, {"seq": entry.sequence})
        return stored.message() if stored else None

    def _redelivery(self, entry: Unfinished, message: Message | None) -> Delivery | Drop:
        if not entry.sequence:
            return Drop.STREAM_REPLACED
        if message is None:
            return Drop.EVICTED
        topic = topic_field(message.subject)
        if not topic or not self._context.identity.may_receive(message.subject):
            return Drop.DENIED
        content = content_of(message.headers, "")
        delivery = self._table.merged(self._table.matching(message.subject), message, content)
        # What has begun is finished, even if its subscription has gone.
        delivery = delivery or Delivery(topic, message.payload, content)
        delivery.retain = delivery.retain or entry.source == RETAINED_SOURCE
        return delivery

    async def _send_retained(self, subscription: Subscription) -> None:
        identity = self._context.identity
        reading = read_retained(identity.tenant, subscription.topic_filter)
        async with contextlib.aclosing(reading):
            async for message, revision in reading:
                if subscription.matches(message.subject) and identity.may_receive(message.subject):
                    await self._outbox.wait_for_room()
                    if not subscription.active:
                        return
                    delivery = subscription.delivery(message, content_of(message.headers, ""))
                    delivery.retain, delivery.sequence = True, revision
                    self._outbox.send_stored(_RETAINED, delivery)

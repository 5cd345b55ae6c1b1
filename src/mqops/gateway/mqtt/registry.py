"""The sessions of one account: who holds each, and how it passes to a new connection."""

import asyncio
import contextlib
import logging
import time
from typing import Protocol

import msgspec

from mqops.gateway.counters import Counters
from mqops.gateway.mqtt.groups import Groups
from mqops.gateway.mqtt.record import FORMAT, Record, Will, decode, encode_record
from mqops.gateway.mqtt.undertaker import Undertaker
from mqops.gateway.nats.codec import Message
from mqops.gateway.nats.jetstream import is_transient
from mqops.gateway.tenant import Tenant
from mqops.support.errors import ConflictError, MqopsError, NetworkError

log = logging.getLogger("mqops.gateway.mqtt")

HANDOVER_TIMEOUT = 2.0
_RETRY_PAUSE = 0.2


class Holder(Protocol):
    """A connection of this gateway that holds a session, or is claiming it."""

    async def give_way(self) -> None:
        """Close the client, and return when the session's last write is done."""

    def doubt(self) -> None: ...


class Claim(msgspec.Struct):
    record: Record
    revision: int
    resumed: bool
    crashed: bool


class Registry:
    def __init__(self, tenant: Tenant, counters: Counters) -> None:
        self.groups = Groups(tenant, counters)
        self.undertaker = Undertaker(tenant, self.groups, counters)
        self.holders: dict[str, Holder] = {}
        self._tenant = tenant
        tenant.link.subscribe(f"$MQGW.kick.{tenant.instance}", self._on_kicks)
        tenant.doubters.append(self._doubt)

    async def claim(
        self, key: str, holder: Holder, client_id: str, clean: bool, expiry: int, will: Will | None
    ) -> Claim:
        """Make this gateway the session's owner. Call `vacate` later, even if this fails."""
        previous = self.holders.get(key)
        self.holders[key] = holder
        if previous is not None:
            await _wait_for_handover(previous)
        kicked = 0
        while True:
            entry = await self._tenant.sessions.get(key)
            old = decode(entry, Record)
            if old is not None and old.closed_at is None and old.epoch != kicked:
                kicked = old.epoch
                await self._kick(old.owner, key)
                continue
            with contextlib.suppress(ConflictError):
                revision = entry.revision
                if old is not None:
                    old.upgrade(entry.written)
                    old, revision = await self.undertaker.hand_over(key, old, revision, clean)
                # Never an epoch that this client id has had before, even with its record removed.
                epoch = max(time.time_ns() // 1000, old.epoch + 1 if old else 0)
                record = old or Record(FORMAT, client_id, "", epoch, epoch)
                crashed, record.crashed = record.crashed, False
                record.owner, record.epoch, record.closed_at = self._tenant.instance, epoch, None
                record.expiry, record.will = expiry, will
                try:
                    value = encode_record(record)
                    revision = await self._tenant.sessions.swap(key, value, revision)
                except MqopsError as error:
                    if is_transient(error):
                        record.crashed = crashed
                        self._tenant.link.turn.spawn(self._withdraw(key, record, revision))
                    raise
                return Claim(record, revision, old is not None, crashed)

    def vacate(self, key: str, holder: Holder) -> None:
        if self.holders.get(key) is holder:
            del self.holders[key]

    async def _withdraw(self, key: str, claimed: Record, revision: int) -> None:
        """A claim that got no answer may have landed, and the session would then never expire."""
        bucket = self._tenant.sessions
        claimed.will = None  # its connection was never accepted
        while True:
            try:
                entry = await bucket.get(key)
                found = decode(entry, Record)
                if entry.revision == revision:  # a write that changes nothing shuts the claim out
                    await bucket.swap(key, entry.value, revision)
                elif found and (found.owner, found.epoch) == (claimed.owner, claimed.epoch):
                    claimed.closed_at = time.time()
                    await bucket.swap(key, encode_record(claimed), entry.revision)
                break
            except MqopsError as error:
                if not (is_transient(error) or isinstance(error, ConflictError)):
                    log.warning("cannot close a session", extra={"key": key, "error": str(error)})
                    return
            await asyncio.sleep(_RETRY_PAUSE)
        await self.undertaker.attend(key)

    async def _kick(self, owner: str, key: str) -> None:
        """Without an answer we go ahead: the old owner will fail its next commit."""
        if owner != self._tenant.instance:
            with contextlib.suppress(NetworkError):
                subject = f"$MQGW.kick.{owner}"
                await self._tenant.link.request(subject, key.encode(), timeout=HANDOVER_TIMEOUT)

    def _on_kicks(self, messages: list[Message]) -> None:
        for message in messages:
            self._tenant.link.turn.spawn(self._answer_kick(message))

    async def _answer_kick(self, message: Message) -> None:
        holder = self.holders.get(message.payload.decode(errors="replace"))
        if holder is not None:
            await _wait_for_handover(holder)
        if message.reply:
            self._tenant.link.publish(message.reply, "", b"", b"")

    def _doubt(self) -> None:
        for holder in list(self.holders.values()):
            holder.doubt()


async def _wait_for_handover(holder: Holder) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(HANDOVER_TIMEOUT):
            await holder.give_way()

"""The sessions of one account: who holds each, and how it passes to a new connection."""

import asyncio
import contextlib
import logging
import time
from typing import Protocol

import msgspec

from mqops.gateway.common.counters import Counters
from mqops.gateway.common.stalls import Pulse
from mqops.gateway.config import MqttLimits
from mqops.gateway.core.tenant import Tenant
from mqops.gateway.mqtt.session.admission import Applicant, check_claim, check_rival, reserve_quota
from mqops.gateway.mqtt.session.groups import Groups
from mqops.gateway.mqtt.session.pending_retains import Retaining
from mqops.gateway.mqtt.session.reaper import Undertaker
from mqops.gateway.mqtt.session.record import FORMAT, Record, decode, session_key
from mqops.gateway.mqtt.session.usage import Usage
from mqops.gateway.mqtt.session.wills import Wills
from mqops.gateway.net.nats.bucket import Entry
from mqops.gateway.net.nats.codec import Message, decode_headers, encode_headers
from mqops.gateway.net.nats.jetstream import is_transient
from mqops.support.errors import ConflictError, MqopsError, NetworkError

log = logging.getLogger("mqops.gateway.mqtt")

HANDOVER_TIMEOUT = 2.0
_RETRY_PAUSE = 0.2
_EPOCH = "Mqgw-Epoch"  # of the connection that a kick is meant for
_FREED = "Mqgw-Freed"  # on an operator's kick


class Holder(Protocol):
    """A connection of this gateway that holds a session, or is claiming it."""

    async def give_way(self, freed: bool) -> None:
        """Close the client, and return when the session's last write is done."""

    def doubt(self) -> None: ...

    def refuse(self, code: int, reason: str) -> None: ...


class _Hold(msgspec.Struct, gc=False):
    holder: Holder
    user: str
    arrived: float
    epoch: int = 0
    revision: int = 0  # of its claim, once that is written


class Claim(msgspec.Struct):
    """A session's record as a connection has just claimed it.

    `crashed` says that its last owner never wrote its final state.
    """

    record: Record
    revision: int
    resumed: bool
    crashed: bool


class Registry:
    """Gives each session of one account to one connection, across all gateways."""

    def __init__(
        self, tenant: Tenant, limits: MqttLimits, counters: Counters, pulse: Pulse
    ) -> None:
        self.usage = Usage(tenant, limits)
        self.retaining = Retaining(tenant)
        self.groups = Groups(tenant, counters)
        wills = Wills(tenant, self.retaining, self.lapses)
        self.undertaker = Undertaker(tenant, self.groups, self.usage, wills, counters)
        self.pulse = pulse
        self._holds: dict[str, _Hold] = {}
        self._tenant = tenant
        self._doubts = 0
        tenant.link.subscribe(f"$MQGW.kick.{tenant.instance}", self._on_kicks)
        tenant.link.watchers.append(self._count_doubt)
        tenant.doubters.append(self._doubt)

    def lapses(self) -> int:
        """A count that grows whenever a session may have been taken without this gateway's knowing."""
        return self._doubts + self.pulse.stalls()

    async def claim(self, key: str, holder: Holder, applicant: Applicant) -> Claim:
        """Make this gateway the session's owner. Call `vacate` later, even if this fails.

        Raises `RefusalError` if the applicant may not have it, which then costs its holder nothing.
        """
        await self._tenant.leases.ensure()
        entry, old = await self._read(key)
        if old is not None and old.user not in (None, applicant.user) and not old.expiry:
            await asyncio.sleep(_RETRY_PAUSE)  # its client may just have left
            entry, old = await self._read(key)
        check_claim(applicant, entry, old)
        checked = entry
        previous = self._holds.get(key)
        if previous is not None:
            is_claiming = not 0 < previous.revision <= entry.revision
            check_rival(applicant, previous.user if is_claiming else None, previous.arrived)
        reserve_quota(self.usage, applicant, entry, old)
        hold = self._holds[key] = _Hold(holder, applicant.user, applicant.arrival.time)
        try:
            if previous is not None:
                await _wait_for_handover(previous.holder)
                entry, old = await self._read(key)
            kicked = 0
            while True:
                if old is not None and entry is not checked:
                    check_claim(applicant, entry, old)
                if old is not None and old.closed_at is None and old.epoch != kicked:
                    kicked = old.epoch
                    await self._kick(key, old)
                else:
                    with contextlib.suppress(ConflictError):
                        return await self._take(entry, old, applicant, hold)
                entry, old = await self._read(key)
        except BaseException:
            self.usage.note_entry(entry)
            raise

    def vacate(self, key: str, holder: Holder) -> None:
        if key in self._holds and self._holds[key].holder is holder:
            del self._holds[key]

    async def free(self, client_id: str) -> Record | None:
        """End a session, whoever has it. Returns the record as it was found, if there was one."""
        key = session_key(client_id)
        found: Record | None = None
        kicked = 0
        while True:
            entry, record = await self._read(key)
            found = found or decode(entry, Record)
            if record is None:
                return found
            if record.closed_at is None and record.epoch != kicked:
                kicked = record.epoch
                await self._kick(key, record, freed=True)
                continue
            with contextlib.suppress(ConflictError):
                _, revision = await self.undertaker.hand_over(key, record, entry.revision, True)
                await self.undertaker.write(key, None, revision)
                return found

    async def _read(self, key: str) -> tuple[Entry, Record | None]:
        entry = await self._tenant.sessions.get(key)
        return entry, decode(entry, Record)

    async def _take(
        self, entry: Entry, old: Record | None, applicant: Applicant, hold: _Hold
    ) -> Claim:
        key, revision = entry.key, entry.revision
        if old is not None:
            old.upgrade(entry.written)
            old, revision = await self.undertaker.hand_over(key, old, revision, applicant.clean)
        # Never an epoch that this client id has had before, even with its record removed.
        epoch = hold.epoch = max(time.time_ns() // 1000, old.epoch + 1 if old else 0)
        record = old or Record(FORMAT, applicant.client_id, "", epoch, epoch)
        crashed, record.crashed = record.crashed, False
        record.owner, record.epoch, record.closed_at = self._tenant.instance, epoch, None
        record.expiry, record.will = applicant.expiry, applicant.will
        record.user, record.arrived = applicant.user, applicant.arrival.time
        try:
            revision = hold.revision = await self.undertaker.write(key, record, revision)
        except MqopsError as error:
            if is_transient(error):
                record.crashed = crashed
                self._tenant.link.turn.spawn(self._withdraw(key, record, revision))
            raise
        return Claim(record, revision, old is not None, crashed)

    async def _withdraw(self, key: str, claimed: Record, revision: int) -> None:
        """Undo a claim that got no answer. It may have landed, and would then never expire."""
        claimed.will = None  # its connection was never accepted
        while True:
            try:
                entry, found = await self._read(key)
                if entry.revision == revision:  # a write that changes nothing shuts the claim out
                    await self._tenant.sessions.swap(key, entry.value, revision)
                elif found and (found.owner, found.epoch) == (claimed.owner, claimed.epoch):
                    claimed.closed_at = time.time()
                    await self.undertaker.write(key, claimed, entry.revision)
                break
            except MqopsError as error:
                if not (is_transient(error) or isinstance(error, ConflictError)):
                    log.warning("cannot close a session", extra={"key": key, "error": str(error)})
                    return
            await asyncio.sleep(_RETRY_PAUSE)
        await self.undertaker.attend(key)

    async def _kick(self, key: str, record: Record, freed: bool = False) -> None:
        """Ask the session's gateway to close its client. If it is silent, its next commit fails."""
        if record.owner != self._tenant.instance:
            with contextlib.suppress(NetworkError):
                headers = encode_headers([(_EPOCH, str(record.epoch)), *[(_FREED, "1")] * freed])
                subject = f"$MQGW.kick.{record.owner}"
                await self._tenant.link.request(subject, key.encode(), headers, HANDOVER_TIMEOUT)

    def _on_kicks(self, messages: list[Message]) -> None:
        for message in messages:
            self._tenant.link.turn.spawn(self._answer_kick(message))

    async def _answer_kick(self, message: Message) -> None:
        """Close the connection that a kick names. One that comes late must not hit a newer one."""
        hold = self._holds.get(message.payload.decode(errors="replace"))
        headers = dict(decode_headers(message.headers))
        if hold is not None and headers.get(_EPOCH) in (None, str(hold.epoch)):
            await _wait_for_handover(hold.holder, _FREED in headers)
        if message.reply:
            self._tenant.link.publish(message.reply, "", b"", b"")

    def _count_doubt(self, _: object) -> None:
        self._doubts += 1

    def _doubt(self) -> None:
        self._doubts += 1
        for hold in list(self._holds.values()):
            hold.holder.doubt()


async def _wait_for_handover(holder: Holder, freed: bool = False) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(HANDOVER_TIMEOUT):
            await holder.give_way(freed)

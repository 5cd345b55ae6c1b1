"""The messages that have been published and are about to be retained, on any gateway.

A message is retained only once it has been accepted. A subscription that begins between those two
steps would get it neither way, so it waits for them before it reads the retained messages.
"""

import asyncio
import contextlib

from mqops.gateway.core.tenant import Tenant
from mqops.gateway.net.nats.jetstream import with_retries
from mqops.gateway.net.nats.link import NoRespondersError
from mqops.gateway.net.nats.shared_request import SharedRequest
from mqops.support.errors import MqopsError
from mqops.support.nats_protocol import NatsMessage

_LONGEST_WAIT = 2.0
_PEER_TIMEOUT = _LONGEST_WAIT + 1.0


class PendingRetains:
    """Tracks this gateway's pending retained writes, and waits for those of all gateways."""

    def __init__(self, tenant: Tenant) -> None:
        self._tenant = tenant
        self._link = tenant.link
        self._tickets = 0
        self._open: set[int] = set()
        self._waiters: list[tuple[set[int], asyncio.Event]] = []
        self._silent: set[str] = set()  # peers that are asked, but not waited for
        self._queries: SharedRequest[None] = SharedRequest(self._ask_everyone)
        self._revision: asyncio.Task[int | MqopsError] | None = None
        self._link.subscribe(f"$MQGW.retaining.{tenant.instance}", self._on_questions)

    def begin(self) -> int:
        """Note a message to be retained, before it is published. Returns a ticket for `end`."""
        self._tickets += 1
        self._open.add(self._tickets)
        return self._tickets

    def end(self, ticket: int) -> None:
        self._open.discard(ticket)
        for awaited, finished in self._waiters:
            awaited.discard(ticket)
            if not awaited:
                finished.set()

    async def wait(self) -> None:
        """Wait until all that had begun before this call has ended, or has taken too long."""
        await self._queries.get()

    def last_revision(self) -> "asyncio.Task[int | MqopsError]":
        """The retained bucket's revision now or a moment ago. Shield it: callers share the task."""
        if self._revision is None or self._revision.done():
            self._revision = self._link.scheduler.spawn(self._ask_revision())
        return self._revision

    async def _ask_revision(self) -> int | MqopsError:
        bucket = self._tenant.retained
        try:
            return await with_retries(lambda: bucket.jetstream.last_sequence(bucket.stream))
        except MqopsError as error:
            return error

    async def _ask_everyone(self) -> None:
        peers = self._tenant.leases.live - {self._tenant.instance}
        self._silent &= peers
        questions = {peer: self._link.scheduler.spawn(self._ask(peer)) for peer in peers}
        awaited = [questions[peer] for peer in peers - self._silent]
        await self._wait_here()
        if awaited:
            await asyncio.wait(awaited)

    async def _ask(self, peer: str) -> None:
        try:
            await self._link.request(f"$MQGW.retaining.{peer}", b"", timeout=_PEER_TIMEOUT)
        except NoRespondersError:
            pass  # it is gone, or serves no MQTT
        except MqopsError:
            self._silent.add(peer)
        else:
            self._silent.discard(peer)

    async def _wait_here(self) -> None:
        if self._open:
            waiter = (set(self._open), asyncio.Event())
            self._waiters.append(waiter)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_LONGEST_WAIT):
                    await waiter[1].wait()
            self._waiters.remove(waiter)

    def _on_questions(self, questions: list[NatsMessage]) -> None:
        self._link.scheduler.spawn(self._answer(questions))

    async def _answer(self, questions: list[NatsMessage]) -> None:
        await self._wait_here()
        for question in questions:
            if question.reply:
                self._link.publish(question.reply, "", b"", b"")

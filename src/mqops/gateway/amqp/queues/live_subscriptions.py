"""The core NATS subscriptions by which a queue of one connection hears unbound subjects."""

from collections.abc import Callable
from functools import partial

from mqops.gateway.amqp.codec.errors import AmqpError, Fault
from mqops.gateway.core.identity import ClientSubscription, Identity, confirm_subscriptions
from mqops.support import subjects
from mqops.support.nats_protocol import NatsMessage


class LiveSubscriptions:
    """One queue's subscriptions, on its client's own connection so that NATS judges the rights."""

    def __init__(self, identity: Identity, on_message: Callable[[NatsMessage], None]) -> None:
        self._identity = identity
        self._routes = identity.tenant.amqp_routes
        self._on_message = on_message
        self._open: dict[str, ClientSubscription] = {}

    async def add(self, patterns: list[str]) -> None:
        for pattern in patterns:
            if pattern in self._open or self._routes.wholly_bound(pattern):
                continue
            if self._identity.permissions.may_subscribe(pattern):
                listening = self._identity.listen(pattern, partial(self._receive, pattern))
                self._open[pattern] = listening
                await self._identity.link.barrier()
                if not listening.refused:
                    continue
                self.keep(set(self._open) - {pattern})
            raise AmqpError(Fault.ACCESS_REFUSED, f"no right to subscribe to '{pattern}'")

    async def add_inbox(self, inbox: str) -> None:
        listening = self._identity.listen_to_inbox(inbox, partial(self._receive, inbox))
        self._open[inbox] = listening
        try:
            await confirm_subscriptions([listening])
            if listening.refused:
                text = "neither this user nor the gateway's may subscribe to '_INBOX.>'"
                raise AmqpError(Fault.ACCESS_REFUSED, text)
        except BaseException:
            self.keep(set())
            raise

    def keep(self, patterns: set[str]) -> None:
        for pattern in set(self._open) - patterns:
            self._identity.unlisten(self._open.pop(pattern))

    def _receive(self, pattern: str, messages: list[NatsMessage]) -> None:
        for message in messages:
            # A stream brings its own copy, and of several subscriptions only the oldest counts.
            if self._routes.stream_of(message.subject) is None and (
                len(self._open) == 1 or self._first_to_hear(message.subject) == pattern
            ):
                self._on_message(message)

    def _first_to_hear(self, subject: str) -> str | None:
        return next((each for each in self._open if subjects.covers(each, subject)), None)

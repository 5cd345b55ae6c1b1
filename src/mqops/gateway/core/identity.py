"""Who a client is: a NATS connection opened with the client's own credentials.

Clients that present the same credentials share the connection, and one NATS subscription per
subject. NATS names no client in a refusal, so test `permissions` before using the link.
"""

from collections.abc import Callable
from enum import Enum
from typing import Protocol

from mqops.gateway.common.memo import remember
from mqops.gateway.common.private_subjects import is_private, touches_private
from mqops.gateway.core.permissions import Permissions, User
from mqops.gateway.core.tenant import Tenant
from mqops.gateway.net.nats.link import Handler, Link, Subscription
from mqops.support.nats_protocol import Message


class Eviction(Enum):
    REVOKED = "the user's login or rights changed"
    OUTAGE = "NATS has been unreachable for too long"


class Member(Protocol):
    def evict(self, reason: Eviction) -> None:
        """Close this client now, and `leave` in due course."""


class Listening:
    """One client's interest in a subject. `refused` is known after `confirm`."""

    __slots__ = ("feed", "handler")

    def __init__(self, feed: "_Feed", handler: Handler) -> None:
        self.feed = feed
        self.handler = handler
        feed.listeners[self] = None

    @property
    def refused(self) -> bool:
        return bool(self.feed.subscription.refusal)

    @property
    def denied(self) -> bool:
        """Refused for want of a right, and not by a limit that may pass."""
        return "Permissions Violation" in self.feed.subscription.refusal


async def confirm(listenings: list[Listening]) -> None:
    """Wait until NATS has judged them."""
    for link in {listening.feed.link for listening in listenings}:
        await link.barrier()


class _Feed:
    def __init__(self, link: Link, subject: str, queue: str, own_inbox: bool) -> None:
        self.link = link
        self._screened = not own_inbox and touches_private(subject)
        self.listeners: dict[Listening, None] = {}
        self.subscription: Subscription = link.subscribe(subject, self._fan_out, queue)

    def _fan_out(self, messages: list[Message]) -> None:
        # A wildcard also hears status messages, and other consumers' deliveries under their
        # original subjects.
        published = [
            message
            for message in messages
            if not (message.reply and message.reply.startswith("$JS.ACK."))
            and not (message.headers and message.status())
        ]
        if self._screened:
            published = [message for message in published if not is_private(message.subject)]
        if published:
            for listening in list(self.listeners):
                listening.handler(published)


class Identity:
    """`owner_name` is what a stored session calls its user."""

    def __init__(self, link: Link, user: User, tenant: Tenant, on_empty: Callable[[], None]):
        self.owner_name = user.user
        self.link = link
        self.user = user
        self.permissions = user.rights
        self.new_permissions: Permissions | None = None  # if they changed, and the login holds
        self.tenant = tenant
        self.members: set[Member] = set()
        self._on_empty = on_empty
        self._feeds: dict[str, _Feed] = {}
        self._receivable: dict[str, bool] = {}
        self._publishable: dict[str, bool] = {}

    def may_publish(self, subject: str) -> bool:
        """`permissions.may_publish`, remembered."""
        verdict = self._publishable.get(subject)
        if verdict is None:
            verdict = remember(self._publishable, subject, self.permissions.may_publish(subject))
        return verdict

    def may_receive(self, subject: str) -> bool:
        """The test for each stored message that is delivered, remembered."""
        verdict = self._receivable.get(subject)
        if verdict is None:
            verdict = remember(self._receivable, subject, self.permissions.may_subscribe(subject))
        return verdict

    def listen(self, subject: str, handler: Handler, queue: str = "") -> Listening:
        """Hand `handler` each run of core messages. All listeners get the same list: keep it as is.

        A member of a queue group has a subscription of its own, so that NATS shares fairly.
        Private subjects are left out.
        """
        feed = None if queue else self._feeds.get(subject)
        if feed is None or feed.subscription.refusal:
            feed = _Feed(self.link, subject, queue, False)
            if not queue:
                self._feeds[subject] = feed
        return Listening(feed, handler)

    def listen_to_inbox(self, subject: str, handler: Handler, queue: str = "") -> Listening:
        """`listen`, within an inbox that the gateway gave this client. It needs no right."""
        link = self.link if self.permissions.may_subscribe(subject, queue) else self.tenant.link
        return Listening(_Feed(link, subject, queue, True), handler)

    def unlisten(self, listening: Listening) -> None:
        feed = listening.feed
        feed.listeners.pop(listening, None)
        if not feed.listeners:
            feed.link.unsubscribe(feed.subscription)
            if self._feeds.get(feed.subscription.subject) is feed:
                del self._feeds[feed.subscription.subject]

    def leave(self, member: Member) -> None:
        """The last thing a client does, once its writer has drained."""
        self.members.discard(member)
        if not self.members:
            self._on_empty()

    def evict_all(self, reason: Eviction) -> None:
        for member in list(self.members):
            member.evict(reason)

"""Brings NATS's answers to clients' connections by way of the gateway's own.

Many users share one set of permissions, so any inbox that one of them may subscribe to is open to
them all, on NATS's own port. A client's connection therefore needs no inbox: it names a reply
subject under `$MQGW`, which only the gateway's user hears.
"""

import asyncio
import secrets
from typing import Final

from mqops.gateway.core.permissions import ACKS_TOKEN, USER_INFO, NatsUser, decode_user, whoami
from mqops.gateway.core.tenant import Tenant
from mqops.gateway.net.nats.link import NatsLink
from mqops.support.errors import AuthError, NetworkError
from mqops.support.nats_protocol import NatsMessage

# How long an answer may lag behind the one to the gateway's own, later question.
_ANSWER_WAIT: Final = 0.5


class NotServedError(AuthError):
    """The login is good, but its account or its rights are none that this gateway can serve."""


class ReplyRelay:
    """Receives login answers and acknowledgements for clients' connections, and passes them on."""

    def __init__(self, tenants: list[Tenant]) -> None:
        instance = tenants[0].instance
        self._tenants = tenants
        self._logins = f"$MQGW.login.{instance}."
        self._acks = f"$MQGW.{ACKS_TOKEN}.{instance}."
        self._questions: dict[str, asyncio.Future[bytes]] = {}
        self._links: dict[str, NatsLink] = {}  # by inbox
        for tenant in tenants:
            tenant.link.subscribe(self._logins + "*", self._on_users)
            tenant.link.subscribe(self._acks + ">", self._on_acks)

    async def whoami(self, link: NatsLink) -> NatsUser:
        """Ask NATS for the user of a client's connection. The caller bounds the time."""
        reply = self._logins + secrets.token_hex(8)
        answer = self._questions[reply] = link.scheduler.loop.create_future()
        try:
            if not await _ask(link, reply, answer):
                # NATS answers within the asker's account. If it has answered us in each that we
                # serve, and still not the client, then the client is in none of them.
                for tenant in self._tenants:
                    if tenant.user is not None:
                        await whoami(tenant.link)
                if not await _ask(link, reply, answer):
                    raise self._no_answer_error()
            return decode_user(answer.result())
        finally:
            del self._questions[reply]

    def attach(self, link: NatsLink, user: NatsUser) -> None:
        """Give the connection somewhere to get its streams' acknowledgements."""
        name = secrets.token_hex(8)
        if user.rights.may_receive_all(f"_INBOX.{name}.r.>"):
            link.use_inbox(f"_INBOX.{name}", f"_INBOX.{name}.r.>")
            return
        inbox = self._acks + name
        # NATS says that nobody heard a publish only to a publisher that subscribes to its reply
        # subject. The user's deny rule for `$MQGW.>` keeps all else from this subscription.
        wildcard = f"*.{inbox.partition('.')[2]}.r.>"
        link.use_inbox(inbox, wildcard if user.rights.may_subscribe(wildcard) else "")
        self._links[inbox] = link

    def detach(self, link: NatsLink) -> None:
        self._links.pop(link.inbox, None)

    def _no_answer_error(self) -> Exception:
        if any(tenant.user is None for tenant in self._tenants):
            return NetworkError("the user is in no account that this gateway has reached yet")
        return NotServedError("this gateway does not serve the user's account")

    def _on_users(self, messages: list[NatsMessage]) -> None:
        for message in messages:
            answer = self._questions.get(message.subject)
            if answer is not None and not answer.done():
                answer.set_result(message.payload)

    def _on_acks(self, messages: list[NatsMessage]) -> None:
        for message in messages:
            link = self._links.get(message.subject.partition(".r.")[0])
            if link is not None:
                link.on_replies([message])


async def _ask(link: NatsLink, reply: str, answer: "asyncio.Future[bytes]") -> bool:
    denials = link.denials
    link.publish(USER_INFO, reply, b"", b"")
    await link.barrier()
    if link.denied.get(USER_INFO, 0) > denials:
        raise NotServedError(
            f'the login is good, but a client\'s user must be allowed to publish to "{USER_INFO}"'
        )
    await asyncio.wait([answer], timeout=_ANSWER_WAIT)
    return answer.done()

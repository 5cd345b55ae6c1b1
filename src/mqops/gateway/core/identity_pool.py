"""Logs clients in to NATS, and shares, rechecks and closes their connections."""

import asyncio
import logging
from functools import partial

import msgspec

from mqops.gateway.common.scheduling import Scheduler
from mqops.gateway.config.model import Auth, Credentials, GatewayConfig, Listener
from mqops.gateway.core.identity import EvictableClient, Eviction, Identity
from mqops.gateway.core.permissions import NatsUser
from mqops.gateway.core.readiness.leaks import LEAKS_SUBJECT, leak_warning
from mqops.gateway.core.replies import NotServedError, ReplyRelay
from mqops.gateway.core.tenant import Tenant
from mqops.gateway.net.nats.dial import Dialer
from mqops.gateway.net.nats.link import NatsLink
from mqops.support.errors import AuthError, MqopsError, NetworkError, UnreachableError
from mqops.support.nats_protocol import NatsMessage

log = logging.getLogger("mqops.gateway")
LINGER = 2.0  # a shared connection outlives its last client, for the next one
MAX_LEAKS_NAMED = 20
MIN_CHECK_INTERVAL = 1.0  # however many denials there are, as each check is a login


def credentials_for(listener: Listener, user: str | None, password: bytes | None) -> Credentials:
    if listener.fixed is not None:
        return listener.fixed
    try:
        secret = (password or b"").decode()
    except UnicodeDecodeError as error:
        raise AuthError("the password is not UTF-8 text") from error
    if listener.auth.mode == "token":
        return Credentials(token=secret)
    if listener.auth.mode == "jwt":
        return Credentials(jwt=secret)
    return Credentials(user=user or "", password=secret)


def _leak_of(identity: Identity) -> str | None:
    return leak_warning(identity.user, identity.tenant.settings)


class IdentityPool:
    """Opens, shares, checks again and closes the connections of clients."""

    def __init__(self, scheduler: Scheduler, config: GatewayConfig, tenants: list[Tenant]) -> None:
        self.open: set[Identity] = set()
        self._scheduler = scheduler
        self._dialer = Dialer(config.nats, own=False)
        self._name = f"mq-gateway {config.id} client"
        self._tenants = tenants
        self._shared: dict[Credentials, asyncio.Future[Identity | MqopsError]] = {}
        self._replies = ReplyRelay(tenants)
        self._leaks_logged: set[str] = set()
        for tenant in tenants:
            tenant.link.subscribe(LEAKS_SUBJECT, partial(self._answer_leak_requests, tenant))

    async def login(
        self, listener: Listener, user: str | None, password: bytes | None, member: EvictableClient
    ) -> Identity:
        """Join or open the identity that a client's credentials name.

        Raises `AuthError` for a refusal, and another `MqopsError` if NATS could not say.
        """
        credentials, auth = credentials_for(listener, user, password), listener.auth
        opening = self._shared.get(credentials) if auth.share else None
        if opening is None:
            opening = self._scheduler.loop.create_future()
            if auth.share:
                self._shared[credentials] = opening
            self._scheduler.spawn(self._run_connection(credentials, auth, opening))
        identity = opening.result() if opening.done() else await asyncio.shield(opening)
        if isinstance(identity, MqopsError):
            raise identity.with_traceback(None)
        if not (identity in self.open and identity.link.up and identity.tenant.link.up):
            raise NetworkError("there is no connection to NATS")
        identity.members.add(member)
        return identity

    async def _connect(self, credentials: Credentials, auth: Auth) -> tuple[NatsLink, NatsUser]:
        link = NatsLink(self._scheduler, self._dialer, credentials, self._name, "")
        try:
            async with asyncio.timeout(auth.timeout):
                await link.connect()
                return link, await self._replies.whoami(link)
        except BaseException as error:
            link.close()
            if isinstance(error, TimeoutError):
                raise UnreachableError("NATS did not confirm the login in time") from error
            raise

    def _log_leak(self, identity: Identity) -> None:
        warning = _leak_of(identity)
        logged = self._leaks_logged
        if warning and warning not in logged and len(logged) < MAX_LEAKS_NAMED:
            logged.add(warning)
            log.warning(warning, extra={"account": identity.tenant.name})

    def _answer_leak_requests(self, tenant: Tenant, questions: list[NatsMessage]) -> None:
        """Tell `check`, which has no client's credentials, about the users that are connected."""
        found = {_leak_of(each) or "" for each in self.open if each.tenant is tenant} - {""}
        answer = msgspec.json.encode(sorted(found)[:MAX_LEAKS_NAMED])
        for question in questions:
            if question.reply.startswith("$MQGW."):
                tenant.link.publish(question.reply, "", b"", answer)

    def _tenant_of(self, user: NatsUser) -> Tenant:
        for tenant in self._tenants:
            if tenant.user is not None and tenant.user.account == user.account:
                if not tenant.serving:
                    raise UnreachableError(f'account "{tenant.name}" failed', cause=tenant.error)
                return tenant
        raise NotServedError(f'this gateway does not serve account "{user.account}"')

    async def _run_connection(
        self, credentials: Credentials, auth: Auth, opening: "asyncio.Future[Identity | MqopsError]"
    ) -> None:
        """Open one connection, supervise it, and close it."""
        link: NatsLink | None = None
        identity: Identity | None = None
        wake = asyncio.Event()
        try:
            link, user = await self._connect(credentials, auth)
            identity = Identity(link, user, self._tenant_of(user), wake.set)
            if user.user in (credentials.token, "[REDACTED]"):  # NATS has no name for a token
                identity.owner_name = ""
            self._replies.attach(link, user)
            self._log_leak(identity)
            self.open.add(identity)
            opening.set_result(identity)
            await self._supervise(identity, credentials, auth, wake)
            self._unshare(credentials, opening)
            identity.evict_all(Eviction.REVOKED)
        except MqopsError as error:
            opening.set_result(error)
        finally:
            self._unshare(credentials, opening)
            if identity is not None:
                self.open.discard(identity)
            if link is not None:
                self._replies.detach(link)
                link.close()

    def _unshare(self, credentials: Credentials, opening: object) -> None:
        if self._shared.get(credentials) is opening:
            del self._shared[credentials]

    async def _supervise(
        self, identity: Identity, credentials: Credentials, auth: Auth, wake: asyncio.Event
    ) -> None:
        """Returns when the connection has no more clients, or its login no longer holds."""
        clock = self._scheduler.loop.time
        check_at = clock() + auth.refresh
        checked_at = -MIN_CHECK_INTERVAL
        refused = False

        def check_now(_: object) -> None:
            nonlocal check_at
            check_at = 0.0
            wake.set()

        def on_denied() -> None:
            # We ask only for what the known rights allow, so these have probably changed.
            nonlocal check_at
            check_at = min(check_at, checked_at + MIN_CHECK_INTERVAL)
            wake.set()

        def on_refused(error: AuthError) -> None:
            nonlocal refused
            refused = True
            wake.set()

        identity.link.watchers.append(check_now)
        identity.link.on_refused = on_refused
        identity.link.on_denied = on_denied
        await asyncio.sleep(LINGER if auth.share else 0.1)  # the first client is about to join
        while identity.members and not refused:
            if clock() >= check_at:
                checked_at = clock()
                check_at = checked_at + auth.refresh
                if identity.link.up and not await self._login_holds(identity, credentials, auth):
                    log.info(Eviction.REVOKED.value, extra={"account": identity.tenant.name})
                    return
                continue
            wake.clear()
            timer = self._scheduler.loop.call_later(check_at - clock(), wake.set)
            await wake.wait()
            timer.cancel()
            if auth.share and not identity.members:
                await asyncio.sleep(LINGER)

    async def _login_holds(self, identity: Identity, credentials: Credentials, auth: Auth) -> bool:
        try:
            if auth.share:
                # An auth callout runs only at CONNECT, so only a new login can show a change.
                probe, user = await self._connect(credentials, auth)
                probe.close()
            else:
                async with asyncio.timeout(auth.timeout):
                    user = await self._replies.whoami(identity.link)
        except AuthError:
            return False
        except (MqopsError, TimeoutError):
            return True
        if user.account != identity.user.account:
            return False
        if user.rights != identity.permissions:
            identity.new_permissions = user.rights
        return user.rights == identity.permissions

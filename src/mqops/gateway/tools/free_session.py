"""Ends a session for an operator, from outside any gateway."""

import secrets
from dataclasses import dataclass

from mqops.gateway.common.counters import Counters
from mqops.gateway.common.scheduling import Scheduler
from mqops.gateway.common.stalls import StallDetector
from mqops.gateway.config.model import Account, GatewayConfig
from mqops.gateway.core.tenant import Tenant
from mqops.gateway.mqtt.session.registry import SessionRegistry
from mqops.gateway.net.nats.dial import Dialer
from mqops.support.errors import NotFoundError, UsageError


@dataclass(frozen=True)
class FreedSession:
    """The owner of a session that was ended, and what was given up with it."""

    user: str | None
    subscriptions: int
    undelivered: int


async def free_client_id(
    config: GatewayConfig, account: str | None, client_id: str
) -> FreedSession:
    if config.mqtt is None:
        raise UsageError(
            "the config file does not serve MQTT", suggestion="Give one with an `mqtt:` block."
        )
    try:
        client_id.encode()
    except UnicodeEncodeError:
        raise UsageError(
            "the client id is not UTF-8 text", suggestion="Copy it from the gateway's log."
        ) from None
    scheduler, counters = Scheduler(), Counters()
    tenant = Tenant(
        scheduler, Dialer(config.nats), config, _chosen(config, account), secrets.token_hex(8)
    )
    try:
        await tenant.connect()
        if account and tenant.name != account:
            raise _unknown_account(config, f'no account "{account}"')
        await tenant.inspect()
        registry = SessionRegistry(tenant, config.mqtt.limits, counters, StallDetector())
        registry.reaper.counting_time = None
        record = await registry.free(client_id)
        registry.usage.tell_peers()
        await tenant.link.barrier()
    finally:
        await scheduler.cancel_all()
        tenant.link.close()
    if record is None:
        raise NotFoundError(
            f'client id "{client_id}" has no session',
            suggestion="It is free already. If a client is refused, check the id and the account.",
        )
    return FreedSession(record.user, len(record.subs), counters.messages_dropped)


def _chosen(config: GatewayConfig, name: str | None) -> Account:
    """The account that `--account` names.

    An unknown name may be NATS's name for the account of the `nats` block, which only a login
    tells.
    """
    by_name = {account.name: account for account in config.accounts}
    if name is None:
        if len(config.accounts) > 1:
            raise _unknown_account(config, "the config file has several accounts")
        return config.accounts[0]
    account = by_name.get(name) or by_name.get("")
    if account is None:
        raise _unknown_account(config, f'no account "{name}"')
    return account


def _unknown_account(config: GatewayConfig, problem: str) -> UsageError:
    if len(config.accounts) == 1:
        return UsageError(problem, suggestion="Leave --account out: the config file has only one.")
    names = ", ".join(f'"{account.name}"' for account in config.accounts)
    return UsageError(
        problem, suggestion=f'Give --account one of {names}; "" is that of the `nats` block.'
    )

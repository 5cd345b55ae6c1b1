"""Ends a session for an operator, from outside any gateway."""

from dataclasses import dataclass
from secrets import token_hex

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
        fix = "Give one with an `mqtt:` block."
        raise UsageError("the config file does not serve MQTT", suggestion=fix)
    try:
        client_id.encode()
    except UnicodeEncodeError:
        fix = "Copy it from the gateway's log."
        raise UsageError("the client id is not UTF-8 text", suggestion=fix) from None
    scheduler, counters = Scheduler(), Counters()
    tenant = Tenant(scheduler, Dialer(config.nats), config, _chosen(config, account), token_hex(8))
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
        fix = "It is free already. If a client is refused, check the id and the account."
        raise NotFoundError(f'client id "{client_id}" has no session', suggestion=fix)
    return FreedSession(record.user, len(record.subs), counters.messages_dropped)


def _chosen(config: GatewayConfig, name: str | None) -> Account:
    """The account that `--account` names.

    An unknown name gives the first, that of the `nats` block: it may be NATS's name for that
    account, which only a login tells.
    """
    if name is None and len(config.accounts) > 1:
        raise _unknown_account(config, "the config file has several accounts")
    return next((each for each in config.accounts if each.name == name), config.accounts[0])


def _unknown_account(config: GatewayConfig, problem: str) -> UsageError:
    if len(config.accounts) == 1:
        return UsageError(problem, suggestion="Leave --account out: the config file has only one.")
    names = ", ".join(f'"{account.name}"' for account in config.accounts)
    fix = f'Give --account one of {names}; "" is that of the `nats` block.'
    return UsageError(problem, suggestion=fix)

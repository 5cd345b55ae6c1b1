"""The broker's two switches: spool pushes to disk, and answer pops with nothing."""

from mqops.brokers.queen.client import QueenClient, QueenReply, api_path
from mqops.support.errors import AuthError, BackendError, NotSupportedError, UsageError


def state(client: QueenClient, *, pop: bool) -> QueenReply:
    return client.get(_path(client, pop))


def is_on(client: QueenClient, *, pop: bool) -> bool:
    return _switch(state(client, pop=pop), pop)


def is_seen_on(client: QueenClient, *, pop: bool) -> bool:
    """As `is_on`, but False where we may not look: that takes an admin, and a proxy hides it."""
    try:
        return client.release.has_maintenance and is_on(client, pop=pop)
    except (AuthError, UsageError):
        return False


def switch(client: QueenClient, *, pop: bool, on: bool) -> None:
    reply = client.send("POST", _path(client, pop), {"enabled": on}, resend=True)
    if _switch(reply, pop) != on:
        raise BackendError(f"the broker left maintenance {'off' if on else 'on'}")


def refuse_while_spooling(client: QueenClient) -> None:
    """Refuses a write that needs its push stored, while the broker only spools pushes."""
    if is_seen_on(client, pop=False):
        raise BackendError(
            "the broker is in push maintenance, where it would only spool the copy",
            suggestion="Repeat this once maintenance is off.",
        )


def _path(client: QueenClient, pop: bool) -> str:
    if not client.release.has_maintenance:
        raise NotSupportedError(f"Queen {client.release.label} has no maintenance modes")
    return api_path("system", "maintenance", *(["pop"] if pop else []))


def _switch(reply: QueenReply, pop: bool) -> bool:
    key = "popMaintenanceMode" if pop else "maintenanceMode"
    return reply.parse(dict[str, object]).get(key) is True

"""Writes to the broker as a whole: maintenance, and refreshing its counters."""

from mqops.brokers.queen import maintenance
from mqops.brokers.queen.client import Client, route
from mqops.queenctl.changes import Change


def plan_maintenance(client: Client, *, pop: bool, on: bool) -> Change[None]:
    effect = "every pop come back empty" if pop else "every push wait on the broker's disk"
    return Change(
        "queenctl maintenance",
        f"{'pop-' if pop else ''}maintenance {'on' if on else 'off'}",
        lambda: maintenance.switch(client, pop=pop, on=on),
        impact={"scope": "pop" if pop else "push", "enabled": on},
        consent=f"this makes {effect}, on all queues" if on else None,
    )


def plan_stats_refresh(client: Client) -> Change[object]:
    path = route("stats", "refresh")
    return Change(
        "queenctl cg refresh-stats", "refresh the counters", lambda: client.send("POST", path, {})
    )

"""Reads of the broker itself: health, metrics, analytics and maintenance."""

import time
from dataclasses import replace
from datetime import datetime

from mqops.brokers.queen import maintenance
from mqops.brokers.queen.client import QueenClient, route
from mqops.brokers.queen.versions import HealthAnswer
from mqops.queenctl import values
from mqops.queenctl.output import CommandOutput
from mqops.support.times import format_duration, format_instant, now

ANALYTICS = {
    "overview": ("status", "analytics"),
    "queue-lag": ("analytics", "queue-lag"),
    "queue-ops": ("analytics", "queue-ops"),
    "queue-parked": ("analytics", "queue-parked-replicas"),
    "retention": ("analytics", "retention"),
    "system": ("analytics", "system-metrics"),
    "worker": ("analytics", "worker-metrics"),
    "postgres": ("analytics", "postgres-stats"),
}


def ping(client: QueenClient, timeout: float) -> tuple[HealthAnswer, CommandOutput]:
    started = time.perf_counter()
    reply = client.health(timeout)
    milliseconds = round((time.perf_counter() - started) * 1000, 1)
    health = reply.parse(HealthAnswer)
    row = {**reply.parse(dict[str, object]), "latency": f"{milliseconds}ms"}
    row["latencyMs"] = milliseconds
    return health, CommandOutput(row, [row], reply.body)


def metrics(client: QueenClient) -> CommandOutput:
    return CommandOutput.of(client.get("/metrics"))


def prometheus_metrics(client: QueenClient) -> str:
    return client.get("/metrics/prometheus").body.decode(errors="replace")


def analytics(
    client: QueenClient, view: str, since: datetime | None, until: datetime | None
) -> CommandOutput:
    values.require_in_order(since, until)
    bounds = {"from": since, "to": until}
    query = {key: format_instant(moment) for key, moment in bounds.items() if moment}
    report = CommandOutput.of(client.get(route(*ANALYTICS[view]), query))
    reach = 24 * 3600 if view == "overview" else 3600
    if view != "postgres" and until and not since and (now() - until).total_seconds() >= reach:
        late = f"without --from the broker starts {format_duration(reach)} ago, which is after --to"
        return replace(report, warnings=(late,))
    return report


def maintenance_state(client: QueenClient, *, pop: bool) -> CommandOutput:
    return CommandOutput.of(maintenance.state(client, pop=pop))

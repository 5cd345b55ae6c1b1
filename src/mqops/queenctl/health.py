"""Reads of the broker itself: its health and its analytics."""

import time
from dataclasses import replace
from datetime import datetime

from mqops.brokers.queen.client import QueenClient, api_path
from mqops.brokers.queen.versions import HealthAnswer
from mqops.queenctl import values
from mqops.queenctl.output import CommandOutput
from mqops.support.times import format_duration, format_instant, now

# View -> its route, and what it shows.
ANALYTICS = {
    "overview": ("status/analytics", "Messages pushed, hour by hour."),
    "queue-lag": ("analytics/queue-lag", "How long messages waited, by queue."),
    "queue-ops": ("analytics/queue-ops", "Pushes, pops and acks, by queue."),
    "queue-parked": (
        "analytics/queue-parked-replicas",
        "Pops that were waiting, by queue and broker.",
    ),
    "retention": ("analytics/retention", "What retention deleted."),
    "system": ("analytics/system-metrics", "CPU and memory of each broker."),
    "worker": ("analytics/worker-metrics", "Throughput of each worker."),
    "postgres": ("analytics/postgres-stats", "PostgreSQL's own statistics, as they are now."),
}


def ping(client: QueenClient, timeout: float) -> tuple[HealthAnswer, CommandOutput]:
    started = time.perf_counter()
    reply = client.health(timeout)
    milliseconds = round((time.perf_counter() - started) * 1000, 1)
    health = reply.parse(HealthAnswer)
    row = {**reply.parse(dict[str, object]), "latency": f"{milliseconds}ms"}
    row["latencyMs"] = milliseconds
    return health, CommandOutput(row, [row], reply.body)


def analytics(
    client: QueenClient, view: str, since: datetime | None, until: datetime | None
) -> CommandOutput:
    values.require_in_order(since, until)
    bounds = {"from": since, "to": until}
    query = {key: format_instant(moment) for key, moment in bounds.items() if moment}
    path, _ = ANALYTICS[view]
    report = CommandOutput.of(client.get(api_path(*path.split("/")), query))
    reach = 24 * 3600 if view == "overview" else 3600
    if view != "postgres" and until and not since and (now() - until).total_seconds() >= reach:
        late = f"without --from the broker starts {format_duration(reach)} ago, which is after --to"
        return replace(report, warnings=(late,))
    return report

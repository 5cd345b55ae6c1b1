"""Writes to the broker as a whole: maintenance, and refreshing its counters."""

from contextlib import suppress

from mqops.brokers.queen import maintenance
from mqops.brokers.queen.client import route
from mqops.engine.invocation import Invocation
from mqops.engine.plan import Plan, Request, Undo
from mqops.governance.risk import R1, R2, Action
from mqops.queenctl.planning import NO_UNDO, WriteResult, build_plan
from mqops.queenctl.server import server_of
from mqops.support.errors import MqopsError

MAINTENANCE = Action("queenctl maintenance", R2, event="mq.cluster")
REFRESH_STATS = Action("queenctl cg refresh-stats", R1, event="mq.cluster")


class SetMaintenance(Request, frozen=True, tag="queenctl maintenance"):
    """Switches push maintenance, or with `pop` pop maintenance."""

    pop: bool
    on: bool

    def subject(self) -> tuple[Action, str]:
        return MAINTENANCE, ""

    def plan(self, invocation: Invocation) -> Plan:
        server, pop, on = server_of(invocation), self.pop, self.on
        summary = f"{'pop-' if pop else ''}maintenance {'on' if on else 'off'}"
        effect = "every pop come back empty" if pop else "every push wait on the broker's disk"
        undo = NO_UNDO
        with suppress(MqopsError):  # a broker that cannot say may still take the switch
            if maintenance.is_on(server.client, pop=pop) != on:
                undo = Undo("exact", request=SetMaintenance(pop, not on))

        def apply() -> WriteResult:
            maintenance.switch(server.client, pop=pop, on=on)
            return WriteResult(summary)

        return build_plan(
            server,
            self,
            summary,
            apply,
            impact={"scope": "pop" if pop else "push", "enabled": on},
            confirmation=f"this makes {effect}, on all queues" if on else "",
            undo=undo,
        )


class RefreshStats(Request, frozen=True, tag="queenctl cg refresh-stats"):
    """Makes the broker count its messages again."""

    def subject(self) -> tuple[Action, str]:
        return REFRESH_STATS, ""

    def plan(self, invocation: Invocation) -> Plan:
        server = server_of(invocation)

        def apply() -> WriteResult:
            server.client.send("POST", route("stats", "refresh"), {})
            return WriteResult("refreshed")

        return build_plan(server, self, "refresh the counters", apply)

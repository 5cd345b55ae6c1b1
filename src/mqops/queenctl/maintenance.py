"""Writes to the broker as a whole: maintenance, and refreshing its counters."""

from contextlib import suppress

from mqops.brokers.queen import maintenance
from mqops.brokers.queen.client import api_path
from mqops.engine.invocation import Invocation
from mqops.engine.plan import Plan, Request, Undo
from mqops.governance.risk import R1, R2, Action
from mqops.queenctl.planning import PlanDraft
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
        draft = PlanDraft(server, self, summary)
        draft.impact = {"scope": "pop" if pop else "push", "enabled": on}
        draft.confirmation = f"this makes {effect}, on all queues" if on else ""
        with suppress(MqopsError):  # a broker that cannot say may still take the switch
            if maintenance.is_on(server.client, pop=pop) != on:
                draft.undo = Undo("exact", request=SetMaintenance(pop, not on))
        return draft.plan_call(lambda: maintenance.switch(server.client, pop=pop, on=on), summary)


class RefreshStats(Request, frozen=True, tag="queenctl cg refresh-stats"):
    def subject(self) -> tuple[Action, str]:
        return REFRESH_STATS, ""

    def plan(self, invocation: Invocation) -> Plan:
        server, path = server_of(invocation), api_path("stats", "refresh")
        draft = PlanDraft(server, self, "refresh the counters")
        return draft.plan_call(lambda: server.client.send("POST", path, {}), "refreshed")

"""Builds the engine's `Plan` for a write of queenctl."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import msgspec

from mqops.brokers.model import Preflight
from mqops.engine.plan import Applied, Plan, Request, Undo, WriteTarget
from mqops.governance.plans import Effect
from mqops.governance.risk import Action
from mqops.queenctl.output import CommandOutput, Row
from mqops.queenctl.server import QueenServer

NO_UNDO = Undo()


@dataclass(frozen=True)
class WriteResult:
    """What a write prints: `line`, or `report` if data was asked for or there is no line."""

    line: str = ""
    report: CommandOutput | None = None
    warnings: tuple[str, ...] = ()
    # Whether it left out some of what it was asked to do.
    incomplete: bool = False


@dataclass
class PlanDraft:
    """A plan in the making, whose `summary` completes "would ...".

    `impact` is the JSON of a dry run, and `details` says it in words; neither holds a payload.
    `state` is whatever else must not change between the approval and the write.
    """

    server: QueenServer
    request: Request
    summary: str
    queues: Sequence[str] = ()
    group: str | None = None
    impact: Row = field(default_factory=dict)
    details: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    confirmation: str = ""
    action: Action | None = None
    aggravated: bool = False
    loses_unread: bool = False
    counts_messages: bool = False
    state: object = None
    undo: Undo = NO_UNDO

    def plan(self, apply: Callable[[], WriteResult]) -> Plan:
        server, summary, queues, group = self.server, self.summary, self.queues, self.group
        impact, doubts = self.impact, list[str]()
        for queue in queues if self.counts_messages else ():
            doubts += server.unknown_features.why_inexact(queue, group)
        if doubts:
            impact = {key: _inexact(each) for key, each in impact.items()} | {"accuracy": "unknown"}
        lines = [*self.details, *filter(None, [self.confirmation])]
        state = msgspec.json.encode([impact, self.state], order="sorted")
        facts = {"queues": ", ".join(queues)} if queues else {}
        facts["state sha256"] = hashlib.sha256(state).hexdigest()
        action = self.action or self.request.subject()[0]

        diff = "; ".join([summary, *lines])

        def applied() -> Applied:
            result = apply()
            return Applied(summary, "", result, diff, result.warnings)

        return Plan(
            self.request,
            Effect(summary, ("DETAIL",), tuple((line,) for line in lines), facts),
            [WriteTarget.on(server, action, queues, [group or ""], aggravated=self.aggravated)],
            applied,
            Preflight(warnings=(*self.warnings, *doubts), loses_unread=self.loses_unread),
            self.undo,
            lambda: ("", impact),
            resource="/".join(filter(None, [group, ",".join(queues)])),
            diff=diff,
            confirmation=self.confirmation,
            how_to_check="Look at the broker's state before you repeat it.",
        )

    def plan_call(self, write: Callable[[], object], line: str = "") -> Plan:
        """The plan of a write that is one call, after which `line` is printed."""

        def apply() -> WriteResult:
            write()
            return WriteResult(line)

        return self.plan(apply)


def _inexact(value: object) -> object:
    if isinstance(value, list):
        return list(map(_inexact, value))
    if isinstance(value, dict):
        return {k: "unknown" if k == "accuracy" else _inexact(each) for k, each in value.items()}
    return value

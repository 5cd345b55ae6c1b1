"""Builds the engine's `Plan` for a write of queenctl."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass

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


def build_plan(
    server: QueenServer,
    request: Request,
    summary: str,
    apply: Callable[[], WriteResult],
    *,
    action: Action | None = None,
    queues: Sequence[str] = (),
    group: str | None = None,
    impact: Row | None = None,
    details: Sequence[str] = (),
    warnings: Sequence[str] = (),
    confirmation: str = "",
    aggravated: bool = False,
    loses_unread: bool = False,
    counts_messages: bool = False,
    state: object = None,
    undo: Undo = NO_UNDO,
) -> Plan:
    """The plan of a write, whose `summary` completes "would ...".

    `impact` is the JSON of a dry run, and `details` says it in words; neither holds a payload.
    `state` is whatever else must not change between the approval and the write.
    """
    impact = impact or {}
    doubts = [
        sentence
        for queue in (queues if counts_messages else ())
        for sentence in server.unknown_features.why_inexact(queue, group)
    ]
    if doubts:
        impact = {key: _inexact(value) for key, value in impact.items()} | {"accuracy": "unknown"}
    lines = [*details, *filter(None, [confirmation])]
    digest = hashlib.sha256(msgspec.json.encode([impact, state], order="sorted")).hexdigest()
    facts = {"queues": ", ".join(queues)} if queues else {}
    action = action or request.subject()[0]

    def applied() -> Applied:
        result = apply()
        return Applied(summary, "", result, "; ".join([summary, *lines]), result.warnings)

    return Plan(
        request,
        Effect(summary, ("DETAIL",), tuple((line,) for line in lines), facts | {"state": digest}),
        [WriteTarget.on(server, action, queues, [group or ""], aggravated=aggravated)],
        applied,
        Preflight(warnings=(*warnings, *doubts), loses_unread=loses_unread),
        undo,
        lambda: ("", impact),
        resource="/".join(filter(None, [group, ",".join(queues)])),
        confirmation=confirmation,
        how_to_check="Look at the broker's state before you repeat it.",
    )


def _inexact(value: object) -> object:
    if isinstance(value, list):
        return list(map(_inexact, value))
    if isinstance(value, dict):
        return {k: "unknown" if k == "accuracy" else _inexact(each) for k, each in value.items()}
    return value

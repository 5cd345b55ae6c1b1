"""The one risk table, and the pure function that classifies an action by it.

Help, `capabilities`, the skill and the documentation are all derived from `ACTIONS`.
"""

from enum import IntEnum
from typing import NamedTuple


class Tier(IntEnum):
    R0 = 0
    R1 = 1
    R2 = 2
    R3 = 3


R0, R1, R2, R3 = Tier

FALLBACK_FLAG = "allow-protected"
ALLOW_FLAGS = {
    "allow-offset-reset": "moving a group's position",
    "allow-topic-purge": "purging a topic or a DLQ",
    "allow-topic-delete": "deleting a topic",
    "allow-destructive-acl": "a broad grant, or any revoke",
    "allow-internal-produce": "writing to an internal topic, or a redrive",
    "allow-schema-delete": "deleting a schema",
    "allow-context-change": "changing a guarded context or its pins",
    "allow-context-delete": "deleting a guarded context",
    "allow-role-change": "changing the roles of a guarded context",
    "allow-audit-prune": "pruning the audit log",
    FALLBACK_FLAG: "an R3 operation that has no flag of its own",
}


class Action(NamedTuple):
    """`flag` is the allow flag where the action is R3 by itself or by being aggravated."""

    event: str
    tier: Tier = R0
    flag: str | None = None
    # The circumstance that is particular to this action, and the tier that it leads to.
    aggravation: tuple[str, Tier] | None = None
    # An R0 action that takes content out of a cluster rises as a write does.
    rises_from_r0: bool = False
    internal_is_r3: bool = False


def _produce() -> Action:
    return Action("mq.message", R1, "allow-internal-produce", internal_is_r3=True)


def _local(event: str, flag: str) -> Action:
    return Action(event, R0, flag, ("it touches a guarded context", R3))


_LOSES_DATA = ("the change can delete data", R3)

ACTIONS: dict[str, Action] = {
    "topic list": Action("mq.topic"),
    "topic describe": Action("mq.topic"),
    "topic config get": Action("mq.topic"),
    "topic config set": Action("mq.topic", R2, None, _LOSES_DATA),
    "topic config unset": Action("mq.topic", R2, None, _LOSES_DATA),
    "topic create": Action("mq.topic", R1),
    "topic alter": Action("mq.topic", R2),
    "topic purge": Action("mq.topic", R3, "allow-topic-purge"),
    "topic delete": Action("mq.topic", R3, "allow-topic-delete"),
    "group list": Action("mq.group"),
    "group describe": Action("mq.group"),
    "group lag": Action("mq.offset"),
    "group create": Action("mq.group", R2),
    "group delete": Action("mq.group", R2),
    "group reset-offset": Action("mq.offset", R3, "allow-offset-reset"),
    "message peek": Action("mq.message"),
    "message tail": Action("mq.message"),
    "message search": Action("mq.message"),
    "message reveal": Action("mq.message", R1),
    "message export": Action("mq.message", R1),
    "message produce": _produce(),
    "message import": _produce(),
    "message mirror": _produce(),
    "message mirror-source": Action(
        "mq.message", R0, None, ("the source forbids reveals", R1), rises_from_r0=True
    ),
    "dlq list": Action("mq.dlq"),
    "dlq peek": Action("mq.dlq"),
    "dlq redrive": Action("mq.dlq", R3, "allow-internal-produce"),
    "dlq purge": Action("mq.dlq", R3, "allow-topic-purge"),
    "acl list": Action("mq.acl"),
    "acl grant": Action(
        "mq.acl", R2, "allow-destructive-acl", ("the grant is broad or replaces a right", R3)
    ),
    "acl revoke": Action("mq.acl", R3, "allow-destructive-acl"),
    "schema list": Action("mq.schema"),
    "schema describe": Action("mq.schema"),
    "schema check": Action("mq.schema"),
    "schema register": Action("mq.schema", R1, None, ("the subject already exists", R2)),
    "schema delete": Action("mq.schema", R3, "allow-schema-delete"),
    "fleet status": Action("mq.fleet"),
    "fleet topics": Action("mq.fleet"),
    "ctx set": _local("ctx.set", "allow-context-change"),
    "ctx use": Action("ctx.use"),
    "ctx test": Action("ctx.test"),
    "ctx export": Action("ctx.export"),
    "ctx import": _local("ctx.import", "allow-context-change"),
    "ctx delete": _local("ctx.delete", "allow-context-delete"),
    "ctx migrate-credentials": _local("credential.migrate", "allow-context-change")._replace(
        tier=R1
    ),
    "ctx role set": _local("role.assign", "allow-role-change"),
    "ctx role unset": _local("role.revoke", "allow-role-change"),
    "tls forget": _local("tls.forget", "allow-context-change"),
    "audit prune": Action(
        "audit.prune", R1, "allow-audit-prune", ("a guarded context is configured", R3)
    ),
    "plan approve": Action("plan.approve"),
    "undo": Action("mq.undo", R3),
    "doctor": Action("mq.diagnostic"),
    # queenctl's own. Its other writes use the rows above.
    "queenctl dlq retry": Action("mq.dlq", R3),
    "queenctl maintenance": Action("mq.cluster", R2),
    "queenctl cg refresh-stats": Action("mq.cluster", R1),
}

# Whatever the table does not know fails closed.
_UNKNOWN = Action("mq.unknown", R3)


class Circumstances(NamedTuple):
    wildcard: bool = False
    protected_topic: bool = False
    internal_topic: bool = False
    protected_context: bool = False
    aggravated: bool = False
    loses_unread: bool = False


class Risk(NamedTuple):
    """`flag` is set at R3 only. `reasons` say why the tier is above the action's own."""

    tier: Tier
    flag: str | None = None
    reasons: tuple[str, ...] = ()
    # Whether it skips or destroys unread messages: whatever its tier, it is then signed as R3.
    loses_unread: bool = False


def action_named(name: str) -> Action:
    return ACTIONS.get(name, _UNKNOWN)


def has_wildcard(name: str) -> bool:
    return any(char in name for char in "*?[")


def looks_internal(topic: str) -> bool:
    name = topic.strip().lower()
    return name.startswith(("__", "_system")) or "consumer_offsets" in name


def classify(name: str, facts: Circumstances, context: str = "the context") -> Risk:
    """`context` names the protected one, for the reasons."""
    action = action_named(name)
    tier = action.tier
    reasons = []
    if facts.aggravated and action.aggravation:
        reasons.append(action.aggravation[0])
        tier = max(tier, action.aggravation[1])
    if facts.internal_topic and action.internal_is_r3:
        reasons.append("the topic is internal")
        tier = R3
    own_flag = action.flag if tier is R3 else None
    if tier > R0 or action.rises_from_r0:
        for applies, reason in (
            (facts.wildcard, "the name holds a wildcard character"),
            (facts.protected_topic, "the topic is protected"),
            (facts.internal_topic, "the topic is internal"),
            (facts.protected_context, f"{context} is protected"),
        ):
            if applies and tier < R3:
                reasons.append(reason)
                tier = Tier(tier + 1)
    flag = (own_flag or FALLBACK_FLAG) if tier is R3 else None
    return Risk(tier, flag, tuple(reasons), facts.loses_unread)


def flags_needed(risk: Risk) -> list[str]:
    return ["--yes", "--ticket", f"--{risk.flag}"][: risk.tier]


def describe_risk(name: str) -> str:
    """One line on an action's tier and what it needs, such as `R2: --yes --ticket`."""

    def needs(risk: Risk) -> str:
        return f"{risk.tier.name} ({' '.join(flags_needed(risk)) or 'no approval'})"

    if name == "undo":
        return "R2 or R3: that of the write that puts things back"
    action = action_named(name)
    line = needs(classify(name, Circumstances()))
    if action.aggravation:
        worse = classify(name, Circumstances(aggravated=True))
        line += f"; {needs(worse)} if {action.aggravation[0]}"
    if action.internal_is_r3:
        line += f"; {needs(classify(name, Circumstances(internal_topic=True)))} if internal"
    return line

"""`undo`: takes a write back, by running the request that was saved for that."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any

from msgspec import structs

from mqops.engine.plan import Applied, Invocation, Plan, Request, warns
from mqops.engine.verbs import Action, Flag, Terminal, Verb
from mqops.governance.audit.query import AuditFilter, query
from mqops.governance.undo import UndoRecord, UndoStore
from mqops.operations.catalog import restore_request
from mqops.support import times
from mqops.support.errors import ConflictError, PartialFailureError, UsageError
from mqops.support.text import plural

UNDO = Verb(
    "undo",
    tier_note="R2 or R3: that of the write that puts things back",
    example="--last --dry-run",
)

_NAMED = 3


@UNDO.change()
class UndoWrite(Request, frozen=True, tag="undo"):
    """Put back what the write with this audit id changed.

    With no `id`, that is the chosen context's newest write that can still be undone.
    """

    id: Annotated[str | None, Flag("ID", required=True)] = None

    def subject(self) -> tuple[Action, str]:
        return UNDO, self.id or "last"

    def plan(self, invocation: Invocation) -> Plan:
        store = UndoStore(invocation.paths.undo_records)
        record = _last(invocation, store) if self.id is None else store.get(self.id)
        invocation.check_tool(record.place, "undo", record.id)
        if record.undone:
            raise ConflictError(
                f"the write {record.id} has been undone already",
                suggestion="To take that back, undo the undo: its id is in 'mqgov audit query'.",
            )
        there = invocation.at(record.place.through(invocation.options.context))
        if there.cluster.fingerprint != record.cluster:
            raise ConflictError(
                f"the write {record.id} ran on {record.cluster}, but the context "
                f"{there.cluster.context.name!r} reaches {there.cluster.fingerprint}",
                suggestion="Name a context of the first with --context.",
            )
        plan = restore_request(record.request, f"the undo record {record.id}").plan(there)
        write = f"{record.id}, {times.format_instant(record.time)}"
        facts = {"undoes": f"{write}: {record.summary}"}
        which = f'this undoes {write}, whose preview said "{record.summary}"'
        rough = ("the saved state is approximate",) if record.quality != "exact" else ()
        passed = _later_writes(invocation, record, store, plan) if self.id is None else ()
        asked = [plan.confirmation] if plan.confirmation else []  # --yes would hide it

        def apply() -> Applied:
            done = plan.apply()
            store.mark_undone(record)
            return done

        return replace(
            plan,
            pinned=UndoWrite(record.id),
            effect=structs.replace(plan.effect, facts=plan.effect.facts | facts),
            apply=apply,
            preflight=warns(which, *rough, *passed, *asked) + plan.preflight,
            audit=structs.replace(plan.audit, undoes=record.id),
            resource=plan.pinned.subject()[1],
        )


def _later_writes(
    invocation: Invocation, record: UndoRecord, store: UndoStore, plan: Plan
) -> list[str]:
    """Names the later writes that this cannot undo, and refuses if it would overwrite one."""
    own = f"{plan.targets[0].action.name} {plan.resource or plan.pinned.subject()[1]}"
    later = []
    for event in query(invocation.paths.audit_log, AuditFilter(since=record.time), 0).events:
        is_here = event.get("clusters", [record.cluster])[0] == record.cluster
        if not (is_here and _changed_a_broker(event)):
            continue
        tool, kept = event.get("tool", "mqgov"), store.has(event["id"])
        if kept and (tool == invocation.tool or store.get(event["id"]).undone):
            continue
        why = f"is for {tool} to undo" if kept else "cannot be undone"
        write = f"{event['action']} {event['target'].get('resource', '')}"
        if write == own and not kept:
            raise ConflictError(
                f"a later {write} {why}, and this undo would overwrite it",
                suggestion=f"If you mean that: {invocation.command_line('undo', record.id)}",
            )
        fate = "this overwrites it" if write == own else "stays"
        later.append(f"a later write {why}, and {fate}: {write}")
    named = list(dict.fromkeys(later[-_NAMED:]))
    more = len(later) - len(named)
    return named + [f"{plural(more, 'more such write')}: see 'mqgov audit query'"] * bool(more)


def _last(invocation: Invocation, store: UndoStore) -> UndoRecord:
    """The newest write to undo here. Without a context, a place may lead to many clusters."""
    cluster = invocation.cluster
    place = cluster.place
    return store.last(
        lambda record: (
            record.place == place
            and (place.context is not None or record.cluster == cluster.fingerprint)
        )
    )


def _changed_a_broker(event: Mapping[str, Any]) -> bool:
    """Whether a record is of a write that landed. Older ones of queenctl name only `server`."""
    landed = (
        event.get("status") == "success"
        or event.get("error", {}).get("code") == PartialFailureError.code
    )
    return event.get("phase") == "outcome" and landed and bool({"clusters", "server"} & set(event))


@UNDO.command(writes=True)
def _command(
    terminal: Terminal,
    identifier: Annotated[str | None, Flag("[ID]", not_with="--backend")] = None,
    last: Annotated[bool, Flag("--last", "The context's newest write that is not undone.")] = False,
) -> None:
    """Put back what a reset, a group deletion, a config change or an ACL change altered."""
    if (identifier is not None) == last:
        raise UsageError("say which write to undo", suggestion="Give its id, or --last.")
    terminal.write(UndoWrite(identifier))

"""The one path of a write.

observe and plan -> classify -> authorize -> audit the intent -> apply and read back -> audit the
outcome. A preview is the same path, stopped after classifying.
"""

import contextlib
import shlex
from collections.abc import Callable
from dataclasses import replace

import msgspec
from msgspec import structs

from mqops.brokers.model import Advice
from mqops.contexts import clusters
from mqops.engine.approval import Consent, authorize, confirm, highest_risk, outstanding, required
from mqops.engine.audit import AuditRecorder, resource_type
from mqops.engine.environment import WriteWindow
from mqops.engine.failures import record_outcomes, reporting_partial_failure
from mqops.engine.invocation import Invocation
from mqops.engine.plan import Applied, ChangePlan, Outcome, Plan, Preview, Request
from mqops.governance import plans
from mqops.governance.plans import Place, PlanFile
from mqops.governance.undo import UndoRecord, UndoStore
from mqops.support import times
from mqops.support.errors import (
    BackendError,
    ConflictError,
    MqopsError,
    PartialFailureError,
)

_ROWS_AUDITED = 50


def preview(
    invocation: Invocation,
    request: Request,
    keep: Callable[[Plan, Preview], str] | None = None,
    saved: PlanFile | None = None,
) -> Outcome:
    """Shows what a request would do, and changes nothing. `keep` saves the plan, and says where."""
    audit = AuditRecorder(invocation, *request.subject())
    audit.fields.dry_run = True
    with audit.recording_failure():
        plan = _observe_saved(invocation, request, audit, saved)
        name = audit.context.name if audit.context else ""
        generic = ChangePlan(
            audit.action.name, resource_type(audit.action), audit.resource, name, True
        )
        kind, result = plan.dry_result() if plan.dry_result else ("ChangePlan", generic)
        needed, approvers = outstanding(invocation, plan.targets, saved)
        shown = structs.replace(
            _preview_of(plan, audit), required=tuple(needed), signed_by=tuple(approvers)
        )
        plan_file = keep(plan, shown) if keep else None
    audit.end()
    warnings = shown.blockers + shown.warnings
    return Outcome(kind, result, shown, warnings, plan_file=plan_file)


def execute(
    invocation: Invocation, request: Request, consent: Consent, saved: PlanFile | None = None
) -> Outcome:
    """Authorizes and makes a change. With `saved`, only if its effect is still that plan's."""
    audit = AuditRecorder(invocation, *request.subject())
    audit.fields.ticket = consent.approvals.ticket
    with audit.recording_failure():
        plan = _observe_saved(invocation, request, audit, saved)
        shown = _preview_of(plan, audit)
        grant = authorize(invocation, plan.targets, consent, saved)
        audit.fields.ticket, audit.fields.approvers = grant.ticket, grant.approvers
        _check_ready(invocation, plan)
        if grant.must_ask:
            confirm(consent, shown, "Go ahead?")
            plan = _after_asking(invocation, plan, audit, saved)
            authorize(
                invocation, plan.targets, Consent(replace(consent.approvals, yes=True)), saved
            )
            _check_ready(invocation, plan)
    done = _apply_audited(invocation, plan, audit, saved)
    warnings = dict.fromkeys([*shown.warnings, *done.warnings, *_backend_warnings(plan)])
    return Outcome(
        done.kind,
        done.result,
        shown,
        list(warnings),
        done.sentence,
        audit.id,
        _undo_command(invocation, audit.id) if plan.undo.request else None,
    )


def _observe_saved(
    invocation: Invocation, request: Request, audit: AuditRecorder, saved: PlanFile | None
) -> Plan:
    if saved is None:
        return _observe(invocation, request, audit)
    audit.fields.plan, audit.fields.plan_author = saved.plan.id, saved.plan.author
    audit.fields.reason = invocation.options.reason or saved.plan.reason
    plans.check_usable(saved, invocation.paths.used_plans)
    planned = saved.plan.effect.facts.get("cluster")
    if planned and saved.plan.place != Place():  # before its positions are read as this cluster's
        _check_unmoved([f"cluster: {planned}"], [f"cluster: {invocation.cluster.fingerprint}"])
    plan = _observe(invocation, request, audit)
    # The approver was shown these too, on the author's word.
    claimed = [f"action: {saved.plan.action}", f"undo: {saved.plan.undo}"]
    found = [f"action: {audit.action.name}", f"undo: {plan.undo.quality}"]
    if saved.signatures:
        claimed += [f"tier: {saved.plan.tier}", f"guarded by: {', '.join(saved.plan.guards)}"]
        found += [
            f"tier: {highest_risk(plan.targets).tier.name}",
            f"guarded by: {', '.join(plan.guards)}",
        ]
    _check_unmoved(saved.plan.effect.lines() + claimed, plan.effect.lines() + found)
    return plan


def _observe(invocation: Invocation, request: Request, audit: AuditRecorder) -> Plan:
    plan = _with_shared_rules(request.plan(invocation))
    audit.action, audit.resource = plan.targets[0].action, plan.resource or plan.pinned.subject()[1]
    audit.context, audit.diff = plan.targets[0].context, plan.effect.summary
    audit.fields.tier, audit.fields.undoes = plan.targets[0].risk.tier.name, plan.audit.undoes
    places = {
        name: target.cluster.fingerprint
        for name, target in zip(("cluster", "source cluster"), plan.targets, strict=False)
        if target.cluster
    }
    if places:
        audit.fields.clusters = list(places.values())
        audit.fields.changes = plan.effect.rows[:_ROWS_AUDITED]
    audit.fields.guards = plan.guards
    return replace(plan, effect=structs.replace(plan.effect, facts=places | plan.effect.facts))


def _with_shared_rules(plan: Plan) -> Plan:
    """Adds what holds for every verb: unknowns are named, and a loss of unread messages counts."""
    warnings = []
    for target in plan.targets:
        if cluster := target.cluster:
            warnings += cluster.unknown_features.version_warnings(cluster.identity.version)
            warnings += [
                line
                for each in target.topics
                for line in cluster.unknown_features.warnings(each.name)
            ]
    first, *others = plan.targets
    first = replace(first, facts=first.facts._replace(loses_unread=plan.advice.loses_unread))
    advice = plan.advice + Advice(warnings=tuple(warnings))
    return replace(plan, targets=[first, *others], advice=advice)


def _backend_warnings(plan: Plan) -> list[str]:
    return [
        warning
        for target in plan.targets
        if target.cluster
        for warning in target.cluster.take_warnings()
    ]


def _preview_of(plan: Plan, audit: AuditRecorder) -> Preview:
    risk = highest_risk(plan.targets)
    return Preview(
        audit.action.name,
        audit.resource,
        plan.effect.summary,
        plan.effect.columns,
        plan.effect.rows,
        risk.tier.name,
        risk.reasons,
        tuple(required(plan.targets)),
        plan.advice.blockers,
        tuple(dict.fromkeys([*plan.advice.warnings, *_backend_warnings(plan)])),
        plan.undo.quality,
        plan.undo.note,
        cluster.target if (cluster := plan.targets[0].cluster) else None,
    )


def _check_unmoved(before: list[str], now: list[str]) -> None:
    if before == now:
        return
    common = set(before) & set(now)
    gone = [line for line in before if line not in common]
    new = [line for line in now if line not in common]
    difference = [
        *(f"planned: {line}" for line in gone[:20]),
        *(f"now:     {line}" for line in new[:20]),
    ]
    raise ConflictError(
        "things have moved since this was planned, so nothing was done",
        suggestion="\n".join([*difference, "Preview it again, and approve that."]),
        details={"planned": gone, "now": new},
    )


def _after_asking(
    invocation: Invocation, plan: Plan, audit: AuditRecorder, saved: PlanFile | None
) -> Plan:
    """Plans again, since a person may take minutes to answer and approved only what they saw."""
    for cluster in filter(None, (target.cluster for target in plan.targets)):
        cluster.forget_policy()
    present = _observe_saved(invocation, plan.pinned, audit, saved)
    _check_unmoved(plan.effect.lines(), present.effect.lines())
    return present


def _check_ready(invocation: Invocation, plan: Plan) -> None:
    for cluster in filter(None, (target.cluster for target in plan.targets)):
        clusters.check_same_cluster(invocation.store, cluster.context, cluster.identity)
    if plan.advice.blockers:
        raise BackendError(
            "this cannot be done now, so nothing was changed",
            cause="; ".join(plan.advice.blockers),
            suggestion="Change the request or remove the obstacle, then check with --dry-run.",
        )


def _apply_audited(
    invocation: Invocation, plan: Plan, audit: AuditRecorder, saved: PlanFile | None
) -> Applied:
    audit.fields.update(plan.audit)
    recorders = [audit]
    for target in plan.targets[1:]:
        other = AuditRecorder(invocation, target.action, audit.resource)
        other.context, other.diff = target.context, audit.diff
        other.fields = structs.replace(audit.fields, tier=target.risk.tier.name, part_of=audit.id)
        recorders.append(other)
    with contextlib.ExitStack() as stack:
        for each in recorders:
            each.begin()
            stack.enter_context(each.recording_failure())
        if saved:  # only now, so that a log which takes no intent does not use up an approval
            plans.mark_used(saved.plan, invocation.paths.used_plans)
        done = _apply_undoably(invocation, plan, audit)
    for each in recorders:
        each.diff = done.diff or done.sentence
    record_outcomes(done.sentence, (each.end for each in recorders))
    return done


def _apply_undoably(invocation: Invocation, plan: Plan, audit: AuditRecorder) -> Applied:
    cluster, request = plan.targets[0].cluster, plan.undo.request
    if cluster is None or request is None:
        return _apply(invocation, plan)
    store = UndoStore(invocation.paths.undo_records)
    context = cluster.context
    store.save(
        UndoRecord(
            audit.id,
            times.now(),
            plan.effect.summary,
            cluster.place,
            cluster.fingerprint,
            msgspec.to_builtins(request),
            plan.undo.quality,
            plan.audit.undoes,
        )
    )
    try:
        return _apply(invocation, plan)
    except PartialFailureError as error:
        undo = f"To put {context.name} back as it was: {_undo_command(invocation, audit.id)}"
        error.suggestion = "\n".join(filter(None, [error.suggestion, undo]))
        raise
    except MqopsError:
        store.discard(audit.id)
        raise


def _apply(invocation: Invocation, plan: Plan) -> Applied:
    window = WriteWindow()
    next_step = "See where things stand by running it again with --dry-run."
    with (
        reporting_partial_failure(plan.effect.summary, next_step, lambda: window.changed),
        invocation.writes_allowed(window),
    ):
        return plan.apply()


def _undo_command(invocation: Invocation, identifier: str) -> str:
    config = ["--config", str(invocation.options.config)] if invocation.options.config else []
    return shlex.join(["mqgov", *config, "undo", identifier])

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
from mqops.engine.audit import Trail, resource_type
from mqops.engine.failures import applying, record_outcomes
from mqops.engine.invocation import Session, WriteWindow
from mqops.engine.plan import ChangePlan, Done, Outcome, Plan, Preview, Request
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
    session: Session,
    request: Request,
    keep: Callable[[Plan, Preview], str] | None = None,
    saved: PlanFile | None = None,
) -> Outcome:
    """Changes nothing. `keep` saves the plan, and returns where."""
    trail = Trail(session, *request.subject())
    trail.fields["dryRun"] = True
    with trail.recording_failure():
        plan = _observe_saved(session, request, trail, saved)
        name = trail.context.name if trail.context else ""
        generic = ChangePlan(trail.action, resource_type(trail.action), trail.resource, name, True)
        kind, result = plan.dry_result() if plan.dry_result else ("ChangePlan", generic)
        needed, approvers = outstanding(session, plan.sides, saved)
        shown = structs.replace(
            _preview_of(plan, trail), required=tuple(needed), signed_by=tuple(approvers)
        )
        plan_file = keep(plan, shown) if keep else None
    trail.end()
    warnings = shown.blockers + shown.warnings
    return Outcome(kind, result, shown, warnings, plan_file=plan_file)


def execute(
    session: Session, request: Request, consent: Consent, saved: PlanFile | None = None
) -> Outcome:
    """With `saved`, it runs only if the effect is still the one in that plan."""
    trail = Trail(session, *request.subject())
    trail.fields["ticket"] = consent.approvals.ticket
    with trail.recording_failure():
        plan = _observe_saved(session, request, trail, saved)
        shown = _preview_of(plan, trail)
        grant = authorize(session, plan.sides, consent, saved)
        trail.fields |= {"ticket": grant.ticket, "approvers": grant.approvers}
        _check_ready(session, plan)
        if grant.must_ask:
            confirm(consent, shown, "Go ahead?")
            plan = _after_asking(session, plan, trail, saved)
            authorize(session, plan.sides, Consent(replace(consent.approvals, yes=True)), saved)
            _check_ready(session, plan)
    done = _apply_audited(session, plan, trail, saved)
    warnings = dict.fromkeys([*shown.warnings, *done.warnings, *_backend_warnings(plan)])
    return Outcome(
        done.kind,
        done.result,
        shown,
        list(warnings),
        done.sentence,
        trail.id,
        _undo_command(session, trail.id) if plan.undo.request else None,
    )


def _observe_saved(
    session: Session, request: Request, trail: Trail, saved: PlanFile | None
) -> Plan:
    if saved is None:
        return _observe(session, request, trail)
    trail.fields |= {"plan": saved.plan.id, "planAuthor": saved.plan.author}
    trail.fields["reason"] = session.options.reason or saved.plan.reason
    plans.check_usable(saved, session.paths.used_plans)
    cluster = saved.plan.effect.facts.get("cluster")
    if cluster and saved.plan.place != Place():  # before its positions are read as this cluster's
        _check_unmoved([f"cluster: {cluster}"], [f"cluster: {session.site.fingerprint}"])
    plan = _observe(session, request, trail)
    # The approver was shown these too, on the author's word.
    claimed = [f"action: {saved.plan.action}", f"undo: {saved.plan.undo}"]
    found = [f"action: {trail.action}", f"undo: {plan.undo.quality}"]
    if saved.signatures:
        claimed += [f"tier: {saved.plan.tier}", f"guarded by: {', '.join(saved.plan.guards)}"]
        found += [
            f"tier: {highest_risk(plan.sides).tier.name}",
            f"guarded by: {', '.join(plan.guards)}",
        ]
    _check_unmoved(saved.plan.effect.lines() + claimed, plan.effect.lines() + found)
    return plan


def _observe(session: Session, request: Request, trail: Trail) -> Plan:
    plan = _with_shared_rules(request.plan(session))
    trail.action, trail.resource = plan.sides[0].action, plan.resource or plan.pinned.subject()[1]
    trail.context, trail.diff = plan.sides[0].context, plan.effect.summary
    trail.fields |= {"tier": plan.sides[0].risk.tier.name, "undoes": plan.undoes}
    places = {
        name: side.site.fingerprint
        for name, side in zip(("cluster", "source cluster"), plan.sides, strict=False)
        if side.site
    }
    if places:
        changes = [list(row) for row in plan.effect.rows[:_ROWS_AUDITED]]
        trail.fields |= {"clusters": list(places.values()), "changes": changes}
    trail.fields["guards"] = plan.guards
    return replace(plan, effect=structs.replace(plan.effect, facts=places | plan.effect.facts))


def _with_shared_rules(plan: Plan) -> Plan:
    """Adds what holds for every verb: unknowns are named, and a loss of unread messages counts."""
    warnings = []
    for side in plan.sides:
        if site := side.site:
            warnings += site.unknowns.version_warnings(site.cluster.version)
            warnings += [line for each in side.topics for line in site.unknowns.warnings(each.name)]
    first, *others = plan.sides
    first = replace(first, facts=first.facts._replace(loses_unread=plan.advice.loses_unread))
    advice = plan.advice + Advice(warnings=tuple(warnings))
    return replace(plan, sides=[first, *others], advice=advice)


def _backend_warnings(plan: Plan) -> list[str]:
    return [warning for side in plan.sides if side.site for warning in side.site.take_warnings()]


def _preview_of(plan: Plan, trail: Trail) -> Preview:
    risk = highest_risk(plan.sides)
    return Preview(
        trail.action,
        trail.resource,
        plan.effect.summary,
        plan.effect.columns,
        plan.effect.rows,
        risk.tier.name,
        risk.reasons,
        tuple(required(plan.sides)),
        plan.advice.blockers,
        tuple(dict.fromkeys([*plan.advice.warnings, *_backend_warnings(plan)])),
        plan.undo.quality,
        plan.undo.note,
        site.target if (site := plan.sides[0].site) else None,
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


def _after_asking(session: Session, plan: Plan, trail: Trail, saved: PlanFile | None) -> Plan:
    """A person may take minutes to answer, and what they approved is the effect that they saw."""
    for site in filter(None, (side.site for side in plan.sides)):
        site.forget_policy()
    present = _observe_saved(session, plan.pinned, trail, saved)
    _check_unmoved(plan.effect.lines(), present.effect.lines())
    return present


def _check_ready(session: Session, plan: Plan) -> None:
    for site in filter(None, (side.site for side in plan.sides)):
        clusters.check_same_cluster(session.store, site.context, site.cluster)
    if plan.advice.blockers:
        raise BackendError(
            "this cannot be done now, so nothing was changed",
            cause="; ".join(plan.advice.blockers),
            suggestion="Change the request or remove the obstacle, then check with --dry-run.",
        )


def _apply_audited(session: Session, plan: Plan, trail: Trail, saved: PlanFile | None) -> Done:
    trail.fields |= plan.audit
    trails = [trail]
    for side in plan.sides[1:]:
        other = Trail(session, side.action, trail.resource)
        other.context, other.diff = side.context, trail.diff
        other.fields = {**trail.fields, "tier": side.risk.tier.name, "partOf": trail.id}
        trails.append(other)
    with contextlib.ExitStack() as stack:
        for each in trails:
            each.begin()
            stack.enter_context(each.recording_failure())
        if saved:  # only now, so that a log which takes no intent does not use up an approval
            plans.mark_used(saved.plan, session.paths.used_plans)
        done = _apply_undoably(session, plan, trail)
    for each in trails:
        each.diff = done.diff or done.sentence
    record_outcomes(done.sentence, (each.end for each in trails))
    return done


def _apply_undoably(session: Session, plan: Plan, trail: Trail) -> Done:
    site, request = plan.sides[0].site, plan.undo.request
    if site is None or request is None:
        return _apply(session, plan)
    store = UndoStore(session.paths.undo_records)
    context = site.context
    store.save(
        UndoRecord(
            trail.id,
            times.now(),
            plan.effect.summary,
            site.place,
            site.fingerprint,
            msgspec.to_builtins(request),
            plan.undo.quality,
            plan.undoes,
        )
    )
    try:
        return _apply(session, plan)
    except PartialFailureError as error:
        undo = f"To put {context.name} back as it was: {_undo_command(session, trail.id)}"
        error.suggestion = "\n".join(filter(None, [error.suggestion, undo]))
        raise
    except MqopsError:
        store.discard(trail.id)
        raise


def _apply(session: Session, plan: Plan) -> Done:
    window = WriteWindow()
    next_step = "See where things stand by running it again with --dry-run."
    with (
        applying(plan.effect.summary, next_step, lambda: window.changed),
        session.writes_allowed(window),
    ):
        return plan.apply()


def _undo_command(session: Session, identifier: str) -> str:
    config = ["--config", str(session.options.config)] if session.options.config else []
    return shlex.join(["mqgov", *config, "undo", identifier])

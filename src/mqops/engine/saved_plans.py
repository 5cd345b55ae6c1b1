"""Saving a preview as a plan, and showing, signing and applying one."""

import importlib
from collections.abc import Mapping
from datetime import timedelta
from pathlib import Path
from typing import Any

import msgspec
from msgspec import structs

from mqops.engine import writing
from mqops.engine.approval import Consent, confirm
from mqops.engine.audit import audited_read
from mqops.engine.invocation import Invocation
from mqops.engine.plan import Outcome, Plan, Preview, Request
from mqops.engine.results import JsonResult
from mqops.governance import plans, signatures
from mqops.governance.plans import Place, PlanFile, SavedPlan, Signature
from mqops.support import files, times
from mqops.support.errors import (
    AuthorizationError,
    UnsupportedFormatError,
    UsageError,
    ValidationError,
)
from mqops.support.redaction import redact

# The modules of this package that define a Request. A stored tag never names what is imported.
REQUEST_MODULES = (
    "acls.change",
    "contexts.changing",
    "contexts.exchanging",
    "contexts.migrating",
    "contexts.pins",
    "contexts.setting",
    "dlq.redrive",
    "groups.delete",
    "groups.reset_offset",
    "history.prune",
    "history.undo",
    "messages.import_",
    "messages.mirror",
    "messages.produce",
    "schemas.register",
    "topics.config",
    "topics.purge",
)


def request_types() -> dict[str, type[Request]]:
    for module in REQUEST_MODULES:
        importlib.import_module(f"mqops.operations.{module}")
    found, pending = {}, Request.__subclasses__()
    while pending:
        shape = pending.pop()
        pending += shape.__subclasses__()
        if shape.__module__.removeprefix("mqops.operations.") in REQUEST_MODULES:
            found[str(shape.__struct_config__.tag)] = shape
    return found


def restore_request(stored: Mapping[str, Any], source: str) -> Request:
    shape = request_types().get(str(stored.get("type")))
    if shape is None:
        raise UnsupportedFormatError(
            f"{source} asks for {stored.get('type')!r}, which this program does not know",
            suggestion="Upgrade mqops.",
        )
    try:
        return msgspec.convert(stored, shape)
    except msgspec.ValidationError as error:
        raise ValidationError(
            f"{source} holds a malformed request", cause=str(error), suggestion="Make it again."
        ) from None


def save_plan(
    invocation: Invocation, request: Request, path: str | Path, seconds: float | None = None
) -> Outcome:
    lifetime = plans.DEFAULT_LIFETIME if seconds is None else timedelta(seconds=seconds)
    if not timedelta(0) < lifetime <= plans.MAX_LIFETIME:
        raise UsageError(
            "a plan holds for more than nothing and at most a day",
            suggestion="Give --plan-ttl a duration up to 24h.",
        )
    destination = invocation.user_file(path)
    files.check_creatable(destination)

    def keep(plan: Plan, preview: Preview) -> str:
        now = times.now()
        saved = SavedPlan(
            id=plans.new_identifier(),
            author=invocation.operator,
            created=now,
            expires=now + lifetime,
            place=invocation.cluster.place if invocation.chosen_context else Place(),
            exact=invocation.options.exact,
            action=preview.action,
            tier=preview.tier,
            guards=plan.guards,
            request=msgspec.to_builtins(plan.pinned),
            effect=plan.effect,
            warnings=preview.blockers + preview.warnings,
            undo=preview.undo,
            reason=redact(invocation.options.reason),
        )
        plans.write_plan(destination, PlanFile(saved, saved.digest()), replace=False)
        return str(path)

    return writing.preview(invocation, request, keep)


def load_plan(invocation: Invocation, path: str | Path) -> tuple[PlanFile, Request]:
    content = plans.read_plan(invocation.user_file(path))
    return content, restore_request(content.plan.request, str(path))


def approve_plan(
    invocation: Invocation, path: str | Path, content: PlanFile, key: Path, consent: Consent
) -> PlanFile:
    """Signs `content`, which the caller has shown, rather than whatever the file holds by now."""
    plan, ticket = content.plan, consent.approvals.ticket
    with audited_read(invocation, "plan approve", plan.id) as audit:
        audit.diff = plan.effect.summary
        audit.fields |= {"ticket": ticket, "plan": plan.id, "planAuthor": plan.author}
        if not ticket.strip():
            raise UsageError("an approval names its ticket", suggestion="Add --ticket.")
        plans.check_usable(content, invocation.paths.used_plans)
        if consent.ask and not consent.approvals.yes:
            confirm(consent, None, f"Sign this plan under the ticket {ticket}?")
        audit.begin()
        signature = Signature(ticket, signatures.sign(plan.message_to_sign(ticket), key))
        signed = structs.replace(content, signatures=(*content.signatures[-15:], signature))
        plans.write_plan(invocation.user_file(path), signed, replace=True)
        return signed


def apply_plan(
    invocation: Invocation, path: str | Path, consent: Consent, *, dry_run: bool = False
) -> Outcome:
    content, request = load_plan(invocation, path)
    there = invocation.at(
        content.plan.place.through(invocation.options.context), exact=content.plan.exact
    )
    if dry_run:
        return writing.preview(there, request, saved=content)
    return writing.execute(there, request, consent, content)


class PlanDescription(JsonResult, frozen=True):
    """`tickets` are what its signatures claim; who signed is checked when it is applied."""

    plan: SavedPlan
    tickets: list[str]
    usable: bool
    problem: str | None


def describe_plan(invocation: Invocation, content: PlanFile) -> PlanDescription:
    problem = None
    try:
        plans.check_usable(content, invocation.paths.used_plans)
    except AuthorizationError as refusal:
        problem = refusal.message
    tickets = [signature.ticket for signature in content.signatures]
    # A request to produce holds the message itself.
    plan = structs.replace(content.plan, request={"type": content.plan.request.get("type")})
    return PlanDescription(plan, tickets, problem is None, problem)

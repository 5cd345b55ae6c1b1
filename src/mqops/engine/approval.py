"""Decides whether an operator may go ahead: by flags, at a prompt, or with a signed plan."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from mqops.brokers.model import Topic
from mqops.engine.audit import Trail
from mqops.engine.cluster import Site
from mqops.engine.invocation import Session
from mqops.engine.plan import Preview, Side
from mqops.governance import policy, signatures
from mqops.governance.plans import PlanFile
from mqops.governance.policy import Approvals
from mqops.governance.risk import R2, Risk
from mqops.governance.tickets import check_ticket
from mqops.support.errors import AuthorizationError
from mqops.support.text import join_words


@dataclass(frozen=True)
class Consent:
    """`ask` shows a person a plan, if any, and a question; their yes stands for `--yes`."""

    approvals: Approvals = field(default_factory=Approvals)
    ask: Callable[[Preview | None, str], bool] | None = None
    # For a caller who can give no approval: even a free change then needs a signature.
    signed_only: bool = False


@dataclass(frozen=True)
class Grant:
    ticket: str
    approvers: tuple[str, ...]
    must_ask: bool


def highest_risk(sides: Sequence[Side]) -> Risk:
    return max((side.risk for side in sides), key=lambda risk: risk.tier)


def required(sides: Sequence[Side], *, is_write: bool = True) -> list[str]:
    needs = [
        approval
        for side in sides
        if side.enforced
        for approval in policy.required_approvals(side.guards, side.risk, is_write=is_write)
    ]
    return list(dict.fromkeys(needs))


def outstanding(
    session: Session, sides: Sequence[Side], signed: PlanFile | None, *, is_write: bool = True
) -> tuple[list[str], dict[str, str]]:
    """The approvals that a plan's signatures leave to be given, and who signed which ticket."""
    approvers = _approvers(session, [side for side in sides if side.enforced], signed)
    # A signature speaks for no guarded cluster that has not named its own approvers.
    unsigned = [
        side
        for side in sides
        if not approvers or (side.guards and not any(g.policy.approvers for g in side.guards))
    ]
    return required(unsigned, is_write=is_write), approvers


def authorize(
    session: Session,
    sides: Sequence[Side],
    consent: Consent,
    signed: PlanFile | None = None,
    *,
    is_write: bool = True,
) -> Grant:
    """Checks everything but the answer at the prompt, and names all that is missing at once."""
    enforced = [side for side in sides if side.enforced]
    for side in enforced:
        policy.check_role(side.guards, session.operator, side.risk.tier)
    needed, approvers = outstanding(session, sides, signed, is_write=is_write)
    ticket = next(iter(approvers.values()), consent.approvals.ticket)
    missing = consent.approvals.lacks(needed)
    if consent.signed_only and (missing or not approvers):
        missing = [policy.SIGNED_PLAN]
    must_ask = consent.ask is not None and "--yes" in missing
    if missing and not (must_ask and missing == ["--yes"]):
        unasked = [approval for approval in missing if not (must_ask and approval == "--yes")]
        raise policy.refusal(sides[0].action, highest_risk(sides), unasked, is_write=is_write)
    for side in enforced:
        if side.risk.tier >= R2:
            check_ticket(side.guards, ticket, session.operator)
    return Grant(ticket, tuple(approvers), must_ask)


def confirm(consent: Consent, preview: Preview | None, question: str) -> None:
    if not (consent.ask and consent.ask(preview, question)):
        raise AuthorizationError(
            "not confirmed, so nothing was done",
            suggestion="Answer y, or pass --yes.",
            details={"required": ["--yes"]},
        )


def _approvers(session: Session, sides: Sequence[Side], signed: PlanFile | None) -> dict[str, str]:
    """Each approver with the ticket they signed. Every list must accept one; the newest counts."""
    if signed is None or not signed.signatures:
        return {}
    found = {}
    excluded = (signed.plan.author, session.operator)
    lists = (guard.policy.approvers for side in sides for guard in side.guards)
    for allowed in dict.fromkeys(filter(None, lists)):
        refusals = []
        for entry in reversed(signed.signatures):
            message = signed.plan.message_to_sign(entry.ticket)
            try:
                approver = signatures.approver_of(message, entry.signature, allowed, excluded)
            except AuthorizationError as refusal:
                refusals.append(refusal)
            else:
                found[approver] = entry.ticket
                break
        else:
            raise refusals[-1]
    return found


def check_reveal_policy(site: Site, doing: str) -> None:
    if forbidding := policy.forbidding_reveals([site.context, *site.guards]):
        raise reveals_forbidden(doing, forbidding)


def reveals_forbidden(doing: str, contexts: list[str]) -> AuthorizationError:
    names = list(dict.fromkeys(contexts))
    return AuthorizationError(
        f"{doing} discloses message content, which the reveal policy of "
        f"{join_words([repr(name) for name in names])} forbids",
        suggestion="The context's owner can allow it with: "
        f"mqgov ctx set {names[0]} --reveal-policy on",
        details={"required": ["--reveal-policy on"]},
    )


def authorize_reveal(session: Session, topic: Topic, consent: Consent, trail: Trail) -> None:
    """Lets a read show content, and has its audit record say so."""
    trail.fields["reveal"] = True
    check_reveal_policy(session.site, f"this {trail.action}")
    side = Side.on(session.site, "message reveal", [topic])
    grant = authorize(session, [side], consent, is_write=False)
    trail.fields |= {"tier": side.risk.tier.name, "ticket": grant.ticket}
    if grant.must_ask:
        confirm(consent, None, f"Reveal the content of messages in {topic.name}?")

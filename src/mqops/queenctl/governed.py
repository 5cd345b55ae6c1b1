"""The one path of queenctl's management writes: mqgov's risk table, approvals and audit log.

Every write needs its intent on disk. On a guarded server it also needs its tier's approvals, and on
any other only the consent that the command itself asks for.
"""

from collections.abc import Callable, Sequence
from typing import Self, TypeVar

from mqops.contexts import clusters
from mqops.contexts import queenctl as config_file
from mqops.contexts.model import DIRECT, Context
from mqops.engine import approval
from mqops.engine.audit import AuditFields, AuditRecorder
from mqops.engine.failures import record_outcomes, reporting_partial_failure
from mqops.engine.invocation import Invocation
from mqops.engine.names import matches
from mqops.engine.plan import WriteTarget
from mqops.governance.policy import SIGNED_PLAN, Approvals, MissingApprovalsError, demands_signature
from mqops.governance.risk import R1, R2, R3, Action, Circumstances, has_wildcard, looks_internal
from mqops.operations import catalog
from mqops.queenctl.changes import Change
from mqops.queenctl.reports import Row
from mqops.queenctl.target import Target
from mqops.support.errors import (
    AuthorizationError,
    ConflictError,
    MqopsError,
    UsageError,
)
from mqops.support.redaction import redact_url

T = TypeVar("T")
DLQ_RETRY = Action("queenctl dlq retry", R3, event="mq.dlq")
MAINTENANCE = Action("queenctl maintenance", R2, event="mq.cluster")
REFRESH_STATS = Action("queenctl cg refresh-stats", R1, event="mq.cluster")


def _action(name: str) -> Action:
    return next(each for each in catalog.audited_actions(with_queenctl=True) if each.name == name)


class Governor:
    """`confirm` asks a person, where there is one; their yes stands for --yes."""

    def __init__(
        self,
        invocation: Invocation,
        context: Context,
        guards: Sequence[Context],
        approvals: Approvals,
        confirm: Callable[[str], bool] | None,
    ) -> None:
        self._invocation = invocation
        self._context = context
        self._guards = guards
        self._approvals = approvals
        self._confirm = confirm
        self._approved: list[Change[object]] = []

    @classmethod
    def of_server(
        cls,
        invocation: Invocation,
        target: Target,
        approvals: Approvals,
        confirm: Callable[[str], bool] | None,
    ) -> Self:
        own = target.context and target.context.server == target.server
        name = target.context.name if target.context and own else DIRECT
        context = config_file.QueenContext(name, target.server).as_mqgov_context(None)
        guards = clusters.guards_of(invocation.store, context, None, target.config.guards())
        return cls(invocation, context, guards, approvals, confirm)

    @property
    def guarded(self) -> bool:
        return bool(self._guards)

    def preview(self, change: Change[object]) -> Row:
        """Records a dry run. Returns its tier, and the approvals that the real run needs."""
        side = self._side(change)
        audit = self._recorder(change)
        audit.fields.dry_run = True
        try:
            audit.end()
        except MqopsError as error:
            if self.guarded:
                raise
            self._invocation.notify(
                f"this is not audited, and the real run would be refused: {error}"
            )
        required = approval.required([side]) or (["--yes"] if change.consent else [])
        return {"tier": side.risk.tier.name, "guarded": self.guarded, "required": required}

    def authorize(self, changes: Sequence[Change[object]]) -> None:
        """All of them or none. A refusal names every approval that any of them lacks."""
        if not changes:
            return
        worst_first = sorted(changes, key=lambda change: -self._side(change).risk.tier)
        sides = [self._side(change) for change in worst_first]
        ask = (lambda _, question: False) if self._confirm else None
        try:
            grant = approval.authorize(
                self._invocation, sides, approval.Consent(self._approvals, ask)
            )
            if grant.must_ask or (not self._approvals.yes and any(c.consent for c in changes)):
                self._ask(changes)
        except AuthorizationError as refusal:
            # Not every command has a dry run, so the refusal itself says what is at stake.
            worst = worst_first[0]
            effect = "; ".join([worst.summary, *worst.facts[:1]])
            missing = refusal.details.get("required")
            if isinstance(refusal, MissingApprovalsError) and isinstance(missing, list):
                refusal.suggestion = (
                    "queenctl makes no plans. Make this change with mqgov."
                    if SIGNED_PLAN in missing
                    else f"These approvals are a person's to give. It would {effect}."
                )
            with self._recorder(worst).recording_failure():
                raise
        self._approved += changes

    def perform(self, change: Change[T]) -> T:
        if not any(change is approved for approved in self._approved):
            raise RuntimeError(f"{change.action} was not authorized")
        audit = self._recorder(change)
        audit.begin()
        next_step = "Look at the broker's state before you repeat it."
        with audit.recording_failure(), reporting_partial_failure(change.summary, next_step):
            result = change.apply()
        record_outcomes(change.summary, [audit.end])
        return result

    def allow_leaseless_ack(self) -> None:
        """Such an ack moves the cursor past all earlier messages, delivered or not."""
        if demands_signature(self._guards, R3):
            raise AuthorizationError(
                "an ack without its lease can skip unread messages, which on this server needs a "
                "signed plan",
                suggestion="Give the leaseId that the message was popped with, or move the group "
                "with 'mqgov group reset-offset'.",
                details={"required": [SIGNED_PLAN]},
            )

    def _ask(self, changes: Sequence[Change[object]]) -> None:
        if self._confirm is None:
            reasons = "; ".join(change.consent for change in changes if change.consent)
            raise UsageError(f"--yes is required: {reasons}", suggestion="Add --yes to go ahead.")
        lines = [
            line
            for change in changes
            for line in (f"About to {change.summary}", *(f"  {one}" for one in change.facts))
        ]
        if not self._confirm("\n".join([*lines, "Go ahead?"])):
            raise UsageError("not confirmed, so nothing was done")
        for change in changes:
            self._check_unmoved(change)

    def _check_unmoved(self, change: Change[object]) -> None:
        """A person may take minutes to answer, and what they approved is what they saw."""
        with self._recorder(change).recording_failure():
            if change.again and _stakes(now := change.again()) != _stakes(change):
                news = [fact for fact in now.facts if fact not in change.facts]
                raise ConflictError(
                    "things have moved since you were asked, so nothing was done",
                    cause="; ".join(news) or "it would now take something else",
                    suggestion="Run it again. If traffic cannot pause, --yes takes what is there.",
                )

    def _side(self, change: Change[object]) -> WriteTarget:
        policies = [guard.policy for guard in self._guards]
        protected = {name for policy in policies for name in policy.protected_topics}
        facts = Circumstances(
            wildcard=any(map(has_wildcard, [*change.queues, change.group or ""])),
            protected_topic=any(
                matches(name, glob) for name in change.queues for glob in protected
            ),
            internal_topic=any(map(looks_internal, change.queues)),
            protected_context=any(policy.protected for policy in policies),
            aggravated=change.aggravated,
            loses_unread=change.loses_unread,
        )
        return WriteTarget(
            _action(change.action), self._guards, facts, self._context, enforced=self.guarded
        )

    def _recorder(self, change: Change[object]) -> AuditRecorder:
        resource = "/".join(filter(None, [change.group, ",".join(change.queues)]))
        audit = AuditRecorder(self._invocation, _action(change.action), resource)
        audit.context = next(iter(self._guards), self._context)
        audit.diff = "; ".join([change.summary, *change.facts])
        audit.fields = AuditFields(
            tool="queenctl",
            server=redact_url(config_file.server_of(self._context)),
            tier=self._side(change).risk.tier.name,
            ticket=self._approvals.ticket,
        )
        return audit


def _stakes(change: Change[object]) -> object:
    return change.summary, change.facts, change.queues, change.impact, change.identity

"""Choosing and deleting a context, and giving and taking its roles."""

from dataclasses import replace
from typing import Literal

from msgspec import structs

from mqops.contexts.model import SANDBOX, Context
from mqops.engine.invocation import Invocation
from mqops.engine.plan import Applied, Plan, Request, WriteTarget
from mqops.governance.plans import Effect
from mqops.operations.contexts.revisions import Revision, plan_revisions
from mqops.support.errors import NotFoundError, UsageError


class UseContext(Request, tag="ctx use", frozen=True):
    name: str

    def subject(self) -> tuple[str, str]:
        return "ctx use", self.name

    def plan(self, invocation: Invocation) -> Plan:
        config = invocation.store.read()
        context = None if self.name == SANDBOX else config.named(self.name)

        def apply() -> Applied:
            with invocation.store.editing() as present:
                present.current = present.named(self.name).name if context else SANDBOX
            return Applied(
                f"The current context is {self.name}", "ContextItem", {"current": self.name}
            )

        effect = Effect(
            f"The current context will be {self.name}", facts={"file": str(config.path)}
        )
        return Plan(self, effect, [WriteTarget.local("ctx use", [], context)], apply)


class DeleteContext(Request, tag="ctx delete", frozen=True):
    name: str

    def subject(self) -> tuple[str, str]:
        return "ctx delete", self.name

    def plan(self, invocation: Invocation) -> Plan:
        return plan_revisions(
            invocation,
            self,
            [Revision(self.name, invocation.store.read().named(self.name), None)],
            f"The context {self.name} will be deleted, with its policy and its local secrets",
            Applied(f"The context {self.name} is deleted", "ContextItem", {"deleted": self.name}),
        )


class SetRole(Request, tag="ctx role set", frozen=True):
    context: str
    operator: str
    role: Literal["reader", "writer", "admin"]

    def subject(self) -> tuple[str, str]:
        return "ctx role set", self.context

    def plan(self, invocation: Invocation) -> Plan:
        before = invocation.store.read().named(self.context)
        user, _, host = self.operator.rpartition("@")
        if not (
            user and host and self.operator.isprintable() and self.operator.strip() == self.operator
        ):
            raise UsageError(
                f"{self.operator!r} could never match: a role goes to an OS user@host",
                suggestion=f"You, for one, are {invocation.operator}.",
            )
        change = f"the role {self.role} in {self.context}"
        result = {"context": self.context, "operator": self.operator, "role": self.role}
        plan = plan_revisions(
            invocation,
            self,
            [_with_roles(before, before.policy.roles | {self.operator: self.role})],
            f"{self.operator} will have {change}",
            Applied(f"{self.operator} has {change}", "ContextItem", result),
        )
        change_record = {"changedOperator": self.operator, "role": self.role}
        return replace(plan, audit={"roleChange": change_record})


class UnsetRole(Request, tag="ctx role unset", frozen=True):
    context: str
    operator: str

    def subject(self) -> tuple[str, str]:
        return "ctx role unset", self.context

    def plan(self, invocation: Invocation) -> Plan:
        before = invocation.store.read().named(self.context)
        roles = dict(before.policy.roles)
        if roles.pop(self.operator, None) is None:
            raise NotFoundError(
                f"{self.operator} has no role in the context {self.context!r}",
                suggestion=f"See who has with: mqgov ctx role list {self.context}",
            )
        opened = "" if roles else ", the last one, so roles no longer limit anyone"
        change = f"role in {self.context}{opened}"
        result = {"context": self.context, "operator": self.operator, "removed": True}
        plan = plan_revisions(
            invocation,
            self,
            [_with_roles(before, roles)],
            f"{self.operator} will lose their {change}",
            Applied(f"{self.operator} has lost their {change}", "ContextItem", result),
        )
        return replace(plan, audit={"roleChange": {"changedOperator": self.operator}})


def _with_roles(before: Context, roles: dict[str, str]) -> Revision:
    after = structs.replace(before, policy=structs.replace(before.policy, roles=roles))
    return Revision(before.name, before, after)

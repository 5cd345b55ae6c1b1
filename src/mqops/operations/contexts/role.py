"""`ctx role`: gives, takes and lists the roles of a context."""

from dataclasses import replace
from typing import Annotated, Literal, get_args

from msgspec import structs

from mqops.contexts.model import Context
from mqops.engine.audit import AuditFields, RoleChange
from mqops.engine.plan import Applied, Invocation, Plan, Request
from mqops.engine.results import JsonResult, Listing, listing
from mqops.engine.verbs import Flag, Terminal, local_verb
from mqops.operations.contexts.flags import STORED_ONLY, ContextName, context_change
from mqops.operations.contexts.revisions import Revision, plan_revisions
from mqops.support.errors import NotFoundError, UsageError

CTX_ROLE_SET = context_change(
    "ctx role set",
    flag="allow-role-change",
    event="role.assign",
    example="prod --target-operator oncall@bastion --role writer --dry-run",
)
CTX_ROLE_UNSET = context_change(
    "ctx role unset",
    flag="allow-role-change",
    event="role.revoke",
    example="prod --target-operator oncall@bastion --dry-run",
)
CTX_ROLE_LIST = local_verb("ctx role list", refuses=STORED_ONLY, example="prod")
_Role = Literal["reader", "writer", "admin"]
_CEILINGS = "A reader may go up to R0, a writer to R2, and an admin to R3."
_Operator = Annotated[
    str, Flag("--target-operator", "The OS user and host name.", metavar="USER@HOST")
]


@CTX_ROLE_SET.write
class SetRole(Request, tag="ctx role set", frozen=True):
    """Give someone a role. The first one shuts out everybody else, so begin with an admin."""

    verb = CTX_ROLE_SET
    context: ContextName
    operator: _Operator
    role: Annotated[_Role, Flag("--role", _CEILINGS, choices=get_args(_Role))]

    def plan(self, invocation: Invocation) -> Plan:
        before = invocation.store.read().named(self.context)
        operator = self.operator
        user, _, host = operator.rpartition("@")
        if not (user and host and operator.isprintable() and operator.strip() == operator):
            raise UsageError(
                f"{self.operator!r} could never match: a role goes to an OS user@host",
                suggestion=f"You, for one, are {invocation.operator}.",
            )
        change = f"the role {self.role} in {self.context}"
        result = {"context": self.context, "operator": self.operator, "role": self.role}
        revision = _with_roles(before, before.policy.roles | {operator: self.role})
        done = Applied(f"{operator} has {change}", "ContextItem", result)
        plan = plan_revisions(invocation, self, [revision], f"{operator} will have {change}", done)
        return replace(plan, audit=AuditFields(role_change=RoleChange(self.operator, self.role)))


@CTX_ROLE_UNSET.write
class UnsetRole(Request, tag="ctx role unset", frozen=True):
    """Take someone's role away."""

    verb = CTX_ROLE_UNSET
    context: ContextName
    operator: _Operator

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
        summary = f"{self.operator} will lose their {change}"
        done = Applied(f"{self.operator} has lost their {change}", "ContextItem", result)
        plan = plan_revisions(invocation, self, [_with_roles(before, roles)], summary, done)
        return replace(plan, audit=AuditFields(role_change=RoleChange(self.operator)))


def _with_roles(before: Context, roles: dict[str, str]) -> Revision:
    after = structs.replace(before, policy=structs.replace(before.policy, roles=roles))
    return Revision(before.name, before, after)


class RoleItem(JsonResult, frozen=True):
    operator: str
    role: str


def _text(roles: Listing[RoleItem], terminal: Terminal) -> str:
    return terminal.rows(("OPERATOR", "ROLE"), map(structs.astuple, roles.items))


@CTX_ROLE_LIST.read("RoleList", _text)
def list_roles(invocation: Invocation, name: ContextName) -> Listing[RoleItem]:
    """List a context's roles."""
    roles = invocation.store.read().named(name).policy.roles
    return listing([RoleItem(operator, role) for operator, role in sorted(roles.items())])

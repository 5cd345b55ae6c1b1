"""`ctx delete`: deletes a context."""

from mqops.engine.invocation import Invocation
from mqops.engine.plan import Applied, Plan, Request
from mqops.governance.risk import Action
from mqops.operations.contexts.flags import ContextName, context_change
from mqops.operations.contexts.revisions import Revision, plan_revisions

CTX_DELETE = context_change(
    "ctx delete", flag="allow-context-delete", event="ctx.delete", example="dev"
)


@CTX_DELETE.write
class DeleteContext(Request, tag="ctx delete", frozen=True):
    """Delete a context, and its secrets outside Vault."""

    name: ContextName

    def subject(self) -> tuple[Action, str]:
        return CTX_DELETE, self.name

    def plan(self, invocation: Invocation) -> Plan:
        return plan_revisions(
            invocation,
            self,
            [Revision(self.name, invocation.store.read().named(self.name), None)],
            f"The context {self.name} will be deleted, with its policy and its local secrets",
            Applied(f"The context {self.name} is deleted", "ContextItem", {"deleted": self.name}),
        )

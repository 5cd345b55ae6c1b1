"""`ctx delete`: deletes a context."""

from mqops.engine.plan import Applied, Invocation, Plan, Request
from mqops.operations.contexts.flags import ContextName, context_change
from mqops.operations.contexts.revisions import Revision, plan_revisions

CTX_DELETE = context_change(
    "ctx delete", flag="allow-context-delete", event="ctx.delete", example="dev"
)


@CTX_DELETE.write
class DeleteContext(Request, tag="ctx delete", frozen=True):
    """Delete a context, and its secrets outside Vault."""

    verb = CTX_DELETE
    name: ContextName

    def plan(self, invocation: Invocation) -> Plan:
        revision = Revision(self.name, invocation.store.read().named(self.name), None)
        summary = f"The context {self.name} will be deleted, with its policy and its local secrets"
        done = Applied(f"The context {self.name} is deleted", "ContextItem", {"deleted": self.name})
        return plan_revisions(invocation, self, [revision], summary, done)

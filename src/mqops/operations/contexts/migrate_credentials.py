"""`ctx migrate-credentials`: moves secrets out of the context file, or between stores."""

from dataclasses import replace
from functools import partial

from msgspec import structs

from mqops.contexts.credentials import PLAIN, keeper
from mqops.contexts.logins import lift_logins
from mqops.contexts.model import Context
from mqops.contexts.settings import CREDENTIAL_BACKEND, held
from mqops.engine.invocation import Invocation
from mqops.engine.plan import Applied, Plan, Request
from mqops.operations.contexts.revisions import Revision, keeper_of, plan_revisions, storing
from mqops.support.text import plural


class MigrateCredentials(Request, tag="ctx migrate-credentials", frozen=True):
    """With no `context`, it covers them all."""

    to: str
    source: str = PLAIN
    context: str | None = None

    def subject(self) -> tuple[str, str]:
        return "ctx migrate-credentials", self.context or ""

    def plan(self, invocation: Invocation) -> Plan:
        store = invocation.store
        contexts = [store.read().named(self.context)] if self.context else store.contexts()
        revisions = [each for context in contexts if (each := self._revision(invocation, context))]
        count = sum(len(each.secrets) for each in revisions)
        result = {
            "backend": self.to,
            "contexts": [each.name for each in revisions],
            "credentials": count,
        }
        secrets, route = plural(count, "secret"), f"from {self.source} to {self.to}"
        plan = plan_revisions(
            invocation,
            self,
            revisions,
            f"{secrets} will move {route}",
            Applied(f"{secrets} moved {route}", "CredentialMigration", result),
        )
        return replace(plan, dry_result=lambda: ("CredentialMigration", result))

    def _revision(self, invocation: Invocation, before: Context) -> Revision | None:
        settings = before.settings
        if self.source == PLAIN:
            settings = lift_logins(before.backend, settings)
        draft = structs.replace(before, settings=settings | {CREDENTIAL_BACKEND: self.to})
        secrets = {
            setting.key: partial(keeper_of(invocation).reveal, draft, setting)
            for setting, value in held(draft, "secret")
            if keeper.store_named_by(value) == self.source != self.to
        }
        return storing(before, draft, secrets) if secrets or settings != before.settings else None

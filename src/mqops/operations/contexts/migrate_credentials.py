"""`ctx migrate-credentials`: moves secrets out of the context file, or between stores."""

from dataclasses import replace
from functools import partial
from typing import Annotated

from msgspec import structs

from mqops.contexts.credentials import ENCRYPTED_FILE, PLAIN, STORES, secret_store
from mqops.contexts.model import Context
from mqops.contexts.settings import CREDENTIAL_BACKEND, values_of_kind
from mqops.contexts.url_logins import extract_logins
from mqops.engine.plan import Applied, Invocation, Plan, Request
from mqops.engine.verbs import R1, Action, Flag, Terminal
from mqops.operations.contexts.flags import context_change
from mqops.operations.contexts.revisions import Revision, plan_revisions, revision_with_secrets
from mqops.support.text import plural

CTX_MIGRATE_CREDENTIALS = context_change(
    "ctx migrate-credentials", tier=R1, event="credential.migrate", example="--dry-run"
)


class MigrateCredentials(Request, tag="ctx migrate-credentials", frozen=True):
    """Moves the secrets of one context, or with no `context` of all, from one store to another."""

    to: str
    source: str = PLAIN
    context: str | None = None

    def subject(self) -> tuple[Action, str]:
        return CTX_MIGRATE_CREDENTIALS, self.context or ""

    def plan(self, invocation: Invocation) -> Plan:
        store = invocation.store
        contexts = [store.read().named(self.context)] if self.context else store.contexts()
        revisions = [each for context in contexts if (each := self._revision(invocation, context))]
        count = sum(len(each.secrets) for each in revisions)
        names = [each.name for each in revisions]
        result = {"backend": self.to, "contexts": names, "credentials": count}
        secrets, route = plural(count, "secret"), f"from {self.source} to {self.to}"
        done = Applied(f"{secrets} moved {route}", "CredentialMigration", result)
        plan = plan_revisions(invocation, self, revisions, f"{secrets} will move {route}", done)
        return replace(plan, dry_result=lambda: ("CredentialMigration", result))

    def _revision(self, invocation: Invocation, before: Context) -> Revision | None:
        settings = before.settings
        if self.source == PLAIN:
            settings = extract_logins(before.backend, settings)
        draft = structs.replace(before, settings=settings | {CREDENTIAL_BACKEND: self.to})
        secrets = {
            setting.key: partial(invocation.secret_store().reveal, draft, setting)
            for setting, value in values_of_kind(draft, "secret")
            if secret_store.store_named_by(value) == self.source != self.to
        }
        if not secrets and settings == before.settings:
            return None
        return revision_with_secrets(before, draft, secrets)


@CTX_MIGRATE_CREDENTIALS.command(writes=True)
def _command(
    terminal: Terminal,
    to: Annotated[
        str, Flag("--to", f"Where to ({ENCRYPTED_FILE}).", choices=STORES)
    ] = ENCRYPTED_FILE,
    source: Annotated[
        str, Flag("--from", f"Where from ({PLAIN}).", choices=(PLAIN, *STORES))
    ] = PLAIN,
) -> None:
    """Move secrets into a store: those of every context, or of --context."""
    terminal.write(MigrateCredentials(to, source, terminal.flags["context"]))

"""`ctx import`: reads contexts from an export, or from another tool's file."""

import hashlib
from functools import partial
from typing import Annotated

from msgspec import structs

from mqops.brokers.backend import SettingValue
from mqops.brokers.registry import backend_spec
from mqops.contexts.credentials import PLAIN, STORES, VAULT, secret_store
from mqops.contexts.display import HIDDEN
from mqops.contexts.import_export import exports
from mqops.contexts.model import Context
from mqops.contexts.secret_endpoints import keep_secret_endpoints
from mqops.contexts.settings import CREDENTIAL_BACKEND, settings_of, values_of_kind
from mqops.contexts.url_logins import extract_logins, without_login
from mqops.engine.plan import Applied, Invocation, Plan, Request, warns
from mqops.engine.verbs import Flag
from mqops.operations.contexts.flags import context_change
from mqops.operations.contexts.revisions import Revision, plan_revisions, revision_with_secrets
from mqops.operations.shared import flags
from mqops.support import files
from mqops.support.errors import UsageError
from mqops.support.redaction import REDACTED, register_secret
from mqops.support.text import join_words

CTX_IMPORT = context_change(
    "ctx import",
    event="ctx.import",
    refuses={"--context --backend": "the file names its contexts, or --rename does"},
    example="-f client.properties --rename prod",
)


class ImportContexts(Request, tag="ctx import", frozen=True):
    """Adds the contexts of a file.

    `store` is where the file's secrets go, if not where the file says.
    """

    verb = CTX_IMPORT
    file: str
    rename: str = ""
    force: bool = False
    store: str = ""
    brokers: tuple[str, ...] = ()

    def plan(self, invocation: Invocation) -> Plan:
        path = invocation.user_file(self.file)
        data = files.read_bytes(path, limit=exports.MAX_BYTES)
        imported = exports.read_contexts(path, data, list(self.brokers))
        if self.rename and len(imported.contexts) > 1:
            raise UsageError(
                f"{path} holds several contexts, and --rename names one",
                suggestion="Leave it out, or export that context alone.",
            )
        config = invocation.store.read()
        warnings = list(imported.warnings)
        if imported.ignored_keys:
            warnings.append(f"These keys were ignored: {', '.join(imported.ignored_keys)}")
        revisions = []
        for context in imported.contexts:
            named = structs.replace(context, name=self.rename or context.name, source=config.path)
            revisions.append(self._revision(config.contexts.get(named.name), named, warnings))
        names = [revision.name for revision in revisions]
        result = {
            "name": names[0] if len(names) == 1 else "",
            "names": names,
            "count": len(names),
            "credentialRedacted": any(map(_is_redacted, imported.contexts)),
            "ignoredKeys": imported.ignored_keys,
        }
        return plan_revisions(
            invocation,
            structs.replace(self, file=str(path)),
            revisions,
            f"{join_words(names)} will be imported from {path}",
            Applied(f"Imported {join_words(names)}", "ContextImportResult", result),
            warns(*warnings),
            {"sha256 of the input": hashlib.sha256(data).hexdigest()},
        )

    def _revision(self, before: Context | None, context: Context, warnings: list[str]) -> Revision:
        backend_spec(context.backend)
        if before and not self.force:
            raise UsageError(
                f"there is already a context {context.name!r}",
                suggestion="Choose another name with --rename, or replace it with --force.",
            )
        settings = extract_logins(context.backend, _unredacted(before, context, warnings))
        if self.store:
            settings[CREDENTIAL_BACKEND] = self.store
        draft = structs.replace(context, settings=settings)
        secrets = {
            setting.key: partial(str, register_secret(value))
            for setting, value in values_of_kind(draft, "secret")
            if secret_store.store_named_by(value) == PLAIN
        }
        given = [key for key in secrets if context.settings.get(key) != HIDDEN]
        return revision_with_secrets(before, keep_secret_endpoints(before, draft, given), secrets)


def _is_redacted(context: Context) -> bool:
    return any(HIDDEN in str(value) for value in context.settings.values())


def _unredacted(
    before: Context | None, context: Context, warnings: list[str]
) -> dict[str, SettingValue]:
    """The settings less what an export hid. A secret that is already stored here stays."""
    settings = dict(context.settings)
    earlier = before.settings if before and before.backend == context.backend else {}
    for setting in settings_of(context.backend):
        key, value = setting.key, settings.get(setting.key, "")
        if HIDDEN not in str(value) and REDACTED not in str(value):
            continue
        if setting.kind in ("url", "list"):
            settings[key] = without_login(value)
        elif setting.kind == "secret" and settings.get(CREDENTIAL_BACKEND) == VAULT:
            settings[key] = secret_store.reference_to(VAULT)
            continue
        elif key in earlier:
            settings[key] = earlier[key]
            continue
        else:
            del settings[key]
        warnings.append(
            f"The file hides a secret in {key} of {context.name}. "
            f"Give it with: mqgov ctx set {context.name} --keep"
        )
    return settings


@CTX_IMPORT.write
def import_contexts(
    file: Annotated[str, Flag("-f --file --input", "What to read.", metavar="FILE")],
    rename: Annotated[str, Flag("--rename", "The name to give the context.", metavar="NAME")] = "",
    force: Annotated[bool, Flag("--force --overwrite", "Replace existing contexts.")] = False,
    store: Annotated[
        str | None, Flag("--credential-backend", "Where its secrets go.", choices=STORES)
    ] = None,
    brokers: Annotated[
        list[str] | None, flags.comma_separated("--brokers", "In place of bootstrap.servers.")
    ] = None,
) -> ImportContexts:
    """Read an export, a Kafka client.properties or a NATS CLI context."""
    return ImportContexts(file, rename, force, store or "", tuple(brokers or ()))

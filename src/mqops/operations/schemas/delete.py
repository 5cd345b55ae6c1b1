"""`schema delete`: deletes a subject, or one version of it."""

from typing import Annotated, Literal

from mqops.brokers.capabilities import SchemaRegistry
from mqops.brokers.model import SchemaDeletion
from mqops.engine.plan import Applied, Effect, Invocation, Plan, Request, Undo
from mqops.engine.results import JsonResult
from mqops.engine.verbs import R3, Flag, Verb
from mqops.operations.schemas import flags
from mqops.operations.schemas.registry import registry_fact, registry_of, registry_target
from mqops.support.text import join_words

SCHEMA_DELETE = Verb(
    "schema delete",
    R3,
    "allow-schema-delete",
    needs=SchemaRegistry,
    example="orders-value --version 2 --dry-run",
)


_VERSION = Flag(
    "--version",
    "One version; by default, the whole subject.",
    metavar="N|LATEST",
    parse=flags.parse_version,
)


class SchemaDeleteResult(JsonResult, frozen=True):
    subject: str
    permanent: bool
    versions: list[str]
    version: str = ""


class DeleteSchema(Request, frozen=True, tag="schema delete"):
    """Deletes the subject `name`, or one version of it.

    `version` is a number or `latest`; None means the whole subject.
    """

    verb = SCHEMA_DELETE
    name: str
    version: int | str | None = None
    permanent: bool = False

    def plan(self, invocation: Invocation) -> Plan:
        registry, version = registry_of(invocation, self.name), self.version
        if isinstance(version, str):
            # Once a subject is soft-deleted, its latest version is the last of those it held.
            version = max(
                registry.schema_versions(self.name)
                or registry.preview_schema_deletion(self.name, None, self.permanent).versions
            )
        deletion = registry.preview_schema_deletion(self.name, version, self.permanent)

        def described(what: SchemaDeletion) -> tuple[str, SchemaDeleteResult]:
            numbers = list(map(str, what.versions))
            text = f"version{'s' * (len(numbers) != 1)} {join_words(numbers)} of {self.name}"
            chosen = "" if version is None else str(version)
            return text, SchemaDeleteResult(self.name, what.permanent, numbers, chosen)

        def apply() -> Applied:
            happened = registry.delete_schema(deletion)
            text, result = described(happened)
            how = "Permanently deleted" if happened.permanent else "Soft-deleted"
            return Applied(
                f"{how} {text}", "SchemaDeleteResult", result, "", happened.preflight.warnings
            )

        text, planned = described(deletion)
        how = "permanently deleted" if deletion.permanent else "soft-deleted"
        return Plan(
            DeleteSchema(self.name, version, self.permanent),
            Effect(f"{text} will be {how}", facts=registry_fact(invocation)),
            [registry_target(invocation, SCHEMA_DELETE, self.name)],
            apply,
            deletion.preflight,
            Undo(note="keep the text from 'schema describe' to register it again"),
            lambda: ("SchemaDeleteResult", planned),
        )


@SCHEMA_DELETE.write
def delete_schema(
    subject: flags.Subject,
    version: Annotated[int | Literal["latest"] | None, _VERSION] = None,
    permanent: Annotated[bool, Flag("--permanent", "Delete for good, not softly.")] = False,
) -> DeleteSchema:
    """Delete a subject, or one version of it."""
    return DeleteSchema(subject, version, permanent)

"""Listing, checking, registering and deleting schemas. Only their hashes reach the audit log."""

import contextlib
import hashlib

from msgspec import Struct, structs

from mqops.brokers.capabilities import SchemaRegistry
from mqops.brokers.model import Schema, SchemaDeletion, SchemaReference
from mqops.contexts import clusters
from mqops.engine.audit import audited_read
from mqops.engine.invocation import Invocation
from mqops.engine.names import check_name, matches
from mqops.engine.plan import Applied, Plan, Request, Undo, WriteTarget
from mqops.engine.results import ClusterResult, JsonResult, Listing, Target, listing
from mqops.governance.plans import Effect
from mqops.support import files
from mqops.support.errors import NotFoundError, UsageError, ValidationError
from mqops.support.text import join_words


class SubjectName(JsonResult, frozen=True):
    subject: str


class SchemaDescription(JsonResult, frozen=True):
    subject: str
    version: str
    id: int | None = None
    type: str = ""
    schema: str = ""
    schema_sha256: str = ""
    versions: list[str] = []
    references: tuple[SchemaReference, ...] = ()
    properties: dict[str, str] = {}
    target: Target | None = None
    warnings: list[str] = []


class SchemaCheckResult(ClusterResult, frozen=True):
    subject: str
    version: str
    compatible: bool
    schema_sha256: str
    reasons: tuple[str, ...]
    message: str = ""


class SchemaDeleteResult(JsonResult, frozen=True):
    subject: str
    permanent: bool
    versions: list[str]
    version: str = ""


class Candidate(Struct, frozen=True):
    """A schema to check or register. With no `references`, it keeps those that it still names."""

    text: str | None = None
    file: str | None = None
    type: str = "AVRO"
    references: tuple[SchemaReference, ...] | None = None


def _registry(invocation: Invocation, subject: str) -> SchemaRegistry:
    check_name(subject, "subject")
    return invocation.cluster.use(SchemaRegistry, "work with schemas")


def _on_registry(
    invocation: Invocation, action: str, subject: str, exists: bool = False
) -> WriteTarget:
    """Contexts of several clusters may share a registry, and the policy of each then applies."""
    cluster = invocation.cluster
    addresses = sorted(clusters.services_of(cluster.context))
    sharing = [g for address in addresses for g in clusters.guards_at(invocation.store, address)]
    return WriteTarget.on(
        cluster, action, names=[subject], aggravated=exists, also_guarded_by=sharing
    )


def _registry_fact(invocation: Invocation) -> dict[str, str]:
    return {"registry": ", ".join(sorted(clusters.services_of(invocation.cluster.context)))}


def _digest(schema: Schema) -> str:
    return hashlib.sha256(schema.text.encode("utf-8", "surrogateescape")).hexdigest()


def _load(invocation: Invocation, subject: str, candidate: Candidate) -> tuple[Schema, list[int]]:
    """The candidate as a schema, and the versions that its subject has."""
    text = (
        files.read_text(invocation.user_file(candidate.file)) if candidate.file else candidate.text
    )
    if (candidate.file is None) == (candidate.text is None) or not (text or "").strip():
        raise UsageError(
            "give the schema once, and not empty", suggestion="Use --schema or --schema-file."
        )
    registry = _registry(invocation, subject)
    versions, references = registry.schema_versions(subject), candidate.references
    if references is None:
        inherited = registry.get_schema(subject, None).references if versions else ()
        references = tuple(r for r in inherited if r.name.rpartition(".")[2] in (text or ""))
    return Schema(subject, text or "", candidate.type.upper(), references=references), versions


def _describe(schema: Schema, versions: list[int]) -> SchemaDescription:
    return SchemaDescription(
        schema.subject,
        str(schema.version),
        schema.id,
        schema.type,
        schema.text,
        _digest(schema),
        list(map(str, versions)),
        schema.references,
        schema.properties,
    )


def list_schemas(invocation: Invocation, pattern: str = "", limit: int = 0) -> Listing[SubjectName]:
    with audited_read(invocation, "schema list"):
        cluster = invocation.cluster
        subjects = sorted(cluster.use(SchemaRegistry, "work with schemas").list_subjects())
        items = [SubjectName(name) for name in subjects if matches(name, pattern)]
        return listing(items, cluster.target, cluster.take_warnings(), limit)


def describe_schema(invocation: Invocation, subject: str, version: int | None) -> SchemaDescription:
    with audited_read(invocation, "schema describe", subject) as audit:
        registry, cluster = _registry(invocation, subject), invocation.cluster
        found = _describe(registry.get_schema(subject, version), registry.schema_versions(subject))
        audit.diff = f"version={found.version} schemaSha256={found.schema_sha256}"
        return structs.replace(found, target=cluster.target, warnings=cluster.take_warnings())


def check_schema(
    invocation: Invocation, subject: str, candidate: Candidate, version: int | None
) -> SchemaCheckResult:
    with audited_read(invocation, "schema check", subject) as audit:
        schema, _ = _load(invocation, subject, candidate)
        verdict = _registry(invocation, subject).check_schema(schema, version)
        audit.diff = f"compatible={verdict.compatible} schemaSha256={_digest(schema)}"
        return SchemaCheckResult(
            subject,
            "latest" if version is None else str(version),
            verdict.compatible,
            _digest(schema),
            verdict.reasons,
            "; ".join(verdict.reasons),
            target=invocation.cluster.target,
            warnings=invocation.cluster.take_warnings(),
        )


class RegisterSchema(Request, frozen=True, tag="schema register"):
    name: str
    candidate: Candidate

    def subject(self) -> tuple[str, str]:
        return "schema register", self.name

    def plan(self, invocation: Invocation) -> Plan:
        schema, versions = _load(invocation, self.name, self.candidate)
        registry = _registry(invocation, self.name)
        summary = f"the subject {self.name} will be created, with a schema of type {schema.type}"
        if versions:
            if target := registry.get_schema(self.name, None).properties.get("aliasOf"):
                raise UsageError(
                    f"{self.name} is an alias, and the schema would be registered under {target}",
                    suggestion=f"If you mean that, name {target} itself.",
                )
            summary = (
                f"{self.name} will get a schema of type {schema.type} after version {max(versions)}"
            )
            verdict = registry.check_schema(schema, None)
            if not verdict.compatible:
                # The reasons quote the schema, so they stay out of the audited message.
                raise ValidationError(
                    f"the schema is not compatible with {self.name}",
                    suggestion="\n".join(
                        [*verdict.reasons, "Change it until 'schema check' passes."]
                    ),
                )
        else:
            # It refuses a malformed schema. Some registries check only against a subject they have.
            with contextlib.suppress(NotFoundError):
                registry.check_schema(schema, None)

        def apply() -> Applied:
            stored = registry.register_schema(schema)
            verb = "already held it as" if stored.version in versions else "now has it as"
            return Applied(
                f"{self.name} {verb} version {stored.version}",
                "SchemaDescription",
                _describe(stored, registry.schema_versions(self.name)),
                f"register version={stored.version} schemaSha256={_digest(schema)}",
            )

        file = self.candidate.file and str(invocation.user_file(self.candidate.file))
        pinned = structs.replace(self.candidate, file=file, references=schema.references)
        rows = tuple((r.name, r.subject, str(r.version)) for r in schema.references)
        facts = {"schema sha256": _digest(schema), **_registry_fact(invocation)}
        return Plan(
            RegisterSchema(self.name, pinned),
            Effect(summary, ("REFERENCE", "SUBJECT", "VERSION"), rows, facts),
            [_on_registry(invocation, "schema register", self.name, bool(versions))],
            apply,
        )


class DeleteSchema(Request, frozen=True, tag="schema delete"):
    """`version` is a number or `latest`; None means the whole subject."""

    name: str
    version: int | str | None = None
    permanent: bool = False

    def subject(self) -> tuple[str, str]:
        return "schema delete", self.name

    def plan(self, invocation: Invocation) -> Plan:
        registry, version = _registry(invocation, self.name), self.version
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
                f"{how} {text}", "SchemaDeleteResult", result, "", happened.advice.warnings
            )

        text, planned = described(deletion)
        how = "permanently deleted" if deletion.permanent else "soft-deleted"
        return Plan(
            DeleteSchema(self.name, version, self.permanent),
            Effect(f"{text} will be {how}", facts=_registry_fact(invocation)),
            [_on_registry(invocation, "schema delete", self.name)],
            apply,
            deletion.advice,
            Undo(note="keep the text from 'schema describe' to register it again"),
            lambda: ("SchemaDeleteResult", planned),
        )

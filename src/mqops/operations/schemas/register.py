"""Listing, checking, registering and deleting schemas. Only their hashes reach the audit log."""

import contextlib
import hashlib

from msgspec import Struct, structs

from mqops.brokers.capabilities import SchemaRegistry
from mqops.brokers.model import Schema, SchemaDeletion, SchemaReference
from mqops.contexts import clusters
from mqops.engine.audit import audited_read
from mqops.engine.invocation import Session
from mqops.engine.names import check_name, matches
from mqops.engine.plan import Done, Plan, Request, Side, Undo
from mqops.engine.results import Answer, Listing, Shape, Target, listing
from mqops.governance.plans import Effect
from mqops.support import files
from mqops.support.errors import NotFoundError, UsageError, ValidationError
from mqops.support.text import join_words


class SubjectName(Shape, frozen=True):
    subject: str


class SchemaDescription(Shape, frozen=True):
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


class SchemaCheckResult(Answer, frozen=True):
    subject: str
    version: str
    compatible: bool
    schema_sha256: str
    reasons: tuple[str, ...]
    message: str = ""


class SchemaDeleteResult(Shape, frozen=True):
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


def _registry(session: Session, subject: str) -> SchemaRegistry:
    check_name(subject, "subject")
    return session.site.use(SchemaRegistry, "work with schemas")


def _on_registry(session: Session, action: str, subject: str, exists: bool = False) -> Side:
    """Contexts of several clusters may share a registry, and the policy of each then applies."""
    site = session.site
    addresses = sorted(clusters.services_of(site.context))
    sharing = [g for address in addresses for g in clusters.guards_at(session.store, address)]
    return Side.on(site, action, names=[subject], aggravated=exists, also_guarded_by=sharing)


def _registry_fact(session: Session) -> dict[str, str]:
    return {"registry": ", ".join(sorted(clusters.services_of(session.site.context)))}


def _digest(schema: Schema) -> str:
    return hashlib.sha256(schema.text.encode("utf-8", "surrogateescape")).hexdigest()


def _load(session: Session, subject: str, candidate: Candidate) -> tuple[Schema, list[int]]:
    """The candidate as a schema, and the versions that its subject has."""
    text = files.read_text(session.user_file(candidate.file)) if candidate.file else candidate.text
    if (candidate.file is None) == (candidate.text is None) or not (text or "").strip():
        raise UsageError(
            "give the schema once, and not empty", suggestion="Use --schema or --schema-file."
        )
    registry = _registry(session, subject)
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


def list_schemas(session: Session, pattern: str = "", limit: int = 0) -> Listing[SubjectName]:
    with audited_read(session, "schema list"):
        site = session.site
        subjects = sorted(site.use(SchemaRegistry, "work with schemas").list_subjects())
        items = [SubjectName(name) for name in subjects if matches(name, pattern)]
        return listing(items, site.target, site.take_warnings(), limit)


def describe_schema(session: Session, subject: str, version: int | None) -> SchemaDescription:
    with audited_read(session, "schema describe", subject) as trail:
        registry, site = _registry(session, subject), session.site
        found = _describe(registry.get_schema(subject, version), registry.schema_versions(subject))
        trail.diff = f"version={found.version} schemaSha256={found.schema_sha256}"
        return structs.replace(found, target=site.target, warnings=site.take_warnings())


def check_schema(
    session: Session, subject: str, candidate: Candidate, version: int | None
) -> SchemaCheckResult:
    with audited_read(session, "schema check", subject) as trail:
        schema, _ = _load(session, subject, candidate)
        verdict = _registry(session, subject).check_schema(schema, version)
        trail.diff = f"compatible={verdict.compatible} schemaSha256={_digest(schema)}"
        return SchemaCheckResult(
            subject,
            "latest" if version is None else str(version),
            verdict.compatible,
            _digest(schema),
            verdict.reasons,
            "; ".join(verdict.reasons),
            target=session.site.target,
            warnings=session.site.take_warnings(),
        )


class RegisterSchema(Request, frozen=True, tag="schema register"):
    name: str
    candidate: Candidate

    def subject(self) -> tuple[str, str]:
        return "schema register", self.name

    def plan(self, session: Session) -> Plan:
        schema, versions = _load(session, self.name, self.candidate)
        registry = _registry(session, self.name)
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

        def apply() -> Done:
            stored = registry.register_schema(schema)
            verb = "already held it as" if stored.version in versions else "now has it as"
            return Done(
                f"{self.name} {verb} version {stored.version}",
                "SchemaDescription",
                _describe(stored, registry.schema_versions(self.name)),
                f"register version={stored.version} schemaSha256={_digest(schema)}",
            )

        file = self.candidate.file and str(session.user_file(self.candidate.file))
        pinned = structs.replace(self.candidate, file=file, references=schema.references)
        rows = tuple((r.name, r.subject, str(r.version)) for r in schema.references)
        facts = {"schema sha256": _digest(schema), **_registry_fact(session)}
        return Plan(
            RegisterSchema(self.name, pinned),
            Effect(summary, ("REFERENCE", "SUBJECT", "VERSION"), rows, facts),
            [_on_registry(session, "schema register", self.name, bool(versions))],
            apply,
        )


class DeleteSchema(Request, frozen=True, tag="schema delete"):
    """`version` is a number or `latest`; None means the whole subject."""

    name: str
    version: int | str | None = None
    permanent: bool = False

    def subject(self) -> tuple[str, str]:
        return "schema delete", self.name

    def plan(self, session: Session) -> Plan:
        registry, version = _registry(session, self.name), self.version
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

        def apply() -> Done:
            happened = registry.delete_schema(deletion)
            text, result = described(happened)
            how = "Permanently deleted" if happened.permanent else "Soft-deleted"
            return Done(f"{how} {text}", "SchemaDeleteResult", result, "", happened.advice.warnings)

        text, planned = described(deletion)
        how = "permanently deleted" if deletion.permanent else "soft-deleted"
        return Plan(
            DeleteSchema(self.name, version, self.permanent),
            Effect(f"{text} will be {how}", facts=_registry_fact(session)),
            [_on_registry(session, "schema delete", self.name)],
            apply,
            deletion.advice,
            Undo(note="keep the text from 'schema describe' to register it again"),
            lambda: ("SchemaDeleteResult", planned),
        )

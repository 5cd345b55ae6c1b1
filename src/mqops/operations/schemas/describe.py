"""`schema describe`: shows one version of a schema."""

from msgspec import structs

from mqops.brokers.capabilities import SchemaRegistry
from mqops.brokers.model import Schema, SchemaReference
from mqops.engine.audit import audited_read
from mqops.engine.invocation import Invocation
from mqops.engine.results import JsonResult, Target
from mqops.engine.verbs import R0, Terminal, Verb
from mqops.operations.schemas import flags
from mqops.operations.schemas.registry import registry_of, schema_sha256
from mqops.support.text import printable_lines

SCHEMA_DESCRIBE = Verb("schema describe", R0, needs=SchemaRegistry, example="orders-value")


class SchemaDescription(JsonResult, frozen=True):
    """One version of a schema, and the versions that its subject has."""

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


def description_of(schema: Schema, versions: list[int]) -> SchemaDescription:
    return SchemaDescription(
        schema.subject,
        str(schema.version),
        schema.id,
        schema.type,
        schema.text,
        schema_sha256(schema),
        list(map(str, versions)),
        schema.references,
        schema.properties,
    )


def _text(result: SchemaDescription, terminal: Terminal) -> str:
    facts = [
        ("Subject", result.subject),
        ("Version", result.version),
        ("Versions", ", ".join(result.versions)),
        ("Id", result.id),
        ("Type", result.type),
        ("SHA-256", result.schema_sha256),
        *(("Refers to", f"{r.name}={r.subject}:{r.version}") for r in result.references),
    ]
    return f"{terminal.fields(facts)}\n\n{printable_lines(result.schema.expandtabs())}"


@SCHEMA_DESCRIBE.read("SchemaDescription", _text, method="schema")
def describe_schema(
    invocation: Invocation, subject: flags.Subject, version: flags.Version = None
) -> SchemaDescription:
    """Show one version of a schema."""
    with audited_read(invocation, SCHEMA_DESCRIBE, subject) as audit:
        registry, cluster = registry_of(invocation, subject), invocation.cluster
        schema = registry.get_schema(subject, version)
        found = description_of(schema, registry.schema_versions(subject))
        audit.diff = f"version={found.version} schemaSha256={found.schema_sha256}"
        return structs.replace(found, **cluster.result_fields())

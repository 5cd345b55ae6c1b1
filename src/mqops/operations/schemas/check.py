"""`schema check`: asks the registry whether a schema is compatible."""

from mqops.brokers.capabilities import SchemaRegistry
from mqops.engine.audit import audited_read
from mqops.engine.invocation import Invocation
from mqops.engine.results import ClusterResult
from mqops.engine.verbs import R0, Terminal, Verb
from mqops.operations.schemas import flags
from mqops.operations.schemas.registry import Candidate, load_candidate, registry_of, schema_sha256

SCHEMA_CHECK = Verb(
    "schema check", R0, needs=SchemaRegistry, example="orders-value --schema-file next.avsc"
)


class SchemaCheckResult(ClusterResult, frozen=True):
    subject: str
    version: str
    compatible: bool
    schema_sha256: str
    reasons: tuple[str, ...]
    message: str = ""


@SCHEMA_CHECK.method("check_schema")
def check_candidate(
    invocation: Invocation, subject: str, candidate: Candidate, version: int | None = None
) -> SchemaCheckResult:
    """Asks the registry whether a schema is compatible with a version, by default the latest."""
    with audited_read(invocation, SCHEMA_CHECK, subject) as audit:
        schema, _ = load_candidate(invocation, subject, candidate)
        verdict = registry_of(invocation, subject).check_schema(schema, version)
        audit.diff = f"compatible={verdict.compatible} schemaSha256={schema_sha256(schema)}"
        return SchemaCheckResult(
            subject,
            "latest" if version is None else str(version),
            verdict.compatible,
            schema_sha256(schema),
            verdict.reasons,
            "; ".join(verdict.reasons),
            **invocation.cluster.result_fields(),
        )


def _text(result: SchemaCheckResult, terminal: Terminal) -> str:
    facts = {"Subject": result.subject, "Version": result.version, "Compatible": result.compatible}
    return terminal.fields([*facts.items(), *(("Reason", reason) for reason in result.reasons)])


@SCHEMA_CHECK.read("SchemaCheckResult", _text, method=None)
def check_schema(
    invocation: Invocation,
    subject: flags.Subject,
    schema: flags.SchemaText = None,
    file: flags.SchemaFile = None,
    schema_type: flags.SchemaType = "AVRO",
    references: flags.References = (),
    version: flags.Version = None,
) -> SchemaCheckResult:
    """Ask the registry whether a schema is compatible, and if not, why."""
    candidate = Candidate(schema, file, schema_type or "AVRO", references or None)
    return check_candidate(invocation, subject, candidate, version)

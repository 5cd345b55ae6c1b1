"""How the schema verbs reach the registry and read a schema. Only hashes are audited."""

import hashlib

from msgspec import Struct

from mqops.brokers.capabilities import SchemaRegistry
from mqops.brokers.model import Schema, SchemaReference
from mqops.contexts import clusters
from mqops.engine.invocation import Invocation
from mqops.engine.names import check_name
from mqops.engine.plan import WriteTarget
from mqops.engine.verbs import Action
from mqops.support import files
from mqops.support.errors import UsageError


class Candidate(Struct, frozen=True):
    """A schema to check or register. With no `references`, it keeps those that it still names."""

    text: str | None = None
    file: str | None = None
    type: str = "AVRO"
    references: tuple[SchemaReference, ...] | None = None


def registry_of(invocation: Invocation, subject: str) -> SchemaRegistry:
    check_name(subject, "subject")
    return invocation.cluster.use(SchemaRegistry, "work with schemas")


def registry_target(
    invocation: Invocation, action: Action, subject: str, exists: bool = False
) -> WriteTarget:
    """A write to the registry, under the policy of every context that shares it."""
    cluster = invocation.cluster
    addresses = sorted(clusters.service_addresses(cluster.context))
    sharing = [g for address in addresses for g in clusters.guards_at(invocation.store, address)]
    return WriteTarget.on(
        cluster, action, names=[subject], aggravated=exists, also_guarded_by=sharing
    )


def registry_fact(invocation: Invocation) -> dict[str, str]:
    return {"registry": ", ".join(sorted(clusters.service_addresses(invocation.cluster.context)))}


def schema_sha256(schema: Schema) -> str:
    return hashlib.sha256(schema.text.encode("utf-8", "surrogateescape")).hexdigest()


def load_candidate(
    invocation: Invocation, subject: str, candidate: Candidate
) -> tuple[Schema, list[int]]:
    """The candidate as a schema, and the versions that its subject has."""
    file = candidate.file
    text = files.read_text(invocation.user_file(file)) if file else candidate.text
    if (file is None) == (candidate.text is None) or not (text or "").strip():
        raise UsageError(
            "give the schema once, and not empty", suggestion="Use --schema or --schema-file."
        )
    registry = registry_of(invocation, subject)
    versions, references = registry.schema_versions(subject), candidate.references
    if references is None:
        inherited = registry.get_schema(subject, None).references if versions else ()
        references = tuple(r for r in inherited if r.name.rpartition(".")[2] in (text or ""))
    return Schema(subject, text or "", candidate.type.upper(), references=references), versions

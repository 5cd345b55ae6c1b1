"""What the schema verbs share: their flags, and reaching the registry. Only hashes are audited."""

import hashlib
import re
from typing import Annotated

from msgspec import Struct

from mqops.brokers.capabilities import SchemaRegistry
from mqops.brokers.model import Schema, SchemaReference
from mqops.contexts import clusters
from mqops.engine.invocation import Invocation
from mqops.engine.names import check_name
from mqops.engine.plan import WriteTarget
from mqops.engine.verbs import Flag
from mqops.governance.risk import Action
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
    text = (
        files.read_text(invocation.user_file(candidate.file)) if candidate.file else candidate.text
    )
    if (candidate.file is None) == (candidate.text is None) or not (text or "").strip():
        raise UsageError(
            "give the schema once, and not empty", suggestion="Use --schema or --schema-file."
        )
    registry = registry_of(invocation, subject)
    versions, references = registry.schema_versions(subject), candidate.references
    if references is None:
        inherited = registry.get_schema(subject, None).references if versions else ()
        references = tuple(r for r in inherited if r.name.rpartition(".")[2] in (text or ""))
    return Schema(subject, text or "", candidate.type.upper(), references=references), versions


def parse_version(text: str) -> int | str:
    if re.fullmatch("[0-9]{1,9}", text):
        return int(text)
    if text.lower() != "latest":
        raise UsageError(f"{text!r} is not a version", suggestion="Give a number, or latest.")
    return "latest"


def _number_or_none(text: str) -> int | None:
    return version if isinstance(version := parse_version(text), int) else None


def _reference(text: str) -> SchemaReference:
    if match := re.fullmatch(r"([^=]+)=(.+):([0-9]{1,9})", text):
        return SchemaReference(match[1], match[2], int(match[3]))
    raise UsageError(f"{text!r} is not a reference", suggestion="Try shop.Address=address:1.")


Subject = Annotated[str, Flag("SUBJECT")]
Version = Annotated[
    int | None,
    Flag("--version", "The version (latest).", metavar="N|LATEST", parse=_number_or_none),
]
SchemaText = Annotated[str | None, Flag("--schema", "The schema itself.")]
SchemaFile = Annotated[str | None, Flag("--schema-file", "A file that holds it.", metavar="FILE")]
SchemaType = Annotated[str, Flag("--schema-type", "AVRO, PROTOBUF or JSON.", may_be_empty=True)]
References = Annotated[
    tuple[SchemaReference, ...],
    Flag(
        "--reference",
        "A schema that it refers to; by default, those of the latest version that it still names.",
        metavar="NAME=SUBJECT:VERSION",
        parse=_reference,
        collect=tuple,
    ),
]

"""`mqgov schema`."""

import re
from typing import Any

import click

from mqops.brokers.model import SchemaReference
from mqops.cli.common.parsing import Group
from mqops.cli.common.values import Parsed
from mqops.cli.mqgov.app import App
from mqops.cli.mqgov.verbs import verb
from mqops.operations.schemas import register as schemas
from mqops.operations.shared import flags
from mqops.support.errors import UsageError
from mqops.support.text import printable_lines

schema = Group("schema", help="List, check, register and delete schemas.")


def _version(text: str) -> int | str:
    if re.fullmatch("[0-9]{1,9}", text):
        return int(text)
    if text.lower() != "latest":
        raise UsageError(f"{text!r} is not a version", suggestion="Give a number, or latest.")
    return "latest"


def _reference(text: str) -> SchemaReference:
    if match := re.fullmatch(r"([^=]+)=(.+):([0-9]{1,9})", text):
        return SchemaReference(match[1], match[2], int(match[3]))
    raise UsageError(f"{text!r} is not a reference", suggestion="Try shop.Address=address:1.")


def _number(version: int | str) -> int | None:
    return version if isinstance(version, int) else None


_VERSION = Parsed("N|latest", _version)
_subject = click.argument("subject")
_which = click.option("--version", type=_VERSION, default="latest", help="The version (latest).")
_text = click.option("--schema", "text", metavar="TEXT", help="The schema itself.")
_file = click.option("--schema-file", metavar="FILE", help="A file that holds it.")
_type = click.option("--schema-type", default="AVRO", help="AVRO, PROTOBUF or JSON.")
_references = click.option(
    "--reference",
    type=Parsed("NAME=SUBJECT:VERSION", _reference),
    multiple=True,
    help="A schema that it refers to; by default, those of the latest version that it still names.",
)


def _candidate(given: dict[str, Any]) -> schemas.Candidate:
    kind = given["schema_type"] or "AVRO"
    return schemas.Candidate(given["text"], given["schema_file"], kind, given["reference"] or None)


@verb(schema, "schema list", "mqgov schema list --pattern 'orders-*'")
@flags.pattern
@click.option("--limit", type=click.IntRange(0), default=0, help="At most this many; 0 for all.")
def list_schemas(app: App, pattern: str, limit: int) -> None:
    """List subjects, by name."""
    result = schemas.list_schemas(app.invocation, pattern, limit)
    app.show(
        "SchemaList", result, lambda: app.rows(["SUBJECT"], ([s.subject] for s in result.items))
    )


@verb(schema, "schema describe", "mqgov schema describe orders-value")
@_subject
@_which
def describe(app: App, subject: str, version: int | str) -> None:
    """Show one version of a schema."""
    result = schemas.describe_schema(app.invocation, subject, _number(version))
    facts = [
        ("Subject", result.subject),
        ("Version", result.version),
        ("Versions", ", ".join(result.versions)),
        ("Id", result.id),
        ("Type", result.type),
        ("SHA-256", result.schema_sha256),
        *(("Refers to", f"{r.name}={r.subject}:{r.version}") for r in result.references),
    ]
    text = f"{app.fields(facts)}\n\n{printable_lines(result.schema.expandtabs())}"
    app.show("SchemaDescription", result, lambda: text)


@verb(schema, "schema check", "mqgov schema check orders-value --schema-file next.avsc")
@_subject
@_text
@_file
@_type
@_references
@_which
def check(app: App, subject: str, **given: Any) -> None:
    """Ask the registry whether a schema is compatible, and if not, why."""
    result = schemas.check_schema(
        app.invocation, subject, _candidate(given), _number(given["version"])
    )
    facts = [("Subject", subject), ("Version", result.version), ("Compatible", result.compatible)]
    reasons = [("Reason", reason) for reason in result.reasons]
    app.show("SchemaCheckResult", result, lambda: app.fields([*facts, *reasons]))


@verb(
    schema,
    "schema register",
    "mqgov schema register orders-value --schema-file next.avsc --dry-run",
    writes=True,
    may_be_empty=["--schema-type"],
)
@_subject
@_text
@_file
@_type
@_references
def register(app: App, subject: str, **given: Any) -> None:
    """Register a schema, if it is compatible with its subject."""
    app.write(schemas.RegisterSchema(subject, _candidate(given)))


@verb(
    schema, "schema delete", "mqgov schema delete orders-value --version 2 --dry-run", writes=True
)
@_subject
@click.option("--version", type=_VERSION, help="One version; by default, the whole subject.")
@click.option("--permanent", is_flag=True, help="Delete for good, not softly.")
def delete(app: App, subject: str, version: int | str | None, permanent: bool) -> None:
    """Delete a subject, or one version of it."""
    app.write(schemas.DeleteSchema(subject, version, permanent))

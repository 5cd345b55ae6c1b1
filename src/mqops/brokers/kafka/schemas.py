"""Subjects and their versions in a schema registry, and the schema that a record names.

Confluent's registry deletes in two steps, softly and then for good. Others have only one, so what
a deletion did is read back, never assumed.
"""

import re
from collections.abc import Sequence
from contextlib import suppress

from msgspec import Struct, field
from msgspec.structs import replace

from mqops.brokers.backend import Connection
from mqops.brokers.kafka.registry_api import RegistryApi
from mqops.brokers.kafka.wire.codec import MalformedError
from mqops.brokers.kafka.wire.records import varint
from mqops.brokers.model import (
    Advice,
    Encoded,
    Message,
    Schema,
    SchemaDeletion,
    SchemaReference,
    Topic,
    Verdict,
)
from mqops.support import errors
from mqops.support.text import join_words

MAX_REFERENCES = 1000
_WITH_DELETED = {"deleted": "true"}
_FRAME = re.compile(rb"\0(....)", re.DOTALL)


class _Stored(Struct):
    schema: str
    type: str | None = field(default=None, name="schemaType")
    id: int | None = None
    version: int | None = None
    references: list[SchemaReference] | None = None

    def as_schema(self, subject: str) -> Schema:
        references = tuple(self.references or ())
        kind = self.type or _guess_type(self.schema)
        return Schema(subject, self.schema, kind, self.version, self.id, references)


class _Compatibility(Struct):
    is_compatible: bool
    messages: list[str] | None = None


class _Level(Struct):
    level: str = field(name="compatibilityLevel")


class _Id(Struct):
    id: int


class _Place(Struct):
    subject: str
    version: int


def _guess_type(text: str) -> str:
    """Confluent leaves the type out only for Avro; Apicurio does for every type."""
    if not text.lstrip().startswith(("{", "[", '"')):
        return "PROTOBUF"
    return "JSON" if '"$schema"' in text else "AVRO"


def _body(schema: Schema) -> dict[str, object]:
    return {"schema": schema.text, "schemaType": schema.type, "references": schema.references}


class Schemas:
    def __init__(self, connection: Connection) -> None:
        self.api = RegistryApi(connection)
        self._by_id: dict[int, tuple[Schema, dict[str, str]] | errors.ValidationError] = {}

    def list_subjects(self) -> list[str]:
        return self.api.call(list[str], "list its subjects", "GET", "subjects")

    def schema_versions(self, subject: str) -> list[int]:
        return self._versions(subject, with_deleted=False)

    def _versions(self, subject: str, with_deleted: bool) -> list[int]:
        query = _WITH_DELETED if with_deleted else None
        path = "subjects", subject, "versions"
        with suppress(errors.NotFoundError):
            doing = f"list the versions of {subject}"
            return sorted(self.api.call(list[int], doing, "GET", *path, query=query))
        return []

    def get_schema(self, subject: str, version: int | None) -> Schema:
        return self._version(subject, version, with_deleted=False)

    def _version(self, subject: str, version: int | None, with_deleted: bool) -> Schema:
        wanted = "latest" if version is None else version
        path = "subjects", subject, "versions", wanted
        query = _WITH_DELETED if with_deleted else None
        try:
            stored = self.api.call(_Stored, f"show {subject}", "GET", *path, query=query)
        except errors.NotFoundError:
            raise _not_found(subject, version) from None
        return stored.as_schema(subject)

    def check_schema(self, schema: Schema, version: int | None) -> Verdict:
        """Without a version, against all that registering it would be checked against."""
        versions: Sequence[int | str] = [version or "latest"]
        if version is None and self._level(schema.subject).endswith("_TRANSITIVE"):
            versions = self.schema_versions(schema.subject) or versions
        compatible, reasons = True, []
        for each in versions:
            answer = self.api.call(
                _Compatibility,
                f"check a schema against {schema.subject}",
                "POST",
                *("compatibility", "subjects", schema.subject, "versions", each),
                query={"verbose": "true"},
                body=_body(schema),
            )
            if not answer.is_compatible:
                compatible = False
                against = "the latest version" if each == "latest" else f"version {each}"
                reasons += answer.messages or [
                    f"The registry finds it incompatible with {against}."
                ]
        return Verdict(compatible, tuple(reasons))

    def _level(self, subject: str) -> str:
        for path in (("config", subject), ("config",)):
            with suppress(errors.NotFoundError, errors.AuthError):
                level = self.api.call(_Level, "show its compatibility level", "GET", *path).level
                # Apicurio says NONE for a subject that has no level of its own.
                if level != "NONE":
                    return level
        return "NONE"

    def register_schema(self, schema: Schema) -> Schema:
        subject = schema.subject
        path = "subjects", subject, "versions"
        doing = f"register a schema under {subject}"
        given = self.api.call(_Id, doing, "POST", *path, body=_body(schema)).id
        outcome = f"{subject}: schema id {given}"
        try:
            # The same text registered again keeps its old version, so it need not be the latest.
            for version in reversed(self.schema_versions(subject)):
                stored = self.get_schema(subject, version)
                if stored.id == given:
                    return stored
            cause = "no version has that id"
        except errors.MqopsError as error:
            cause = str(error)
        raise errors.PartialFailureError(
            f"the schema registry accepted the schema, but does not show it under {subject}",
            uncertain=[outcome],
            cause=cause,
            suggestion="Look with: mqgov schema describe",
        )

    def preview_schema_deletion(
        self, subject: str, version: int | None, permanent: bool
    ) -> SchemaDeletion:
        held = self._versions(subject, with_deleted=permanent)
        if not held or (version is not None and version not in held):
            raise _not_found(subject, version)
        doomed = held if version is None else [version]
        live = self.schema_versions(subject) if permanent else held
        blockers = [
            f"Version {each} of {subject} is referred to by {join_words(users)}."
            for each in doomed
            if each in live and (users := self._referrers(subject, each, version is None))
        ]
        warning = (
            "Records that carry these schemas' ids may no longer be decoded."
            if permanent
            else "Some registries, such as Apicurio, make even a soft delete permanent."
        )
        advice = Advice(tuple(blockers), (warning,))
        return SchemaDeletion(subject, tuple(doomed), version is None, permanent, advice)

    def _referrers(self, subject: str, version: int, whole_subject: bool) -> list[str]:
        doing = f"list what refers to {subject}"
        path = "subjects", subject, "versions", version, "referencedby"
        users = []
        for number in self.api.call(list[int], doing, "GET", *path):
            places: list[_Place] = []
            with suppress(errors.NotFoundError, errors.BackendError):
                path_of_id = "schemas", "ids", number, "versions"
                places = self.api.call(list[_Place], doing, "GET", *path_of_id)
            others = [each for each in places if not (whole_subject and each.subject == subject)]
            users += [f"{each.subject} version {each.version}" for each in others]
            if not places:
                users.append(f"the schema with id {number}")
        return users

    def delete_schema(self, deletion: SchemaDeletion) -> SchemaDeletion:
        subject, doomed = deletion.subject, set(deletion.versions)
        live = set(self.schema_versions(subject))
        if deletion.whole_subject and live - doomed:
            raise errors.ConflictError(
                f"{subject} has gained version {max(live - doomed)} since the preview",
                suggestion="Preview the deletion again.",
            )
        path: tuple[str | int, ...] = ("subjects", subject)
        if not deletion.whole_subject:
            path += ("versions", deletion.versions[0])
        doing = f"delete from {subject}"
        softly = bool(live & doomed)
        if softly:
            self.api.call(object, doing, "DELETE", *path)
        try:
            kept = doomed & set(self._versions(subject, with_deleted=True))
            if kept and deletion.permanent:
                self.api.call(object, doing, "DELETE", *path, query={"permanent": "true"})
                kept = doomed & set(self._versions(subject, with_deleted=True))
            if (kept and deletion.permanent) or doomed & set(self.schema_versions(subject)):
                raise errors.BackendError(f"the schema registry still lists them under {subject}")
        except errors.MqopsError as error:
            if not softly:
                raise
            step = "the permanent delete" if deletion.permanent else "reading the result back"
            refused = not isinstance(error, errors.NetworkError)
            raise errors.PartialFailureError(
                f"the soft delete from {subject} was accepted, but {step} failed",
                succeeded=["the soft delete"],
                failed=[step] if refused else [],
                uncertain=[] if refused else [step],
                cause=str(error),
                suggestion="Run the command again, naming the version by its number.",
            ) from None
        return replace(deletion, permanent=not kept, advice=Advice())

    def encoding_of(self, topic: Topic, message: Message, key: bool) -> Encoded | None:
        data = message.key if key else message.body
        frame = _FRAME.match(data or b"")
        if not (data and frame):
            return None
        schema, imports = self._resolve(int.from_bytes(frame[1]))
        payload = data[frame.end() :]
        if schema.type != "PROTOBUF":
            return Encoded(schema, payload, imports)
        indexes, at = _message_indexes(payload)
        return Encoded(schema, payload[at:], imports, indexes)

    def _resolve(self, number: int) -> tuple[Schema, dict[str, str]]:
        if number not in self._by_id:
            try:
                stored = self.api.call(_Stored, "show a schema", "GET", "schemas", "ids", number)
                schema = replace(stored.as_schema(""), id=number)
                self._by_id[number] = schema, self._imports(schema)
            except errors.NotFoundError:
                self._by_id[number] = errors.ValidationError(
                    f"the schema registry lacks schema {number}, or one that it refers to"
                )
        found = self._by_id[number]
        if isinstance(found, errors.ValidationError):
            raise found.with_traceback(None)
        return found

    def _imports(self, schema: Schema) -> dict[str, str]:
        imports: dict[str, str] = {}
        waiting = list(schema.references)
        while waiting:
            reference = waiting.pop()
            if reference.name in imports:
                continue
            if len(imports) >= MAX_REFERENCES:
                raise errors.ValidationError(
                    f"schema {schema.id} refers to over {MAX_REFERENCES:,} others"
                )
            found = self._version(reference.subject, reference.version, with_deleted=True)
            imports[reference.name] = found.text
            waiting += found.references
        return imports


def _not_found(subject: str, version: int | None) -> errors.NotFoundError:
    what = "subject" if version is None else f"version {version} of the subject"
    return errors.NotFoundError(
        f"the schema registry has no {what} {subject!r}",
        suggestion="See the subjects: mqgov schema list",
    )


def _message_indexes(payload: bytes) -> tuple[tuple[int, ...], int]:
    """The path to a Protobuf message type, which an empty list abbreviates for the first."""
    with suppress(IndexError, MalformedError):
        count, at = varint(payload, 0)
        indexes = []
        for _ in range(count):
            index, at = varint(payload, at)
            indexes.append(index)
        if count >= 0 and min(indexes, default=0) >= 0:
            return tuple(indexes) or (0,), at
    raise errors.ValidationError("the record does not say which Protobuf message type it holds")

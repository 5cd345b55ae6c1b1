"""Finds the schema that a record names by its id, and all that the schema refers to."""

import re
from contextlib import suppress

from msgspec.structs import replace

from mqops.brokers.kafka import schema_subjects as subjects
from mqops.brokers.kafka.registry_api import RegistryApi
from mqops.brokers.kafka.wire.codec import KafkaDecodeError
from mqops.brokers.kafka.wire.records import varint
from mqops.brokers.model import EncodedPayload, Message, Schema, Topic
from mqops.support import errors

MAX_REFERENCES = 1000
_FRAME = re.compile(rb"\0(....)", re.DOTALL)

_WithImports = tuple[Schema, dict[str, str]]


class RecordSchemas:
    """Resolves the schema ids in records, and remembers the answers."""

    def __init__(self, api: RegistryApi) -> None:
        self._api = api
        self._known: dict[tuple[int, str], _WithImports | errors.MqopsError] = {}

    def encoding_of(self, topic: Topic, message: Message, key: bool) -> EncodedPayload | None:
        """A record's schema and payload. By its subject the registry chooses among contexts."""
        data, part = (message.key, "key") if key else (message.body, "value")
        frame = _FRAME.match(data or b"")
        if not (data and frame):
            return None
        schema, imports = self._resolve(int.from_bytes(frame[1]), f"{topic.name}-{part}")
        payload = data[frame.end() :]
        if schema.type != "PROTOBUF":
            return EncodedPayload(schema, payload, imports)
        indexes, at = _message_indexes(payload)
        return EncodedPayload(schema, payload[at:], imports, indexes)

    def _resolve(self, number: int, subject: str) -> _WithImports:
        """The schema with an id. A refusal is remembered too, and concerns only that id."""
        key = number, subject
        if key not in self._known:
            try:
                self._known[key] = self._fetch(number, subject)
            except errors.AuthError as refusal:
                self._known[key] = refusal
            except errors.NotFoundError:
                self._known[key] = errors.ValidationError(
                    f"the schema registry lacks schema {number}, or one that it refers to"
                )
        found = self._known[key]
        if isinstance(found, errors.MqopsError):
            raise found.with_traceback(None)
        return found

    def _fetch(self, number: int, subject: str) -> _WithImports:
        path, doing = ("schemas", "ids", number), f"show schema {number}"
        query = {"subject": subject}
        try:
            stored = self._api.call(subjects.RegisteredSchema, doing, "GET", *path, query=query)
        except errors.NotFoundError:
            # The record's subject may be named otherwise, such as after its type.
            query = {}
            stored = self._api.call(subjects.RegisteredSchema, doing, "GET", *path)
        home = stored.subject or ""
        if stored.references and not home:
            places = subjects.registrations_of(self._api, number, query | subjects.WITH_DELETED)
            home = places[0].subject if places else ""
        schema = replace(stored.as_schema(""), id=number)
        return schema, self._imports(schema, subjects.context_of(home))

    def _imports(self, schema: Schema, context: str) -> dict[str, str]:
        imports: dict[str, str] = {}
        waiting = [(reference, context) for reference in schema.references]
        while waiting:
            reference, context = waiting.pop()
            if reference.name in imports:
                continue
            if len(imports) >= MAX_REFERENCES:
                raise errors.ValidationError(
                    f"schema {schema.id} refers to over {MAX_REFERENCES:,} others"
                )
            subject = subjects.qualified(reference.subject, context)
            version = reference.version
            found = subjects.stored_version(self._api, subject, version, with_deleted=True)
            imports[reference.name] = found.schema
            home = subjects.context_of(found.subject or subject)
            waiting += [(each, home) for each in found.references or ()]
        return imports


def _message_indexes(payload: bytes) -> tuple[tuple[int, ...], int]:
    """The path to a Protobuf message type, which an empty list abbreviates for the first."""
    with suppress(IndexError, KafkaDecodeError):
        count, at = varint(payload, 0)
        indexes = []
        for _ in range(count):
            index, at = varint(payload, at)
            indexes.append(index)
        if count >= 0 and min(indexes, default=0) >= 0:
            return tuple(indexes) or (0,), at
    raise errors.ValidationError("the record does not say which Protobuf message type it holds")

"""Avro records, read with the schema that they were written with."""

import functools
import io
import json
from typing import Any

from fastavro import parse_schema

# The compiled reader overflows the C stack on a deeply nested record; this one raises an error.
from fastavro._read_py import schemaless_reader
from fastavro.schema import UnknownType

from mqops.brokers.model import Encoded
from mqops.support.errors import ValidationError

# The library's schemas are plain JSON values.
_Schema = Any


def decode(encoded: Encoded) -> object:
    schema = _compile(encoded.schema.text, tuple(encoded.imports.values()))
    if schema["fields"][0]["type"] == "bytes":
        return encoded.payload  # Confluent's serializers write these without a length
    stream = io.BytesIO(encoded.payload)
    try:
        wrapped: Any = schemaless_reader(stream, schema, None)
    except RecursionError:
        raise
    except Exception:  # the library lets through whatever the wrong bytes happen to cause
        raise ValidationError(
            f"the record stops fitting its Avro schema at byte {stream.tell()}"
        ) from None
    if stream.tell() != len(encoded.payload):
        raise ValidationError(f"the record goes on after its Avro value, at byte {stream.tell()}")
    return wrapped["value"]


@functools.lru_cache(maxsize=64)
def _compile(text: str, imports: tuple[str, ...]) -> _Schema:
    try:
        named = _named_types([json.loads(each) for each in imports])
        # Only a record carries its named types along, and the schema may be a union.
        field = {"name": "value", "type": json.loads(text)}
        wrapper = {"type": "record", "name": "_mqops_wrapper", "fields": [field]}
        schema = parse_schema(wrapper, named)
    except RecursionError:
        raise
    except Exception as error:
        raise ValidationError(
            "the record's Avro schema cannot be read", cause=f"{type(error).__name__}: {error}"
        ) from None
    if any(_has_weightless_array(each, named) for each in named.values()):
        # A few bytes could then ask for any number of items.
        raise ValidationError("the record's Avro schema has an array of items that hold nothing")
    return schema


def _named_types(waiting: list[_Schema]) -> dict[str, _Schema]:
    """References come in no order, so each is tried until what it needs is known."""
    named: dict[str, _Schema] = {}
    while waiting:
        blocked = []
        for schema in waiting:
            trial = dict(named)
            try:
                parse_schema(schema, trial)
                named = trial
            except UnknownType:
                blocked.append(schema)
                if len(blocked) == len(waiting):
                    raise
        waiting = blocked
    return named


def _has_weightless_array(schema: _Schema, named: dict[str, _Schema]) -> bool:
    if isinstance(schema, list):
        return any(_has_weightless_array(each, named) for each in schema)
    if not isinstance(schema, dict):
        return False
    if schema["type"] == "array" and _is_weightless(schema["items"], named):
        return True
    inner = [field["type"] for field in schema.get("fields", ())]
    return _has_weightless_array([*inner, schema.get("items"), schema.get("values")], named)


def _is_weightless(schema: _Schema, named: dict[str, _Schema]) -> bool:
    if isinstance(schema, str):
        return _is_weightless(named[schema], named) if schema in named else schema == "null"
    if isinstance(schema, list):
        return False
    if schema["type"] == "record":
        return all(_is_weightless(field["type"], named) for field in schema["fields"])
    return bool(schema["type"] == "null" or schema.get("size") == 0)

"""Decodes Avro records, with the schema that they were written with.

fastavro reads the primitives. Its own walk of a schema is not used: that refuses schemas which
registries accept, rounds decimals, and gives up a whole record for one odd field. Here only what
lays out the bytes counts, so defaults, aliases and the spelling of names play no part.
"""

import functools
import io
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from fastavro.io.binary_decoder import BinaryDecoder

from mqops.brokers.model import EncodedPayload
from mqops.operations.shared.decoding import avro_logical
from mqops.operations.shared.decoding.raw import text_or_bytes
from mqops.support.errors import ValidationError

# Nulls and empty records take no bytes, so a few bytes could ask for any number of them.
_SPARE_VALUES = 100_000
_VALUES_PER_BYTE = 16

_PRIMITIVES: dict[str, Callable[[Any], object]] = {
    "null": lambda decoder: None,
    "boolean": BinaryDecoder.read_boolean,
    "int": BinaryDecoder.read_long,
    "long": BinaryDecoder.read_long,
    "float": BinaryDecoder.read_float,
    "double": BinaryDecoder.read_double,
    "bytes": BinaryDecoder.read_bytes,
    "string": lambda decoder: text_or_bytes(decoder.read_bytes()),
}


@dataclass
class _AvroType:
    """One type of a parsed schema.

    `parts` are a union's branches, a record's fields, or a collection's one item. `names` are those
    of the fields, or an enum's symbols.
    """

    kind: str
    declared: dict[str, Any] = field(default_factory=dict)
    parts: list["_AvroType"] = field(default_factory=list)
    names: list[str] = field(default_factory=list)
    size: int = 0


def decode(encoded: EncodedPayload) -> object:
    schema = _compile(encoded.schema.text, tuple(encoded.imports.values()))
    if schema.kind == "bytes" and "logicalType" not in schema.declared:
        return encoded.payload  # Confluent's serializers write these without a length
    stream = io.BytesIO(encoded.payload)
    try:
        value = _AvroReader(stream, len(encoded.payload)).read(schema)
    except (RecursionError, ValidationError):
        raise
    except Exception:  # the library lets through whatever the wrong bytes happen to cause
        raise ValidationError(
            f"the record stops fitting its Avro schema at byte {stream.tell()}"
        ) from None
    if stream.tell() != len(encoded.payload):
        raise ValidationError(f"the record goes on after its Avro value, at byte {stream.tell()}")
    return value


class _AvroReader:
    """Reads the values of one record, up to a number that its size allows."""

    def __init__(self, stream: io.BytesIO, size: int) -> None:
        self._decoder: Any = BinaryDecoder(stream)  # type: ignore[no-untyped-call]
        self._values_left = _SPARE_VALUES + _VALUES_PER_BYTE * size

    def read(self, schema: _AvroType) -> object:
        decoder, kind = self._decoder, schema.kind
        self._values_left -= 1
        if self._values_left < 0:
            raise ValidationError("the record has too many Avro values that hold nothing")
        if kind == "union":
            if (branch := decoder.read_index()) < 0:
                raise IndexError
            return self.read(schema.parts[branch])
        if kind == "record":
            return {n: self.read(part) for n, part in zip(schema.names, schema.parts, strict=True)}
        if kind == "array":
            return [self.read(schema.parts[0]) for _ in self._items()]
        if kind == "map":
            return {
                decoder.read_utf8("backslashreplace"): self.read(schema.parts[0])
                for _ in self._items()
            }
        if kind == "enum":
            number = decoder.read_enum()
            return schema.names[number] if 0 <= number < len(schema.names) else number
        value = decoder.read_fixed(schema.size) if kind == "fixed" else _PRIMITIVES[kind](decoder)
        return avro_logical.convert_logical(value, schema.declared) if schema.declared else value

    def _items(self) -> Iterator[None]:
        self._decoder.read_array_start()
        yield from self._decoder.iter_array()


@functools.lru_cache(maxsize=64)
def _compile(text: str, imports: tuple[str, ...]) -> _AvroType:
    names = _AvroSchemaParser()
    try:
        *_, schema = [names.parse(json.loads(each), "") for each in (*imports, text)]
        names.resolve()
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise ValidationError(
            "the record's Avro schema cannot be read", cause=f"{type(error).__name__}: {error}"
        ) from None
    return schema


class _AvroSchemaParser:
    """Parses schemas that name each other's types. References come in no order."""

    def __init__(self) -> None:
        self._defined: dict[str, _AvroType] = {}
        self._references: list[tuple[_AvroType, str, str]] = []

    def parse(self, schema: Any, namespace: str) -> _AvroType:
        if isinstance(schema, list):
            return _AvroType("union", parts=[self.parse(each, namespace) for each in schema])
        if isinstance(schema, str):
            named = _AvroType(schema)
            if schema not in _PRIMITIVES:
                self._references.append((named, _full_name(schema, namespace), schema))
            return named
        kind = schema["type"]
        if kind in ("array", "map"):
            item = schema["items" if kind == "array" else "values"]
            return _AvroType(kind, parts=[self.parse(item, namespace)])
        if kind in ("record", "error", "enum", "fixed"):
            return self._define(schema, namespace)
        if isinstance(kind, str) and kind in _PRIMITIVES:
            return _AvroType(kind, schema)
        return self.parse(kind, namespace)

    def _define(self, schema: dict[str, Any], namespace: str) -> _AvroType:
        name = _full_name(schema["name"], schema.get("namespace", namespace))
        if schema["type"] == "enum":
            defined = _AvroType("enum", names=list(schema["symbols"]))
        elif schema["type"] == "fixed":
            defined = _AvroType("fixed", schema, size=int(schema["size"]))
        else:
            fields, inner = schema.get("fields", ()), name.rpartition(".")[0]
            parts = [self.parse(each["type"], inner) for each in fields]
            defined = _AvroType("record", parts=parts, names=[str(each["name"]) for each in fields])
        self._defined[name] = defined
        return defined

    def resolve(self) -> None:
        for reference, full_name, name in self._references:
            defined = self._defined.get(full_name) or self._defined.get(name)
            if defined is None:
                raise ValueError(f"the type {full_name} is not defined")
            vars(reference).update(vars(defined))


def _full_name(name: str, namespace: str | None) -> str:
    return f"{namespace}.{name}" if namespace and "." not in name else name.removeprefix(".")

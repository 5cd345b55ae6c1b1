"""Protobuf records, shown in Protobuf's JSON mapping under the schema's own field names."""

import functools
import importlib
import re

from google.protobuf import descriptor_pb2, json_format, message_factory
from google.protobuf.descriptor import Descriptor
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from mqops.brokers.model import Encoded
from mqops.operations.decoding import proto_text
from mqops.support.errors import ValidationError

_MAIN = "(the record's schema)"
_WELL_KNOWN = re.compile(r"google/protobuf/([a-z_]+)\.proto")
# Confluent's registry knows these without a reference, and Kafka Connect's records use them.
_BUILT_IN = {
    "confluent/type/decimal.proto": "package confluent.type; "
    "message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }",
    "google/type/date.proto": "package google.type; "
    "message Date { int32 year = 1; int32 month = 2; int32 day = 3; }",
    "google/type/timeofday.proto": "package google.type; "
    "message TimeOfDay { int32 hours = 1; int32 minutes = 2; int32 seconds = 3; int32 nanos = 4; }",
    "google/type/money.proto": "package google.type; "
    "message Money { string currency_code = 1; int64 units = 2; int32 nanos = 3; }",
}


def decode(encoded: Encoded) -> object:
    pool = _compile(encoded.schema.text, tuple(encoded.imports.items()))
    descriptor = _message_type(pool, encoded.message_indexes)
    try:
        message = message_factory.GetMessageClass(descriptor).FromString(encoded.payload)
        value = json_format.MessageToDict(
            message,
            always_print_fields_with_no_presence=True,
            preserving_proto_field_name=True,
            descriptor_pool=pool,
        )
    except (DecodeError, json_format.Error, TypeError, ValueError):
        raise ValidationError(f"the record cannot be shown as a {descriptor.full_name}") from None
    # A field of the wrong type would otherwise just look unset.
    strays = UnknownFieldSet(message)
    numbers = sorted({strays[index].field_number for index in range(len(strays))})
    return {**value, "@unknownFields": numbers} if numbers else value


def _message_type(pool: DescriptorPool, indexes: tuple[int, ...]) -> Descriptor:
    file = descriptor_pb2.FileDescriptorProto.FromString(pool.FindFileByName(_MAIN).serialized_pb)
    names, choices = [file.package], file.message_type
    for index in indexes:
        if not 0 <= index < len(choices):
            raise ValidationError("the record names a message type that its Protobuf schema lacks")
        names.append(choices[index].name)
        choices = choices[index].nested_type
    descriptor: Descriptor = pool.FindMessageTypeByName(".".join(names).lstrip("."))
    return descriptor


@functools.lru_cache(maxsize=64)
def _compile(text: str, imports: tuple[tuple[str, str], ...]) -> DescriptorPool:
    built_in = {name: f'syntax = "proto3"; {body}' for name, body in _BUILT_IN.items()}
    texts = {**built_in, **dict(imports), _MAIN: text}
    pool = DescriptorPool()
    added: dict[str, bool] = {}

    def add(name: str) -> bool:
        """An import that is not to be had is dropped: most hold only options."""
        if name not in added:
            added[name] = False
            file = proto_text.parse(name, texts[name]) if name in texts else _well_known(name)
            if file is not None:
                file.dependency[:] = list(filter(add, dict.fromkeys(file.dependency)))
                file.public_dependency[:] = range(len(file.dependency))
                pool.AddSerializedFile(file.SerializeToString())
                added[name] = True
        return added[name]

    try:
        add(_MAIN)
    except (TypeError, KeyError, ValueError) as error:
        raise ValidationError(
            "the record's Protobuf schema cannot be read", cause=str(error)
        ) from None
    return pool


def _well_known(name: str) -> descriptor_pb2.FileDescriptorProto | None:
    match = _WELL_KNOWN.fullmatch(name)
    try:
        module = importlib.import_module(f"google.protobuf.{match[1]}_pb2") if match else None
    except ImportError:
        return None
    if module is None:
        return None
    return descriptor_pb2.FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb)

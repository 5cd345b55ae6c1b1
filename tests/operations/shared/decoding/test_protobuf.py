"""Schemas as teams and serializers write them, and records with one odd field."""

import json
from contextlib import suppress

import pytest
from google.protobuf import json_format, message_factory
from hypothesis import given
from hypothesis import strategies as st

from mqops.brokers.model import EncodedPayload, Schema
from mqops.operations.shared.decoding import decode, protoc
from mqops.support.errors import ValidationError

KINDS = """
syntax = "proto3";
package acme.kinds.v1;
import "google/protobuf/any.proto";
message Attribute {
  oneof value { bool on = 1; sfixed64 count = 2; Attributes nested = 3; bytes blob = 4; };
}
message Attributes { map<string, Attribute> by_name = 1; google.protobuf.Any extra = 2; }
"""
EVENT = """
syntax = "proto3";
package acme.events.v1;
import "../kinds.proto";
import "google/protobuf/any.proto";
import "google/protobuf/duration.proto";
import "google/protobuf/struct.proto";
import "google/protobuf/timestamp.proto";
import "google/protobuf/wrappers.proto";
import "google/type/datetime.proto";
import "google/type/money.proto";
option go_package = "example.com/" "events";
/** An event. */
message Event {
  string id = 1;
  google.protobuf.Any data = 2;
  google.protobuf.Timestamp at = 3;
  repeated Event causes = 4;
  map<string, string> labels = 5;
  acme.kinds.v1.Attributes attributes = 6;
  google.type.Money price = 7;
  google.type.DateTime local = 8;
  google.protobuf.Struct free = 9;
  google.protobuf.Duration took = 10;
  google.protobuf.UInt64Value tries = 11;
  enum Flags { FLAGS_NONE = 0; FLAGS_MASK = 0x000000FF; reserved 2 to 9; };
  repeated Flags flags = 12;
  optional float ratio = 13;
  map<bool, double> weights = 14;
  repeated fixed32 sizes = 15;
  reserved 1000;
}
"""
IMPORTS = {"../kinds.proto": KINDS}
URL = "type.googleapis.com/"


def shown(schema, payload, imports=None, indexes=(0,)):
    return decode(EncodedPayload(Schema("s", schema, "PROTOBUF"), payload, imports or {}, indexes))


def field(number, content):
    assert number < 16 and len(content) < 128
    return bytes([number << 3 | 2, len(content)]) + content


@pytest.fixture(scope="module")
def event():
    """An event with every field set: as bytes, and as the library prints it."""
    pool = protoc.compile_schema(EVENT, IMPORTS)
    message = message_factory.GetMessageClass(pool.FindMessageTypeByName("acme.events.v1.Event"))()
    written = {
        "id": "é",
        "data": {"@type": f"{URL}google.type.Money", "units": "7"},
        "at": "2024-05-06T07:08:09.000000001Z",
        "causes": [{"data": {"@type": f"{URL}google.protobuf.Duration", "value": "1s"}}, {}],
        "labels": {"a": "b"},
        "attributes": {"by_name": {"n": {"nested": {"by_name": {"b": {"blob": "/wA="}}}}}},
        "price": {"currency_code": "EUR", "units": "-9007199254740993", "nanos": -1},
        "local": {"year": 2024, "utc_offset": "3600s"},
        "free": {"list": [1.5, None, {"k": True}]},
        "took": "-0.5s",
        "tries": "18446744073709551615",
        "flags": ["FLAGS_MASK", 17],
        "ratio": 0.1,
        "weights": {"true": "NaN"},
        "sizes": [4294967295],
    }
    json_format.ParseDict(written, message, descriptor_pool=pool)
    printed = json_format.MessageToDict(
        message,
        always_print_fields_with_no_presence=True,
        preserving_proto_field_name=True,
        descriptor_pool=pool,
    )
    return message.SerializeToString(), printed


def test_a_sound_record_is_shown_as_the_library_prints_it(event):
    assert shown(EVENT, event[0], IMPORTS) == event[1]


@pytest.mark.parametrize(
    ("stored", "name", "raw"),
    [
        (
            field(2, field(1, b"x/acme.Secret") + field(2, b"\x08\x01")),
            "data",
            {"@type": "x/acme.Secret", "@bytes": "CAE="},
        ),
        (
            field(2, field(1, b"x/google.type.Money") + field(2, b"\xff")),
            "data",
            {"@type": "x/google.type.Money", "@bytes": "/w=="},
        ),
        (field(3, bytes.fromhex("08808080808020")), "at", {"seconds": str(2**40), "nanos": 0}),
        (field(3, b"\xff"), "at", {"@bytes": "/w=="}),
        (field(10, bytes.fromhex("08808080808020")), "took", {"seconds": str(2**40), "nanos": 0}),
        (field(5, field(1, b"k") + field(2, b"\xe9")), "labels", {"k": {"@bytes": "6Q=="}}),
        (field(5, field(1, b"\xe9") + field(2, b"v")), "labels", {"\\xe9": "v"}),
        (field(15, b"abc"), "sizes", [{"@bytes": "YWJj"}]),
        (
            field(7, field(1, b"\x80") + b"\x10\x05"),
            "price",
            {"currency_code": {"@bytes": "gA=="}, "units": "5", "nanos": 0},
        ),
        (
            field(6, field(9, b"new")),
            "attributes",
            {"by_name": {}, "@unknownFields": [9], "@unknownValues": {"9": ["new"]}},
        ),
    ],
)
def test_one_odd_field_is_shown_raw_and_the_rest_decoded(stored, name, raw):
    before, after = field(1, b"e-1"), field(4, field(1, b"e-0"))
    rest = shown(EVENT, before + after, IMPORTS)
    assert (rest["id"], rest["causes"][0]["id"]) == ("e-1", "e-0")
    assert shown(EVENT, before + stored + after, IMPORTS) == rest | {name: raw}


@given(st.integers(0, 1000), st.integers(0, 255))
def test_a_record_with_a_changed_byte_gives_json_or_a_validation_error(event, place, byte):
    damaged = bytearray(event[0])
    damaged[place % len(damaged)] = byte
    with suppress(ValidationError):
        assert json.dumps(shown(EVENT, bytes(damaged), IMPORTS), allow_nan=False)


def test_an_edition_says_which_fields_have_presence():
    schema = """edition = "2023"; option features.field_presence = IMPLICIT;
    message M { int32 count = 1; int32 limit = 2 [features.field_presence = EXPLICIT]; }"""
    assert shown(schema, b"") == {"count": 0}
    assert shown(schema, b"\x10\x00") == {"count": 0, "limit": 0}


def test_what_confluents_serializers_register_is_read():
    schema = """syntax = "proto3";
    import "confluent/meta.proto";
    import "confluent/type/decimal.proto";
    message Row {
      option (confluent.message_meta) = { doc: "a ] ; }" };
      repeated TagsEntry tags = 1 [(a) = 1, (b).c = -2, deprecated = true, (d) = { e: [1, 2] }];
      confluent.type.Decimal total = 2 [(confluent.field_meta) = { params: [{ key: "scale" }] }];
      oneof which { option (required) = true; int32 import = 3 [(a) = 1, (b) = 2]; }
      message TagsEntry { option map_entry = true; string key = 1; int32 value = 2; }
      message Part { int32 n = 1; }
    }"""
    row = field(1, field(1, b"k") + b"\x10\x01") + field(2, field(1, b"{") + b"\x18\x02")
    total = {"value": "ew==", "precision": 0, "scale": 2}
    assert shown(schema, row) == {"tags": {"k": 1}, "total": total}
    assert shown(schema, b"\x08\x07", indexes=(0, 1)) == {"n": 7}


@pytest.mark.parametrize("name", ["local.proto", "{folder}/local.proto", "../{last}/local.proto"])
def test_an_import_comes_from_the_registry_and_never_from_the_disk(tmp_path, monkeypatch, name):
    name = name.format(folder=tmp_path, last=tmp_path.name)
    on_disk = "message Local { optional int32 from_disk = 1; }"
    (tmp_path / "local.proto").write_text(on_disk)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    schema, payload = "message M { optional Local a = 1; }", field(1, b"\x08\x01")
    # The second spelling is one that only protoc reads as an import.
    for line in (f'import "{name}";', f'import "" "{name}";'):
        with pytest.raises(ValidationError, match="cannot be read"):
            shown(line + schema, payload)
    imports = {name: "message Local { optional int32 registered = 1; }"}
    assert shown(f'import "{name}";{schema}', payload, imports) == {"a": {"registered": 1}}
    assert (tmp_path / "local.proto").read_text() == on_disk


def test_an_error_names_the_import_and_its_line():
    imports = {"a/b.proto": 'import "gone.proto";\nmessage B { optional Gone g = 1; }'}
    with pytest.raises(ValidationError, match=r"a/b.proto, line 2: .*Gone.* lacks gone.proto"):
        shown('import "a/b.proto"; message M {}', b"", imports)

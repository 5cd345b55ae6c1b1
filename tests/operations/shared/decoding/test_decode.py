import io
import json
import sys
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal

import fastavro
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mqops.brokers.model import EncodedPayload, Schema
from mqops.operations.shared import decoding
from mqops.operations.shared.decoding import decode
from mqops.operations.shared.decoding.proto_source import for_protoc
from mqops.support.errors import NotSupportedError, ValidationError


def encoded(kind, schema, payload, imports=None, indexes=(0,)):
    text = schema if isinstance(schema, str) else json.dumps(schema)
    return EncodedPayload(Schema("s", text, kind), payload, imports or {}, indexes)


def record(name, **fields):
    listed = [{"name": field, "type": kind} for field, kind in fields.items()]
    return {"type": "record", "name": name, "fields": listed}


ORDER = record(
    "shop.Order",
    at={"type": "long", "logicalType": "timestamp-millis"},
    total={"type": "bytes", "logicalType": "decimal", "precision": 6, "scale": 2},
    raw="bytes",
    ratio="double",
    tags={"type": "map", "values": {"type": "array", "items": ["null", "string"]}},
)


def test_avro_values_become_json():
    stream = io.BytesIO()
    order = {
        "at": datetime(2024, 5, 6, tzinfo=UTC),
        "total": Decimal("12.50"),
        "raw": b"\xff\0",
        "ratio": float("nan"),
        "tags": {"a": [None, "é"]},
    }
    fastavro.schemaless_writer(stream, ORDER, order)
    shown = {"at": "2024-05-06T00:00:00Z", "total": "12.50", "raw": "/wA=", "ratio": "NaN"}
    assert decode(encoded("AVRO", ORDER, stream.getvalue())) == order | shown


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("space", ["", "a."])
def test_avro_references_resolve_in_any_order(order, space):
    parts = [record(f"{space}Address", city="City"), record(f"{space}City", label="string")][
        ::order
    ]
    imports = {part["name"]: json.dumps(part) for part in parts}
    value = decode(encoded("AVRO", ["null", f"{space}Address"], b"\2\x08Oslo", imports))
    assert value == {"city": {"label": "Oslo"}}


def logical(kind, name, **more):
    return {"type": kind, "logicalType": name, **more}


def fixed(size, name, **more):
    return logical("fixed", name, size=size, **more) | {"name": "F"}


PRICE = logical("bytes", "decimal", precision=6, scale=2)
LONG = f"-1{'0' * 38}.01"


@pytest.mark.parametrize(
    ("declared", "stored_as", "stored", "shown"),
    [
        (PRICE, "bytes", (12345678).to_bytes(4), "123456.78"),
        (["null", PRICE], ["null", "bytes"], (-1 - 10**40).to_bytes(20, signed=True), LONG),
        (logical("bytes", "decimal", precision=9, scale=8), "bytes", b"\1", "0.00000001"),
        (logical("bytes", "decimal", precision=1, scale=3), "bytes", b"\x7b", "0.123"),
        (logical("bytes", "decimal", scale="two"), "bytes", b"\x7b", "ew=="),
        (fixed(1, "decimal", precision=30, scale=1), fixed(1, ""), b"\xff", "-0.1"),
        (fixed(12, "duration"), fixed(12, ""), b"\1\0\0\0\2\0\0\0\3\0\0\0", "P1M2DT0.003S"),
        (logical("int", "date"), "int", 19849, "2024-05-06"),
        (logical("int", "date"), "int", 3_000_000, 3_000_000),
        (logical("int", "time-millis"), "int", 1500, "00:00:01.500000"),
        (logical("int", "time-millis"), "int", 86_400_000, 86_400_000),
        (logical("long", "time-micros"), "long", -1, -1),
        (logical("long", "timestamp-millis"), "long", 2**63 - 1, 2**63 - 1),
        (logical("long", "local-timestamp-micros"), "long", 1, "1970-01-01T00:00:00.000001"),
        (logical("string", "uuid"), "string", "n/a", "n/a"),
        ("string", "bytes", b"caf\xe9", {"@bytes": "Y2Fm6Q=="}),
        ({"type": "enum", "name": "E", "symbols": ["in-stock"]}, "int", 0, "in-stock"),
        ({"type": "enum", "name": "E", "symbols": ["A"]}, "int", -1, -1),
    ],
)
def test_an_avro_field_is_shown_exactly_or_raw_and_the_rest_decoded(
    declared, stored_as, stored, shown
):
    stream = io.BytesIO()
    written = record("R", odd=stored_as, after="string")
    fastavro.schemaless_writer(stream, written, {"odd": stored, "after": "x"})
    value = decode(encoded("AVRO", record("R", odd=declared, after="string"), stream.getvalue()))
    assert value == {"odd": shown, "after": "x"}


@pytest.mark.parametrize("kind", ["string", {"type": "string"}, {"type": {"type": "string"}}])
def test_an_avro_default_plays_no_part(kind):
    schema = record("R") | {"fields": [{"name": "a", "type": kind, "default": None}]}
    assert decode(encoded("AVRO", schema, b"\2x")) == {"a": "x"}


def test_avro_bytes_travel_without_a_length():
    assert decode(encoded("AVRO", '"bytes"', b"abc")) == "YWJj"


COMMON = 'syntax = "proto3"; package shop.common; message Money { sint64 cents = 1; }'
SHOP = """\ufeff// An order. message NotThis {}
syntax = "proto3";
package shop;
import "google/protobuf/timestamp.proto";
import public "common.proto";
import "validate/validate.proto";
option java_package = "a;b//c"; /* } */
service Orders { rpc Get (Order) returns (stream Order) { option (http) = { get: "/{id}" }; } }
message First {}
message Order {
  map<string, Line> by_sku = 1;
  message Line { repeated int32 sizes = 1 [packed = true]; common.Money price = 2; }
  enum State { option allow_alias = true; NEW = 0; PAID = 0x1; SETTLED = 1 [deprecated = true]; }
  reserved 9, 20 to max; reserved "old";
  State state = 2 [(validate.rules).enum = { in: [0, 1] }];
  oneof contact { string message = 3; .google.protobuf.Timestamp call_at = 4; }
  optional bool gift = 5;
  uint32 retries = 010;
};
"""


def shop(payload, indexes):
    return encoded("PROTOBUF", SHOP, payload, {"common.proto": COMMON}, indexes)


def test_protobuf_is_read_from_its_text_and_imports():
    line = "0a020102 12020805"
    order = bytes.fromhex(f"0a0d 0a0161 1208{line} 1001 2202083c 4007")
    assert decode(shop(order, (1,))) == {
        "by_sku": {"a": {"sizes": [1, 2], "price": {"cents": "-3"}}},
        "state": "PAID",
        "call_at": "1970-01-01T00:01:00Z",
        "retries": 7,
    }
    assert decode(shop(bytes.fromhex("0a0109"), (1, 0))) == {"sizes": [9]}
    assert decode(shop(bytes.fromhex("3801"), (0,))) == {
        "@unknownFields": [7],
        "@unknownValues": {"7": ["1"]},
    }


@pytest.mark.parametrize(
    "text",
    [
        "message M { required int32 a = 1 [default = -1]; optional group Part = 2 { "
        "optional string b = 3; } extensions 100 to 199; } extend M { optional int32 c = 100; }",
        'edition = "2023"; message M { int32 a = 1; message P { string b = 3; } '
        "P part = 2 [features.message_encoding = DELIMITED]; }",
    ],
)
def test_proto2_and_editions(text):
    assert decode(encoded("PROTOBUF", text, bytes.fromhex("131a017814"))) == {"part": {"b": "x"}}


def test_a_json_number_keeps_its_digits():
    numbers = b"[1.50, 0.1, 12345678901234567890.12, 1e999, 123456789012345678901234567890]"
    shown = [1.5, 0.1, "12345678901234567890.12", "1e999", 123456789012345678901234567890]
    assert decode(encoded("JSON", "{}", numbers)) == shown


def test_json_is_shown_even_when_it_breaks_its_schema():
    assert decode(encoded("JSON", {"type": "string"}, b'{"n": [1]}')) == {"n": [1]}


@pytest.mark.parametrize(
    ("bad", "complaint"),
    [
        (encoded("AVRO", '"string"', b"\x20private"), "stops fitting"),
        (encoded("AVRO", '"int"', b"\2private"), "goes on"),
        (encoded("AVRO", ["int", "null"], b"\1"), "stops fitting"),
        (encoded("AVRO", '"a.Missing"', b""), "a.Missing"),
        (encoded("AVRO", "{", b""), "cannot be read"),
        (encoded("AVRO", record("L", next=["null", "L"]), b"\2" * 500_000 + b"\0"), "nests"),
        (encoded("AVRO", {"type": "array", "items": "null"}, b"\xfe" * 8 + b"\1"), "hold nothing"),
        (shop(b"\x0a\x7fprivate", (1,)), "shop.Order"),
        (shop(b"", (1, 5)), "lacks"),
        (encoded("PROTOBUF", "message M {\n int32 a 1; }", b""), "the schema, line 2"),
        (encoded("PROTOBUF", "message M { optional Missing a = 1; }", b""), "Missing"),
        (encoded("PROTOBUF", "message M {" * 5000, b""), "cannot be read"),
        (encoded("JSON", "{}", b"private"), "not JSON"),
        (encoded("JSON", "{}", b"[" * 200 + b"]" * 200), "nests"),
        (encoded("XML", "", b""), "XML"),
    ],
)
def test_what_cannot_be_decoded_is_an_error_that_quotes_no_content(bad, complaint):
    with pytest.raises(ValidationError, match=complaint) as failure:
        decode(bad)
    assert "private" not in str(failure.value)


@given(st.binary(max_size=30))
def test_a_damaged_record_gives_json_or_a_validation_error(payload):
    for each in (encoded("AVRO", ORDER, payload), shop(payload, (1,))):
        with suppress(ValidationError):
            assert json.dumps(decode(each), allow_nan=False)


@given(st.integers(0, len(SHOP)))
def test_a_damaged_schema_reaches_protoc_with_its_lines_in_place(cut):
    for holed in (SHOP[:cut], SHOP[:cut] + SHOP[cut + 3 :]):
        assert for_protoc(holed, lambda name: None).count("\n") == holed.count("\n")


def test_a_missing_library_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "fastavro.io.binary_decoder", None)
    monkeypatch.delitem(sys.modules, "mqops.operations.shared.decoding.avro", raising=False)
    monkeypatch.delattr(decoding, "avro", raising=False)
    with pytest.raises(NotSupportedError, match="'decode' extra"):
        decode(encoded("AVRO", '"int"', b"\0"))

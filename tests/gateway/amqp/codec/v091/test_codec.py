"""The 0-9-1 codec, against itself and against pika's."""

import contextlib
from decimal import Decimal

import pika.data
import pika.frame
import pika.spec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mqops.gateway.amqp.codec import fields
from mqops.gateway.amqp.codec.errors import AmqpError, Fault
from mqops.gateway.amqp.codec.inbound import ReceiveBuffer
from mqops.gateway.amqp.codec.properties import decode_properties, encode_properties
from mqops.gateway.amqp.codec.v091 import encoding, frames, methods
from mqops.gateway.amqp.codec.values import MAX_NESTING, Timestamp

quick = settings(max_examples=60, derandomize=True, deadline=None, database=None)
names = st.text(max_size=12)
scalars = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(-(2**63), 2**63 - 1),
    st.floats(allow_nan=False),
    st.binary(max_size=20),
    names,
    st.builds(Timestamp, st.integers(0, 2**64 - 1)),
    st.just(Decimal("-12.34")),
)
values = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(names, inner, max_size=3),
    max_leaves=6,
)
tables = st.dictionaries(names, values, max_size=3)
FIELDS = {
    "o": st.integers(0, 255),
    "h": st.integers(0, 2**16 - 1),
    "i": st.integers(0, 2**32 - 1),
    "q": st.integers(0, 2**64 - 1),
    "b": st.booleans(),
    "s": names,
    "l": st.binary(max_size=20),
    "t": tables,
}
any_method = st.one_of(
    st.builds(method, *(FIELDS[letter] for letter in method.layout if letter.islower()))
    for method in methods.BY_IDS.values()
)


def read_all(chunks, max_frame=1 << 20):
    reader = frames.FrameReader(ReceiveBuffer(), max_frame)
    found = []
    for chunk in chunks:
        reader.inbound.feed(chunk)
        while reader.advance():
            found.append((reader.kind, reader.channel, reader.payload))
    return found


def bytewise(data):
    return [data[at : at + 1] for at in range(len(data))]


@quick
@given(st.lists(any_method, max_size=4), st.integers(0, 65535))
def test_methods_survive_whole_and_byte_by_byte(sent, channel):
    data = b"".join(encoding.method_frame(channel, method) for method in sent)
    found = read_all([data])
    assert found == read_all(bytewise(data))
    assert [(number, encoding.decode_method(payload)) for _, number, payload in found] == [
        (channel, method) for method in sent
    ]


@pytest.mark.parametrize("method", methods.BY_IDS.values(), ids=lambda method: method.__name__)
def test_pika_reads_each_method_and_writes_the_same_bytes(method):
    sample = {"b": True, "s": "name", "l": b"long", "t": {"k": "v"}}
    ours = encoding.method_frame(
        3, method(*(sample.get(letter, 7) for letter in method.layout if letter.islower()))
    )
    used, theirs = pika.frame.decode_frame(ours)
    assert used == len(ours)
    assert theirs.method.NAME.replace(".", "") == method.__name__
    assert theirs.marshal() == ours


@quick
@given(st.binary(max_size=13000), st.sampled_from([4096, 131072]))
def test_a_body_is_cut_to_the_frame_size(body, max_frame):
    body *= 40
    found = read_all([frames.content(1, b"method", b"\0\0", body, max_frame)], max_frame)
    assert frames.body_size(found[1][2]) == len(body)
    assert b"".join(payload for _, _, payload in found[2:]) == body


def test_handwritten_methods_equal_the_general_ones():
    ack = encoding.method_frame(9, methods.BasicAck(2**40, True))
    assert frames.ack(9, 2**40, True) == ack
    assert frames.read_ack(ack[7:-1]) == (2**40, True)
    assert frames.deliver(b"\x01c", 5, True, b"\x01x\x01k") == encoding.encode_method(
        methods.BasicDeliver("c", 5, True, "x", "k")
    )


def test_all_of_pikas_properties_keep_their_bytes():
    texts = "content_type content_encoding correlation_id reply_to expiration message_id type"
    named = {name: name for name in [*texts.split(), "user_id", "app_id", "cluster_id"]}
    theirs = pika.spec.BasicProperties(
        headers={"n": 1}, delivery_mode=2, priority=3, timestamp=4, **named
    )
    encoded = b"".join(theirs.encode())
    ours = decode_properties(encoded)
    assert (ours.reply_to, ours.kind, ours.timestamp) == (b"reply_to", b"type", 4)
    assert fields.decode_table(ours.headers) == {"n": 1}
    assert encode_properties(ours) == encoded


def test_an_overlay_keeps_the_types_of_other_entries():
    narrow = b"\x01as\xff\xfe"
    assert fields.overlay_table(narrow + b"\x01bV", {"b": True}) == narrow + b"\x01bt\x01"


@quick
@given(any_method, st.data())
def test_damage_gives_a_protocol_error_and_nothing_else(method, data):
    payload = bytearray(encoding.encode_method(method))
    payload[data.draw(st.integers(0, len(payload) - 1))] = data.draw(st.integers(0, 255))
    for end in range(len(payload) + 1):
        for decode in encoding.decode_method, decode_properties, fields.decode_table:
            with contextlib.suppress(AmqpError):
                assert decode(bytes(payload[:end])) is not None


def test_nesting_is_bounded():
    table = b""
    for _ in range(MAX_NESTING):
        table = b"\x01kF" + fields.long(table)
    assert fields.decode_table(table)
    with pytest.raises(AmqpError, match="nest deeper"):
        fields.decode_table(b"\x01kF" + fields.long(table))


@pytest.mark.parametrize(
    "data",
    [b"\x01\x00\x01\xff\xff\xff\xff", b"\x07\x00\x00\x00\x00\x00\x00", b"\x08" + bytes(7)],
    ids=["false size", "unknown type", "no end byte"],
)
def test_a_bad_frame_is_refused_without_waiting_for_more(data):
    with pytest.raises(AmqpError) as refusal:
        read_all(bytewise(data))
    assert refusal.value.fault is Fault.FRAME_ERROR

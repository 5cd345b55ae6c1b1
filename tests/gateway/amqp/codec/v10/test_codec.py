"""The 1.0 codec."""

import contextlib
from uuid import UUID

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from mqops.gateway.amqp.codec.errors import AmqpError
from mqops.gateway.amqp.codec.inbound import ReceiveBuffer
from mqops.gateway.amqp.codec.v10 import encoding, frames, sections, types
from mqops.gateway.amqp.codec.v10 import performatives as p
from mqops.gateway.amqp.codec.values import (
    Array,
    Described,
    Opaque,
    Symbol,
    Timestamp,
    UByte,
    UInt,
    ULong,
    UShort,
)

quick = settings(max_examples=60, derandomize=True, deadline=None, database=None)
texts = st.text(max_size=8) | st.just("long" * 80)
scalars = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(-(2**63), 2**63 - 1),
    st.floats(allow_nan=False),
    st.binary(max_size=8),
    texts,
    st.uuids(),
    st.builds(Symbol, texts),
    st.builds(Timestamp, st.integers(-(2**40), 2**40)),
    st.builds(UInt, st.integers(0, 2**32 - 1)),
    st.just(Opaque(b"\x73\x00\x00\x00a")),
)
values = st.recursive(
    scalars,
    lambda inner: st.one_of(
        st.lists(inner, max_size=3),
        st.dictionaries(texts, inner, max_size=3),
        st.builds(Described, st.just(ULong(0x1000)), inner),
        st.builds(Array, st.lists(st.lists(inner, max_size=2), max_size=2)),
        st.builds(Array, st.lists(texts, max_size=3) | st.lists(st.booleans(), max_size=3)),
    ),
    max_leaves=6,
)
FIELDS = {
    "b": st.booleans(),
    "B": st.integers(0, 255),
    "H": st.integers(0, 2**16 - 1),
    "I": st.integers(0, 2**32 - 1),
    "L": st.integers(0, 2**64 - 1),
    "t": st.integers(0, 2**50),
    "s": texts,
    "y": texts,
    "Y": st.lists(texts, max_size=2),
    "x": st.binary(max_size=8),
    "m": st.dictionaries(texts, scalars, max_size=2),
    "E": st.none() | st.builds(p.Error, texts, texts),
    "*": st.sampled_from([None, "id", p.Accepted(), p.Source("a"), p.Modified(True)]),
}
composites = st.one_of(
    st.builds(
        kind, **{n: FIELDS[x] for n, x in zip(kind.__struct_fields__, kind.layout, strict=True)}
    )
    for kind in dict.fromkeys(p.BY_DESCRIPTOR.values())
)


def read_all(chunks, max_frame=1 << 20):
    reader = frames.FrameReader(ReceiveBuffer(), max_frame)
    found = []
    for chunk in chunks:
        reader.inbound.feed(chunk)
        while reader.advance():
            performative, at = encoding.decode_performative(reader.body)
            found.append((reader.channel, performative, reader.body[at:]))
    return found


def bytewise(data):
    return [data[at : at + 1] for at in range(len(data))]


@quick
@given(values)
def test_values_survive(value):
    decoder = types.Decoder(types.encode(value))
    assert decoder.value() == value
    assert decoder.at == decoder.end


@quick
@given(st.lists(composites, max_size=3), st.integers(0, 65535))
@example([p.Transfer(0, 0, b"", 0, rcv_settle_mode=0)], 0)
def test_performatives_survive_whole_and_byte_by_byte(sent, channel):
    data = b"".join(encoding.performative_frame(channel, one) for one in sent)
    assert read_all([data]) == read_all(bytewise(data)) == [(channel, one, b"") for one in sent]


@pytest.mark.parametrize("size", [0, 1, 479, 480, 958, 5000])
def test_a_delivery_is_cut_to_the_frame_size(size):
    message = bytes(number % 251 for number in range(size))
    found = read_all(frames.transfers(1, 2, 3, True, message, 512), 512)
    assert b"".join(piece for _, _, piece in found) == message
    assert [transfer.more for _, transfer, _ in found] == [True] * (len(found) - 1) + [False]
    assert found[-1][1] == p.Transfer(2, 3, b"\0\0\0\3", 0, settled=True)


def test_a_settlement_is_a_disposition():
    assert read_all([frames.settlement(4, 7, 9, frames.ACCEPTED)]) == [
        (4, p.Disposition(True, 7, 9, True, p.Accepted()), b"")
    ]


def test_serial_numbers_wrap():
    assert frames.serial_distance(2**32 - 1, 1) == 2
    assert frames.serial_distance(1, 2**32 - 1) == -2


@quick
@given(values, st.dictionaries(texts, scalars, max_size=2))
def test_a_message_is_split_and_joined_unchanged(body, application):
    before = encoding.encode_composite(p.Header(durable=True))
    before += sections.map_section(sections.APPLICATION_PROPERTIES, application)
    footer = sections.map_section(sections.FOOTER, {Symbol("sum"): 1})
    message = before + b"\x00\x53\x77" + types.encode(body) + footer
    parts = sections.split(sections.read_sections(message))
    assert (parts.before, parts.after) == (before, footer)
    assert sections.join(parts.before, parts.form, parts.payload, parts.after) == message


@pytest.mark.parametrize("size", [0, 255, 256])
def test_the_shortcut_finds_only_a_whole_payload(size):
    before = encoding.encode_composite(p.Header(durable=True))
    message = sections.join(before, sections.AS_DATA, bytes(size))
    assert sections.payload_after(before, sections.AS_DATA, message) == bytes(size)
    for other in message + b"\0", message[:-1], b"\1" + message[1:]:
        assert sections.payload_after(before, sections.AS_DATA, other) is None


@quick
@given(composites, st.data())
def test_damage_gives_a_protocol_error_and_nothing_else(composite, data):
    encoded = bytearray(encoding.encode_composite(composite))
    encoded[data.draw(st.integers(0, len(encoded) - 1))] = data.draw(st.integers(0, 255))
    for damaged in bytes(encoded), bytes(encoded[:-1]):
        for decode in encoding.decode_performative, sections.read_sections:
            with contextlib.suppress(AmqpError):
                assert decode(damaged)


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (bytes(100_000), "nest deeper"),
        (b"\xf0\x00\x00\x00\x05\xff\xff\xff\xff\x40", "more items than it has bytes"),
        (b"\xb0\xff\xff\xff\xff", "longer than what holds it"),
        (b"\xc0\x03\x01\xa0\x02ab", "longer than what holds it"),
        (b"\xc0\x03\x01\x40\x40", "does not end where"),
        (b"\xc1\x02\x01\x40", "key without a value"),
        (b"\xa1\x01\xff", "not UTF-8"),
        (b"\xa2\x00", "unknown type"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_values_are_refused(data, reason):
    with pytest.raises(AmqpError, match=reason):
        types.Decoder(data).value()


@pytest.mark.parametrize(
    "header", [b"\xff\xff\xff\xff\2\0\0\0", b"\0\0\0\4\2\0\0\0", b"\0\0\0\x08\1\0\0\0"]
)
def test_a_bad_frame_is_refused_without_waiting_for_more(header):
    with pytest.raises(AmqpError, match="frame"):
        read_all(bytewise(header))


def test_map_keys_that_could_collide_or_not_be_hashed_are_set_aside():
    keys = [[1], UUID(int=1), UUID(int=2**61), "name"]
    encoded = types.encode_map([types.encode(item) for key in keys for item in (key, 7)])
    decoded = types.Decoder(encoded).value()
    assert [type(key) for key in decoded] == [Opaque, Opaque, Opaque, str]


def test_integers_are_written_with_their_own_types():
    numbers = [UByte(1), UShort(1), UInt(1), ULong(1), Timestamp(1), 1]
    assert bytes(types.encode(number)[0] for number in numbers) == b"\x50\x60\x70\x80\x83\x81"
    assert encoding.encode_composite(p.Detach(1)) == b"\x00\x53\x16\xc0\x07\x02\x70\0\0\0\1\x42"

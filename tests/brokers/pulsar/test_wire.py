import zlib
from contextlib import suppress

import cramjam
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mqops.brokers.framed import MalformedError
from mqops.brokers.model import Message
from mqops.brokers.pulsar import commands, encoding, entries, positions
from mqops.brokers.pulsar.entries import ChunkAssembler, Entry
from mqops.brokers.pulsar.producer import java_string_hash
from mqops.brokers.pulsar.protobuf import ProtoFields, encode
from mqops.support.errors import MqopsError, NotSupportedError, UsageError

MESSAGES = st.builds(
    Message,
    key=st.none() | st.binary(max_size=8),
    body=st.none() | st.binary(max_size=900),
    headers=st.lists(st.tuples(st.text(max_size=3), st.binary(max_size=3)), max_size=3).map(tuple),
)
PLACES = st.tuples(st.integers(0, 10**17), st.integers(0, 10**11), st.integers(0, 10**6))
RANGES = st.lists(st.tuples(st.integers(0, 30), st.integers(0, 30)), max_size=5)
CODECS = {
    1: lambda data: cramjam.lz4.compress_block(data, store_size=False),
    2: zlib.compress,
    3: cramjam.zstd.compress,
    4: cramjam.snappy.compress_raw,
}


def read(pieces):
    """What a reader makes of entries, given as metadata and payload."""
    assembler, wholes = ChunkAssembler(), []
    for number, (metadata, payload) in enumerate(pieces):
        entry = Entry(positions.pack(1, number), ProtoFields(metadata), payload)
        wholes += assembler.add(entry, may_begin=True)
    wholes += assembler.release(-1)
    return [record.message for whole in wholes for record in entries.records(whole, 0, {}.get)]


def as_delivered(metadata, payload):
    content = commands.decode(commands.send(0, metadata, payload, False)).content
    return commands.PulsarCommand(commands.CommandType.MESSAGE, ProtoFields(b""), content)


def content(message):
    return message.key, message.body, message.headers


@given(st.integers(-(2**63), 2**63 - 1), st.lists(st.binary()), st.integers(2, 2**20))
def test_fields_survive_encoding(number, blobs, field):
    fields = ProtoFields(encode({1: number, field: blobs}))
    assert (fields.number(1), fields.blobs(field)) == (number, blobs)


@given(st.lists(MESSAGES, max_size=4), st.randoms())
def test_messages_survive_even_as_interleaved_chunks(messages, rng):
    pending = [
        encoding.encode_entries(message, f"producer-{number}", 0, 1, 300)
        for number, message in enumerate(messages)
    ]
    log, order = [], []
    while busy := [number for number, pieces in enumerate(pending) if pieces]:
        order.append(rng.choice(busy))
        log.append(pending[order[-1]].pop(0))
    assert all(len(metadata) + len(payload) <= 300 for metadata, payload in log)
    found = read(log)
    assert list(map(content, found)) == [content(messages[n]) for n in dict.fromkeys(order)]


def test_a_message_that_lacks_a_chunk_is_left_out_and_holds_up_nothing():
    large = encoding.encode_entries(Message(body=bytes(900)), "p", 0, 1, 300)
    small = encoding.encode_entries(Message(body=b"small"), "p", 1, 1, 300)
    for partial in (large[1:], large[:-1]):
        assert [message.body for message in read(partial + small)] == [b"small"]


@pytest.mark.parametrize("codec", CODECS)
def test_an_entry_must_unpack_to_the_size_that_it_states(codec):
    packed = bytes(CODECS[codec](b"x" * 5000))
    assert read([(encode({8: codec, 9: 5000}), packed)])[0].body == b"x" * 5000
    for size in (10, 5001, 2**32):
        with pytest.raises(MalformedError):
            read([(encode({8: codec, 9: size}), packed)])


def test_an_encrypted_entry_is_not_shown_as_its_ciphertext():
    with pytest.raises(NotSupportedError, match="encrypted"):
        read([(encode({13: b"key"}), b"ciphertext")])


@given(st.data())
def test_a_changed_byte_fails_the_checksum(data):
    command = as_delivered(encode({1: "producer"}), b"payload")
    assert commands.decode_message(command)[2] == b"payload"
    damaged = bytearray(command.content)
    damaged[data.draw(st.integers(2, len(damaged) - 1))] ^= data.draw(st.integers(1, 255))
    with pytest.raises(MalformedError, match="checksum"):
        commands.decode_message(command._replace(content=bytes(damaged)))


@given(st.binary(max_size=40), st.integers(0, 5), st.integers(-1, 2**31))
def test_noise_gives_messages_or_an_error_of_ours(noise, codec, batch):
    with suppress(MqopsError):
        commands.decode_message(commands.decode(commands.length_prefixed(noise) + noise))
    with suppress(MqopsError):
        found = read([(encode({8: codec, 9: len(noise), 11: batch}), noise)])
        assert len(found) == batch


@given(PLACES, PLACES)
def test_offsets_sort_as_positions_do_and_are_written_back(one, other):
    assert (positions.pack(*one) < positions.pack(*other)) == (one < other)
    notation = positions.PositionNotation()
    assert notation.parse_offset(notation.show_offset(positions.pack(*one))[1]) == positions.pack(
        *one
    )


def test_a_bare_number_is_no_position():
    with pytest.raises(UsageError, match="not a Pulsar position"):
        positions.PositionNotation().parse_offset("17")


@given(RANGES, RANGES)
def test_ranges_behave_as_sets(left, right):
    def members(ranges):
        return {offset for start, end in ranges for offset in range(start, end)}

    ours, theirs = positions.merge(left), positions.merge(right)
    assert members(ours) == members(left)
    assert members(positions.without(ours, theirs)) == members(left) - members(right)
    assert members(positions.within(ours, theirs)) == members(left) & members(right)


def test_keys_hash_as_in_java():
    assert [java_string_hash(key) for key in ("hello", "😀")] == [99162322, 1772899]
    assert java_string_hash("polygenelubricants") == 0

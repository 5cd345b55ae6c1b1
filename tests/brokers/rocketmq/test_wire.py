import json
import struct
import zlib
from contextlib import suppress

import cramjam
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mqops.brokers.framed import MalformedError
from mqops.brokers.rocketmq import records, remoting
from mqops.support.errors import MqopsError

PROPERTY = st.text(st.characters(codec="utf-8", exclude_characters="\x01\x02"), min_size=1)
JSON = st.recursive(
    st.none() | st.integers() | st.text('{}:",\\0 a'),
    lambda inner: st.lists(inner) | st.dictionaries(st.text('{}:",\\0 a'), inner),
    max_leaves=10,
)
CODECS = {
    0: bytes,
    0x101: cramjam.lz4.compress,
    0x201: cramjam.zstd.compress,
    0x301: zlib.compress,
    0x001: zlib.compress,
}


def stored(body, properties=b"", flags=0, long_topic=False):
    magic = 0xDAA320AB if long_topic else 0xDAA320A7
    head = struct.pack(">iIIiiqqiq", 0, magic, zlib.crc32(body) & 0x7FFFFFFF, 3, 9, 41, 0, flags, 1)
    born, host = (bytes(20 if flags & bit else 8) for bit in (0x10, 0x20))
    sized = [(body, 4), (b"orders", 2 if long_topic else 1), (properties, 2)]
    tail = b"".join(len(data).to_bytes(width) + data for data, width in sized)
    return head + born + (1000).to_bytes(8) + host + bytes(12) + tail


def reply(header, body=b""):
    encoded = json.dumps(header).encode()
    return len(encoded).to_bytes(4) + encoded + body


@given(
    st.binary(min_size=1),
    st.dictionaries(PROPERTY, PROPERTY, max_size=4),
    st.sampled_from(list(CODECS)),
    st.sampled_from([0, 0x10, 0x20, 0x30]),
    st.booleans(),
)
def test_every_layout_of_a_stored_message_is_read(body, properties, codec, ipv6, long_topic):
    text = records.encode_properties(properties).encode()
    found = records.decode(stored(bytes(CODECS[codec](body)), text, codec | ipv6, long_topic))
    expected = {name: value.encode() for name, value in properties.items()}
    assert found == records.LogRecord("orders", 3, 41, 9, 1000, expected, body, 1)


@given(st.data(), st.sampled_from(list(CODECS)))
def test_a_damaged_message_never_gives_another_body(data, codec):
    whole = bytearray(stored(bytes(CODECS[codec](b"payload" * 9)), b"a\x01b\x02", codec))
    with pytest.raises(MalformedError):
        records.decode(bytes(whole[: data.draw(st.integers(0, len(whole) - 1))]))
    whole[data.draw(st.integers(40, len(whole) - 1))] ^= data.draw(st.integers(1, 255))
    with suppress(MqopsError):
        assert records.decode(bytes(whole)).body == b"payload" * 9


@pytest.mark.parametrize("codec", [0x101, 0x201, 0x301])
def test_decompression_is_bounded(codec, monkeypatch):
    record = stored(bytes(CODECS[codec](bytes(3 << 20))), flags=codec)
    assert len(records.decode(record).body) == 3 << 20
    monkeypatch.setattr(records, "MAX_BODY_BYTES", 1 << 20)
    with pytest.raises(MalformedError, match="or over"):
        records.decode(record)


@given(JSON)
def test_true_json_is_left_as_it_is(value):
    text = json.dumps(value, separators=(",", ":"))
    assert remoting.to_json(text) == text


def test_numbers_and_objects_as_keys_become_strings():
    text = '{"a":{0:"h:1",-1:"x"},"b":{{"queueId":0,"topic":"t"}:7,{"queueId":1,"topic":"t"}:8}}'
    assert json.loads(remoting.to_json(text)) == {
        "a": {"0": "h:1", "-1": "x"},
        "b": {'{"queueId":0,"topic":"t"}': 7, '{"queueId":1,"topic":"t"}': 8},
    }


@given(st.binary(max_size=60))
def test_noise_is_an_error_of_ours(noise):
    for frame in (noise, len(noise).to_bytes(4) + noise):
        with pytest.raises(MalformedError):
            remoting.decode(frame)
    with suppress(MalformedError):
        parsed = remoting.decode(reply({"code": 0, "flag": 1}, noise)).parse(dict[str, int])
        assert isinstance(parsed, dict)


def test_deep_nesting_is_refused():
    with pytest.raises(MalformedError):
        remoting.decode(reply({"code": 0, "flag": 1}, b"[" * 100_000)).parse(list)


def test_a_brokers_own_request_is_not_taken_for_a_reply():
    assert remoting.decode(reply({"code": 40, "opaque": 1, "flag": 2})) is None


def test_a_missing_number_is_never_zero():
    with pytest.raises(MalformedError, match="offset"):
        remoting.decode(reply({"code": 0, "flag": 1})).number("offset")


def test_the_secret_key_is_never_sent():
    request = remoting.RemotingRequest(remoting.RequestCode.GET_TOPIC, {"topic": "t"})
    frame = remoting.encode(request, 1, remoting.SigningKeys("user", "the-secret"))
    assert b"Signature" in frame
    assert b"the-secret" not in frame

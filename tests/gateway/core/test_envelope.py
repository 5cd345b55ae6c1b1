from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from mqops.gateway.core.envelope import Envelope, decode_envelope
from mqops.support.nats_protocol import decode_headers

SAMPLES = Path(__file__).parents[2] / "formats" / "samples"
texts = st.text(max_size=8) | st.sampled_from(
    ["Nats-Rollup", "kv-operation", "a\r\nb: c", " a", "a"]
)


@given(st.lists(st.tuples(texts, texts)), texts, st.binary(), st.binary(min_size=1))
def test_a_client_cannot_forge_a_header_and_what_crosses_is_unchanged(user, kind, tie, own):
    sent = Envelope()
    sent.user, sent.content_type, sent.correlation = user, kind, tie
    sent.protocol, sent.properties = "mqtt5", own
    headers = sent.encode()
    assert not [name for name, _ in decode_headers(headers) if name.lower()[:3] in ("nat", "kv-")]
    got = decode_envelope(headers)
    assert all(pair in user for pair in got.user)
    assert got.content_type in (kind, None)
    assert (got.correlation, got.properties) == (tie, own)


def test_an_expiry_is_rounded_down():
    sent = Envelope()
    sent.expires = 1800000000.4999
    assert decode_envelope(sent.encode()).expires == 1800000000.499


def test_malformed_headers_from_nats_are_passed_over():
    lines = ["Mqgw-Qos: x", "Mqgw-Expires: soon", "Mqgw-Props: mqtt5 *", "Reply-To: $JS.API.INFO"]
    got = decode_envelope("\r\n".join(["NATS/1.0", *lines, "no colon", "a: b", "", ""]).encode())
    assert vars_of(got) == (None, None, b"", None, [("a", "b")])


def vars_of(envelope):
    return envelope.qos, envelope.expires, envelope.properties, envelope.reply_to, envelope.user


def test_the_stored_sample_opens():
    lines = (SAMPLES / "gateway-headers-v1.txt").read_text().splitlines()
    got = decode_envelope("\r\n".join([*lines, "", ""]).encode())
    assert vars_of(got) == (2, 1800000000.5, b"\x01\x01", "answers.a", [("unit", "C")])
    assert (got.retain, got.content_type, got.correlation) == (True, "text/plain", b"\x00\xff")

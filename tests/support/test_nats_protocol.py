import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mqops.support.nats_protocol import (
    DeliveryMetadata,
    NatsParser,
    NatsProtocolError,
    publish_line,
)

words = st.text("abcé.", min_size=1, max_size=5)
headers = st.sampled_from([b"", b"NATS/1.0\r\na: b\r\n\r\n"])
bodies = st.binary(max_size=20) | st.just(b"\r\nMSG a 1 0\r\n")
messages = st.tuples(st.sampled_from("12"), words, st.just("") | words, headers, bodies)


def spelled(event):
    if isinstance(event, str):
        return f"{event}\r\n".encode()
    sid, subject, reply, header, payload = event
    sizes = [len(header), len(header + payload)] if header else [len(payload)]
    fields = ["HMSG" if header else "MSG", subject, sid, *[reply] * bool(reply), *map(str, sizes)]
    return " ".join(fields).encode() + b"\r\n" + header + payload + b"\r\n"


def parsed(data, step):
    events = []

    def on_messages(sid, run):
        events.extend((sid, each.subject, each.reply, each.headers, each.payload) for each in run)

    parser = NatsParser(on_messages, events.append)
    for at in range(0, len(data), step):
        parser.feed(data[at : at + step])
    return events


@given(st.lists(messages | st.sampled_from(["PING", "-ERR 'x'"])), st.sampled_from([1, 7, 10**6]))
def test_any_cut_gives_the_same_events_in_order(events, step):
    assert parsed(b"".join(map(spelled, events)), step) == events


@given(st.lists(st.sampled_from([b"MSG", b"HMSG", b" ", b"-1", b"2", b"\r\n", b"\xff"])))
def test_nonsense_is_a_protocol_error_or_nothing(pieces):
    with contextlib.suppress(NatsProtocolError):
        assert len(parsed(b"".join(pieces), 3)) <= pieces.count(b"\r\n")


@pytest.mark.parametrize("data", [b"MSG a 1 99999999999\r\n", bytes(2 << 20)], ids=["size", "line"])
def test_nothing_is_buffered_without_bound(data):
    with pytest.raises(NatsProtocolError):
        parsed(data, 1 << 16)


@pytest.mark.parametrize("header_size", [-1, 3])
def test_headers_must_lie_within_the_message(header_size):
    with pytest.raises(NatsProtocolError, match="impossible header size"):
        parsed(b"HMSG a 1 %d 2\r\nab\r\n" % header_size, 100)


def test_a_subject_that_is_not_utf8_goes_out_as_it_came():
    ((_, subject, *_),) = parsed(b"MSG a.\xff 1 0\r\n\r\n", 100)
    assert publish_line(subject, "r", 0, 0) == b"PUB a.\xff r 0\r\n"


@pytest.mark.parametrize("reply", ["$JS.ACK.S.C.2.30.4.99.5", "$JS.ACK.hub.HASH.S.C.2.30.4.99.5"])
def test_both_forms_of_a_deliverys_reply(reply):
    at = DeliveryMetadata(reply)
    assert (at.deliveries, at.sequence, at.consumer_sequence, at.pending) == (2, 30, 4, 5)

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mqops.gateway.config.loader import parse_config
from mqops.gateway.config.model import Listener
from mqops.gateway.net.websocket import WebSocket
from mqops.support.addresses import Address

LISTENER = Listener(Address("", 0), websocket=True, origins=("https://app.example",))


def request(path="/mqtt", more=""):
    return (
        f"GET {path} HTTP/1.1\r\nHost: gw.example\r\nUpgrade: WebSocket\r\n"
        "Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\nSec-WebSocket-Version: 13\r\n"
        f"Sec-WebSocket-Protocol: other, mqtt\r\n{more}\r\n"
    ).encode()


def masked(first, payload, mask=b"\x01\x80\xfe\x37"):
    size = len(payload)
    length = bytes([0x80 | size]) if size < 126 else b"\xfe" + size.to_bytes(2)
    return bytes([first]) + length + mask + bytes(b ^ mask[i % 4] for i, b in enumerate(payload))


@given(st.lists(st.binary(max_size=200), min_size=2), st.sampled_from([1, 3, 100_000]))
def test_fragments_and_pings_in_any_cut_give_the_same_stream(pieces, step):
    firsts = [0x02, *[0x00] * (len(pieces) - 2), 0x80]
    frames = [masked(first, piece) for first, piece in zip(firsts, pieces, strict=True)]
    data = request() + masked(0x89, b"hi").join(frames)
    socket = WebSocket(LISTENER)
    stream = b"".join(socket.unwrap(data[at : at + step]) for at in range(0, len(data), step))
    assert stream == b"".join(pieces)
    answer = socket.take_answer()
    assert b"Accept: s3pPLMBiTxaQ9kYGzzhZRbK+xOo=\r\nSec-WebSocket-Protocol: mqtt\r\n" in answer
    assert answer.endswith(b"\x8a\x02hi")


@pytest.mark.parametrize(
    ("sent", "status"),
    [
        (request(more="Origin: https://app.example\r\n"), 101),
        (request(more="Origin: https://gw.example:443\r\n"), 101),
        (request(more="Origin: https://elsewhere.example\r\n"), 403),
        (request(more="Origin: null\r\n"), 403),
        (request("/other"), 404),
        (b"GET /mqtt HTTP/1.1\r\n\r\n", 426),
        (b"\x10\r\n\r\n", 400),
        (bytes(20_000), 431),
        (request(more="no colon\r\n"), 400),
        (request(more="Content-Length: many\r\n"), 400),
        (request().replace(b"GET", b"HEAD"), 400),
        (request().replace(b"Host: gw.example\r\n", b""), 101),
    ],
    ids=range(12),
)
def test_the_handshake(sent, status):
    socket = WebSocket(LISTENER)
    socket.unwrap(sent)
    assert socket.take_answer().startswith(b"HTTP/1.1 %d" % status)
    assert socket.finished == (status != 101)


def test_a_listener_may_take_any_path():
    config = parse_config('mqtt: {listeners: [{addr: ":80", websocket: true, path: "*"}]}')
    for path in ("/", "/mqtt", "/a/b?c"):
        socket = WebSocket(config.mqtt.listeners[0])
        socket.unwrap(request(path))
        assert socket.take_answer().startswith(b"HTTP/1.1 101")


@pytest.mark.parametrize(
    ("frame", "code"),
    [
        (masked(0x88, b""), 1000),
        (masked(0x81, b"text"), 1003),
        (b"\x82\x01a", 1002),
        (masked(0x80, b"continues nothing"), 1002),
        (masked(0x89, bytes(200)), 1002),
    ],
    ids=range(5),
)
def test_frames_that_end_the_connection(frame, code):
    socket = WebSocket(LISTENER)
    assert socket.unwrap(request() + frame + masked(0x82, b"later")) == b""
    assert socket.finished
    assert socket.close_frame() == b"\x88\x02" + code.to_bytes(2)

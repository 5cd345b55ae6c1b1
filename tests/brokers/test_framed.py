import socket
import ssl
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mqops.brokers.framed import (
    MAX_FRAME_BYTES,
    FramedSocket,
    HangUpError,
    MalformedError,
)
from mqops.brokers.transport import Transport
from mqops.support.addresses import Address
from mqops.support.errors import AuthError, NetworkError
from mqops.support.pins import PinStore
from mqops.support.tls import TlsFiles, client_context
from tests.servers.certificates import Authority


@given(st.lists(st.binary(max_size=40), max_size=6), st.integers(1, 50))
def test_frames_come_out_whole_however_the_bytes_arrive(frames, step):
    stream = b"".join(len(frame).to_bytes(4) + frame for frame in frames)
    pieces = [stream[at : at + step] for at in range(0, len(stream), step)]
    with connected() as (ours, _), patch.object(Transport, "receive", side_effect=pieces):
        seen = [ours.receive(ours.deadline()) for _ in frames]
    assert seen == frames


def test_an_oversized_frame_is_refused_by_its_length_alone(pair):
    ours, theirs = pair
    theirs.sendall((MAX_FRAME_BYTES + 1).to_bytes(4))
    with pytest.raises(MalformedError, match="the limit is"):
        ours.receive(ours.deadline())


@contextmanager
def connected():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = Address(*listener.getsockname())
        with closing(FramedSocket(address, 60, None)) as ours, listener.accept()[0] as theirs:
            yield ours, theirs


@pytest.fixture
def pair():
    with connected() as both:
        yield both


def test_a_frame_that_never_ends_meets_its_deadline(pair):
    ours, theirs = pair
    theirs.sendall(b"\0\0\0\x09part")
    with pytest.raises(NetworkError, match="did not answer"):
        ours.receive(time.monotonic() + 0.05)


def test_a_hang_up_is_told_from_a_stall(pair):
    ours, theirs = pair
    theirs.close()
    with pytest.raises(HangUpError):
        ours.receive(ours.deadline())


def first_bytes_over_tls(listener, identity):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(identity.cert, identity.key)
    # Tickets that are never read would turn the client's close into a reset.
    context.num_tickets = 0
    with suppress(OSError), context.wrap_socket(listener.accept()[0], server_side=True) as peer:
        peer.settimeout(60)
        return peer.recv(100)
    return b""


def test_frames_go_only_to_the_pinned_key(tmp_path):
    authority = Authority(tmp_path)
    tls = client_context(TlsFiles(authority.cert), PinStore([tmp_path / "pins"], print))
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as pool:
        listener.settimeout(60)
        address = Address(*listener.getsockname())
        heard = pool.submit(first_bytes_over_tls, listener, authority.issue("first"))
        with closing(FramedSocket(address, 60, tls)) as ours:
            ours.send([b"hi"])
            assert heard.result() == b"\0\0\0\x02hi"
        heard = pool.submit(first_bytes_over_tls, listener, authority.issue("rotated"))
        with pytest.raises(AuthError, match="has changed"):
            FramedSocket(address, 60, tls)
        assert heard.result() == b""

import os
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from mqops.brokers.transport import Transport
from mqops.support.addresses import Address
from mqops.support.errors import AuthError, NetworkError
from mqops.support.tls import TlsFiles, client_context
from tests.servers.certificates import Authority


def greet_and_corrupt(listener, context):
    """Answers the first request with a TLS record that cannot be decrypted."""
    with suppress(OSError), context.wrap_socket(listener.accept()[0], server_side=True) as peer:
        peer.sendall(b"hello")
        peer.recv(100)
        os.write(peer.fileno(), b"\x17\x03\x03\x00\x20" + bytes(32))
        peer.recv(100)


@pytest.mark.parametrize(
    ("client_certificate", "kind"), [(ssl.CERT_NONE, NetworkError), (ssl.CERT_REQUIRED, AuthError)]
)
def test_a_tls_error_is_a_refusal_only_until_the_peer_has_answered(
    tmp_path, client_certificate, kind
):
    authority = Authority(tmp_path)
    identity = authority.issue("server")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(identity.cert, identity.key)
    context.verify_mode = client_certificate
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as pool:
        listener.settimeout(60)
        pool.submit(greet_and_corrupt, listener, context)
        transport = Transport("a broker", Address(*listener.getsockname()), 60)
        with pytest.raises(kind), transport.exchanging(60):
            transport.secure(client_context(TlsFiles(authority.cert)))
            transport.read(5)
            transport.send(b"a write")
            transport.read(1)
        assert transport.closed

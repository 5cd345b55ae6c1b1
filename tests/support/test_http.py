import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from mqops.support.errors import BackendError, NetworkError, UnreachableError, UsageError
from mqops.support.http import HttpClient, segment
from tests.servers.processes import free_port


@contextmanager
def answering(reply, timeout=60):
    """A client, and the requests that a server which acts by `reply(connection)` has received."""
    requests = []

    def serve():
        with suppress(OSError):
            while True:
                with listener.accept()[0] as connection:
                    requests.append(connection.recv(65536))
                    reply(connection)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=serve)
        thread.start()
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/api/"
        try:
            with closing(HttpClient(url, timeout=timeout)) as client:
                yield client, requests
        finally:
            listener.shutdown(socket.SHUT_RDWR)
            thread.join()


def test_a_name_stays_one_piece_of_the_path_and_a_redirect_is_not_followed():
    moved = b"HTTP/1.1 307 x\r\nLocation: /elsewhere\r\nContent-Length: 0\r\n\r\n"
    with answering(lambda connection: connection.sendall(moved)) as (client, requests):
        reply = client.request(
            "DELETE", f"/q/{segment('a/../b?c#d e')}", query={"x": "1&y", "z": None}
        )
    assert reply.status == 307
    assert [r.split()[1] for r in requests] == [b"/api/q/a%2F..%2Fb%3Fc%23d%20e?x=1%26y"]
    with pytest.raises(UsageError):
        segment("..")


def test_a_request_whose_reply_is_lost_is_not_sent_again():
    with answering(lambda connection: None) as (client, requests), pytest.raises(NetworkError):
        client.request("GET", "/")
    assert len(requests) == 1


def test_an_endless_reply_is_cut_off_by_size_or_by_time():
    def endless(connection):
        connection.sendall(b"HTTP/1.1 200 x\r\n\r\n")
        while True:
            connection.sendall(b"x")

    with answering(endless) as (client, _), pytest.raises(BackendError, match="over 100 bytes"):
        client.request("GET", "/", limit=100)
    with answering(endless, timeout=0.2) as (client, _), pytest.raises(NetworkError):
        client.request("GET", "/")


def test_a_closed_port_is_unreachable():
    with pytest.raises(UnreachableError):
        HttpClient(f"http://127.0.0.1:{free_port()}", timeout=60).request("POST", "/")


class Echo(BaseHTTPRequestHandler):
    """Answers `/STATUS/anything` with that status, the path, and the client's port."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        body = f"{self.path} {self.client_address[1]}".encode()
        self.send_response_only(int(self.path.split("/")[1]))
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def echoing():
    class Server(ThreadingHTTPServer):
        request_queue_size = 128

    with Server(("127.0.0.1", 0), Echo) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        with closing(HttpClient(f"http://127.0.0.1:{server.server_port}", timeout=60)) as client:
            yield client
        server.shutdown()


def test_threads_get_their_own_replies_among_refusals(echoing):
    paths = [f"/{(200, 404, 200, 503)[n % 4]}/{n}" for n in range(400)]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            replies = list(pool.map(lambda path: echoing.request("GET", path), paths))
    finally:
        sys.setswitchinterval(interval)
    assert [reply.body.decode().split()[0] for reply in replies] == paths


def test_only_a_refusal_ends_its_connection(echoing):
    first, refused, after = (
        echoing.request("GET", path).body.split()[1] for path in ("/200/", "/401/", "/200/")
    )
    assert first == refused != after

"""One blocking NATS connection that only makes requests.

It is ours because nats-py keeps headers in a dict, which loses repeated and binary ones, and
reports a refused permission only by timing out. Nothing is ever sent twice.
"""

import socket
import ssl
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from secrets import token_hex
from typing import NamedTuple

import msgspec

from mqops import __version__
from mqops.brokers.backend import Connection
from mqops.brokers.nats.login import login_fields
from mqops.brokers.nats.spec import DEFAULT_PORT
from mqops.support.addresses import parse_address
from mqops.support.errors import AuthError, BackendError, MqopsError, NetworkError, UnreachableError
from mqops.support.tls import TlsFiles, client_context, handshake_error

_MAX_LINE = 1 << 20
_MAX_REPLY = 128 << 20  # the largest message, 64 MiB, arrives as base64


class Greeting(msgspec.Struct):
    version: str = ""
    cluster: str | None = None
    max_payload: int = 1 << 20
    tls_required: bool = False
    tls_available: bool = False
    tls_verify: bool = False
    nonce: str = ""
    connect_urls: list[str] = []


class Request(NamedTuple):
    subject: str
    payload: bytes = b""
    headers: bytes = b""


class Reply(NamedTuple):
    headers: bytes
    payload: bytes
    reply_to: str = ""

    @property
    def status(self) -> bytes:
        """Such as `b"503"`, when nobody listens on the subject. Empty for an ordinary message."""
        return self.headers[9:12] if self.headers[8:9] == b" " else b""


class Wire:
    """Logged in once built. After any error it is `closed`, and a new one must be made."""

    def __init__(self, connection: Connection, url: str, connect_timeout: float) -> None:
        self.address = parse_address(url, DEFAULT_PORT)
        self.greeting = Greeting()
        self.closed = False
        self._timeout = connect_timeout
        self._deadline = time.monotonic() + connect_timeout
        self._unread = bytearray()
        self._inbox = f"_INBOX.{token_hex(11)}"
        self._sent = 0
        try:
            self._socket = socket.create_connection(self.address, connect_timeout)
        except OSError as error:
            raise self._unreachable(error.strerror or str(error)) from error
        try:
            with self._translating():
                self._log_in(connection, url)
        except NetworkError as error:
            if self.greeting.tls_verify and error.cause:
                raise AuthError(
                    f"NATS at {self.address} refused the TLS client certificate",
                    suggestion="Give --client-cert and --client-key that the server trusts.",
                ) from error
            raise self._unreachable(error.cause or error.message) from error
        self._timeout = connection.timeout

    def exchange(self, requests: Sequence[Request]) -> list[Reply]:
        """Sends all at once, and returns the first reply to each, in order."""
        inboxes = [f"{self._inbox}.{self._sent + n}".encode() for n in range(len(requests))]
        self._sent += len(requests)
        waiting = set(inboxes)
        replies: dict[bytes, Reply] = {}
        self._deadline = time.monotonic() + self._timeout
        with self._translating():
            self._send(b"".join(map(_frame, requests, inboxes)))
            while waiting:
                line = self._next_operation()
                if line.startswith((b"MSG ", b"HMSG ")):
                    inbox, reply = self._message(line)
                    if reply.reply_to.startswith("$JS.ACK."):
                        inbox = inboxes[0]  # a pulled message keeps its own subject
                    if inbox in waiting:
                        waiting.remove(inbox)
                        replies[inbox] = reply
        return [replies[inbox] for inbox in inboxes]

    def close(self) -> None:
        self.closed = True
        self._socket.close()

    def _log_in(self, connection: Connection, url: str) -> None:
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        tls_first = connection.switch("natsTlsFirst")
        if tls_first:
            self._secure(connection)
        line = self._line()
        if not line.startswith(b"INFO "):
            raise self._unreachable("what answers there is not a NATS server")
        self.greeting = msgspec.json.decode(line[5:], type=Greeting)
        if not tls_first and (self.greeting.tls_required or self._wants_tls(connection, url)):
            if not (self.greeting.tls_required or self.greeting.tls_available):
                raise AuthError(
                    f"NATS at {self.address} does not offer TLS, so no credential was sent",
                    suggestion="If that is on purpose, take TLS out of the context, and drop "
                    f"any pin with: mqgov tls forget {self.address}",
                )
            self._secure(connection)
        options = {"name": "mqgov", "lang": "python", "version": __version__, "protocol": 1}
        options |= {"verbose": False, "headers": True, "no_responders": True}
        options |= login_fields(connection, url, self.greeting.nonce)
        subscription = f"SUB {self._inbox}.* 1\r\nPING\r\n".encode()
        self._send(b"CONNECT " + msgspec.json.encode(options) + b"\r\n" + subscription)
        while self._next_operation() != b"PONG":
            pass

    def _wants_tls(self, connection: Connection, url: str) -> bool:
        """A server that was once pinned cannot talk us down to plain text."""
        pins = connection.pins.pins() if connection.pins else []
        return (
            connection.switch("natsTls")
            or url.lower().startswith("tls://")
            or connection.tls_files("nats") != TlsFiles()
            or any(pin.address == str(self.address) for pin in pins)
        )

    def _secure(self, connection: Connection) -> None:
        context = client_context(connection.tls_files("nats"), connection.pins)
        self._unread.clear()
        self._wait_no_longer()
        self._socket = secured = context.wrap_socket(
            self._socket, server_hostname=self.address.host, do_handshake_on_connect=False
        )
        secured.do_handshake()

    def _next_operation(self) -> bytes:
        line = self._line()
        if line == b"PING":
            self._send(b"PONG\r\n")
        elif line.startswith(b"INFO "):
            self.greeting = msgspec.json.decode(line[5:], type=Greeting)
        elif line.startswith(b"-ERR"):
            raise self._refusal(line[4:].decode(errors="replace").strip(" '"))
        return line

    def _message(self, line: bytes) -> tuple[bytes, Reply]:
        fields = line.split()
        size = int(fields.pop())
        header_size = int(fields.pop()) if fields[0] == b"HMSG" else 0
        if not 0 <= header_size <= size <= _MAX_REPLY:
            raise ValueError("impossible message size")
        while len(self._unread) < size + 2:
            self._receive()
        content = bytes(self._unread[:size])
        del self._unread[: size + 2]
        _, subject, _, *reply_to = fields
        answer_to = b"".join(reply_to).decode(errors="replace")
        return subject, Reply(content[:header_size], content[header_size:], answer_to)

    def _line(self) -> bytes:
        while (end := self._unread.find(b"\r\n")) < 0:
            if len(self._unread) > _MAX_LINE:
                raise ValueError("endless line")
            self._receive()
        line = bytes(self._unread[:end])
        del self._unread[: end + 2]
        return line

    def _receive(self) -> None:
        self._wait_no_longer()
        data = self._socket.recv(1 << 18)
        if not data:
            raise ConnectionError("the server closed it")
        self._unread += data

    def _send(self, data: bytes) -> None:
        self._wait_no_longer()
        self._socket.sendall(data)

    def _wait_no_longer(self) -> None:
        remaining = self._deadline - time.monotonic()
        if remaining <= 0:
            raise TimeoutError
        self._socket.settimeout(remaining)

    @contextmanager
    def _translating(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self.close()
            if isinstance(error, OSError | ValueError | msgspec.DecodeError):
                raise self._explain(error) from error
            raise

    def _explain(self, error: Exception) -> MqopsError:
        if isinstance(error, ssl.SSLError) and not isinstance(error, ssl.SSLEOFError):
            return handshake_error(self.address, error)
        if isinstance(error, TimeoutError):
            return NetworkError(
                f"NATS at {self.address} did not answer within {self._timeout:.3g} seconds",
                suggestion="Check the health of the server and its cluster, or raise --timeout.",
            )
        return NetworkError(
            f"the connection to NATS at {self.address} broke",
            cause=str(error) if isinstance(error, OSError) else "it sent something unreadable",
            suggestion="Check the server's health.",
        )

    def _refusal(self, reason: str) -> MqopsError:
        words = reason.lower()
        if "permissions violation" in words:
            return AuthError(
                f"NATS at {self.address} does not allow this user to do that",
                cause=reason,
                suggestion="Grant the user that subject in the server's permissions.",
            )
        if "auth" in words and "timeout" not in words:
            return AuthError(
                f"NATS at {self.address} refused the login",
                cause=reason,
                suggestion="Check the context's user and password, token, nkey or creds file.",
            )
        return BackendError(
            f"NATS at {self.address} ended the connection",
            cause=reason,
            suggestion="The server's log says more.",
        )

    def _unreachable(self, cause: str) -> UnreachableError:
        return UnreachableError(
            f"cannot connect to NATS at {self.address}",
            cause=cause,
            suggestion="Check --servers, and that the server is running. One that starts TLS "
            "before its greeting needs --tls-first.",
        )


def _frame(request: Request, inbox: bytes) -> bytes:
    subject, payload, headers = request
    route = subject.encode("utf-8", "surrogateescape") + b" " + inbox
    if not headers:
        return b"PUB %b %d\r\n%b\r\n" % (route, len(payload), payload)
    sizes = len(headers), len(headers) + len(payload)
    return b"HPUB %b %d %d\r\n%b%b\r\n" % (route, *sizes, headers, payload)

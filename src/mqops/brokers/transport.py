"""A blocking TCP connection on which every wait ends at a deadline, and every failure is ours."""

import socket
import ssl
import time
from collections.abc import Iterator
from contextlib import contextmanager

from mqops.support.addresses import Address
from mqops.support.errors import MqopsError, NetworkError, UnreachableError
from mqops.support.tls import handshake_error


class Transport:
    """Use it inside `exchanging`. `peer` names the other end in errors, such as "NATS at h:1"."""

    def __init__(self, product: str, address: Address, timeout: float) -> None:
        self.address = address
        self.peer = f"{product} at {address}"
        self.closed = False
        self._unread = bytearray()
        self._deadline = 0.0
        try:
            self._socket = socket.create_connection(address, timeout)
        except OSError as error:
            raise self.unreachable(error.strerror or str(error)) from error
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    @contextmanager
    def exchanging(self, timeout: float) -> Iterator[None]:
        """Any failure closes the connection. A ValueError means that the peer made no sense."""
        self._deadline = time.monotonic() + timeout
        try:
            yield
        except BaseException as error:
            self.close()
            if isinstance(error, OSError | ValueError):
                raise self._explain(error, timeout) from error
            raise

    def secure(self, context: ssl.SSLContext) -> None:
        self._unread.clear()  # nothing sent in the clear may pass as protected
        self._wait_no_longer()
        self._socket = secured = context.wrap_socket(
            self._socket, server_hostname=self.address.host, do_handshake_on_connect=False
        )
        secured.do_handshake()

    def send(self, data: bytes) -> None:
        self._wait_no_longer()
        self._socket.sendall(data)

    def read(self, size: int) -> bytes:
        while len(self._unread) < size:
            self._receive()
        data = bytes(self._unread[:size])
        del self._unread[:size]
        return data

    def read_line(self, limit: int) -> bytes:
        """Up to the next CRLF, without it."""
        while (end := self._unread.find(b"\r\n")) < 0:
            if len(self._unread) > limit:
                raise ValueError("endless line")
            self._receive()
        return self.read(end + 2)[:end]

    def close(self) -> None:
        self.closed = True
        self._socket.close()

    def unreachable(self, cause: str, hint: str = "") -> UnreachableError:
        return UnreachableError(
            f"cannot connect to {self.peer}",
            cause=cause,
            suggestion=f"Check the address, and that the server is running. {hint}".strip(),
        )

    def _receive(self) -> None:
        self._wait_no_longer()
        data = self._socket.recv(1 << 18)
        if not data:
            raise ConnectionError("the server closed it")
        self._unread += data

    def _wait_no_longer(self) -> None:
        remaining = self._deadline - time.monotonic()
        if remaining <= 0:
            raise TimeoutError
        self._socket.settimeout(remaining)

    def _explain(self, error: Exception, timeout: float) -> MqopsError:
        if isinstance(error, ssl.SSLError) and not isinstance(error, ssl.SSLEOFError):
            return handshake_error(self.address, error)
        if isinstance(error, TimeoutError):
            return NetworkError(
                f"{self.peer} did not answer within {timeout:.3g} seconds",
                suggestion="Check the health of the server and its cluster, or raise --timeout.",
            )
        return NetworkError(
            f"the connection to {self.peer} broke",
            cause=str(error) if isinstance(error, OSError) else "it sent something unreadable",
            suggestion="Check the server's health.",
        )

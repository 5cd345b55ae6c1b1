"""A blocking TCP connection on which every wait ends at a deadline, and every failure is ours."""

import ssl
import time
from collections.abc import Iterator
from contextlib import contextmanager

from mqops.brokers.sockets import TimedSocket, cause_of, is_tls_refusal
from mqops.support.addresses import Address
from mqops.support.errors import MqopsError, UnreachableError
from mqops.support.tls import handshake_error


class Transport:
    """Use it inside `exchanging`. `peer` names the other end in errors, such as "NATS at h:1"."""

    def __init__(self, product: str, address: Address, timeout: float) -> None:
        self.address = address
        self.peer = f"{product} at {address}"
        self.closed = False
        self._unread = bytearray()
        self._deadline = 0.0
        self._awaits_tls_verdict = False
        self._socket = TimedSocket(self.peer, address, timeout)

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
        self._awaits_tls_verdict = True
        self._socket.secure(context, self._deadline)

    def send(self, data: bytes) -> None:
        self._socket.send(data, self._deadline)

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
        return self._socket.unreachable(cause, hint)

    def _receive(self) -> None:
        self._unread += self._socket.receive(self._deadline)
        self._awaits_tls_verdict = False

    def _explain(self, error: Exception, timeout: float) -> MqopsError:
        if self._awaits_tls_verdict and is_tls_refusal(error):
            return handshake_error(self.address, error)
        if isinstance(error, TimeoutError):
            return self._socket.stalled(timeout)
        broken = isinstance(error, OSError)
        return self._socket.broke(cause_of(error) if broken else "it sent something unreadable")

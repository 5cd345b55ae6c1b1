"""The one blocking socket of our wire clients: dialling, TLS, deadlines, and words for failures.

I/O raises OSError, and TimeoutError at a deadline. Whether that leaves a write in doubt depends on
the protocol, so each client picks the kind of error, and takes its words from here.
"""

import socket
import ssl
import time
from contextlib import suppress
from typing import TypeGuard

from mqops.support.addresses import Address
from mqops.support.errors import MqopsError, NetworkError, UnreachableError

_HUNG_UP = "the server hung up"


def cause_of(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error)


def is_tls_refusal(error: Exception) -> TypeGuard[ssl.SSLError]:
    """A peer that merely hangs up has refused nothing."""
    return isinstance(error, ssl.SSLError) and not isinstance(error, ssl.SSLEOFError)


class TimedSocket:
    """`peer` names the other end in errors, such as "NATS at h:1". Deadlines are monotonic."""

    def __init__(self, peer: str, address: Address, timeout: float) -> None:
        self.peer = peer
        self.address = address
        try:
            self._socket = socket.create_connection(address, timeout)
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        except (OSError, UnicodeError, OverflowError) as error:
            raise self.unreachable(cause_of(error)) from error

    def secure(self, context: ssl.SSLContext, deadline: float) -> None:
        """The handshake checks the certificate and the pin, so nothing is sent before they pass."""
        self._socket = secured = context.wrap_socket(
            self._socket, server_hostname=self.address.host, do_handshake_on_connect=False
        )
        self._wait_until(deadline)
        secured.do_handshake()

    def send(self, data: bytes | bytearray, deadline: float) -> None:
        self._wait_until(deadline)
        self._socket.sendall(data)

    def receive(self, deadline: float) -> bytes:
        """Whatever has arrived, and at least one byte."""
        self._wait_until(deadline)
        if not (data := self._socket.recv(1 << 18)):
            raise ConnectionError(_HUNG_UP)
        return data

    def fill(self, buffer: memoryview, deadline: float) -> None:
        filled = 0
        while filled < len(buffer):
            self._wait_until(deadline)
            if not (got := self._socket.recv_into(buffer[filled:])):
                raise ConnectionError(_HUNG_UP)
            filled += got

    def is_quiet(self) -> bool:
        """Whether the peer has neither hung up nor sent anything. If not, close the socket."""
        try:
            self._socket.settimeout(0)
            self._socket.recv(1)
        except (BlockingIOError, ssl.SSLWantReadError):
            return True
        except OSError:
            pass
        return False

    def close(self) -> None:
        with suppress(OSError):
            self._socket.close()

    def unreachable(self, cause: str, hint: str = "") -> UnreachableError:
        return UnreachableError(
            f"cannot connect to {self.peer}",
            cause=cause,
            suggestion=f"Check the address, and that the server is running. {hint}".strip(),
        )

    def stalled(self, timeout: float, kind: type[MqopsError] = NetworkError) -> MqopsError:
        """It has no cause, which is how callers tell it from a connection that broke."""
        return kind(
            f"{self.peer} did not answer within {timeout:.3g} seconds",
            suggestion="Check the health of the server and its cluster, or raise --timeout.",
        )

    def broke(
        self, cause: str, also: str = "", kind: type[MqopsError] = NetworkError
    ) -> MqopsError:
        """`also` is a second thing to check."""
        return kind(
            f"the connection to {self.peer} broke",
            cause=cause,
            suggestion=f"Check the server's health{also and ', and '}{also}.",
        )

    def _wait_until(self, deadline: float) -> None:
        left = deadline - time.monotonic()
        if left <= 0:
            raise TimeoutError("timed out")
        self._socket.settimeout(left)

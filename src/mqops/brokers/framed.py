"""A blocking connection that carries frames with a 4-byte length, as Pulsar's and RocketMQ's do.

Every wait has a deadline, and a frame over the limit is refused before it is read.
"""

import socket
import ssl
import time
from collections.abc import Iterator
from contextlib import contextmanager

from mqops.support.addresses import Address
from mqops.support.errors import BackendError, NetworkError, UnreachableError
from mqops.support.tls import handshake_error

MAX_FRAME_BYTES = 128 * 1024 * 1024


class MalformedError(BackendError):
    """Bytes from a broker do not follow its protocol."""

    def __init__(self, cause: str) -> None:
        super().__init__(
            "the broker sent something that cannot be read",
            cause=cause,
            suggestion="Check that the address is the right service's, and whether it wants TLS.",
        )


class FrameBuffer:
    """Bytes in, whole frames out. No I/O."""

    def __init__(self) -> None:
        self._bytes = bytearray()

    def feed(self, data: bytes) -> None:
        self._bytes += data

    def pop(self) -> bytes | None:
        """The next frame without its length, once all of it has arrived."""
        if len(self._bytes) < 4:
            return None
        size = int.from_bytes(self._bytes[:4])
        if size > MAX_FRAME_BYTES:
            raise MalformedError(f"a frame claims {size:,} bytes; the limit is {MAX_FRAME_BYTES:,}")
        if len(self._bytes) < 4 + size:
            return None
        frame = bytes(self._bytes[4 : 4 + size])
        del self._bytes[: 4 + size]
        return frame


class FramedSocket:
    def __init__(self, address: Address, timeout: float, tls: ssl.SSLContext | None) -> None:
        self.address = address
        self._timeout = timeout
        self._frames = FrameBuffer()
        try:
            self._socket = socket.create_connection(address, timeout)
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if tls:
                self._socket = tls.wrap_socket(self._socket, server_hostname=address.host)
        except ssl.SSLError as error:
            raise handshake_error(address, error) from error
        except OSError as error:
            raise UnreachableError(
                f"cannot connect to {address}",
                cause=error.strerror or str(error),
                suggestion="Check the address, and that the server is running.",
            ) from error

    def deadline(self) -> float:
        return time.monotonic() + self._timeout

    def send(self, frames: list[bytes]) -> None:
        with self._translating():
            self._socket.settimeout(self._timeout)
            self._socket.sendall(b"".join(len(frame).to_bytes(4) + frame for frame in frames))

    def receive(self, deadline: float) -> bytes:
        while (frame := self._frames.pop()) is None:
            with self._translating():
                if (left := deadline - time.monotonic()) <= 0:
                    raise TimeoutError
                self._socket.settimeout(left)
                if not (data := self._socket.recv(1 << 18)):
                    raise ConnectionError("it hung up")
            self._frames.feed(data)
        return frame

    def close(self) -> None:
        self._socket.close()

    @contextmanager
    def _translating(self) -> Iterator[None]:
        try:
            yield
        except TimeoutError:
            raise NetworkError(
                f"{self.address} did not answer within {self._timeout:g} seconds",
                suggestion="Check the server's health, or allow a longer --timeout.",
            ) from None
        except OSError as error:
            raise HangUpError(
                f"the connection to {self.address} broke",
                cause=error.strerror or str(error),
                suggestion="Check the server's health, and whether the port wants TLS.",
            ) from error


class HangUpError(NetworkError):
    """The peer went away without stalling first, so a read can afford to try again."""

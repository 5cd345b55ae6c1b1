"""A blocking connection that carries frames with a 4-byte length, as Pulsar's and RocketMQ's do.

Every wait has a deadline, and a frame over the limit is refused before it is read.
"""

import ssl
import time
from collections.abc import Iterator
from contextlib import contextmanager

from mqops.brokers.sockets import TimedSocket, cause_of
from mqops.support.addresses import Address
from mqops.support.errors import BackendError, NetworkError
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
        self._socket = TimedSocket(str(address), address, timeout)
        if tls:
            self._secure(tls)

    def deadline(self) -> float:
        return time.monotonic() + self._timeout

    def send(self, frames: list[bytes]) -> None:
        with self._translating():
            data = b"".join(len(frame).to_bytes(4) + frame for frame in frames)
            self._socket.send(data, self.deadline())

    def receive(self, deadline: float) -> bytes:
        while (frame := self._frames.pop()) is None:
            with self._translating():
                self._frames.feed(self._socket.receive(deadline))
        return frame

    def close(self) -> None:
        self._socket.close()

    def _secure(self, tls: ssl.SSLContext) -> None:
        try:
            self._socket.secure(tls, self.deadline())
        except BaseException as error:
            self.close()
            if isinstance(error, ssl.SSLError):
                raise handshake_error(self.address, error) from error
            if isinstance(error, OSError):
                raise self._socket.unreachable(cause_of(error)) from error
            raise

    @contextmanager
    def _translating(self) -> Iterator[None]:
        try:
            yield
        except TimeoutError:
            raise self._socket.stalled(self._timeout) from None
        except OSError as error:
            also = "whether the port wants TLS"
            raise self._socket.broke(cause_of(error), also, HangUpError) from error


class HangUpError(NetworkError):
    """The peer went away without stalling first, so a read can afford to try again."""

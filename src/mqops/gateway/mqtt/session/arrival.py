"""When a CONNECT reached this gateway, which may be long before it is read or acted on.

Of two connections with one client id, the one that arrived later has the session, whichever
gateway comes to it first.
"""

import contextlib
import socket
import struct
import sys
import time

from mqops.gateway.common.stalls import StallDetector
from mqops.gateway.net.client_socket import ClientSocket

_KERNEL_TICK = 0.012  # the error in a socket's own account of time
_LONG_WAIT = 0.5
# Of Linux's `struct tcp_info`: the state, and the milliseconds since data last came.
_TCP_INFO = struct.Struct("=B51xI")
_ESTABLISHED = 1


class ConnectArrival:
    """The moment at which a CONNECT arrived. `time` is in seconds since 1970."""

    def __init__(self, client_socket: ClientSocket, stall_detector: StallDetector) -> None:
        self.client_socket = client_socket
        info = _tcp_info(client_socket)
        waited = stall_detector.longest_wait() if info is None else info[1] / 1000
        is_estimate = waited > _KERNEL_TICK
        self.time = time.time() - (waited if is_estimate else 0.0)
        self._earliest = self.time - (_KERNEL_TICK if is_estimate else 0.0)

    def is_before(self, other: float) -> bool:
        """Whether something happened while this CONNECT waited.

        A time that is still to come is from a clock that is ahead, and proves nothing.
        """
        if not self._earliest < other <= time.time():
            return False
        return other > self.time + _KERNEL_TICK or self.seems_abandoned()

    def seems_abandoned(self) -> bool:
        waited = time.time() - self.time
        if waited > _LONG_WAIT or waited < 3 * _KERNEL_TICK:
            return waited > _LONG_WAIT
        info = _tcp_info(self.client_socket)
        return self.client_socket.closed or (info is not None and info[0] != _ESTABLISHED)


def _tcp_info(client_socket: ClientSocket) -> tuple[int, int] | None:
    if sys.platform == "linux" and (connection := client_socket.socket) is not None:
        with contextlib.suppress(OSError, struct.error):
            raw = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size)
            return _TCP_INFO.unpack(raw)
    return None

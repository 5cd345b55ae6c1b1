"""A loopback TCP proxy that can hold up or drop what passes through it."""

import contextlib
import socket
import threading

from tests.servers.processes import free_port


class Proxy:
    """Forwards `port` to `target`, which may be changed for the connections that follow."""

    def __init__(self, target):
        self.target = target
        self._listener = socket.create_server(("127.0.0.1", free_port()))
        self.port = self._listener.getsockname()[1]
        self._outward, self._inward = threading.Event(), threading.Event()
        self._lock = threading.Lock()
        self._pairs = set()
        self._half_open = set()
        self._closed = False
        self.mend()
        self._accepting = threading.Thread(target=self._accept, daemon=True)
        self._accepting.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        if self._closed:
            return
        self._closed = True
        socket.create_connection(("127.0.0.1", self.port)).close()  # which ends the `accept`
        self._accepting.join()
        self._listener.close()
        self.drop()
        self.mend()

    def hold(self, outward=True):
        """Keep back what the target sends, and with `outward` what is sent to it, until `mend`."""
        self._inward.clear()
        if outward:
            self._outward.clear()

    def refuse(self):
        """Drop every connection, and each new one until `mend`."""
        self._refusing = True
        self.drop()

    def mend(self):
        self._refusing = False
        self._outward.set()
        self._inward.set()

    def drop(self, tell_target=True):
        """End the connections. A target that is not told finds out at the next `drop`."""
        with self._lock:
            earlier, self._half_open = self._half_open, set()
            for near, far in self._pairs:
                if not tell_target and far not in earlier:
                    self._half_open.add(far)
                else:
                    _shut(far, socket.SHUT_RDWR)
                _shut(near, socket.SHUT_RDWR)

    def _accept(self):
        while True:
            near, _ = self._listener.accept()
            if self._closed or self._refusing:
                near.close()
            else:
                threading.Thread(target=self._serve, args=(near,), daemon=True).start()
            if self._closed:
                return

    def _serve(self, near):
        address = ("127.0.0.1", self.target)
        with near, contextlib.suppress(OSError), socket.create_connection(address) as far:
            for end in (near, far):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with self._lock:
                self._pairs.add((near, far))
            back = threading.Thread(target=self._pump, args=(far, near, self._inward), daemon=True)
            back.start()
            self._pump(near, far, self._outward)
            back.join()
            with self._lock:
                self._pairs.remove((near, far))

    def _pump(self, source, sink, allowed):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                allowed.wait()
                with contextlib.suppress(OSError):  # read on, as a silent network would
                    sink.sendall(data)
        allowed.wait()
        if sink not in self._half_open:
            _shut(sink, socket.SHUT_WR)


def _shut(end, how):
    with contextlib.suppress(OSError):
        end.shutdown(how)

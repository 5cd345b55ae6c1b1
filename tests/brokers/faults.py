"""Ways for a broker or a command to fail, which several backends' tests share."""

import socket
import subprocess
import threading
from contextlib import contextmanager, suppress

from tests.commands import executable
from tests.servers.processes import wait_until


@contextmanager
def impostor(greeting=b""):
    """Yields a loopback port that says `greeting` to each caller, and then nothing."""
    callers = []

    def serve():
        with suppress(OSError):
            while True:
                callers.append(listener.accept()[0])
                callers[-1].sendall(greeting)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=serve)
        thread.start()
        try:
            yield listener.getsockname()[1]
        finally:
            listener.shutdown(socket.SHUT_RDWR)
            thread.join()
            for caller in callers:
                caller.close()


def kill_when(condition, *arguments):
    """Runs mqgov, and ends it with SIGKILL once `condition` holds."""
    with subprocess.Popen([executable("mqgov"), *arguments], stdout=subprocess.DEVNULL) as process:
        try:
            wait_until(lambda: process.poll() is not None or condition(), "the moment to kill")
            assert process.poll() is None
        finally:
            process.kill()

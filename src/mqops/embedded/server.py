"""Starts and stops a nats-server with JetStream on loopback.

Everything about one server lives in its directory, so any process can find it again.
"""

import contextlib
import json
import os
import signal
import socket
import subprocess
import time
from dataclasses import asdict, dataclass
from pathlib import Path

from mqops.embedded.binary import Notify, find_nats_server
from mqops.support import files, system
from mqops.support.errors import LocalIOError, UnreachableError

START_TIMEOUT = 60.0
STOP_TIMEOUT = 15.0
_STATE_FILE = "server.json"

# Holding our children lets us reap them, and keeps Popen from warning that they still run.
_children: dict[int, subprocess.Popen[bytes]] = {}


@dataclass(frozen=True)
class LocalServer:
    """A nats-server that `start_server` started, as its state file records it."""

    pid: int
    port: int
    server_id: str
    version: str

    @property
    def url(self) -> str:
        return f"nats://127.0.0.1:{self.port}"

    def is_running(self) -> bool:
        """Whether it answers on its port. After a reboot, the pid may be another process's."""
        return _server_info(self.port).get("server_id") == self.server_id

    def needs_login(self) -> bool:
        return bool(_server_info(self.port).get("auth_required"))


def _server_info(port: int) -> dict[str, str]:
    """The INFO that a server on that port sends; empty if there is none."""
    try:
        with socket.create_connection(("127.0.0.1", port), timeout=10) as connection:
            line = connection.makefile("rb").readline(65536)
        info = json.loads(line.removeprefix(b"INFO "))
    except (OSError, ValueError):
        return {}
    return info if isinstance(info, dict) else {}


def running_server(directory: Path) -> LocalServer | None:
    try:
        server = LocalServer(**json.loads((directory / _STATE_FILE).read_bytes()))
    except (OSError, ValueError, TypeError):
        return None
    return server if server.is_running() else None


def start_server(
    directory: Path,
    notify: Notify,
    *,
    port: int = 0,
    config: str = "",
    store: Path | None = None,
    detach: bool = False,
) -> LocalServer:
    """Starts a server, and returns once it serves.

    Port 0 takes a free one; `config` is more of NATS's own syntax. A detached server outlives this
    process and ignores its Ctrl-C.
    """
    program = find_nats_server(notify)
    directory = directory.resolve()
    files.make_private_directory(directory)
    files.write_bytes(directory / "server.conf", (config or "debug: false\n").encode())
    log = directory / "server.log"
    command: list[str | Path] = [program, "-c", directory / "server.conf", "-a", "127.0.0.1"]
    command += ["-p", str(port or -1), "-js", "-sd", store or directory]
    with files.io_errors(f"start {program}"), log.open("wb") as output:
        child = subprocess.Popen(
            [*command, "--ports_file_dir", directory],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            **(system.DETACHED if detach else {}),
        )
    try:
        server = _wait_until_serving(child, directory, log)
        files.write_bytes(directory / _STATE_FILE, json.dumps(asdict(server)).encode())
    except BaseException:
        child.kill()
        child.wait()
        raise
    _children[child.pid] = child
    return server


def _wait_until_serving(child: subprocess.Popen[bytes], directory: Path, log: Path) -> LocalServer:
    deadline = time.monotonic() + START_TIMEOUT
    while child.poll() is None and time.monotonic() < deadline:
        for ports_file in directory.glob(f"*_{child.pid}.ports"):
            with contextlib.suppress(OSError, ValueError, KeyError):
                port = int(json.loads(ports_file.read_bytes())["nats"][0].rpartition(":")[2])
                info = _server_info(port)
                return LocalServer(child.pid, port, info["server_id"], info["version"])
        time.sleep(0.01)
    last_lines = log.read_text(errors="replace").strip().splitlines()[-1:]
    raise UnreachableError(
        "the local nats-server did not start",
        cause=last_lines[0] if last_lines else None,
        suggestion=f"Its log is {log}.",
    )


def kill_server(directory: Path) -> None:
    """Ends the server at once, also if it is frozen or stopping. What it wrote stays written."""
    try:
        pid = json.loads((directory / _STATE_FILE).read_bytes())["pid"]
    except (OSError, ValueError, KeyError):
        return
    if child := _children.pop(pid, None):
        child.kill()
        child.wait()
    elif server := running_server(directory):
        os.kill(pid, getattr(signal, "SIGKILL", signal.SIGTERM))
        deadline = time.monotonic() + STOP_TIMEOUT
        while server.is_running() and time.monotonic() < deadline:
            time.sleep(0.01)
    (directory / _STATE_FILE).unlink(missing_ok=True)


def stop_server(directory: Path) -> bool:
    """Stops the server, and waits until its store is closed. False if none was running."""
    server = running_server(directory)
    if server is None:
        return False
    os.kill(server.pid, signal.SIGINT)
    deadline = time.monotonic() + STOP_TIMEOUT
    child = _children.get(server.pid)

    def is_stopping() -> bool:
        if child:
            return child.poll() is None
        # The ports file is the last thing that a server removes, where it gets the chance.
        return system.SIGNALS_ARE_CAUGHT and any(directory.glob(f"*_{server.pid}.ports"))

    while is_stopping():
        if time.monotonic() > deadline:
            raise LocalIOError(
                f"nats-server (pid {server.pid}) did not stop within {STOP_TIMEOUT:g} seconds",
                suggestion=f"End it with: kill -9 {server.pid}",
            )
        time.sleep(0.01)
    _children.pop(server.pid, None)
    (directory / _STATE_FILE).unlink(missing_ok=True)
    return True

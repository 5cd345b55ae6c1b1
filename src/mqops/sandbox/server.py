"""The built-in context: a real nats-server on loopback that holds a sample shop.

One lock covers starting, seeding, resetting and stopping. The shop is whole once its marker
exists, and no command reaches the server before that, so without the marker all may be wiped.

Every user of the machine can reach loopback, so each start makes a token that only ours can read.
"""

import secrets
import shutil
from pathlib import Path

from msgspec import Struct

from mqops.brokers.backend import SettingValue
from mqops.contexts.model import SANDBOX, Context, ContextPolicy
from mqops.contexts.paths import StatePaths
from mqops.embedded.binary import Notify
from mqops.embedded.server import LocalServer, running_server, start_server, stop_server
from mqops.support import files
from mqops.support.redaction import register_secret

POLICY = ContextPolicy(protected_topics=("payments",), reveal=True)
# The first use may have to build nats-server.
_LOCK_TIMEOUT = 900.0
_MARKER = "seeded"
_TOKEN_FILE = "token"


class SandboxStatus(Struct, frozen=True, rename="camel"):
    running: bool
    seeded: bool
    directory: str
    url: str | None = None
    pid: int | None = None
    server_version: str | None = None
    token_file: str | None = None


def sandbox_context(paths: StatePaths, notify: Notify) -> Context:
    """The sandbox as a context. Starts and seeds the server where that is still to do."""
    with files.locked(paths.sandbox, _LOCK_TIMEOUT):
        if _is_seeded(paths.sandbox):
            server = running_server(paths.sandbox)
            if not (server and server.needs_login() and (paths.sandbox / _TOKEN_FILE).exists()):
                stop_server(paths.sandbox)
                server = _start(paths.sandbox, notify)
        else:
            server = _rebuild(paths.sandbox, notify)
        return Context(SANDBOX, "nats", _settings(paths.sandbox, server), POLICY)


def sandbox_status(paths: StatePaths) -> SandboxStatus:
    """The sandbox's state. It starts nothing."""
    seeded, directory = _is_seeded(paths.sandbox), str(paths.sandbox)
    server = running_server(paths.sandbox)
    if server is None:
        return SandboxStatus(False, seeded, directory)
    token = str(paths.sandbox / _TOKEN_FILE) if server.needs_login() else None
    return SandboxStatus(True, seeded, directory, server.url, server.pid, server.version, token)


def reset_sandbox(paths: StatePaths, notify: Notify) -> SandboxStatus:
    with files.locked(paths.sandbox, _LOCK_TIMEOUT):
        _rebuild(paths.sandbox, notify)
        return sandbox_status(paths)


def stop_sandbox(paths: StatePaths) -> bool:
    """Stop the server and keep its data. False if it was not running."""
    with files.locked(paths.sandbox, _LOCK_TIMEOUT):
        return stop_server(paths.sandbox)


def _is_seeded(directory: Path) -> bool:
    return (directory / _MARKER).exists()


def _settings(directory: Path, server: LocalServer) -> dict[str, SettingValue]:
    token = register_secret(files.read_text(directory / _TOKEN_FILE))
    return {"natsServers": [server.url], "natsToken": token}


def _start(directory: Path, notify: Notify) -> LocalServer:
    token = secrets.token_hex(32)
    files.make_private_directory(directory)
    files.write_bytes(directory / _TOKEN_FILE, token.encode())
    login = f'authorization {{ token: "{token}", timeout: 60 }}\n'
    server = start_server(directory, notify, config=login, detach=True)
    notify(f"Started the sandbox, a local NATS server, at {server.url}. End it: mqgov sandbox stop")
    return server


def _rebuild(directory: Path, notify: Notify) -> LocalServer:
    from mqops.sandbox.shop import seed_shop

    stop_server(directory)
    with files.io_errors(f"clear {directory}"):
        (directory / _MARKER).unlink(missing_ok=True)
        if directory.exists():
            shutil.rmtree(directory)
    server = _start(directory, notify)
    seed_shop(_settings(directory, server))
    files.write_bytes(directory / _MARKER, b"")
    return server

"""Queen MQ 1.3.0 on PostgreSQL: an open broker and one that wants a JWT, a database each."""

import base64
import hmac
import json
import os
import secrets
import shutil
import signal
import subprocess
import tempfile
import time
import urllib.request
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

from tests.servers import toolchains
from tests.servers.processes import free_port, running

VERSION = "1.3.0"


def token(secret, role, lifetime=86400):
    def encode(data):
        return base64.urlsafe_b64encode(data).rstrip(b"=")

    claims = {"sub": f"{role}-user", "role": role, "exp": int(time.time()) + lifetime}
    parts = [{"alg": "HS256", "typ": "JWT"}, claims]
    signed = b".".join(encode(json.dumps(part).encode()) for part in parts)
    return (signed + b"." + encode(hmac.digest(secret.encode(), signed, "sha256"))).decode()


def _postgres_program(name):
    return toolchains.program(name, *sorted(Path("/usr/lib/postgresql").glob("*/bin"))[::-1])


def sql(port, statement, database="postgres"):
    login = ["-h", "127.0.0.1", "-p", port, "-U", "postgres", "-d", database]
    return toolchains.run([_postgres_program("psql"), *login, "-XAt", "-c", statement]).strip()


@contextmanager
def postgres(directory):
    """Yields the port. PostgreSQL will not run as root, nor reach into root's folders."""
    account = {"user": "nobody"} if os.geteuid() == 0 else {}
    port = free_port()
    with tempfile.TemporaryDirectory(prefix="mqops-postgres-") as data:
        if account:
            shutil.chown(data, **account)
        initdb = [_postgres_program("initdb"), "-D", data, "-U", "postgres", "-A", "trust"]
        flags = ["-E", "UTF8", "--no-locale", "--no-sync"]
        subprocess.run([*initdb, *flags], check=True, capture_output=True, cwd=data, **account)
        # In any other zone the broker prints local times and calls them UTC.
        settings = ["listen_addresses=127.0.0.1", "unix_socket_directories=", "timezone=UTC"]
        settings += ["fsync=off", "jit=off"]
        command = [_postgres_program("postgres"), "-D", data, "-p", port]
        command += [f"--{setting}" for setting in settings]
        log = directory / "postgres.log"
        with running(command, log, signal.SIGQUIT, cwd=data, **account) as server:
            server.wait_until(lambda: "ready to accept" in server.output(), "PostgreSQL")
            yield port


@contextmanager
def broker(directory, postgres_port, database, **variables):
    """Yields the URL of a broker on a new database."""
    binary = toolchains.cargo_install("queen-engine", VERSION) / "queen"
    sql(postgres_port, f"CREATE DATABASE {database}")
    port = free_port()
    environment = {
        "PORT": str(port),
        "QUEEN_BIND_ADDR": "127.0.0.1",
        "QUEEN_SYNC_ENABLED": "false",
        "PG_HOST": "127.0.0.1",
        "PG_PORT": str(postgres_port),
        "PG_DATABASE": database,
        "DB_POOL_SIZE": "32",
        "FILE_BUFFER_DIR": str(directory / f"{database}-spool"),
        **variables,
    }
    url = f"http://127.0.0.1:{port}"
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def healthy():
        with direct.open(f"{url}/health", timeout=10):
            return True

    with running([binary], directory / f"{database}.log", env=environment) as server:
        server.wait_until(healthy, "Queen", ignoring=OSError)
        yield url


@contextmanager
def start(directory):
    secret = secrets.token_hex(32)
    brisk = {"METRICS_FLUSH_MS": "2000", "RETENTION_INTERVAL": "1000"}
    with (
        postgres(directory) as port,
        broker(directory, port, "open", **brisk) as url,
        broker(directory, port, "jwt", JWT_ENABLED="true", JWT_SECRET=secret, **brisk) as jwt_url,
    ):
        yield SimpleNamespace(
            url=url,
            jwt_url=jwt_url,
            jwt_secret=secret,
            admin_token=token(secret, "admin"),
            postgres_port=port,
            context_flags=["--backend", "queen", "--server", url],
        )

"""One nats-server with JetStream."""

import functools
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

from mqops.embedded.binary import find_nats_server
from tests.servers import toolchains
from tests.servers.processes import free_port, running


@functools.cache
def binary():
    if version := toolchains.variant("nats", "VERSION", None):
        return release(version)
    return find_nats_server(print)


def release(version):
    return toolchains.go_install(f"github.com/nats-io/nats-server/v2@v{version}") / "nats-server"


@contextmanager
def serve(directory, config="", port=None):
    """Yields the `Server`, with `port` and `url`. `config` is more of NATS's own syntax."""
    directory = Path(directory)
    directory.mkdir(parents=True, exist_ok=True)
    port = port or free_port()
    (directory / "server.conf").write_text(f"listen: 127.0.0.1:{port}\n{config}\n")
    store = [] if "store_dir" in config else ["-js", "-sd", directory]
    log = directory / "server.log"
    log.unlink(missing_ok=True)
    with running([binary(), "-c", directory / "server.conf", *store], log) as server:
        server.wait_until(lambda: "Server is ready" in server.output(), "nats-server")
        server.port, server.url = port, f"nats://127.0.0.1:{port}"
        yield server


@contextmanager
def start(directory):
    with serve(directory) as server:
        flags = ["--backend", "nats", "--servers", server.url]
        yield SimpleNamespace(url=server.url, port=server.port, context_flags=flags)

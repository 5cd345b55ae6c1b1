"""franz-go's fake schema registry. Unlike Apicurio, it has soft deletes and guards references."""

from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

from tests.servers import toolchains
from tests.servers.processes import free_port, is_listening, running


@contextmanager
def start(directory):
    program = toolchains.go_build(Path(__file__).with_name("srfake_program"))
    port = free_port()
    with running([program, f"127.0.0.1:{port}"], Path(directory) / "server.log") as server:
        server.wait_until(lambda: is_listening(port), "srfake")
        yield SimpleNamespace(url=f"http://127.0.0.1:{port}")

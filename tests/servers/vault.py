"""A Vault dev server that speaks TLS."""

import json
import ssl
import urllib.request
from contextlib import contextmanager
from types import SimpleNamespace

from tests.servers import toolchains
from tests.servers.processes import free_port, running

ROOT_TOKEN = "root-token-of-the-test"


def call(vault, method, path, body=None):
    """Asks Vault as its root, without the product's client."""
    request = urllib.request.Request(
        f"{vault.url}/v1/{path}",
        None if body is None else json.dumps(body).encode(),
        {"X-Vault-Token": vault.token},
        method=method,
    )
    trusting = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=vault.ca_cert))
    opener = urllib.request.build_opener(trusting, urllib.request.ProxyHandler({}))
    with opener.open(request, timeout=60) as reply:
        return json.loads(reply.read() or "null")


@contextmanager
def start(directory):
    port = free_port(2)
    command = [
        toolchains.conda_prefix("vault") / "bin" / "vault",
        "server",
        "-dev-tls",
        "-dev-no-store-token",
        f"-dev-tls-cert-dir={directory}",
        f"-dev-root-token-id={ROOT_TOKEN}",
        f"-dev-listen-address=127.0.0.1:{port}",
    ]
    vault = SimpleNamespace(
        url=f"https://127.0.0.1:{port}", token=ROOT_TOKEN, ca_cert=str(directory / "vault-ca.pem")
    )
    with running(command, directory / "vault.log", env={"HOME": str(directory)}) as server:
        server.wait_until(lambda: call(vault, "GET", "secret/config"), "Vault", ignoring=OSError)
        yield vault

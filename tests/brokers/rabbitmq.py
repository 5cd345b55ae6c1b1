"""One RabbitMQ node with the management plugin. Each port has a TLS twin, and all want a login."""

import os
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import urllib3

from tests.brokers.certificates import Authority
from tests.brokers.processes import free_port, is_listening, running
from tests.brokers.toolchains import conda_prefix

VERSION = "4.2.5"
USER, PASSWORD = "oncall", "rabbit-test-password"
_ERLANG_FLAGS = (
    "+S 2:2 +sbwt none +sbwtdcpu none +sbwtdio none -start_epmd false "
    "-kernel inet_dist_use_interface {127,0,0,1}"
)


def _configuration(ports, authority):
    identity = authority.issue("rabbitmq")
    settings = {
        "listeners.tcp.1": f"127.0.0.1:{ports.port}",
        "listeners.ssl.1": f"127.0.0.1:{ports.tls_port}",
        "management.tcp.ip": "127.0.0.1",
        "management.tcp.port": ports.management_port,
        "management.ssl.ip": "127.0.0.1",
        "management.ssl.port": ports.management_tls_port,
        "ssl_options.verify": "verify_peer",
        "ssl_options.fail_if_no_peer_cert": "false",
        "disk_free_limit.absolute": "50MB",
        "default_user": USER,
        "default_pass": PASSWORD,
    }
    for prefix in ("ssl_options", "management.ssl"):
        settings[f"{prefix}.cacertfile"] = authority.cert
        settings[f"{prefix}.certfile"] = identity.cert
        settings[f"{prefix}.keyfile"] = identity.key
    return "".join(f"{key} = {value}\n" for key, value in settings.items())


def _is_serving(server):
    url = f"{server.management_url}/api/health/checks/port-listener/{server.tls_port}"
    login = urllib3.make_headers(basic_auth=f"{USER}:{PASSWORD}")
    return urllib3.request("GET", url, headers=login, timeout=30, retries=False).status == 200


@contextmanager
def start(directory):
    """`url` is plain AMQP with the login in it; `context_flags` use TLS and need `password`."""
    directory = Path(directory)
    directory.mkdir(parents=True, exist_ok=True)
    prefix = conda_prefix(f"rabbitmq-server={VERSION}")
    authority = Authority(directory)
    names = ("port", "tls_port", "management_port", "management_tls_port")
    server = SimpleNamespace(**{name: free_port() for name in names})
    server.user, server.password, server.ca_cert = USER, PASSWORD, authority.cert
    server.url = f"amqp://{USER}:{PASSWORD}@127.0.0.1:{server.port}/"
    server.management_url = f"http://127.0.0.1:{server.management_port}"
    server.context_flags = [
        *("--backend", "rabbitmq", "--username", USER, "--tls", "--ca-cert", authority.cert),
        *("--amqp-url", f"amqps://127.0.0.1:{server.tls_port}"),
        *("--management-url", f"https://127.0.0.1:{server.management_tls_port}"),
    ]
    (directory / "rabbitmq.conf").write_text(_configuration(server, authority))
    (directory / "enabled_plugins").write_text("[rabbitmq_management].\n")
    mapper_port = free_port()
    environment = {
        "PATH": f"{prefix / 'bin'}{os.pathsep}{os.defpath}",
        "HOME": str(directory),
        "LANG": "C.UTF-8",
        "ERL_EPMD_ADDRESS": "127.0.0.1",
        "ERL_EPMD_PORT": str(mapper_port),
        "RABBITMQ_NODENAME": "mqops@localhost",
        "RABBITMQ_DIST_PORT": str(free_port()),
        "RABBITMQ_CONFIG_FILE": str(directory / "rabbitmq.conf"),
        "RABBITMQ_ENABLED_PLUGINS_FILE": str(directory / "enabled_plugins"),
        "RABBITMQ_MNESIA_BASE": str(directory / "data"),
        "RABBITMQ_LOG_BASE": str(directory / "log"),
        "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": _ERLANG_FLAGS,
    }
    options = {"env": environment, "cwd": directory}
    with running([prefix / "bin/epmd"], directory / "epmd.log", **options) as mapper:
        mapper.wait_until(lambda: is_listening(mapper_port), "epmd")
        script = prefix / "lib/rabbitmq/sbin/rabbitmq-server"
        with running([script], directory / "server.log", **options) as node:
            node.wait_until(
                lambda: _is_serving(server), "RabbitMQ", ignoring=urllib3.exceptions.HTTPError
            )
            yield server

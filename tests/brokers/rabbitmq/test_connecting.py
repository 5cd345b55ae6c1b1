import base64
import socket
from contextlib import closing

import pytest

from mqops.brokers.backend import ConnectionSettings
from mqops.brokers.rabbitmq.backend import RabbitBackend
from mqops.contexts.paths import StatePaths
from tests.brokers.faults import impostor
from tests.commands import mqgov_json
from tests.contract.harness import APPROVED
from tests.servers.processes import free_port

pytestmark = pytest.mark.broker("rabbitmq")


def reconnect(*flags):
    assert mqgov_json("ctx", "set", "test", "--keep", *flags).data


@pytest.mark.parametrize("endpoint", ["tls_port", "management_tls_port"])
def test_each_endpoint_is_pinned(broker, driver, endpoint):
    name, _ = broker.queue(1)
    broker.read("message", "peek", name)
    address = f"127.0.0.1:{getattr(driver.server, endpoint)}"
    pins = StatePaths().pin_files[0]
    rows = [line.split("\t") for line in pins.read_text().splitlines()]
    (row,) = [row for row in rows if row[0] == address]
    row[3] = base64.b64encode(b"an earlier key").decode()
    pins.write_text("".join("\t".join(row) + "\n" for row in rows))
    error = broker.run("message", "peek", name).error
    assert error["code"] == "AUTH_FAILED" and f"tls forget {address}" in error["suggestion"]


def test_a_wrong_password_is_refused_by_both_endpoints(broker, monkeypatch):
    monkeypatch.setenv("RABBITMQ_PASSWORD", "wrong-one")
    assert broker.run("--timeout", "1h", "topic", "list").error["code"] == "AUTH_FAILED"
    server = broker.driver.server
    urls = {"rabbitmqAmqpUrl": server.url, "rabbitmqManagementUrl": server.management_url}
    with closing(
        RabbitBackend(ConnectionSettings(urls | {"password": "wrong-one"}, 3600))
    ) as backend:
        assert [check.error.code for check in backend.check_nodes()] == ["AUTH_FAILED"] * 2


def test_a_connection_that_was_dropped_while_idle_is_made_again(backend, driver, name):
    driver.create_queue(name, "quorum")
    backend.describe_topic(name)
    (session,) = backend._amqp._idle
    session.transport._socket.shutdown(socket.SHUT_RDWR)
    assert backend.describe_topic(name).messages.value == 0


def test_an_unknown_authority_a_plain_url_and_a_missing_vhost(broker, driver):
    reconnect("--vhost", "nowhere")
    assert "nowhere" in str(broker.run("topic", "list").error)
    reconnect("--vhost", driver.vhost, "--ca-cert", "")
    assert "not trusted" in broker.run("topic", "list").error["message"]
    reconnect("--management-url", driver.server.management_url)
    assert "TLS is on" in broker.run("topic", "list").error["message"]


def test_a_user_who_may_only_read(broker, driver, name):
    queue, _ = broker.queue(2)
    driver.http(
        "PUT", "users", name, body={"password": driver.server.password, "tags": "management"}
    )
    rights = {"configure": "", "write": "", "read": ".*"}
    driver.http("PUT", "permissions", driver.vhost, name, body=rights)
    reconnect("--username", name)
    assert broker.read("message", "peek", queue, "--count", 5)["count"] == 2
    assert broker.read("topic", "config", "get", queue)["settings"]
    assert broker.read("dlq", "list") and broker.read("doctor")
    for line in (("message", "produce", queue), ("topic", "delete", queue), ("acl", "list")):
        assert broker.run(*line, *APPROVED).error["code"] == "AUTH_FAILED"
    assert driver.ready(queue) == 2
    driver.http("DELETE", "users", name)


@pytest.mark.parametrize("flag", ["--amqp-url", "--management-url"])
def test_a_closed_silent_or_foreign_port_is_named(broker, driver, flag):
    name, _ = broker.queue(1)
    server = driver.server
    scheme = "amqp" if flag == "--amqp-url" else "http"
    urls = {
        "--amqp-url": f"amqp://127.0.0.1:{server.port}",
        "--management-url": server.management_url,
    }
    with impostor() as silent, impostor(b"220 mail ready\r\n") as foreign:
        for port in (free_port(), silent, foreign):
            chosen = urls | {flag: f"{scheme}://127.0.0.1:{port}"}
            words = (word for pair in chosen.items() for word in pair)
            reconnect("--tls=false", "--ca-cert", "", *words)
            result = broker.run("--timeout", "3s", "message", "peek", name)
            assert result.status == 2 and "127.0.0.1" in result.error["message"]

import hashlib
import shlex
import socket
import struct

import pytest
from pika import frame, spec

from mqops.brokers.rabbitmq.producer import RabbitProducer
from tests.brokers.faults import kill_when
from tests.commands import mqgov, mqgov_json
from tests.contract.driver import Record
from tests.contract.harness import APPROVED, bodies
from tests.servers.processes import wait_until

pytestmark = pytest.mark.broker("rabbitmq")


def test_a_purge_is_counted_at_once_and_reports_the_brokers_count(broker, driver):
    name, _ = broker.queue(7)
    preview = broker.preview("topic", "purge", name)
    assert (preview["total"], preview["accuracy"]) == (7, "exact")
    assert broker.write("topic", "purge", name)["total"] == 7
    assert driver.ready(name) == 0


@pytest.mark.parametrize(("limit", "looks"), [("argument", 5), ("policy", 5), ("default", 25)])
def test_peeking_never_spends_a_quorum_queues_deliveries(broker, driver, name, limit, looks):
    driver.create_queue(name, "quorum", **({"delivery_limit": 2} if limit == "argument" else {}))
    if limit == "policy":
        driver.set_policy(name, {"delivery-limit": 2})
    broker.send(name, 1)
    is_unlimited = limit == "default" and driver.release < (4,)
    for _ in range(looks):
        assert broker.run("message", "peek", name).status == (0 if is_unlimited else 12)
    (message,) = driver.queued(name)
    assert message.delivery_info["redelivered"] == is_unlimited


def test_a_queue_is_numbered_from_its_head(broker):
    name, records = broker.queue(4)
    (peeked,) = broker.read("message", "peek", name, "--partition", 0, "--offset", 2)["messages"]
    assert (peeked["offset"], peeked["keySha256"]) == (
        2,
        hashlib.sha256(records[2].key).hexdigest(),
    )
    assert broker.run("message", "peek", name, "--partition", 1).status != 0


def test_the_refusal_names_a_command_that_makes_the_queue_readable(broker, driver, name):
    driver.create_queue(name, "quorum")
    broker.write("topic", "config", "set", name, "delivery-limit=5")
    broker.send(name, 1)
    suggestion = broker.run("message", "peek", name).error["suggestion"]
    broker.write(*shlex.split(suggestion.partition("mqgov ")[2]))
    for _ in range(22):
        assert broker.read("message", "peek", name)["count"] == 1


def test_letters_stay_when_the_target_vanishes_after_the_preview(broker, driver, monkeypatch):
    records = broker.records(3)
    dlq, target = driver.dead_letter(records)
    publish = RabbitProducer.publish

    def delete_then_publish(*arguments):
        driver.http("DELETE", "queues", driver.vhost, target)
        return publish(*arguments)

    monkeypatch.setattr(RabbitProducer, "publish", delete_then_publish)
    error = broker.run("dlq", "redrive", dlq, "--target", target, *APPROVED).error
    assert "did not take" in error["message"]
    assert driver.stored(dlq) == records


def test_a_redrive_keeps_every_byte_of_the_properties(broker, driver, name):
    typed = {
        b"millis": b"T" + struct.pack(">Q", 1767225600123),
        b"byte": b"b\xfe",
        b"short": b"s\x01\x02",
        b"single": b"f" + struct.pack(">f", 0.1),
        b"latin": b"S\x00\x00\x00\x02\xe9\xff",
        b"none": b"V",
    }
    table = b"".join(bytes([len(key)]) + key + value for key, value in typed.items())
    driver.create_queue(f"{name}.dlq")
    driver.create_queue(name, dead_letter_exchange="", dead_letter_routing_key=f"{name}.dlq")
    with RawClient(driver) as raw:
        raw.publish(
            name, b"\xa0\x80\x01j" + struct.pack(">I", len(table)) + table + b"\x02id", b"\xff"
        )
        raw.get(name)
        raw.send(spec.Basic.Reject(1, requeue=False))
        wait_until(lambda: driver.ready(f"{name}.dlq"), "the dead letter")
        before = raw.get(f"{name}.dlq")
        raw.call(spec.Channel.Close(200, "", 0, 0))
    assert b"x-death" in before and all(key + value in before for key, value in typed.items())

    (peeked,) = broker.read("dlq", "peek", f"{name}.dlq")["messages"]
    assert (peeked["bodySha256"], peeked["origin"]) == (hashlib.sha256(b"\xff").hexdigest(), name)
    line = "dlq", "redrive", f"{name}.dlq", "--to-origin"
    assert "x-death" in broker.preview(*line)["warnings"][0]
    broker.write(*line)
    with RawClient(driver) as raw:
        assert raw.get(name) == before


class RawClient:
    """Passes properties as bytes, which no client library does."""

    def __init__(self, driver):
        server = driver.server
        self._socket = socket.create_connection(("127.0.0.1", server.port), 60)
        self._incoming = self._socket.makefile("rb")
        self._socket.sendall(b"AMQP\x00\x00\x09\x01")
        self._read()
        self.call(spec.Connection.StartOk({}, "PLAIN", f"\0{server.user}\0{server.password}"), 0)
        self.send(spec.Connection.TuneOk(1, 131072, 0), 0)
        self.call(spec.Connection.Open(driver.vhost), 0)
        self.call(spec.Channel.Open())

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._incoming.close()
        self._socket.close()

    def send(self, method, channel=1):
        self._socket.sendall(frame.Method(channel, method).marshal())

    def call(self, method, channel=1):
        self.send(method, channel)
        return self._read()

    def publish(self, queue, properties, body):
        self.send(spec.Basic.Publish(routing_key=queue))
        for kind, part in ((2, struct.pack(">HHQ", 60, 0, len(body)) + properties), (3, body)):
            self._socket.sendall(struct.pack(">BHI", kind, 1, len(part)) + part + b"\xce")

    def get(self, queue):
        """The header frame and the body."""
        self.call(spec.Basic.Get(queue=queue))
        return self._read() + self._read()

    def _read(self):
        *_, size = struct.unpack(">BHI", self._incoming.read(7))
        return self._incoming.read(size + 1)


@pytest.mark.parametrize("kind", ["classic", "quorum"])
def test_a_killed_redrive_loses_nothing(broker, driver, name, kind):
    dlq = f"{name}.dlq"
    driver.create_readable(dlq, kind)
    driver.create_queue(name)
    records = broker.send(dlq, 60)
    line = "dlq", "redrive", dlq, "--target", name
    kill_when(lambda: driver.ready(name) >= 2, "--context", "test", *line, *APPROVED, "--rate", "2")
    wait_until(lambda: driver.ready(dlq) + driver.ready(name) >= 60, "held letters to return")
    wait_until(lambda: broker.write(*line)["total"] == 0, "the rest to move")
    arrived = driver.stored(name)
    assert set(arrived) == set(records) and len(arrived) <= 61


def test_a_grant_shows_what_it_displaces_and_a_revoke_names_its_regex(broker, driver):
    def change(verb, regex, *more):
        flags = [
            "--resource-type",
            "vhost",
            "--pattern",
            "regex",
            "--operation",
            "read",
            "--permission",
            "allow",
        ]
        who = "--principal", driver.principal, "--vhost", driver.vhost
        return broker.run("acl", verb, *who, *flags, "--resource-name", regex, *more)

    def held():
        return driver.http("GET", "permissions", driver.vhost, driver.principal)

    before = {"configure": "", "write": "^audit$", "read": "^old$"}
    driver.http("PUT", "permissions", driver.vhost, driver.principal, body=before)
    assert "^old$" in change("grant", "^new$", "--dry-run").out
    assert change("grant", "orders", "--dry-run").data["tier"] == "R3"
    assert change("grant", "^(a$", "--dry-run").error["code"] == "USAGE_ERROR"
    assert change("revoke", "^other$", *APPROVED).data["changed"] is False
    assert before.items() <= held().items()
    assert change("grant", "^new$", *APPROVED).status == 0
    assert (held()["read"], held()["write"]) == ("^new$", "^audit$")


EVERYDAY_LINES = """
ctx set dev --backend rabbitmq --host 127.0.0.1 --port {port} --vhost {vhost} {management}
--context dev topic list
ctx set dev --backend rabbitmq --amqp-url amqp://127.0.0.1:{port}/{vhost} {management}
ctx use dev
ctx test
doctor -o json
capabilities -o json
topic create orders --partitions 1 --yes
topic create events --topic-config type=stream --yes
topic list --pattern 'ord*' -o json
topic describe orders -o json
message produce orders --key k --body text --yes
message produce events --key k --body text --yes
message peek orders --partition 0 --offset 0 --count 5 -o json
message tail events --partition 0 --from earliest --max-messages 1 --timeout 30s -o json
message mirror events --to-context dev --to-topic orders --limit 100 --dry-run -o json
message mirror events --to-context dev --to-topic orders --limit 100 --yes -o json
dlq list --topic {origin} --pattern '*' -o json
dlq peek {dlq} --topic {origin} --count 2 -o json
dlq redrive {dlq} --target orders --count 1 --dry-run -o json
dlq redrive {dlq} --target orders --count 1 --yes --ticket T --allow-internal-produce
dlq purge {dlq} --dry-run -o json
dlq purge {dlq} --yes --ticket T --allow-topic-purge
topic purge {dlq} --dlq --dry-run
topic purge {dlq} --dlq --yes --ticket T --allow-topic-purge
topic delete events --yes --ticket T --allow-topic-delete
acl grant {binding} --yes --ticket T
acl list --principal {user} --resource-type vhost --resource-name '^orders$' -o json
acl revoke {binding} --yes --ticket T --allow-destructive-acl
fleet status --all -o json
fleet topics --contexts dev --pattern orders -o json
audit verify --strict -o json
"""


def test_the_everyday_command_lines(driver, monkeypatch):
    server = driver.server
    monkeypatch.setenv("MQGOV_PASSWORD", server.password)
    dlq, origin = driver.dead_letter([Record(b"first"), Record(b"second")])
    lines = EVERYDAY_LINES.format(
        port=server.port,
        vhost=driver.vhost,
        management=f"--management-url {server.management_url} --username {server.user}",
        dlq=dlq,
        origin=origin,
        user=driver.principal,
        binding=f"--principal {driver.principal} --vhost / --resource-type vhost "
        "--resource-name '^orders$' --pattern regex --operation read --permission allow",
    )
    for line in lines.strip().splitlines():
        result = mqgov(*shlex.split(line))
        assert result.status == 0, (line, result)
    assert bodies(driver.stored("orders")) == [b"first", b"text", b"text"]
    assert driver.ready(dlq) == 0 and "events" not in driver.topic_names()
    for line in ("message tail orders", "group lag g orders", "topic alter orders --partitions 2"):
        assert mqgov_json(*line.split(), *APPROVED).error["code"] == "NOT_IMPLEMENTED"

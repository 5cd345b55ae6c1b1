"""A copy is the same message, or the preview says how it differs."""

from contextlib import closing

import amqp
import pytest

from mqops.brokers.model import Attributes, Message
from tests.contract.harness import APPROVED
from tests.servers.processes import wait_until
from tests.servers.toolchains import library

pytestmark = pytest.mark.broker("rabbitmq")
# Proton's name for each part of an AMQP 1.0 message, a value, and the words for it in a preview.
PARTS = {
    "body": ({"total": 7}, None),
    "id": ("m-1", None),
    "correlation_id": ("c-1", None),
    "content_type": ("text/plain", None),
    "priority": (3, None),
    "properties": ({"tenant": "a", "try": 2}, None),
    "address": ("/queues/elsewhere", "to,"),
    "subject": ("refund", "subject"),
    "expiry_time": (4102444800.0, "absolute-expiry-time"),
    "group_id": ("g", "group-id"),
    "group_sequence": (5, "group-sequence"),
    "reply_to_group_id": ("r", "reply-to-group-id"),
    "creation_time": (1767225600.25, "creation time"),
}


def test_a_preview_names_what_a_redrive_changes_of_an_amqp_10_letter(broker, driver, name):
    proton, blocking, server = library("proton"), library("proton.utils"), driver.server
    dlq = f"{name}.dlq"
    driver.create_queue(dlq)
    driver.create_queue(name)
    if driver.release < (4,):  # it stores every message in the form that mqgov copies
        broker.send(dlq, 1)
        assert "AMQP 1.0" not in str(broker.preview("dlq", "redrive", dlq, "--target", name))
        return
    sent = proton.Message(durable=True, **{part: value for part, (value, _) in PARTS.items()})
    login = {"user": server.user, "password": server.password, "allowed_mechs": "PLAIN"}
    with closing(
        blocking.BlockingConnection(
            f"127.0.0.1:{server.port}", 60, virtual_host=f"vhost:{driver.vhost}", **login
        )
    ) as connection:
        connection.create_sender(f"/queues/{dlq}").send(sent)
        line = "dlq", "redrive", dlq, "--target", name
        (warning,) = [each for each in broker.preview(*line)["warnings"] if "AMQP 1.0" in each]
        broker.write(*line)
        copy = connection.create_receiver(f"/queues/{name}").receive(60)
    for part, (_, words) in PARTS.items():
        assert getattr(copy, part) == getattr(sent, part) or (words and words in warning), part


def test_a_backup_keeps_the_priority_and_names_the_route_as_lost(broker, driver, name, tmp_path):
    broker.guard("--reveal-policy", "on")
    driver.create_queue(name, max_priority=9)
    with driver.channel() as channel:
        channel.queue_bind(name, "amq.direct", name + "-key")
        for priority in (0, 7, 3):
            message = amqp.Message(b"%d" % priority, priority=priority)
            channel.basic_publish(message, "amq.direct", name + "-key")
    wait_until(lambda: driver.ready(name) == 3, "the messages")
    broker.write("topic", "purge", name, "--backup", tmp_path / "saved")
    restored = broker.read("message", "import", name, "--file", tmp_path / "saved", *APPROVED)
    (lost,) = [each for each in restored["warnings"] if "is lost" in each]
    assert "exchange and routing key" in lost
    assert [(m.body, m.priority) for m in driver.queued(name)] == [(b"7", 7), (b"3", 3), (b"0", 0)]


def test_another_brokers_priority_becomes_the_property(backend, driver, name):
    driver.create_queue(name)
    topic = backend.describe_topic(name)
    backend.produce(topic, [Message(body=b"x", attributes=Attributes(priority=4))])
    assert driver.queued(name)[0].priority == 4
    assert next(backend.browse(topic, 1)).attributes == Attributes(priority=4)

"""Messages that a queue holds and no reader can get, and counts that the broker will not give."""

import time

import pytest
from pika import spec

from mqops.brokers.rabbitmq.connection import RabbitConnection
from tests.contract.harness import APPROVED
from tests.contract.test_restoring import run_printed_undo
from tests.servers.processes import wait_until

pytestmark = pytest.mark.broker("rabbitmq")
EITHER_TYPE = pytest.mark.parametrize("kind", ["classic", "quorum"])


@pytest.fixture
def delete(broker, name, tmp_path):
    broker.guard("--reveal-policy", "on")
    return "topic", "delete", name, "--backup", tmp_path / "saved"


@EITHER_TYPE
@pytest.mark.parametrize("way", ["consume", "get"])
def test_unacknowledged_messages_block_a_backed_up_delete(broker, driver, name, delete, kind, way):
    driver.create_readable(name, kind)
    broker.send(name, 50)
    with driver.channel() as channel:
        if way == "consume":
            channel.basic_qos(0, 40, False)
            channel.basic_consume(name, callback=lambda _: None)
        else:
            assert all(channel.basic_get(name) for _ in range(40))
        wait_until(lambda: driver.ready(name) == 10, "the deliveries")
        preview = broker.preview(*delete)
        assert ("with 50 " if kind == "classic" else "at least 10 ") in preview["summary"]
        assert "unacknowledged" in preview["blockers"][0]
        assert "unacknowledged" in broker.run(*delete, *APPROVED).error["cause"]
    wait_until(lambda: driver.ready(name) == 50, "all of them")


def test_dead_letters_that_wait_in_a_quorum_queue_are_counted(broker, driver, name, delete):
    driver.create_readable(name, "quorum", dead_letter_exchange="nowhere")
    driver.set_policy(name, {"dead-letter-strategy": "at-least-once", "overflow": "reject-publish"})
    broker.send(name, 5)
    with driver.channel() as channel:
        for _ in range(5):
            channel.basic_reject(channel.basic_get(name).delivery_tag, requeue=False)
    preview = broker.preview(*delete)
    assert " 5 messages" in preview["summary"] and "5 dead letters" in preview["blockers"][0]
    assert "5 dead letters" in broker.run(*delete, *APPROVED).error["cause"]
    described = broker.read("topic", "describe", name)
    assert (described["messages"], described["accuracy"]) == (5, "unknown")
    assert broker.preview("topic", "config", "set", name, "overflow=drop-head")["atRisk"] == 5


@pytest.mark.parametrize(
    ("kind", "arguments", "change"),
    [
        ("classic", {"max_priority": 5, "single_active_consumer": True}, "max-length=9"),
        ("quorum", {"dead_letter_exchange": "", "dead_letter_routing_key": "a b"}, "max-length=9"),
        ("stream", {"max_length_bytes": 10**9}, "max-age=7D"),
    ],
)
def test_the_preview_names_bindings_and_its_undo_makes_the_same_queue(
    broker, driver, name, delete, kind, arguments, change
):
    driver.create_readable(name, kind, **arguments)
    broker.write("topic", "config", "set", name, change)
    records = broker.send(name, 3)
    with driver.channel() as channel:
        channel.queue_bind(name, "amq.topic", "orders.#")
    before = driver.record_of(name)["arguments"], driver.in_force(name)
    assert "amq.topic with the key 'orders.#'" in " ".join(broker.preview(*delete)["warnings"])
    run_printed_undo(broker.write(*delete))
    assert (driver.record_of(name)["arguments"], driver.in_force(name)) == before
    assert driver.stored(name) == records


def test_a_backup_that_its_queue_would_not_take_back_removes_nothing(broker, driver, name, delete):
    driver.create_readable(name, "quorum", overflow="reject-publish")
    records = broker.send(name, 9)
    driver.set_policy(name, {"max-length": 3})
    assert "max-length of 3" in broker.run(*delete, *APPROVED).error["cause"]
    assert driver.stored(name) == records


@pytest.fixture
def passive_declare_wants_configure(monkeypatch):
    """As in 4.2.6 and 4.3.0. The broker refuses an active declare for the same want of a right."""
    send = RabbitConnection.send

    def send_actively(self, method):
        if isinstance(method, spec.Queue.Declare):
            method.passive = False
        send(self, method)

    monkeypatch.setattr(RabbitConnection, "send", send_actively)


@pytest.mark.usefixtures("passive_declare_wants_configure")
def test_classic_queues_need_no_passive_declare(broker, driver, log_in):
    dlq, origin = driver.dead_letter(letters := broker.records(4))
    log_in(read=".*", write=".*")
    peeked = broker.read("dlq", "peek", dlq, "--count", 9)
    assert (peeked["count"], peeked["total"], peeked["accuracy"]) == (4, 4, "exact")
    broker.write("dlq", "redrive", dlq, "--to-origin", "--count", 3)
    assert driver.stored(origin) == letters[:3]
    assert broker.preview("dlq", "purge", dlq)["accuracy"] == "exact"
    assert broker.write("dlq", "purge", dlq)["total"] == 1


@pytest.mark.usefixtures("passive_declare_wants_configure")
def test_without_it_a_quorum_queue_is_read_after_its_next_report(broker, driver, name, log_in):
    driver.create_readable(name, "quorum")
    records = broker.send(name, 3)
    log_in(read=".*")
    assert broker.read("topic", "describe", name)["accuracy"] == "unknown"
    assert broker.read("message", "peek", name, "--count", 9)["count"] == 3
    assert driver.stored(name) == records


def test_a_quorum_queue_that_answers_late_is_not_taken_for_empty(broker, driver, name, monkeypatch):
    """The broker gives up on the leader after 250 ms, and then reports no messages."""
    driver.create_queue(name, "quorum")
    broker.send(name, 3)
    call, late = RabbitConnection.call, [spec.Queue.DeclareOk(name, 0, 0)]

    def call_with_one_timeout(self, method, reply):
        if reply is spec.Queue.DeclareOk and late:
            time.sleep(1)
            return late.pop()
        return call(self, method, reply)

    monkeypatch.setattr(RabbitConnection, "call", call_with_one_timeout)
    assert broker.read("topic", "describe", name)["messages"] == 3

"""Writes that end without a clear answer. The faults are injected between us and a real server."""

import pytest

from mqops.brokers.model import Message
from mqops.brokers.nats.wire import NatsConnection
from mqops.support.errors import PartialFailureError
from mqops.support.nats_protocol import NatsMessage
from tests.contract.driver import Record


def tamper(monkeypatch, alter):
    exchange = NatsConnection.exchange
    monkeypatch.setattr(
        NatsConnection,
        "exchange",
        lambda wire, requests: list(map(alter, requests, exchange(wire, requests))),
    )


def test_a_message_that_another_subscriber_answers_is_uncertain(backend, driver, name, monkeypatch):
    driver.create_topic(name)
    tamper(
        monkeypatch,
        lambda sent, reply: NatsMessage("", "", b"", b"hi") if sent.payload == b"2" else reply,
    )
    with pytest.raises(PartialFailureError) as failure:
        backend.produce(backend.describe_topic(name), [Message(body=b"1"), Message(body=b"2")])
    assert driver.state(name)["messages"] == 2
    assert failure.value.details["uncertain"] and not failure.value.details["failed"]


def test_a_dlq_purge_that_stops_halfway_says_so(backend, driver, monkeypatch):
    dlq = backend.resolve_dlq(driver.dead_letter([Record(b"1")])[0], None, None)
    cuts = backend.preview_dlq_purge(dlq, False).cuts
    refusal = NatsMessage("", "", b"", b'{"error": {"code": 500}}')
    tamper(monkeypatch, lambda sent, reply: refusal if b"TERMINATED" in sent.payload else reply)
    with pytest.raises(PartialFailureError) as failure:
        backend.purge_dlq(dlq, cuts)
    assert "MAX_DELIVERIES" in failure.value.details["succeeded"][0]

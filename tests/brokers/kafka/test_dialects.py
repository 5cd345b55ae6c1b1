"""Brokers that throttle, that speak old versions, or whose groups read nothing."""

import socket
import struct
from contextlib import contextmanager

import pytest

from mqops.brokers.kafka.wire import cluster, codec, logs
from tests.brokers.kafka.parts import numbered
from tests.commands import mqgov, mqgov_json
from tests.contract.driver import Record, unique
from tests.contract.harness import APPROVED
from tests.servers import kafka as kafka_broker

pytestmark = [pytest.mark.broker("kafka"), pytest.mark.usefixtures("context")]
# The newest version of each request that Azure Event Hubs has been seen to list, by its key.
EVENT_HUBS = {0: 5, 1: 6, 2: 2, 3: 5, 8: 3, 9: 3, 10: 1, 15: 1, 16: 1, 18: 1, 19: 2, 20: 2}


def rewrite_replies(monkeypatch, kind, change):
    decode = codec.decode_reply

    def rewriting(request, version, body):
        reply = decode(request, version, body)
        if isinstance(request, kind):
            change(request, reply)
        return reply

    monkeypatch.setattr(codec, "decode_reply", rewriting)


def text(value):
    return struct.pack(">h", len(value)) + value.encode()


@contextmanager
def sent_by_hand(server, key, version, body):
    """Yields the reply, while the connection is still open."""
    request = struct.pack(">hhi", key, version, 1) + text("worker") + body
    host, port = server.bootstrap.split(":")
    with socket.create_connection((host, int(port)), 60) as link, link.makefile("rb") as replies:
        link.sendall(struct.pack(">i", len(request)) + request)
        yield replies.read(int.from_bytes(replies.read(4)))


def test_the_release_line_is_known(ours):
    assert kafka_broker.VERSION.startswith(f"{ours.identify().version}.")


def test_the_versions_of_event_hubs_are_enough(kafka, new_topic, monkeypatch):
    def offer_less(request, reply):
        reply.ranges = {key: cluster.VersionRange(0, top) for key, top in EVENT_HUBS.items()}

    rewrite_replies(monkeypatch, cluster.ApiVersions, offer_less)
    topic, copy, group = new_topic(), new_topic(), unique("group")
    kafka.send(topic, records := numbered(5))
    kafka.commit(group, topic, {0: 1})
    lag = mqgov_json("group", "lag", group).data
    assert (lag["total"], lag["accuracy"]) == (4, "exact")
    assert mqgov("group", "reset-offset", group, topic, "--to", "latest", *APPROVED).status == 0
    assert kafka.committed(group, topic) == {0: 5}
    refused = mqgov_json("dlq", "redrive", topic, "--target", copy, *APPROVED)
    assert "no request that removes records" in refused.error["cause"]
    mirror = ["message", "mirror", topic, "--to-context", "dev", "--to-topic", copy]
    assert mqgov(*mirror, *APPROVED).status == 0
    assert kafka.stored(copy) == kafka.stored(topic) == records


def test_remote_storage_is_given_time_to_answer(kafka, new_topic, monkeypatch):
    def as_on_3_7(request, reply):
        if request.max_wait_millis < 500:
            reply.topics[topic][0].records = memoryview(b"")

    rewrite_replies(monkeypatch, logs.Fetch, as_on_3_7)
    kafka.send(topic := new_topic(), numbered(5))
    assert mqgov_json("message", "peek", topic, "--count", 9).data["count"] == 5


def test_a_quotas_pause_is_waited_for_beyond_the_timeout(
    kafka, kafka_server, new_topic, monkeypatch
):
    monkeypatch.setattr("mqops.brokers.kafka.connection.CLIENT_ID", client := unique("throttled"))
    # AlterClientQuotas version 0, which librdkafka lacks.
    quota = struct.pack(">ii", 1, 1) + text("client-id") + text(client) + struct.pack(">i", 1)
    quota += text("producer_byte_rate") + struct.pack(">d??", 50_000, False, False)
    with sent_by_hand(kafka_server, 49, 0, quota) as reply:
        assert reply[12:14] == bytes(2)
    topic, copy = new_topic(), new_topic(settings={"max.message.bytes": "750000"})
    # Kafka allows a burst of ten seconds' worth, so the first of them earns a pause of four.
    kafka.send(topic, records := [Record(bytes(700_000)), Record(bytes(60_000))])
    mirror = ["message", "mirror", topic, "--to-context", "dev", "--to-topic", copy, *APPROVED]
    done = mqgov_json(*mirror, "--timeout", "3s")
    assert "quota" in " ".join(done.data["warnings"])
    assert kafka.stored(copy) == records


def test_a_connect_worker_group_has_no_lag(kafka, kafka_server, new_topic):
    kafka.create_group(unique("first"), new_topic())  # so that a coordinator is ready
    group = unique("connect")
    # JoinGroup version 2, as a worker sends it. librdkafka can join only as a consumer.
    join = text(group) + struct.pack(">ii", 60_000, 60_000) + text("") + text("connect")
    join += struct.pack(">i", 1) + text("sessioned") + struct.pack(">i", 0)
    with sent_by_hand(kafka_server, 11, 2, join):
        said = mqgov("group", "describe", group, "--observe", "10ms").out
    assert "Kafka Connect" in said
    assert "behind" not in said

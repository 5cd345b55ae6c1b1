"""Messages, requests and replies between every two of MQTT, AMQP 0-9-1, AMQP 1.0 and NATS."""

import itertools

import pytest

from tests.gateway.amqp.clients import Consumer, declare, get, take, unique
from tests.gateway.amqp.peers import Letter, MqttPeer, NatsPeer, PikaPeer, ProtonPeer

needs_proton = pytest.mark.broker("gateway")
PAIRS = [
    pytest.param(*pair, marks=[needs_proton] if "amqp10" in pair else [])
    for pair in itertools.permutations(["mqtt", "amqp091", "amqp10", "nats"], 2)
]


@pytest.fixture
def peer(request, site, connect):
    def make(protocol):
        if protocol == "nats":
            return NatsPeer(site.observer)
        if protocol == "amqp091":
            return PikaPeer(connect())
        if protocol == "amqp10":
            return ProtonPeer(*map(request.getfixturevalue, ["proton", "connection"]))
        client = MqttPeer(site.ports["mqtt"][0])
        request.addfinalizer(client.close)
        return client

    return make


@pytest.mark.parametrize("prefix", ["orders", "live"], ids=["stored", "live"])
@pytest.mark.parametrize(("asking", "answering"), PAIRS)
def test_request_and_reply(peer, asking, answering, prefix):
    client, server, subject = peer(asking), peer(answering), f"{prefix}.{unique('service')}"
    next_request = server.listen(subject)
    reply_to, next_reply = client.inbox()
    request = Letter(b"\x00ping\xff", "a/b", "id 1", {"trace": "7", "Tenant": "ü"}, reply_to)
    client.send(subject, request)
    heard = next_request()
    assert heard == request
    reply = Letter(b"pong", "c/d", heard.correlation, {"took": "1"})
    server.answer(heard.reply_to, reply)
    assert next_reply() == reply


@pytest.mark.parametrize("answering", ["amqp091", pytest.param("amqp10", marks=needs_proton)])
def test_binary_correlation_data_comes_back(peer, answering):
    client, server, subject = peer("mqtt"), peer(answering), f"live.{unique('service')}"
    next_request = server.listen(subject)
    reply_to, next_reply = client.inbox()
    client.send(subject, Letter(b"ping", correlation=b"\xff\x00", reply_to=reply_to))
    heard = next_request()
    server.answer(heard.reply_to, Letter(b"pong", correlation=heard.correlation))
    assert next_reply().correlation == b"\xff\x00"


@pytest.mark.parametrize("other", ["mqtt", "nats", pytest.param("amqp10", marks=needs_proton)])
def test_a_reply_reaches_a_named_queue(peer, channel, other):
    server, subject, replies = peer(other), f"orders.{unique('service')}", declare(channel)
    next_request = server.listen(subject)
    peer("amqp091").send(subject, Letter(b"ping", reply_to=replies))
    server.answer(next_request().reply_to, Letter(b"pong"))
    assert get(channel, replies)[2] == b"pong"


def test_a_durable_queue_collects_mqtt_topics_while_nobody_reads(peer, channel):
    queue, plant, device = declare(channel), unique("plant"), peer("mqtt")
    channel.queue_bind(queue, "amq.topic", f"orders.{plant}.*.temp")
    for topic in ("a/temp", "a/other", "b c/temp"):
        device.answer(f"orders/{plant}/{topic}", Letter(topic.encode()))
    got = [get(channel, queue) for _ in range(2)]
    assert [(method.exchange, method.routing_key, body) for method, _, body in got] == [
        ("amq.topic", f"orders.{plant}.a.temp", b"a/temp"),
        ("amq.topic", f"orders.{plant}.b c.temp", b"b c/temp"),
    ]


def test_a_wildcard_hears_stored_and_live_subjects_once_and_no_private_ones(site, channel):
    queue = channel.queue_declare("", exclusive=True).method.queue
    for pattern in ("#", "live.#", "*.x"):
        channel.queue_bind(queue, "amq.topic", pattern)
    consumer = Consumer(channel, queue, auto_ack=True)
    for subject in ("amqp.q.other", "_INBOX.x", "live.x", "orders.x", "live.end", "orders.end"):
        site.observer.publish(subject, subject.encode())
    consumer.wait(lambda: {b"live.end", b"orders.end"} <= set(consumer.bodies(0)))
    assert sorted(consumer.bodies(4)) == [b"live.end", b"live.x", b"orders.end", b"orders.x"]


def test_nats_publishes_to_queues_and_exchanges(site, channel):
    queue, exchange = declare(channel), unique("exchange")
    channel.exchange_declare(exchange, "headers")
    channel.queue_bind(queue, exchange, "", {"colour": "red"})
    site.observer.request(f"amqp.q.{queue}", b"direct")
    for colour in ("blue", "red"):
        site.observer.request(f"amqp.x.{exchange}.key", colour.encode(), headers={"colour": colour})
    assert take(channel, queue) == [b"direct", b"red"]


def test_what_0_9_1_cannot_hold_moves_to_a_header(site, channel):
    queue = declare(channel)
    site.observer.request(f"amqp.q.{queue}", headers={"Correlation-Id": "c" * 300})
    properties = get(channel, queue)[1]
    assert (properties.correlation_id, properties.headers) == (
        None,
        {"x-correlation-id": "c" * 300},
    )


@pytest.mark.parametrize("forged", ["amqp091 /////w==", "amqp10 AAAAAAL//w==", "amqp091 !"])
def test_malformed_stored_properties_do_not_reach_a_client(site, channel, forged):
    queue = declare(channel)
    headers = {"Mqgw-Props": forged, "Mqgw-Deaths": "AA", "Content-Type": "a/b"}
    site.observer.request(f"amqp.q.{queue}", b"body", headers=headers)
    _, properties, body = get(channel, queue)
    assert (properties.content_type, body) == ("a/b", b"body")

"""Retained messages: every one, once, before newer ones."""

import asyncio
import contextlib
import threading

import pytest

from mqops.gateway.mqtt.session.pending_retains import PendingRetains
from mqops.gateway.mqtt.session.retained import RetainedWriter
from tests.gateway import streams
from tests.gateway.mqtt import device as mqtt
from tests.gateway.mqtt import nodes
from tests.gateway.mqtt.site import PERSISTENT, numbered, record_of
from tests.gateway.rig import GatewayProcess
from tests.servers.processes import wait_until

site = nodes.site
LEVELS = pytest.mark.parametrize("level", ["demo", "live"])


def retain_many(publisher, prefix, count, size=0, qos=1):
    for number in numbered(count):
        publisher.publish(f"{prefix}/{number.decode()}", number.ljust(size), qos, retain=True)


def retained_numbers(client, count):
    received = [client.receive() for _ in range(count)]
    assert all(each.retain for each in received)
    return [int(each.payload) for each in received]


@pytest.mark.parametrize(("count", "size", "idle"), [(40, 200_000, 0), (20, 100, 50)])
def test_all_arrive_at_any_size_and_beside_idle_readers(connect, name, count, size, idle):
    for number in range(idle):
        connect().subscribe(f"demo/idle/{name}/{number}")
    publisher, client = connect(), connect()
    retain_many(publisher, f"demo/{name}", count, 3)
    retain_many(publisher, f"demo/{name}", count, size)
    client.subscribe(f"demo/{name}/#")
    publisher.publish(f"demo/{name}/end", b"end")
    assert sorted(retained_numbers(client, count)) == list(range(count))
    assert client.until(b"end") == []


def test_many_readers_of_large_ones_all_get_all(site, connect, name):
    retain_many(connect(), f"live/{name}", 3, 900_000)
    clients = [connect() for _ in range(30)]
    lapses = site.gateways[0].gateway.tenants[0].link.down_since
    for client in clients:
        client.subscribe(f"live/{name}/+")
    for client in clients:
        assert retained_numbers(client, 3) == [0, 1, 2]
    assert site.gateways[0].gateway.tenants[0].link.down_since == lapses


@LEVELS
@pytest.mark.parametrize("wildcard", ["", "/#"])
@pytest.mark.parametrize("earlier", [[], [b"0"]])
def test_those_published_just_after_suback_come_once_and_in_order(
    connect, name, level, wildcard, earlier
):
    publisher = connect(on=1)
    for run in range(10):
        topic, client = f"{level}/{name}/{run}", connect()
        for payload in earlier:
            publisher.publish(topic, payload, retain=True)
        client.subscribe(topic + wildcard, 2)
        for payload in (b"1", b"2"):
            publisher.publish(topic, payload, 2, retain=True)
        publisher.publish(topic, b"end")
        assert client.until(b"end") == [*earlier, b"1", b"2"]


@LEVELS
def test_a_subscription_to_a_changing_value_never_goes_back_or_stays_behind(connect, name, level):
    topic, publisher = f"{level}/{name}", connect(on=1)
    publisher.publish(topic, b"0", retain=True)
    for run in range(20):
        client, last = connect(), 4 * run + 4
        for value in range(last - 3, last + 1):
            publisher.post(topic, b"%d" % value, 1, retain=True)
        client.subscribe(topic)
        for _ in range(4):
            publisher.expect(mqtt.PUBACK)
        publisher.publish(topic, b"end")
        values = [int(each) for each in client.until(b"end")]
        assert values == sorted(set(values))
        assert values[-1] == last
        client.cut()


@LEVELS
@pytest.mark.parametrize("on", [0, 1])
def test_a_subscription_between_a_publish_and_its_retention_gets_it(
    connect, name, monkeypatch, level, on
):
    topic, publisher, client = f"{level}/{name}", connect(), connect(on=on)
    write, published, subscribed = RetainedWriter.write, threading.Event(), threading.Event()

    async def delayed(*arguments):
        published.set()
        await asyncio.to_thread(subscribed.wait, 60)
        await asyncio.sleep(0.1)  # time for a reader that does not wait to find nothing
        await write(*arguments)

    monkeypatch.setattr(RetainedWriter, "write", delayed)
    publisher.post(topic, b"kept", 1, retain=True)
    assert published.wait(60)
    client.subscribe(topic)
    subscribed.set()
    publisher.expect(mqtt.PUBACK)
    publisher.publish(topic, b"end")
    assert client.until(b"end") == [b"kept"]


@LEVELS
def test_those_retained_while_nats_is_slow_to_answer_a_subscribe_come_once(
    connect, name, monkeypatch, level
):
    topic, publisher, client = f"{level}/{name}", connect(on=1), connect()
    publisher.publish(topic, b"0", retain=True)
    ask, asking, retained = PendingRetains._ask_revision, threading.Event(), threading.Event()

    async def delayed(*arguments):
        asking.set()
        await asyncio.to_thread(retained.wait, 60)
        return await ask(*arguments)

    monkeypatch.setattr(PendingRetains, "_ask_revision", delayed)
    client.send(mqtt.frame(0x82, b"\0\7\0" + mqtt.field(topic) + b"\1"))
    assert asking.wait(60)
    connect().subscribe(f"{topic}/other", 1 | mqtt.NO_RETAINED)  # answered after the first began
    for payload in (b"1", b"2"):
        publisher.publish(topic, payload, retain=True)
    retained.set()
    client.expect(mqtt.SUBACK)
    publisher.publish(topic, b"end")
    assert client.until(b"end") == [b"0", b"1", b"2"]


@pytest.mark.parametrize("qos", [0, 1, 2])
@pytest.mark.parametrize("refused", [b"bad", b""])
def test_a_refused_publish_retains_nothing(site, connect, name, qos, refused):
    streams.remake(site.nats, "FULL")
    client = connect()
    assert client.publish(f"full/{name}", b"good", retain=True) == 0
    assert client.publish(f"full/{name}", refused, qos, retain=True) == (0x97 if qos else 0)
    client.subscribe(f"full/{name}", 0)
    assert client.receive().payload == b"good"


def test_writers_that_share_a_topic_are_all_acknowledged(connect, name):
    topic, writers = f"live/{name}", [connect(on=number % 2) for number in range(6)]
    for payload in numbered(50):
        for each in writers:
            each.post(topic, payload, 1, retain=True)
    for each in writers:
        assert {each.expect(mqtt.PUBACK).code for _ in range(50)} == {0}
    writers[0].subscribe(topic)
    assert writers[0].receive().payload == b"49"


@pytest.mark.parametrize("qos", [1, 2])
@pytest.mark.parametrize("ending", ["the client leaves", "its gateway dies"])
def test_the_rest_come_when_the_session_resumes(site, connect, name, tmp_path, qos, ending):
    publisher = connect()
    retain_many(publisher, f"demo/{name}", 60, qos=qos)
    with contextlib.ExitStack() as stack:
        port = site.ports[0]
        if ending == "its gateway dies":
            port = stack.enter_context(GatewayProcess(tmp_path, site.settings)).ports["mqtt"]
        client = connect(name, port=port, ReceiveMaximum=5, **PERSISTENT)
        client.subscribe(f"demo/{name}/#", qos)
        first = retained_numbers(client, 20)
        client.ping()
    client.cut()
    publisher.publish(f"demo/{name}/50", b"newer", qos, retain=True)
    publisher.publish(f"demo/{name}/end", b"end")
    client = connect(name, on=1, **PERSISTENT)
    *rest, newer = client.until(b"end")
    assert newer == b"newer"
    if qos == 1 and ending == "its gateway dies":  # its last acknowledgements were not written
        assert {*first, *map(int, rest)} == set(range(60))
    else:
        assert sorted([*first, *map(int, rest)]) == list(range(60))
    wait_until(lambda: "retained" not in str(record_of(site.nats, name)["subs"]), "the end")


@pytest.mark.parametrize("kept", [[], [b"kept"]])
def test_a_client_that_leaves_with_its_subscribe_is_owed_only_what_is_retained(
    site, connect, name, kept
):
    topic, publisher = f"demo/{name}", connect()
    for payload in kept:
        publisher.publish(topic, payload, 2, retain=True)
    client = connect(name, **PERSISTENT)
    client.send(mqtt.frame(0x82, b"\0\7\0" + mqtt.field(topic) + b"\2") + mqtt.frame(0xE0))
    client.closed_with()
    client = connect(name, on=1, **PERSISTENT)
    publisher.publish(topic, b"end")
    assert client.until(b"end") == kept


def test_one_that_the_first_release_stored_is_served_and_replaced(site, connect, name):
    headers = {"Mqgw-Qos": "1", "Mqgw-Retain": "1", "Content-Type": "text/plain"}
    site.nats.request(f"$KV.mqgw_retained.demo.{name}", b"old", headers=headers)
    client = connect()
    client.subscribe(f"demo/{name}/#")
    message = client.receive()
    assert (message.payload, message.properties) == (b"old", {"ContentType": "text/plain"})
    connect().publish(f"demo/{name}", b"new", retain=True, ContentType="text/new")
    client = connect()
    client.subscribe(f"demo/{name}/#")
    message = client.receive()
    assert (message.payload, message.properties) == (b"new", {"ContentType": "text/new"})

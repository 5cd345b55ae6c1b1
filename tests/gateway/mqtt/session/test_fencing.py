"""A gateway that is frozen, cut off or slow changes nothing that a newer connection has changed."""

import asyncio
import contextlib
import signal
import sys
import threading
import time

import pytest

from mqops.gateway.common.stalls import STALL_CHECK_INTERVAL, STALL_THRESHOLD
from mqops.gateway.core.leases import DEAD_AFTER
from mqops.gateway.mqtt.session.groups import SharedGroups
from mqops.gateway.mqtt.session.registry import SessionRegistry
from mqops.gateway.mqtt.session.wills import WillPublisher
from mqops.gateway.net.nats.bucket import KeyValue
from mqops.gateway.net.nats.dial import Dialer
from tests.gateway import streams
from tests.gateway.mqtt import device as mqtt
from tests.gateway.mqtt import nodes
from tests.gateway.mqtt.site import PERSISTENT, leave, numbered, stored
from tests.gateway.rig import DEADLINE, GatewayProcess, gateway_thread
from tests.servers.processes import wait_until

site = nodes.site


@pytest.fixture
def stale(site, monkeypatch):
    """One more gateway. `freeze_at(cls, method)` stops its whole loop at the next such call."""
    frozen, thawed = threading.Event(), threading.Event()

    def stand_still():
        frozen.set()
        thawed.wait(DEADLINE)

    def freeze_at(owner, method, when=lambda *_: True):
        original = getattr(owner, method)

        async def stopping(*arguments, **options):
            if threading.current_thread() is running.thread and when(*arguments):
                stand_still()
            return await original(*arguments, **options)

        monkeypatch.setattr(owner, method, stopping)

    def thaw():
        """Returns when the gateway has finished with every connection."""
        thawed.set()
        registry = running.gateway.services["mqtt"]._host.registries[running.gateway.tenants[0]]
        wait_until(lambda: not registry._owned, "the thawed gateway to let go")

    with gateway_thread(site.settings) as running:
        running.port, running.frozen = running.ports["mqtt"][0], frozen
        running.freeze_at, running.thaw = freeze_at, thaw
        try:
            yield running
        finally:
            thawed.set()


@pytest.fixture(scope="module")
def process(site, tmp_path_factory):
    with GatewayProcess(tmp_path_factory.mktemp("gateway"), site.settings) as running:
        yield running


@contextlib.contextmanager
def stopped(process):
    process.server.send(signal.SIGSTOP)
    try:
        yield
    finally:
        process.server.send(signal.SIGCONT)


def retained(connect, topic):
    client = connect()
    client.subscribe(topic, 0)
    return client.receive().payload


@pytest.mark.parametrize("clean", [True, False])
@pytest.mark.parametrize("hangs_up", [True, False])
def test_a_connect_that_was_given_up_takes_nothing(
    site, process, connect, dial, name, clean, hangs_up
):
    topic = f"demo/{name}"
    will = {"topic": topic, "payload": b"will"}
    with stopped(process):
        dead = dial(process.ports["mqtt"])
        dead.send(mqtt.connect_packet(name, clean=clean, will=will, SessionExpiryInterval=600))
        if hangs_up:
            dead.socket.shutdown(1)
        time.sleep(0.05 if sys.platform == "linux" else 1.5)  # the client's patience
        client = connect(name, will=will, **PERSISTENT)
        client.subscribe(topic, 2)
        if clean:
            leave(site, client, name)
        streams.store(site.nats, f"demo.{name}", *numbered(100))
    assert dead.closed_with() in (0x89, None)
    streams.store(site.nats, f"demo.{name}", b"end")
    if clean:
        client = connect(name, port=process.ports["mqtt"], **PERSISTENT)
    assert client.until(b"end") == numbered(100)


def test_a_connect_that_was_given_up_leaves_no_will_after_a_session_that_has_ended(
    site, process, connect, dial, name
):
    topic = f"demo/{name}"
    will = {"topic": topic, "payload": b"offline", "retain": True}
    with stopped(process):
        dead = dial(process.ports["mqtt"])
        dead.send(mqtt.connect_packet(name, will=will))
        time.sleep(0.6 if sys.platform == "linux" else 1.5)  # the client's patience
        client = connect(name, will=will)
        client.publish(topic, b"done", retain=True)
        client.disconnect()
    assert dead.closed_with() == 0x89
    assert stored(site.nats, "DEMO", topic) == [b"done"]


@pytest.mark.parametrize("qos", [0, 1, 2])
def test_a_publish_that_lay_unread_is_neither_retained_nor_stored(
    site, process, connect, name, qos
):
    topic = f"demo/{name}"
    old = connect(name, port=process.ports["mqtt"], **PERSISTENT)
    old.publish(topic, b"first", retain=True)
    with stopped(process):
        old.post(topic, b"OPEN", qos, retain=True)
        old.post(topic, b"late", 0)
        new = connect(name, **PERSISTENT)
        new.publish(topic, b"OPEN", qos or 1, retain=True)
        new.publish(topic, b"CLOSED", qos or 1, retain=True)
    assert old.closed_with() == 0x8E
    connect(port=process.ports["mqtt"]).publish(topic, b"end")
    assert stored(site.nats, "DEMO", topic) == [b"first", b"OPEN", b"CLOSED", b"end"]
    assert retained(connect, topic) == b"CLOSED"


@pytest.mark.parametrize("qos", [1, 2])
@pytest.mark.parametrize("overtaken", [True, False])
def test_a_publish_that_was_given_up_yields_to_a_client_of_another_id(
    site, process, connect, name, qos, overtaken
):
    topic = f"demo/{name}"
    watcher = connect()
    watcher.subscribe(f"live/{name}")
    will = {"topic": f"live/{name}", "payload": b"gone"}  # follows all that the client published
    old = connect("", port=process.ports["mqtt"], will=will)
    connect().publish(topic, b"first", retain=True)
    time.sleep(2 * STALL_CHECK_INTERVAL)  # a standstill is reckoned from the last beat before it
    with stopped(process):
        old.post(topic, b"OPEN", qos, retain=True)
        old.socket.shutdown(1)
        time.sleep(1.5 * STALL_THRESHOLD)  # the client's patience
        if overtaken:
            connect("").publish(topic, b"CLOSED", retain=True)
    assert watcher.receive().payload == b"gone"
    assert retained(connect, topic) == (b"CLOSED" if overtaken else b"OPEN")


@pytest.mark.parametrize("history", ["none", "its own", "another's"])
@pytest.mark.parametrize("newer", [b"CLOSED", b""])
def test_a_freeze_between_the_check_and_the_write_retains_nothing(
    site, stale, connect, name, history, newer
):
    topic = f"live/{name}"
    old = connect(name, port=stale.port)
    if history != "none":
        (old if history == "its own" else connect()).publish(topic, b"first", retain=True)
    # Over another's value, the write that follows the check is the second.
    stale.freeze_at(KeyValue, "put_at", lambda *args: history != "another's" or args[3])
    old.post(topic, b"OPEN", 1, retain=True)
    assert stale.frozen.wait(DEADLINE)
    new = connect(name)
    new.publish(topic, newer, retain=True)
    stale.thaw()
    watcher = connect()
    watcher.subscribe(topic)
    new.publish(topic, b"end")
    assert watcher.until(b"end") == ([newer] if newer else [])


@pytest.mark.parametrize(("owner", "method"), [(WillPublisher, "_send"), (KeyValue, "put_at")])
def test_a_will_that_was_frozen_on_its_way_does_not_follow_the_next_connection(
    site, stale, connect, name, owner, method
):
    topic = f"live/{name}"
    will = {"topic": topic, "payload": b"offline", "retain": True}
    old = connect(name, port=stale.port, will=will)
    stale.freeze_at(owner, method)
    old.cut()
    assert stale.frozen.wait(DEADLINE)
    new = connect(name)
    new.publish(topic, b"online", retain=True)
    watcher = connect()
    watcher.subscribe(topic, mqtt.NO_RETAINED)
    time.sleep(1.2)  # a freeze long enough to be noticed
    stale.thaw()
    connect(port=stale.port).publish(topic, b"end")
    assert watcher.until(b"end") == []
    assert retained(connect, topic) == b"online"


@pytest.mark.parametrize("method", ["_kick", "_take"])
def test_a_claim_that_was_frozen_after_its_check_spares_the_newer_connection(
    stale, connect, dial, name, method
):
    connect(name, **PERSISTENT).subscribe(f"demo/{name}")
    stale.freeze_at(SessionRegistry, method)
    dead = dial(stale.port)
    dead.send(mqtt.connect_packet(name, **PERSISTENT))
    assert stale.frozen.wait(DEADLINE)
    time.sleep(0.05)  # the client's patience
    new = connect(name, **PERSISTENT)
    stale.thaw()
    assert dead.closed_with() == 0x89
    new.publish(f"demo/{name}", b"still here")
    assert new.receive().payload == b"still here"


def test_a_frozen_unsubscribe_does_not_take_the_newer_connection_out_of_its_group(
    site, stale, connect, name
):
    shared = f"$share/g/demo/{name}"
    old = connect(name, port=stale.port, **PERSISTENT)
    old.subscribe(shared)
    stale.freeze_at(SharedGroups, "leave")
    old.send(mqtt.frame(0xA2, b"\0\7\0" + mqtt.field(shared)))
    assert stale.frozen.wait(DEADLINE)
    new = connect(name, **PERSISTENT)
    new.subscribe(shared)
    leave(site, new, name)
    streams.store(site.nats, f"demo.{name}", b"kept", b"end")
    stale.thaw()
    assert connect(name, **PERSISTENT).until(b"end") == [b"kept"]


def test_a_gateway_that_was_cut_off_sends_nothing_for_a_session_that_it_has_lost(
    site, stale, connect, name, monkeypatch
):
    topic = f"demo/{name}"
    old = connect(name, port=stale.port, **PERSISTENT)
    dial, healed = Dialer.dial, threading.Event()

    async def when_healed(*arguments):
        await asyncio.to_thread(healed.wait, DEADLINE)
        return await dial(*arguments)

    connect()  # so that the other gateway has its link for this user
    monkeypatch.setattr(Dialer, "dial", when_healed)
    (identity,) = stale.gateway.identities.open
    links = [identity.link, identity.tenant.link]
    for link in links:
        stale.call(link._socket.transport.abort)
    wait_until(lambda: not any(link.up for link in links), "the links to drop")
    old.post(topic, b"OPEN", 1, retain=True)
    old.ping()
    connect(name, **PERSISTENT).publish(topic, b"CLOSED", retain=True)
    healed.set()
    assert old.closed_with() == 0x8E
    stale.thaw()
    assert stored(site.nats, "DEMO", topic) == [b"CLOSED"]
    assert retained(connect, topic) == b"CLOSED"


def test_a_gateway_that_was_given_up_renews_its_lease_before_it_takes_a_session(
    site, stale, connect, name
):
    leases = stale.gateway.tenants[0].leases
    key = f"gw.{leases.instance}"
    leases._renewed_at -= DEAD_AFTER
    site.nats.request(f"$KV.mqgw_sessions.{key}", headers={"KV-Operation": "DEL"})
    connect(name, port=stale.port)
    assert streams.value_of(site.nats, "mqgw_sessions", key)["renewals"] > 1

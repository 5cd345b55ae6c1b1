"""`/healthz` when storage fails, and other clients while one floods."""

import contextlib
import json
import resource
import signal
import threading
import time

import pytest

from mqops.gateway.amqp.codec.v091 import encoding, frames, methods
from mqops.gateway.net.nats.link import REPLY_TIMEOUT
from tests.cli.gateway.running import http
from tests.gateway.amqp.clients import Endpoint
from tests.gateway.amqp.raw import Raw091
from tests.gateway.mqtt.device import PUBACK, Device, publish_packet
from tests.gateway.rig import GatewayProcess, Observer
from tests.servers import nats
from tests.servers.processes import wait_until

SESSIONS = "KV_mqgw_sessions"


class Site:
    def __init__(self, stack, directory):
        self._stack = stack
        self.server = stack.enter_context(nats.serve(directory / "nats"))
        self.nats = stack.enter_context(Observer(self.server.url))
        settings = {
            "nats": {"url": self.server.url},
            "bindings": [{"subjects": ["orders.>"], "stream": "ORDERS"}],
            "mqtt": {},
            "amqp": {},
        }
        self.nats.provision(settings)
        self.gateway = stack.enter_context(GatewayProcess(directory, settings))

    def dial(self):
        device = Device(self.gateway.ports["mqtt"])
        self._stack.callback(device.cut)
        return device

    def connect(self, client_id):
        device = self.dial()
        assert device.connect(client_id).code == 0
        return device

    def flooder(self, protocol):
        """A client, and a publish of its protocol that awaits no answer."""
        if protocol == "mqtt":
            return self.connect("flooder"), publish_packet(True, "orders/flood", b"x")
        client = self._stack.enter_context(Raw091(Endpoint(self.gateway.ports["amqp"])))
        method = encoding.encode_method(methods.BasicPublish("amq.topic", "orders.flood"))
        return client, frames.content(1, method, b"\0\0", b"x", 4096)

    def change(self, stream, **settings):
        config = self.nats.api(f"STREAM.INFO.{stream}")["config"] | settings
        assert "error" not in self.nats.api(f"STREAM.UPDATE.{stream}", config)

    def errors(self):
        errors = json.loads(http(f"{self.gateway.monitor}/healthz")[1])["errors"]
        return " ".join(each["error"] for each in errors)

    def metric(self, name):
        lines = http(f"{self.gateway.monitor}/metrics")[1].splitlines()
        return sum(int(line.split()[-1]) for line in lines if line.startswith(name))


@pytest.fixture
def site(tmp_path):
    with contextlib.ExitStack() as stack:
        yield Site(stack, tmp_path)


def test_a_full_sessions_bucket_is_named_until_it_has_room(site):
    site.change(SESSIONS, max_bytes=50_000)
    will = {"topic": "orders/will", "payload": bytes(9000)}
    assert wait_until(lambda: site.dial().connect("", will=will).code, "a refusal")
    assert 'bucket "mqgw_sessions" is full' in site.errors()
    assert http(f"{site.gateway.monitor}/healthz?account=$G")[0] == 503
    assert http(f"{site.gateway.monitor}/readyz")[0] == 200
    site.change(SESSIONS, max_bytes=-1)
    wait_until(lambda: not site.errors(), "the fault to clear")


def test_a_bucket_that_another_gateway_has_filled_is_named(site):
    site.nats.request("$KV.mqgw_sessions.filler", bytes(10_000))
    site.change(
        SESSIONS, max_bytes=site.nats.api(f"STREAM.INFO.{SESSIONS}")["state"]["bytes"] + 500
    )
    assert 'bucket "mqgw_sessions" is full' in wait_until(site.errors, "the fault")


def test_a_full_stream_is_named_counted_and_logged(site):
    site.change("ORDERS", max_msgs=1, discard="new")
    device = site.connect("dev1")
    assert [device.publish("orders/a", b"x") for _ in range(4)] == [0, 0x97, 0x97, 0x97]
    assert 'stream "ORDERS" is full' in site.errors()
    assert site.metric('mqgw_refusals_total{protocol="mqtt",cause="storage_full"}') == 3
    assert "cause=storage_full session=dev1 count=1" in site.gateway.server.output()


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux's prlimit")
def test_a_disk_that_nats_cannot_write_is_named(site):
    device = site.connect("dev1")
    assert device.publish("orders/a", bytes(200_000)) == 0
    # Only the stream's file is past this size, so only its writes fail.
    resource.prlimit(site.server.process.pid, resource.RLIMIT_FSIZE, (100_000, 100_000))
    device.post("orders/a", b"x", 1)
    assert 'stream "ORDERS"' in wait_until(site.errors, "the fault")
    resource.prlimit(site.server.process.pid, resource.RLIMIT_FSIZE, (0, 0))
    wait_until(lambda: 'bucket "mqgw_sessions"' in site.errors(), "an idle gateway to notice")


def test_a_gateway_that_was_frozen_does_not_blame_nats(site):
    device = site.connect("dev1")
    site.server.send(signal.SIGSTOP)  # so that the publish is in flight when the gateway freezes
    device.post("orders/a", b"x", 1)
    device.ping()
    device.ping()
    site.gateway.server.send(signal.SIGSTOP)
    site.server.send(signal.SIGCONT)
    time.sleep(REPLY_TIMEOUT + 0.5)
    site.gateway.server.send(signal.SIGCONT)
    assert device.expect(PUBACK).code == 0
    assert not site.errors()


@pytest.mark.parametrize(("protocol", "count"), [("mqtt", 400_000), ("amqp", 150_000)])
def test_a_flood_stays_close_behind_its_stream_and_others_go_on(site, protocol, count):
    (flooder, publish), polite = site.flooder(protocol), site.connect("polite")
    burst, done = publish * 10_000, threading.Event()

    def flood():
        with contextlib.suppress(OSError):
            while not done.is_set():
                flooder.send(burst)

    backlogs = []

    def flooded_enough():
        assert polite.publish("orders/polite", b"x") == 0
        received = site.metric("mqgw_messages_received_total")
        backlogs.append(received - site.nats.api("STREAM.INFO.ORDERS")["state"]["last_seq"])
        return received > count

    thread = threading.Thread(target=flood)
    thread.start()
    try:
        wait_until(flooded_enough, "the flood", 300)
    finally:
        done.set()
        thread.join()
    assert max(backlogs) < 40_000

"""A consumer that is asked for while a cluster awaits a stream's backup would never start."""

import contextlib

from tests.gateway import streams
from tests.gateway.amqp.clients import Endpoint, declare
from tests.gateway.mqtt.device import Device
from tests.gateway.rig import DEADLINE, LOOPBACK, gateway_thread, nats_nodes


def test_no_consumer_is_asked_for_while_its_stream_is_gone(tmp_path):
    with contextlib.ExitStack() as stack:
        nodes = stack.enter_context(nats_nodes(tmp_path, 1))
        names = ("AMQP", "DEMO")
        settings = {
            "nats": {"url": nodes.url},
            "bindings": [{"subjects": [f"{name.lower()}.>"], "stream": name} for name in names],
            "mqtt": {"listeners": [LOOPBACK]},
            "amqp": {"listeners": [LOOPBACK]},
        }
        nodes.nats.provision(settings)
        ports = stack.enter_context(gateway_thread(settings)).ports
        channel = stack.enter_context(Endpoint(ports["amqp"][0]).connect()).channel()
        channel.queue_bind(declare(channel), "amq.topic", "demo.a")
        device = Device(ports["mqtt"][0])
        stack.callback(device.cut)
        device.connect("dev1")
        device.subscribe("demo/a")
        streams.store(nodes.nats, "demo.a", b"before")
        assert device.receive().payload == b"before"

        config = nodes.nats.api("STREAM.INFO.DEMO")["config"]
        streams.delete(nodes.nats, "DEMO")
        calls = nodes.nats.subscribe("$JS.API.*.*.DEMO")
        creations = nodes.nats.subscribe("$JS.API.CONSUMER.CREATE.DEMO.>")
        for _ in range(30):  # long enough for the session's reader to try twice
            calls.get(timeout=DEADLINE)
        assert creations.empty()
        streams.create(nodes.nats, config)
        streams.store(nodes.nats, "demo.a", b"after")
        assert device.receive().payload == b"after"

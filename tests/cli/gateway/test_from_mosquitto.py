"""Follows docs/gateway/from-mosquitto.md as written, but for its ports and its directory."""

import getpass
import os
import re
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest
from paho.mqtt import publish as paho

from tests.cli.gateway.running import NATS_CLI, gateway_process
from tests.commands import executable
from tests.gateway.mqtt.device import Device
from tests.servers import nats, toolchains
from tests.servers.certificates import Authority
from tests.servers.processes import free_port, is_listening, running, wait_until

PAGE = Path(__file__).parents[3] / "docs/gateway/from-mosquitto.md"
AWKWARD = {"config/binary": bytes(range(256)), "/odd topic/a.b ": b"two\nlines\n"}
RETAINED = {f"fleet/d{number}/status": b"up" for number in range(40)} | AWKWARD
DEV1 = {"user": "dev1", "password": "dev1-secret"}
BACKEND = {"user": "backend", "password": "backend-secret"}


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.mark.broker("gateway")
def test_the_page_moves_a_fleet(tmp_path, home, stack):
    ports = {shown: free_port() for shown in (1883, 1884, 4222, 8083, 8883)}
    text = re.sub(
        rf"\b({'|'.join(map(str, ports))})\b",
        lambda found: str(ports[int(found[0])]),
        PAGE.read_text().replace("/var/lib/nats", str(tmp_path)),
    )
    blocks = re.findall(r"^```(\w*)\n(.*?)^```$", text, re.M | re.S)
    permissions, streams, copy = (block for language, block in blocks if language == "sh")
    for language, block in blocks:
        if language != "sh":
            (tmp_path / block.split()[1]).write_text(block)
    authority = Authority(tmp_path)
    authority.issue("server")
    programs = (executable("mq-gateway"), toolchains.program("mosquitto_sub"))
    path = [toolchains.go_install(NATS_CLI), *map(os.path.dirname, programs), "/usr/bin:/bin"]

    def bash(script):
        environment = {"PATH": ":".join(map(str, path)), "HOME": str(home)}
        done = subprocess.run(
            ["bash", "-ec", script],
            cwd=tmp_path,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done
        return done.stdout

    def serve(port, *command):
        server = stack.enter_context(running(command, tmp_path / f"{port}.log", cwd=tmp_path))
        server.wait_until(lambda: is_listening(ports[port]), command[0])
        return server

    def client(port, client_id, **options):
        device = Device(ports[port], v5=False)
        stack.callback(device.cut)
        assert device.connect(client_id, **options).code == 0
        return device

    # So short a queue that the bridge leaves retained messages behind, as it does in a real fleet.
    bridge = (tmp_path / "mosquitto.conf").read_text()
    (tmp_path / "mosquitto.conf").write_text(
        f"user {getpass.getuser()}\nlistener {ports[1883]} 127.0.0.1\nallow_anonymous true\n"
        f"max_queued_messages 5\n{bridge}restart_timeout 1\n"
    )
    serve(1883, toolchains.program("mosquitto", "/usr/sbin"), "-c", "mosquitto.conf")
    stays = client(1883, "stays")
    for topic, payload in RETAINED.items():
        stays.publish(topic, payload, retain=True)

    bash(permissions)
    serve(4222, nats.binary(), "-c", "nats-server.conf")
    bash(streams)
    config = tmp_path / "gateway.yaml"
    gateway = stack.enter_context(gateway_process(tmp_path / "gateway.log", "--config", config))

    watcher = client(1883, "watcher")
    watcher.subscribe("$SYS/broker/connection/+/state", 0)
    watcher.until(b"1")

    done = f"{len(RETAINED)} retained in mosquitto, 0 were missing\n"
    copied = []

    def none_were_missing():
        report = bash(copy)
        copied.append((tmp_path / "missing.txt").read_text())
        return report == done

    wait_until(none_were_missing, "the copy")
    assert all(topic in "".join(copied) for topic in AWKWARD)
    reader = client(1884, "reader", user="mover", password="mover-secret")
    reader.subscribe("#", 0)
    assert {each.topic: each.payload for each in (reader.receive() for _ in RETAINED)} == RETAINED

    # A moved device and a backend that has not moved hear each other.
    stays.subscribe("fleet/dev1/#")
    will = {"topic": "fleet/dev1/status", "payload": b"down", "qos": 1}
    device = client(1884, "dev1", clean=False, will=will, **DEV1)
    assert device.subscribe("fleet/dev1/cmd/#") == 1
    assert (device.subscribe("#"), device.subscribe("_INBOX/#")) == (0x80, 0x80)
    assert "denied a subscription client=dev1 user=dev1 topic=#" in gateway.output()
    device.cut()
    assert stays.receive().payload == b"down"
    stays.publish("fleet/dev1/cmd/reboot", b"now")
    assert client(1884, "dev1", clean=False, **DEV1).receive().payload == b"now"
    assert stays.receive().payload == b"now"

    login = {"hostname": "127.0.0.1", "auth": {"username": "dev1", "password": "dev1-secret"}}
    carriers = {8883: {"tls": {"ca_certs": authority.cert}}, 8083: {"transport": "websockets"}}
    for port, carrier in carriers.items():
        paho.single("fleet/dev1/telemetry/t", port, 1, port=ports[port], **login, **carrier)
        assert stays.receive().payload == b"%d" % port
    assert client(1884, "backend", **BACKEND).subscribe("debug/#") == 0

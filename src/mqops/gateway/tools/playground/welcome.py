"""What the playground prints once it serves: its addresses, and commands that work as pasted."""

import shlex

from mqops.gateway.common.topics import subject_to_topic
from mqops.gateway.config.model import GatewayConfig
from mqops.support.addresses import Address
from mqops.support.text import printable_lines


def example_subject(config: GatewayConfig) -> str:
    """A subject that is stored, if MQTT has a binding at all."""
    bindings = config.accounts[0].mqtt_bindings
    tokens = (bindings[0].subjects[0] if bindings else "demo.>").split(".")
    return ".".join("hello" if token in ("*", ">") else token for token in tokens)


def example_topic(config: GatewayConfig) -> str:
    return subject_to_topic(example_subject(config)) or "demo/hello"


def connectable_address(address: Address) -> Address:
    everywhere = address.host in ("", "0.0.0.0", "::")
    return Address("127.0.0.1", address.port) if everywhere else address


def welcome(endpoints: dict[str, Address], config: GatewayConfig, page: Address | None) -> str:
    rows = {"Page": f"http://{connectable_address(page)}"} if page else {}
    rows |= {name.upper(): str(address) for name, address in endpoints.items()}
    bindings = config.accounts[0].bindings
    rows["Stored"] = " ".join(subject for each in bindings for subject in each.subjects)
    lines = ["The playground is ready. It is not for production. Ctrl-C stops it.", ""]
    lines += [f"  {name:<8}{value}" for name, value in rows.items()]
    subject, topic = example_subject(config), example_topic(config)
    nats = ["nats", "-s", str(endpoints["nats"])]
    listen, send = [*nats, "sub", subject], [[*nats, "pub", subject, "hello from NATS"]]
    if mqtt := endpoints.get("mqtt"):
        flags = ["-h", mqtt.host, "-p", str(mqtt.port), "-V", "5", "-q", "1", "-t", topic]
        listen = ["mosquitto_sub", *flags, "-v"]
        send.insert(0, ["mosquitto_pub", *flags, "-m", "hello from MQTT"])
    if amqp := endpoints.get("amqp"):
        url = f"amqp://guest:guest@{amqp}"
        send.append(["amqp-publish", "-u", url, "-e", "amq.topic", "-r", subject])
        send[-1] += ["-b", "hello from AMQP"]
    lines += ["", "Listen in one terminal:", f"  {shlex.join(listen)}"]
    lines += ["Publish from another:", *(f"  {shlex.join(command)}" for command in send)]
    return printable_lines("\n".join(lines))

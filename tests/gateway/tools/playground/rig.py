import json
import re
from contextlib import contextmanager
from types import SimpleNamespace

from tests.cli.gateway.running import gateway_process

_FREE_PORTS = {"--nats.port": 0, "--mqtt.port": 0, "--amqp.port": 0, "--ui.addr": "127.0.0.1:0"}


def on_free_ports(*flags):
    """These flags, and a free port for each listener that they do not place."""
    given = {str(flag).partition("=")[0] for flag in flags}
    return [*(f"{flag}={at}" for flag, at in _FREE_PORTS.items() if flag not in given), *flags]


@contextmanager
def playground(log, *flags, **options):
    """Yields the `process`, and what it printed under Page, MQTT, AMQP, NATS and Stored."""
    arguments = ["playground", *on_free_ports(*flags)]
    with gateway_process(log, *arguments, ready="hello from NATS", **options) as process:
        rows = re.findall(r"(?m)^  ([A-Z]\w+) +(.+)$", process.output())
        yield SimpleNamespace(process=process, **{name.lower(): value for name, value in rows})


def amqp_port(served):
    return int(re.search(r"127\.0\.0\.1:(\d+)", served.amqp)[1])


def nats_pid(temporary):
    """Of the playground whose TMPDIR this is."""
    [state] = temporary.glob("mq-gateway-playground-*/server.json")
    return json.loads(state.read_text())["pid"]

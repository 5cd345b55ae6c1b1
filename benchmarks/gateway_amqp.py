"""The gateway's AMQP beside RabbitMQ: confirmed, stored and consumed, through the Go clients.

One publisher keeps 100 persistent 128-byte messages unconfirmed, and one consumer with a prefetch
of 100 acknowledges each. The queue is durable, and in RabbitMQ classic. Each side keeps its default
for syncing to disk, which in JetStream is every two minutes.
"""

from functools import partial

from benchmarks import gateway_rig as rig
from benchmarks.harness import Row, side_by_side
from tests.servers import rabbitmq, toolchains

SECONDS = 2


def _rate(url, protocol, seconds):
    program = toolchains.go_build(rig.LOAD / "amqp")
    fields = rig.run_load(program, "-url", url, "-protocol", protocol, "-duration", f"{seconds}s")
    return float(fields["msg_per_s"])


def rows(scale):
    with rig.scratch() as folder, rabbitmq.start(folder) as peer, rig.gateway() as gateway:
        for protocol in ("0-9-1", "1.0"):
            sides = (gateway.amqp_url, peer.url)
            for url in sides:  # each loads and warms its code on first use
                _rate(url, protocol, SECONDS * scale / 4)
            ours, theirs = side_by_side(
                *(partial(_rate, url, protocol, SECONDS * scale) for url in sides)
            )
            work = f"AMQP {protocol}, confirmed, stored and consumed"
            yield Row(
                rig.labelled(work),
                f"RabbitMQ {rabbitmq.VERSION}, classic queue",
                "msg/s",
                ours,
                theirs,
                True,
                1,
            )

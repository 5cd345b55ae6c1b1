"""The documented lines that the other tests do not type, and a mirror to another kind of broker."""

from contextlib import closing

import pytest

from tests.contract.driver import Record, unique
from tests.contract.drivers.nats import NatsDriver

pytestmark = pytest.mark.broker("pulsar")
RECORDS = [Record(b"\xff%d" % number, b"k", (("h", b"1"),)) for number in range(4)]


def test_reads_and_previews_run_as_written(pulsar, mqgov, topic):
    pulsar.create_topic(dlq := f"{topic}-billing-DLQ")
    for name in (topic, dlq):
        pulsar.send(name, RECORDS, 2)
    scope = ["--tenant", "public", "--pulsar-namespace", "default"]
    mqgov.set_context("dev", *pulsar.context_flags, *scope)
    assert mqgov.read("ctx test")["ok"]
    assert mqgov.read("doctor")["ok"]
    assert mqgov.read("capabilities")["domain"]["backend"]["supportsSchema"]
    assert [item["status"] for item in mqgov.items("fleet status --contexts dev")] == ["success"]
    assert mqgov.items(f"fleet topics --contexts dev --pattern {topic}")[0]["count"] == 1
    assert (
        mqgov.items(f"dlq list --topic {dlq} --group billing --pattern *-DLQ")[0]["messages"] == 4
    )
    assert mqgov.preview(f"topic purge {dlq} --dlq")["total"] == 4
    assert mqgov.run(f"group reset-offset billing {topic} --to shift:-1 --dry-run").status == 1
    tail = mqgov.run(
        f"message tail {topic} --partition 0 --from earliest --follow --max-messages 3"
    )
    assert (tail.status, tail.out.count("MessageFingerprint")) == (0, 3)


def test_messages_go_to_nats_and_come_back(pulsar, mqgov, topic, nats_server):
    pulsar.send(topic, RECORDS, 2)
    pulsar.create_topic(back := unique("back"))
    mqgov.set_context("nats", *nats_server.context_flags)
    with closing(NatsDriver(nats_server)) as nats:
        nats.create_topic(stream := unique("stream"))
    mqgov.apply(f"message mirror {topic} --to-context nats --to-topic {stream}")
    mqgov.apply(f"--context nats message mirror {stream} --to-context dev --to-topic {back}")
    assert pulsar.stored(back) == RECORDS

import hashlib
import json
import random
from contextlib import closing
from datetime import timedelta

import pytest

from mqops.brokers.backend import ConnectionSettings
from mqops.brokers.model import Message, Span
from mqops.brokers.pulsar.spec import SPEC
from mqops.support import times
from tests.brokers.approving import bodies
from tests.brokers.parts import Parts
from tests.contract.driver import Record, unique
from tests.contract.drivers.pulsar import full_name

pytestmark = pytest.mark.broker("pulsar")
HUNDRED = [Record(b"%d" % n, b"k%d" % n, (("h", b"%d" % n),)) for n in range(100)]


def digests(messages):
    return [message["bodySha256"] for message in messages]


def digests_of(records):
    return [hashlib.sha256(record.body).hexdigest() for record in records]


@pytest.fixture
def backend(pulsar):
    server = pulsar.server
    urls = {"pulsarServiceUrl": server.service_url, "pulsarAdminUrl": server.admin_url}
    with closing(SPEC.build(ConnectionSettings({**urls, "password": server.token}, 60))) as backend:
        yield Parts(backend)


def read_all(backend, name):
    topic = backend.describe_topic(name)
    return backend.read(topic, [Span(p.id, p.start, p.end) for p in topic.partitions])


@pytest.mark.parametrize("codec", ["NONE", "LZ4", "ZLib", "ZSTD", "SNAPPY"])
def test_ten_batches_are_a_hundred_messages(pulsar, mqgov, topic, codec):
    pulsar.send(topic, HUNDRED, 10, compression_type=getattr(pulsar.pulsar.CompressionType, codec))
    assert pulsar.backlog("billing", topic) == 10
    for counted in (
        mqgov.read(f"group lag billing {topic}"),
        mqgov.preview(f"group reset-offset billing {topic} --to latest"),
        mqgov.preview(f"topic purge {topic}"),
    ):
        assert (counted["total"], counted["accuracy"]) == (100, "exact")
    first = mqgov.read(f"message peek {topic} --count 15")["messages"]
    assert digests(first) == digests_of(HUNDRED[:15])
    later = mqgov.read(f"message peek {topic} --count 3 --offset {first[13]['position']}")
    assert digests(later["messages"]) == digests_of(HUNDRED[13:16])


def test_past_the_bound_a_count_says_so_unless_it_must_be_exact(pulsar, mqgov, topic, monkeypatch):
    monkeypatch.setattr("mqops.brokers.pulsar.counting.COUNTED_ENTRIES", 4)
    pulsar.send(topic, HUNDRED, 10)
    rough, exact = (mqgov.read(f"group lag billing {topic} {flag}") for flag in ("", "--exact"))
    assert (rough["total"], rough["accuracy"]) == (46, "lower-bound")
    assert (exact["total"], exact["accuracy"]) == (100, "exact")


def test_reads_cross_ledgers(pulsar, mqgov, topic):
    for part in (HUNDRED[:5], HUNDRED[5:8]):
        pulsar.send(topic, part)
        pulsar.on_topic("PUT", topic, "unload")
    assert digests(mqgov.read(f"message peek {topic} --count 99")["messages"]) == digests_of(
        HUNDRED[:8]
    )
    assert digests(mqgov.read(f"message peek {topic} --last 5")["messages"]) == digests_of(
        HUNDRED[3:8]
    )


def test_a_read_goes_on_when_the_topic_is_unloaded(pulsar, backend, topic):
    pulsar.send(topic, HUNDRED)
    messages = read_all(backend, topic)
    first = next(messages)
    pulsar.on_topic("PUT", topic, "unload")
    assert bodies([first, *messages]) == bodies(HUNDRED)


def test_a_chunked_message_is_one_message_both_ways(pulsar, mqgov, topic):
    sent = [Record(b"first"), Record(random.Random(1).randbytes(11_000_000), b"k"), Record(b"last")]
    pulsar.send(topic, sent, chunking_enabled=True)
    assert pulsar.backlog("billing", topic) == 5
    assert mqgov.read(f"group lag billing {topic}")["total"] == 3
    pulsar.create_topic(copy := unique("copy"))
    mqgov.apply(f"message mirror {topic} --to-context dev --to-topic {copy}")
    with pulsar.subscribe("check", copy) as consumer:
        assert [consumer.receive(120_000).data() for _ in sent] == bodies(sent)


def test_nulls_bytes_and_repeated_headers_survive(pulsar, backend, topic):
    sent = [
        Message(b"\xff\x00", None, (("h", b"1"), ("h", b"\xfe"), ("e", b""))),
        Message(b"", b""),
        Message(None, b"\x00"),
    ]
    backend.produce(backend.describe_topic(topic), sent)
    assert [Message(m.key, m.body, m.headers) for m in read_all(backend, topic)] == sent
    theirs = pulsar.messages(topic)
    assert [message.has_null_value() for message in theirs] == [True, False, False]
    assert theirs[0].partition_key() == "/wA="


def test_a_key_lands_where_the_java_client_would_put_it(pulsar, mqgov):
    pulsar.create_topic(name := unique("keyed"), 4)
    mqgov.apply(f"message produce {name} --key hello --body x")
    mqgov.apply(f"message produce {name}-partition-1 --body y")
    assert pulsar.stored(name) == [
        Record(b"y", partition=1),
        Record(b"x", b"hello", (), 99162322 % 4),
    ]


def test_a_mirror_from_a_time_ends(pulsar, mqgov, topic):
    for record in HUNDRED[:5]:
        pulsar.send(topic, [record])
    stamps = [times.from_millis(message.publish_timestamp()) for message in pulsar.messages(topic)]
    pulsar.create_topic(copy := unique("copy"))
    mirror = f"message mirror {topic} --to-context dev --to-topic {copy} --from"
    assert mqgov.apply(mirror, f"timestamp:{times.format_instant(stamps[2])}")["count"] == 3
    future = times.format_instant(times.now() + timedelta(days=1))
    assert mqgov.apply(mirror, f"timestamp:{future}")["count"] == 0
    assert pulsar.stored(copy) == HUNDRED[2:5]


def test_a_delayed_message_does_not_hold_up_a_read(pulsar, mqgov, topic):
    with closing(pulsar.client.create_producer(full_name(topic))) as producer:
        producer.send(b"later", deliver_after=timedelta(days=1))
    assert mqgov.read(f"message peek {topic} --count 5")["count"] == 1


def test_no_read_or_preview_creates_what_was_mistyped(pulsar, mqgov, topic):
    pulsar.send(topic, HUNDRED[:3])
    dlq, _ = pulsar.dead_letter(HUNDRED[:1])
    before, typo = pulsar.inventory(), unique("typo")
    for line in (
        *(f"{verb} {typo}" for verb in ("topic describe", "message peek", "message tail")),
        *(f"{verb} {typo}" for verb in ("topic config get", "dlq peek", "group lag billing")),
        f"topic describe {topic}-partition-3",
        f"group lag {typo} {topic}",
        f"group describe {typo}",
        *(f"{verb} {typo} --dry-run" for verb in ("topic purge", "topic delete", "dlq purge")),
        f"topic alter {typo} --partitions 3 --dry-run",
        f"message produce {typo} --body x --dry-run",
        f"message mirror {topic} --to-context dev --to-topic {typo} --dry-run",
        f"dlq redrive {dlq} --target {typo} --dry-run",
        f"group create billing --topic {typo} --dry-run",
        f"group reset-offset billing {typo} --to earliest --dry-run",
        f"group reset-offset {typo} {topic} --to earliest --dry-run",
        f"group delete {typo} --topic {topic} --dry-run",
    ):
        assert mqgov.run(line).error["code"] == "RESOURCE_NOT_FOUND", line
    assert pulsar.inventory() == before


def test_a_body_is_decoded_by_the_schema_version_that_it_carries(pulsar, mqgov, topic):
    definition = {"type": "record", "name": "Order", "fields": [{"name": "id", "type": "int"}]}
    schema = pulsar.pulsar.schema.AvroSchema(None, definition)
    with closing(pulsar.client.create_producer(full_name(topic), schema=schema)) as producer:
        producer.send({"id": 7})
    (message,) = mqgov.read(f"message peek {topic} --reveal --yes")["messages"]
    assert '{"id": 7}' in json.dumps(message["body"])

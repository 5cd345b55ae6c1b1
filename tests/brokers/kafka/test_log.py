import random
from datetime import UTC, datetime, timedelta
from hashlib import sha256

import pytest
from msgspec.structs import replace

from mqops.brokers.kafka import log
from mqops.brokers.kafka.fetching import cursors_for, fetch
from mqops.brokers.kafka.wire.records import bodies as bodies_of
from mqops.brokers.model import Count, Message, Span
from mqops.support.errors import BackendError, NotFoundError, PartialFailureError
from tests.brokers.kafka import parts
from tests.brokers.kafka.parts import AWKWARD_RECORDS, COMPACTED, as_record, numbered
from tests.contract.driver import Record

pytestmark = pytest.mark.broker("kafka")
CODECS = ["none", "gzip", "snappy", "lz4", "zstd"]


def assert_every_span_agrees(ours, kafka, name):
    topic = ours.describe_topic(name)
    truth = [message.offset() for message in kafka.messages(name)]
    end = topic.partitions[0].end
    spans = [Span(0, low, high) for low in range(end + 1) for high in range(low, end + 1)]
    spans = random.Random(1).sample(spans, min(len(spans), 70))
    expected = [[each for each in truth if span.start <= each < span.end] for span in spans]
    assert ours.count(topic, spans, False) == [Count(len(each)) for each in expected]
    for span, offsets in zip(spans, expected, strict=True):
        assert [message.offset for message in ours.read(topic, [span])] == offsets
        assert sum(batch.count for batch in ours.read_batches(topic, [span])) == len(offsets)
        assert sum(chunk.scanned for chunk in ours.scan(topic, [span], b"zz")) == len(offsets)


def test_a_compacted_log(ours, kafka, new_topic):
    name = new_topic(settings=COMPACTED)
    parts.write_compacted(kafka, name)
    assert_every_span_agrees(ours, kafka, name)


def test_a_log_of_interleaved_transactions_that_was_trimmed_inside_one(ours, kafka, new_topic):
    name = new_topic()
    parts.write_three_transactions(kafka, name)
    with kafka.transaction(name, commit=False) as doomed:
        kafka.send(name, numbered(3), doomed)
        other = kafka.producer(transactional_id="interleaved")
        other.begin_transaction()
        kafka.send(name, numbered(3), other)
        kafka.send(name, numbered(2), doomed)
        kafka.send(name, numbered(2))
        other.commit_transaction()
    assert_every_span_agrees(ours, kafka, name)
    kafka.trim(name, 0, 10)
    assert_every_span_agrees(ours, kafka, name)


def test_an_open_transaction_hides_what_follows_it(ours, kafka, new_topic):
    name = new_topic()
    kafka.send(name, numbered(2))
    with kafka.transaction(name) as producer:
        kafka.send(name, numbered(3), producer)
        kafka.send(name, numbered(1))
        topic, spans = ours.everything(name)
        assert (topic.partitions[0].stable_end, topic.partitions[0].end) == (2, 6)
        assert len(list(ours.read(topic, spans))) == 2
        assert ours.count(topic, spans, True) == [Count(6, "upper-bound")]
        assert "transaction is open" in ours.preview_purge(topic, spans, True).preflight.warnings[0]
    assert ours.count(*ours.everything(name), True) == [Count(6)]


@pytest.mark.parametrize(("bound", "value"), [("CHEAP_OFFSETS", 100), ("CHEAP_BYTES", 100)])
def test_a_long_span_is_an_upper_bound_unless_exact(
    ours, kafka, new_topic, monkeypatch, bound, value
):
    name = new_topic()
    for _ in range(3):
        with kafka.transaction(name) as producer:
            kafka.send(name, [Record(b"x" * 1000)] * 100, producer)
    monkeypatch.setattr(log, bound, value)
    topic, spans = ours.everything(name)
    (cheap,) = ours.count(topic, spans, False)
    assert cheap.accuracy == "upper-bound"
    assert 300 < cheap.value <= 303
    assert ours.count(topic, spans, True) == [Count(300)]


def test_batches_that_are_kept_are_not_overwritten_by_later_fetches(ours, kafka, new_topic):
    name = new_topic()
    kafka.send(name, [Record(bytes([number]) * 300_000) for number in range(60)])
    stretches = list(fetch(ours.backend._client, name, cursors_for(*ours.everything(name))))
    bodies = [body for each in stretches for batch in each.batches for body in bodies_of(batch)]
    assert [(body[0], body[-1]) for body in bodies] == [(number, number) for number in range(60)]


def test_a_read_goes_on_when_its_start_is_trimmed_away(ours, kafka, new_topic):
    name = new_topic()
    kafka.send(name, numbered(10))
    topic, spans = ours.everything(name)
    kafka.trim(name, 0, 6)
    assert [message.offset for message in ours.read(topic, spans)] == [6, 7, 8, 9]
    assert "removed while" in ours.warnings[0]


@pytest.mark.parametrize("codec", CODECS)
@pytest.mark.parametrize("compressor", ["librdkafka", "java"])
def test_every_codec_is_read_searched_and_copied(ours, kafka, new_topic, codec, compressor):
    in_broker = {"compression.type": codec.replace("none", "uncompressed")}
    name, copy = new_topic(settings=in_broker if compressor == "java" else None), new_topic()
    producer = kafka.producer(compression_type=codec if compressor != "java" else "none")
    records = [*AWKWARD_RECORDS, *numbered(3000), Record(bytes(700_000))]
    kafka.send(name, records, producer)
    topic, spans = ours.everything(name)
    assert list(map(as_record, ours.read(topic, spans))) == records
    found = [
        each.offset for chunk in ours.scan(topic, spans, b"y-2999") for each in chunk.candidates
    ]
    assert found == [len(records) - 2]

    inner = [Span(0, 1, len(records))]
    batches = list(ours.write_batches(ours.describe_topic(copy), ours.read_batches(topic, inner)))
    assert kafka.stored(copy) == records[1:]
    digests = b"".join(sha256(record.body or b"").digest() for record in records[1:])
    assert b"".join(batch.body_digests for batch in batches) == digests


def test_a_copy_is_plain_keeps_times_and_fits_its_target(ours, kafka, new_topic):
    name = new_topic(2, {"message.timestamp.type": "LogAppendTime"})
    parts.write_three_transactions(kafka, name)
    with kafka.transaction(name) as producer:
        kafka.send(name, numbered(2000, partition=1), producer)
    once, twice = new_topic(2), new_topic(2, {"max.message.bytes": "4000"})
    for source, target in [(name, once), (once, twice)]:
        batches = ours.read_batches(*ours.everything(source))
        written = ours.write_batches(ours.describe_topic(target), batches)
        assert sum(batch.count for batch in written) == 2004
    assert kafka.bounds(twice) == [(0, 4), (0, 2000)]
    original, copied = (
        [(m.partition(), m.key(), m.value(), m.timestamp()[1]) for m in kafka.messages(each)]
        for each in (name, twice)
    )
    assert copied == original


def test_a_refused_batch_is_not_yielded(ours, kafka, new_topic):
    name, keyed = new_topic(), new_topic(settings=COMPACTED)
    kafka.send(name, [Record(b"no key")])
    written = ours.write_batches(
        ours.describe_topic(keyed), ours.read_batches(*ours.everything(name))
    )
    with pytest.raises(BackendError, match="INVALID_RECORD"):
        next(written)


def test_times_resolve_inside_the_log(ours, kafka, new_topic):
    name = new_topic(2)
    noon = datetime(2020, 1, 1, 12, tzinfo=UTC)
    for minute in range(4):
        kafka.send(name, numbered(2), millis=int(noon.timestamp() + 60 * minute) * 1000)
    kafka.trim(name, 0, 1)
    topic = ours.describe_topic(name)
    for seconds, offset in [(-1e10, 1), (0, 1), (0.0001, 2), (120, 4), (181, 8)]:
        assert ours.offsets_at(topic, noon + timedelta(seconds=seconds)) == {0: offset, 1: 0}


def test_produce_keeps_every_form_in_order(ours, kafka, new_topic):
    name = new_topic(3, {"max.message.bytes": "100000"})
    records = AWKWARD_RECORDS * 3 + numbered(5000, partition=2)
    moment = datetime(2021, 2, 3, tzinfo=UTC)
    messages = [Message(r.key, r.body, r.headers, r.partition, timestamp=moment) for r in records]
    receipts = ours.produce(ours.describe_topic(name), messages)
    assert kafka.stored(name) == records
    stored = kafka.messages(name)
    assert [(r.partition, r.offset) for r in receipts] == [
        (m.partition(), m.offset()) for m in stored
    ]
    assert {m.timestamp()[1] for m in stored} == {moment.timestamp() * 1000}


def test_keys_go_where_java_puts_them(ours, kafka, new_topic):
    name = new_topic(12)
    keys = [b"order-1", b"", *(random.Random(n).randbytes(n) for n in range(1, 40))]
    receipts = ours.produce(ours.describe_topic(name), [Message(key, b"ours") for key in keys])
    assert receipts[0].partition == 10
    peer = kafka.producer(partitioner="murmur2_random")
    kafka.send(name, [Record(b"peer", key, partition=-1) for key in keys], peer)
    places = {(record.body, record.key): record.partition for record in kafka.stored(name)}
    assert [places[b"ours", key] for key in keys] == [places[b"peer", key] for key in keys]


def test_a_message_is_blocked_exactly_when_the_broker_refuses_it(ours, new_topic):
    limits = {"max.message.bytes": "1000", "message.timestamp.before.max.ms": "3600000"}
    topic = ours.describe_topic(new_topic(settings=COMPACTED | limits))
    now, fine = datetime.now(UTC), Message(b"k", b"v")
    messages = [replace(fine, body=random.Random(0).randbytes(n)) for n in range(926, 933)]
    messages += [replace(fine, timestamp=now + timedelta(hours=h)) for h in (-2, 0, 2)]
    verdicts = []
    for message in [*messages, replace(fine, key=None)]:
        try:
            refused = not ours.produce(topic, [message])
        except BackendError:
            refused = True
        assert bool(ours.check_message(topic, message).blockers) == refused
        verdicts.append(refused)
    assert set(verdicts[:7]) == {False, True}


def test_a_half_stored_produce_says_which_half(ours, kafka, new_topic):
    name = new_topic(2, COMPACTED)
    messages = [Message(b"k", b"v", partition=0), Message(None, b"v", partition=1)]
    with pytest.raises(PartialFailureError) as failure:
        ours.produce(ours.describe_topic(name), messages)
    assert failure.value.details == {
        "succeeded": ["partition 0: 1 message"],
        "failed": ["partition 1: 1 message"],
        "uncertain": [],
    }
    assert kafka.bounds(name) == [(0, 1), (0, 0)]


def test_a_missing_partition_is_not_found(ours, new_topic):
    topic = ours.describe_topic(new_topic())
    with pytest.raises(NotFoundError, match="no partition 1"):
        ours.produce(topic, [Message(partition=1)])
    with pytest.raises(NotFoundError, match="no partition -1"):
        ours.count(topic, [Span(-1, 0, 1)], True)

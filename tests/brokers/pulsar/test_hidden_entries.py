"""Logs that hold more, or less, than a reader gets: transactions and compaction."""

import pytest

from mqops.brokers.pulsar import commands, encoding
from mqops.brokers.pulsar.protobuf import encode
from tests.contract.driver import Record, unique

pytestmark = pytest.mark.broker("pulsar")


@pytest.fixture(scope="module")
def transactional(pulsar):
    topics = {unique("ended"): "commit,abort,commit,abort", unique("open"): "commit,open,commit"}
    for name in topics:
        pulsar.create_topic(name)
        pulsar.create_group("billing", name)
    pulsar.transact(topics)
    return list(topics)


def revealed(mqgov, topic):
    found = mqgov.read(f"message peek {topic} --count 99 --reveal --yes")
    return [message["body"]["text"] for message in found["messages"]], found["warnings"]


def test_markers_and_aborted_messages_are_neither_read_nor_counted(pulsar, mqgov, transactional):
    topic = transactional[0]
    assert revealed(mqgov, topic)[0] == ["commit"] * 4
    lag = mqgov.read(f"group lag billing {topic}")
    assert (lag["total"], lag["accuracy"]) == (4, "exact")
    assert mqgov.apply(f"topic purge {topic}")["total"] == 4
    assert pulsar.backlog("billing", topic) == 0


def test_an_open_transaction_ends_a_read_and_puts_a_count_in_doubt(mqgov, transactional):
    topic = transactional[1]
    texts, warnings = revealed(mqgov, topic)
    assert texts == ["commit"] * 2
    assert any("open transaction" in warning for warning in warnings)
    skip = mqgov.preview(f"group reset-offset billing {topic} --to latest")
    assert (skip["skipped"], skip["accuracy"]) == (2, "lower-bound")
    diagnosis = mqgov.read(f"group describe billing --topic {topic}")["diagnosis"]
    assert "open-transaction" in [finding["code"] for finding in diagnosis]


def keyed(numbers, keys):
    return [Record(b"%d" % number, b"k%d" % (number % keys)) for number in numbers]


def counted(result, key="total"):
    return result[key], result["accuracy"]


def test_compaction_is_no_group_and_counts_nothing_twice(pulsar, mqgov, topic):
    pulsar.send(topic, keyed(range(6), 2))
    pulsar.compact(topic)
    described = mqgov.read(f"topic describe {topic}")
    assert (described["groups"], *counted(described, "messages")) == (["billing"], 6, "exact")
    assert "what compaction keeps" in " ".join(mqgov.preview(f"topic purge {topic}")["warnings"])


@pytest.fixture
def trimmed(pulsar):
    """Makes a topic in which only compaction holds the numbers 20 to 29."""

    def make(batch=1):
        pulsar.create_topic(name := unique("table"))
        lz4 = pulsar.pulsar.CompressionType.LZ4
        pulsar.send(name, keyed(range(30), 10), batch, compression_type=lz4)
        pulsar.compact(name, trim=True)
        assert pulsar.stored(name) == []
        return name

    return make


@pytest.mark.parametrize(("batch", "later"), [(1, 0), (7, 0), (7, 3)])
def test_what_only_compaction_holds_is_counted_and_saved(
    pulsar, mqgov, topic, trimmed, tmp_path, batch, later
):
    name, file = trimmed(batch), tmp_path / "saved"
    pulsar.send(name, keyed(range(30, 30 + later), 10))
    assert counted(mqgov.read(f"topic describe {name}"), "messages") == (10 + later, "exact")
    assert f"with {10 + later} messages" in mqgov.preview(f"topic delete {name}")["summary"]
    mqgov.apply(f"topic delete {name} --backup", file)
    mqgov.apply(f"message import {topic} --file", file)
    assert pulsar.stored(topic) == keyed(range(20, 30 + later), 10)


def test_positions_and_times_reach_into_the_compacted_ledger(pulsar, mqgov, topic, trimmed):
    name = trimmed(7)
    places = [m["position"] for m in mqgov.read(f"message peek {name} --count 99")["messages"]]

    def peek(flags):
        return [m["position"] for m in mqgov.read(f"message peek {name} {flags}")["messages"]]

    assert len(places) == 10
    assert peek(f"--offset {places[4]} --count 3") == places[4:7]
    assert peek("--last 3") == places[-3:]
    mqgov.apply(f"message mirror {name} --to-context dev --to-topic {topic} --from ago:1h")
    assert pulsar.stored(topic) == keyed(range(20, 30), 10)


def test_a_purge_owns_up_to_what_compaction_keeps(pulsar, mqgov, trimmed):
    pulsar.create_group("billing", name := trimmed())
    pulsar.send(name, keyed([30, 31], 10))
    done = mqgov.apply(f"topic purge {name}")
    assert (done["total"], done["stillStored"]) == (2, len(pulsar.held(name)))
    assert done["stillStored"] >= 10


def test_a_reset_to_the_earliest_replays_what_compaction_keeps(pulsar, mqgov, trimmed):
    pulsar.create_group("billing", name := trimmed())
    pulsar.send(name, keyed([30, 31], 100))
    pulsar.consume("billing", name)
    done = mqgov.apply(f"group reset-offset billing {name} --to earliest")
    assert counted(done, "replayed") == (12, "upper-bound")
    assert counted(mqgov.read(f"group lag billing {name}")) == (12, "upper-bound")
    with pulsar.subscribe("billing", name, is_read_compacted=True) as consumer:
        assert [int(consumer.receive(60_000).data()) for _ in range(12)] == list(range(20, 32))


def test_compacted_entries_that_do_not_come_stop_a_backup(
    pulsar, mqgov, trimmed, monkeypatch, tmp_path
):
    name, subscribe = trimmed(), commands.subscribe
    monkeypatch.setattr(commands, "subscribe", lambda *given, compacted: subscribe(*given))
    assert counted(mqgov.read(f"topic describe {name}"), "messages") == (10, "unknown")
    assert mqgov.attempt(f"topic delete {name} --backup", tmp_path / "saved").status
    assert len(pulsar.held(name)) == 10


def test_chunks_that_never_became_a_message_are_not_one(pulsar, mqgov, topic, tmp_path):
    pulsar.send(topic, [Record(b"whole")])
    first_of_two = encode({1: "gone", 2: 0, 3: 1, 26: "gone-0", 27: 2, 28: 20, 29: 0})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(encoding, "encode_entries", lambda *_: [(first_of_two, b"unfinished")])
        mqgov.apply(f"message produce {topic} --body x")
    assert pulsar.backlog("billing", topic) == 2
    assert counted(mqgov.read(f"group lag billing {topic}")) == (1, "exact")
    assert mqgov.apply(f"topic delete {topic} --backup", tmp_path / "saved")


def test_a_message_too_large_to_join_stops_a_backup(pulsar, mqgov, topic, tmp_path, monkeypatch):
    monkeypatch.setattr("mqops.brokers.pulsar.entries.MAX_MESSAGE_BYTES", 1000)
    pulsar.send(topic, [Record(bytes(5_400_000))], chunking_enabled=True)
    error = mqgov.attempt(f"topic delete {topic} --backup", tmp_path / "saved").error
    assert "does not join" in error["message"]
    assert pulsar.backlog("billing", topic) == 2

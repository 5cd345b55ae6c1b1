from contextlib import closing
from dataclasses import replace

import pytest

from mqops.support.errors import NetworkError
from tests.brokers.approving import bodies
from tests.contract.driver import Record, unique
from tests.contract.drivers.pulsar import full_name
from tests.servers.processes import wait_until

pytestmark = pytest.mark.broker("pulsar")
LETTERS = [Record(b"letter %d" % n, b"k%d" % (n % 3), (("h", b"1"),)) for n in range(12)]


def sent_to_dlq(pulsar, topic, records, batch=1):
    pulsar.create_topic(dlq := f"{topic}-billing-DLQ")
    pulsar.send(dlq, records, batch)
    return dlq


def test_a_redrive_moves_each_letter_once(pulsar, mqgov):
    dlq, origin = pulsar.dead_letter(LETTERS)
    (listed,) = mqgov.items(f"dlq list --topic {origin}")
    assert (listed["coordinate"]["topic"], listed["consumerGroup"]) == (dlq, "worker")
    assert mqgov.apply(f"dlq redrive {dlq} --to-origin --count 5")["total"] == 5
    peek = mqgov.read(f"dlq peek any --topic {origin} --group worker")
    assert (peek["total"], peek["causes"][0]["origin"]) == (7, origin)
    assert mqgov.apply(f"dlq redrive {dlq} --target {origin}")["total"] == 7
    assert mqgov.apply(f"dlq redrive {dlq} --target {origin}")["total"] == 0
    assert sorted(pulsar.consume("worker", origin), key=repr) == sorted(LETTERS, key=repr)


@pytest.mark.parametrize("batch", [1, 5])
def test_single_letters_move_even_out_of_a_batch(pulsar, mqgov, topic, batch):
    dlq = sent_to_dlq(pulsar, topic, LETTERS, batch)
    assert mqgov.apply(f"dlq redrive {dlq} --target {topic} --key k1")["total"] == 4
    assert mqgov.read(f"dlq peek {dlq}")["total"] == 8
    assert mqgov.apply(f"dlq redrive {dlq} --target {topic} --count 2")["total"] == 2
    assert mqgov.apply(f"dlq redrive {dlq} --target {topic}")["total"] == 6
    assert pulsar.stored(topic) == LETTERS[1::3] + [r for r in LETTERS if r.key != b"k1"]
    assert pulsar.backlog("mqgov-redrive", dlq) == 0


def test_a_copy_keeps_its_ordering_key_event_time_and_schema(pulsar, mqgov, topic):
    def schema(*names):
        fields = [{"name": name, "type": "int", "default": 0} for name in names]
        definition = {"type": "record", "name": "Order", "fields": fields}
        return pulsar.pulsar.schema.AvroSchema(None, definition)

    dlq = sent_to_dlq(pulsar, topic, [])
    for each in (schema("a"), schema("a", "b")):
        pulsar.client.create_producer(topic, schema=each).close()
    with closing(pulsar.client.create_producer(dlq, schema=schema("a", "b"))) as producer:
        producer.send({"a": 1, "b": 2}, ordering_key="lane", event_timestamp=1234)
    mqgov.apply(f"dlq redrive {dlq} --target {topic}")
    (copy,) = pulsar.messages(topic)
    assert (copy.ordering_key(), copy.event_timestamp()) == ("lane", 1234)
    assert copy._message.int_schema_version() == 1


def test_a_purge_counts_only_the_letters_that_are_left(pulsar, mqgov, topic):
    dlq = sent_to_dlq(pulsar, topic, LETTERS)
    mqgov.apply(f"dlq redrive {dlq} --target {topic} --count 2")
    assert mqgov.apply(f"dlq purge {dlq}")["total"] == 10
    assert pulsar.stored(dlq) == []
    assert mqgov.attempt(f"dlq purge {topic}").error["code"] == "USAGE_ERROR"


@pytest.mark.parametrize("batch", [1, 5])
def test_a_purge_by_key_takes_only_those_letters(pulsar, mqgov, topic, batch):
    dlq = sent_to_dlq(pulsar, topic, LETTERS, batch)
    assert mqgov.apply(f"dlq purge {dlq} --key k1")["total"] == 4
    assert pulsar.letters(dlq) == [letter for letter in LETTERS if letter.key != b"k1"]


def test_a_second_redrive_is_kept_out(pulsar, mqgov, topic):
    dlq = sent_to_dlq(pulsar, topic, LETTERS)
    with pulsar.subscribe("mqgov-redrive", dlq):
        assert mqgov.attempt(f"dlq redrive {dlq} --target {topic}").error["code"] == "CONFLICT"
    assert pulsar.stored(topic) == []


def test_a_killed_redrive_loses_nothing(pulsar, mqgov, topic):
    letters = [Record(b"%d" % number) for number in range(40)]
    dlq = sent_to_dlq(pulsar, topic, letters, 7)
    line = f"dlq redrive {dlq} --target {topic}"
    mqgov.kill_when(f"{line} --rate 1", lambda: pulsar.backlog("billing", topic))

    def consumers():
        return pulsar.on_topic("GET", dlq, "stats")["subscriptions"]["mqgov-redrive"]["consumers"]

    wait_until(lambda: not consumers(), "the broker to notice")
    assert 0 < mqgov.apply(line)["total"] <= 40
    arrived = bodies(pulsar.stored(topic))
    assert set(arrived) == set(bodies(letters))
    assert len(arrived) <= 41


def test_a_failure_between_the_copy_and_the_mark_only_duplicates(pulsar, mqgov, topic):
    def stall(*_):
        raise NetworkError("stalled")

    dlq = sent_to_dlq(pulsar, topic, LETTERS)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("mqops.brokers.pulsar.dead_letters.acknowledge", stall)
        error = mqgov.attempt(f"dlq redrive {dlq} --target {topic}").error
    assert error["code"] == "PARTIAL_FAILURE"
    mqgov.apply(f"dlq redrive {dlq} --target {topic}")
    assert pulsar.stored(topic) == LETTERS * 2


def test_a_partitions_own_dlq_belongs_to_the_topic(pulsar, mqgov):
    pulsar.create_topic(name := unique("wide"), 2)
    pulsar.create_topic(f"{name}-partition-1-my-group-DLQ")
    assert [item["consumerGroup"] for item in mqgov.items(f"dlq list --topic {name}")] == [
        "my-group"
    ]


def test_a_target_that_would_drop_the_copies_is_refused(pulsar, mqgov, topic):
    dlq = sent_to_dlq(pulsar, topic, LETTERS)
    pulsar.create_topic(target := unique("unread"))
    line = f"dlq redrive {dlq} --target {target}"
    assert "neither a subscription nor retention" in mqgov.attempt(line).error["cause"]
    assert pulsar.stored(target) == []
    pulsar.retain(target)
    assert mqgov.apply(line)["total"] == 12


def test_flags_that_do_not_fit_the_named_dlq_are_refused(pulsar, mqgov, topic):
    dlq = sent_to_dlq(pulsar, topic, LETTERS)
    pulsar.create_topic(other := unique("other"))
    pulsar.create_topic(other_dlq := f"{other}-billing-DLQ")
    for words in (
        f"{dlq} --topic {other}",
        f"{dlq} --group shipping",
        f"{other_dlq} --topic {topic} --group billing",
    ):
        assert mqgov.attempt(f"dlq purge {words}").error["code"] == "USAGE_ERROR"
    for flags in (f"--topic {topic}", "--group billing", f"--topic {topic} --group billing"):
        assert mqgov.read(f"dlq peek {dlq} {flags}")["total"] == 12


def test_a_letter_goes_back_to_the_partition_that_it_came_from(pulsar, mqgov):
    pulsar.create_topic(origin := unique("wide"), 3)
    pulsar.create_group("worker", origin)
    pulsar.create_topic(dlq := f"{origin}-partition-2-worker-DLQ")
    letters = [replace(letter, partition=2) for letter in LETTERS]
    pulsar.send(origin, letters)
    pulsar.refuse_all("worker", f"{origin}-partition-2")
    mqgov.apply(f"dlq redrive {dlq} --to-origin")
    assert sorted(pulsar.consume("worker", origin), key=repr) == sorted(letters, key=repr)


@pytest.mark.parametrize(
    ("suffix", "message_id", "partition"),
    [("", b"7:0:1", 1), ("", b"(7,0,2,-1)", 2), ("-partition-9", b"7:0:9", 99162322 % 4)],
)
def test_the_partition_may_be_in_the_message_id_or_gone(
    pulsar, mqgov, suffix, message_id, partition
):
    pulsar.create_topic(origin := unique("wide"), 4)
    pulsar.create_group("billing", origin)
    headers = ("REAL_TOPIC", full_name(origin + suffix).encode()), ("ORIGIN_MESSAGE_ID", message_id)
    dlq = sent_to_dlq(pulsar, origin, [Record(b"x", b"hello", headers)])
    mqgov.apply(f"dlq redrive {dlq} --target {origin}")
    assert pulsar.stored(origin) == [Record(b"x", b"hello", (), partition)]


def test_a_purge_names_the_redriven_letters_that_another_group_loses(pulsar, mqgov, topic):
    dlq = sent_to_dlq(pulsar, topic, LETTERS)
    pulsar.create_group("audit", dlq)
    mqgov.apply(f"dlq redrive {dlq} --target {topic} --count 2")
    preview = mqgov.preview(f"dlq purge {dlq}")
    assert preview["total"] == 10
    assert any("audit loses" in each and "2 (exact)" in each for each in preview["warnings"])

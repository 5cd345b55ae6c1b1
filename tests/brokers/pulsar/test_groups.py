import pytest

from tests.brokers.approving import bodies
from tests.contract.driver import Record, unique
from tests.servers.processes import wait_until

pytestmark = pytest.mark.broker("pulsar")
TEN = [Record(b"%d" % number) for number in range(10)]


def acknowledge(pulsar, topic, numbers):
    with pulsar.subscribe("billing", topic) as consumer:
        for message in [consumer.receive(120_000) for _ in TEN]:
            if int(message.data()) in numbers:
                consumer.acknowledge(message)
    wait_until(lambda: pulsar.backlog("billing", topic) == 10 - len(numbers), "the cursor")


@pytest.mark.parametrize(
    "change", ["group reset-offset billing {} --to latest", "group delete billing --topic {}"]
)
def test_undo_brings_back_scattered_acknowledgements(pulsar, mqgov, topic, change):
    pulsar.send(topic, TEN)
    acknowledge(pulsar, topic, {0, 1, 4, 5, 8})
    assert mqgov.read(f"group lag billing {topic}")["total"] == 5
    assert mqgov.apply(change.format(topic))["undo"]["quality"] == "exact"
    mqgov.apply("undo --last")
    assert bodies(pulsar.consume("billing", topic)) == [b"2", b"3", b"6", b"7", b"9"]


def test_a_forward_reset_admits_that_it_replays_later_acknowledgements(pulsar, mqgov, topic):
    pulsar.send(topic, TEN)
    acknowledge(pulsar, topic, {0, 4, 8})
    sixth = mqgov.read(f"message peek {topic} --count 7")["messages"][6]["position"]
    done = mqgov.apply(f"group reset-offset billing {topic} --to offset:{sixth}")
    assert (done["skipped"], done["replayed"]) == (4, 1)
    assert pulsar.consume("billing", topic) == TEN[6:]


def test_a_position_inside_a_batch_is_refused_with_its_neighbours(pulsar, mqgov, topic):
    pulsar.send(topic, TEN, 5)
    places = [m["position"] for m in mqgov.read(f"message peek {topic} --count 10")["messages"]]
    error = mqgov.attempt(f"group reset-offset billing {topic} --to offset:{places[2]}").error
    assert f"offset:{places[0]} or offset:{places[5]}" in error["cause"]
    assert pulsar.consume("billing", topic) == TEN


def test_a_reset_crosses_ledgers_in_both_directions(pulsar, mqgov, topic):
    pulsar.retain(topic)
    for part in (TEN[:4], TEN[4:]):
        pulsar.send(topic, part)
        pulsar.on_topic("PUT", topic, "unload")
    pulsar.consume("billing", topic, 4)
    assert mqgov.apply(f"group reset-offset billing {topic} --to latest")["skipped"] == 6
    assert pulsar.backlog("billing", topic) == 0
    mqgov.apply("undo --last")
    assert pulsar.consume("billing", topic) == TEN[4:]
    assert mqgov.apply(f"group reset-offset billing {topic} --to earliest")["replayed"] == 10
    assert pulsar.consume("billing", topic) == TEN


def test_a_live_consumer_reads_on_from_a_reset_and_blocks_a_deletion(pulsar, mqgov, topic):
    pulsar.send(topic, TEN)
    pulsar.consume("billing", topic)
    with pulsar.subscribe("billing", topic, consumer_name="worker-1") as consumer:
        assert "worker-1" in mqgov.attempt(f"group delete billing --topic {topic}").error["cause"]
        done = mqgov.apply(f"group reset-offset billing {topic} --to earliest")
        assert any("consumers connected" in warning for warning in done["warnings"])
        assert consumer.receive(120_000).data() == b"0"


@pytest.mark.parametrize(("name", "twin"), [("a+b", "a b"), ("a%2Fb", "a/b"), ("a/b?x#y", "é")])
def test_a_subscription_name_means_that_one(pulsar, mqgov, topic, name, twin):
    pulsar.send(topic, TEN)
    for group in (name, twin):
        mqgov.apply("group create --topic", topic, group)
    mqgov.apply("group reset-offset --to latest", name, topic)
    assert (pulsar.backlog(name, topic), pulsar.backlog(twin, topic)) == (0, 10)
    mqgov.apply("group delete --topic", topic, name)
    assert set(pulsar.on_topic("GET", topic, "subscriptions")) == {"billing", twin}
    mqgov.apply(f"topic purge {topic}")
    assert pulsar.backlog(twin, topic) == 0


def test_a_reader_is_no_group(pulsar, mqgov):
    pulsar.create_topic(name := unique("read"))
    reader = pulsar.client.create_reader(name, pulsar.pulsar.MessageId.earliest)
    try:
        assert not [item for item in mqgov.items("group list") if name in item["topics"]]
    finally:
        reader.close()


def test_a_subscription_on_one_partition_has_unknown_lag_on_the_other(pulsar, mqgov):
    pulsar.create_topic(name := unique("split"), 2)
    pulsar.create_group("half", f"{name}-partition-0")
    pulsar.send(name, [Record(b"a"), Record(b"b", partition=1)])
    assert [row["count"] for row in mqgov.read(f"group lag half {name}")["impact"]] == [1, None]
    mqgov.apply(f"group reset-offset half {name} --to earliest")
    assert pulsar.backlog("half", f"{name}-partition-1") == 1
    mqgov.apply("undo --last")
    assert pulsar.on_topic("GET", f"{name}-partition-1", "subscriptions") == []


def counted(result):
    return result["total"], result["accuracy"]


def test_a_partly_acknowledged_batch_makes_counts_bounds(pulsar, mqgov, topic):
    pulsar.retain(topic)
    pulsar.send(topic, TEN, 5)
    lag = f"group lag billing {topic}"
    assert counted(mqgov.read(lag)) == (10, "exact")
    with pulsar.subscribe("billing", topic, batch_index_ack_enabled=True) as consumer:
        for message in [consumer.receive(120_000) for _ in TEN][:7]:
            consumer.acknowledge(message)
        wait_until(lambda: pulsar.backlog("billing", topic) == 1, "the first batch")
    assert counted(mqgov.read(lag, "--exact")) == (5, "upper-bound")
    assert any("unfinished batch" in warning for warning in mqgov.read(lag)["warnings"])
    forward = mqgov.preview(f"group reset-offset billing {topic} --to latest")
    assert (forward["skipped"], forward["accuracy"]) == (5, "upper-bound")
    assert forward["undo"]["quality"] == "approximate"
    back = mqgov.preview(f"group reset-offset billing {topic} --to earliest")
    assert (back["replayed"], back["accuracy"]) == (5, "lower-bound")
    assert counted(mqgov.preview(f"topic purge {topic}")) == (5, "upper-bound")
    # Loading the topic again zeroes its count of deliveries.
    pulsar.on_topic("PUT", topic, "unload")
    assert counted(mqgov.read(lag)) == (5, "upper-bound")
    assert counted(mqgov.apply(f"topic purge {topic}")) == (5, "upper-bound")
    assert counted(mqgov.read(lag)) == (0, "exact")

from contextlib import ExitStack, closing

import pytest

from mqops.brokers.pulsar import cursors
from mqops.brokers.pulsar.cursors import acknowledge
from mqops.brokers.pulsar.topic_config import _KINDS
from tests.contract.driver import Record, unique
from tests.contract.drivers.pulsar import full_name
from tests.servers.processes import wait_until

pytestmark = pytest.mark.broker("pulsar")
TEN = [Record(b"%d" % number) for number in range(10)]


def test_partitions_are_one_topic_and_grow_with_their_subscriptions(pulsar, mqgov):
    name = unique("wide")
    mqgov.apply(f"topic create {name} --partitions 2")
    pulsar.create_group("billing", name)
    mqgov.apply(f"topic alter {name} --partitions 3")
    assert pulsar.on_topic("GET", f"{name}-partition-2", "subscriptions") == ["billing"]
    assert [item["partitions"] for item in mqgov.items(f"topic list --pattern {name}*")] == [3]
    assert "one partition" in mqgov.attempt(f"topic delete {name}-partition-0").error["cause"]
    mqgov.apply("topic delete", full_name(name))
    assert not [left for left in pulsar.topic_names() if name in left]


def test_a_plain_topic_cannot_grow(mqgov, topic):
    assert (
        "not a partitioned" in mqgov.attempt(f"topic alter {topic} --partitions 2").error["cause"]
    )


def test_a_client_on_one_partition_saves_them_all(pulsar, mqgov):
    pulsar.create_topic(name := unique("busy"), 3)
    pulsar.send(name, [Record(b"kept", partition=2)])
    with pulsar.subscribe("billing", f"{name}-partition-0"):
        assert "1 consumer" in mqgov.attempt(f"topic delete {name}").error["cause"]
    assert pulsar.stored(name) == [Record(b"kept", partition=2)]


@pytest.mark.parametrize("name", ["x-partition-1", "nobody/nowhere/x"])
def test_what_the_broker_would_refuse_to_create_is_a_blocker(mqgov, name):
    assert mqgov.preview(f"topic create {name}")["blockers"]


def test_a_protected_topic_is_protected_under_every_spelling(pulsar, mqgov):
    pulsar.create_topic(name := unique("payments"), 2)
    mqgov.set_context("dev", "--protected-topics", name)
    for spelling in (name, f"{name}-partition-1", f"public/default/{name}", full_name(name)):
        assert mqgov.preview(f"message produce {spelling} --body x")["tier"] == "R2"
    elsewhere = mqgov.preview(f"message produce {full_name(name)} --body x -n other/place")
    assert elsewhere["tier"] == "R2"


def test_a_purge_frees_storage_and_names_who_loses(pulsar, mqgov, topic):
    pulsar.create_group("shipping", topic)
    pulsar.send(topic, TEN, 2)
    pulsar.consume("shipping", topic, 6)
    done = mqgov.apply(f"topic purge {topic}")
    assert {loss["group"]: loss["unread"] for loss in done["losses"]} == {
        "billing": 10,
        "shipping": 4,
    }
    assert (done["total"], done["stillStored"]) == (10, 0)
    assert pulsar.stored(topic) == []


def test_under_retention_a_purge_counts_only_what_it_takes(pulsar, mqgov, topic):
    pulsar.retain(topic)
    pulsar.send(topic, TEN)
    pulsar.consume("billing", topic, 3)
    assert mqgov.preview(f"topic purge {topic}")["total"] == 7
    done = mqgov.apply(f"topic purge {topic}")
    assert (done["total"], done["stillStored"]) == (7, 10)
    assert (pulsar.backlog("billing", topic), pulsar.stored(topic)) == (0, TEN)


def test_a_saved_purge_leaves_what_arrived_since(pulsar, mqgov, topic, tmp_path):
    pulsar.send(topic, TEN[:6])
    mqgov.read(f"topic purge {topic} --plan-out", tmp_path / "plan")
    pulsar.send(topic, TEN[6:])
    assert mqgov.apply("plan apply", tmp_path / "plan")["total"] == 6
    assert pulsar.consume("billing", topic) == TEN[6:]


def test_a_purge_does_not_unload_a_topic_under_its_producer(pulsar, mqgov, topic):
    pulsar.send(topic, TEN)
    with closing(pulsar.client.create_producer(topic)):
        done = mqgov.apply(f"topic purge {topic}")
    assert (done["total"], done["stillStored"], pulsar.backlog("billing", topic)) == (10, 10, 0)


@pytest.mark.parametrize("kind", ["Shared", "Exclusive", "Failover", "KeyShared"])
@pytest.mark.parametrize("stays", [False, True])
def test_a_purge_passes_stuck_messages_that_lie_before_acknowledged_ones(
    pulsar, mqgov, topic, monkeypatch, kind, stays
):
    confirmed = []
    monkeypatch.setattr(cursors, "acknowledge", lambda *call: confirmed.append(acknowledge(*call)))
    pulsar.retain(topic)
    pulsar.send(topic, TEN[:8])
    options = {"consumer_type": getattr(pulsar.pulsar.ConsumerType, kind)}
    with ExitStack() as connected:
        consumer = connected.enter_context(pulsar.subscribe("billing", topic, **options))
        received = [consumer.receive(30_000) for _ in range(8)]
        for at in (3, 7):
            consumer.acknowledge(received[at])
        wait_until(lambda: pulsar.backlog("billing", topic) == 6, "the acknowledgements")
        if not stays:
            connected.close()
        assert mqgov.apply(f"topic purge {topic}")["total"] == 6
    assert pulsar.backlog("billing", topic) == 0
    assert bool(confirmed) == (kind == "Shared" or not stays)


def test_a_purge_that_expiry_cannot_finish_leaves_what_lies_beyond(pulsar, mqgov, topic):
    pulsar.send(topic, TEN)
    with pulsar.subscribe("billing", topic) as consumer:
        consumer.acknowledge([consumer.receive(30_000) for _ in TEN][9])
        wait_until(lambda: pulsar.backlog("billing", topic) == 9, "the acknowledgement")
    seventh = mqgov.read(f"message peek {topic} --count 8")["messages"][7]["position"]
    assert mqgov.apply(f"topic purge {topic} --before offset:{seventh}")["total"] == 7
    assert pulsar.consume("billing", topic) == TEN[7:9]


def test_a_terminated_topic_is_foreseen(pulsar, mqgov, topic):
    pulsar.send(topic, TEN)
    pulsar.on_topic("POST", topic, "terminate")
    assert "is terminated" in mqgov.run(f"message produce {topic} --body x --dry-run").out
    assert "stay stored" in mqgov.run(f"topic purge {topic} --dry-run").out
    assert mqgov.apply(f"topic purge {topic}")["stillStored"] == 10


def test_producing_where_nothing_keeps_a_message_is_warned_of(pulsar, mqgov, topic):
    pulsar.create_topic(bare := unique("bare"))
    assert "soon drops" in mqgov.run(f"message produce {bare} --body x --dry-run").out
    assert "soon drops" not in mqgov.run(f"message produce {topic} --body x --dry-run").out


def test_a_purge_never_splits_a_batch(pulsar, mqgov, topic):
    pulsar.send(topic, TEN, 5)
    seventh = mqgov.read(f"message peek {topic} --count 8")["messages"][7]["position"]
    assert mqgov.apply(f"topic purge {topic} --before offset:{seventh}")["total"] == 5
    assert pulsar.consume("billing", topic) == TEN[5:]


def test_every_setting_is_set_and_undone(pulsar, mqgov, topic):
    values = {"number": ("900000", 900000), "switch": ("true", True)}
    values["retention"] = "60:-1", {"retentionTimeInMinutes": 60, "retentionSizeInMB": -1}
    changes = [f"{key}={values[kind][0]}" for key, kind in _KINDS.items()]
    mqgov.apply(f"topic config set {topic}", *changes)
    for key, kind in _KINDS.items():
        assert pulsar.on_topic("GET", topic, key) == values[kind][1]
    mqgov.apply("undo --last")
    assert [pulsar.on_topic("GET", topic, key) for key in _KINDS] == [None] * len(_KINDS)


def test_less_retention_puts_only_acknowledged_messages_at_risk(pulsar, mqgov, topic):
    pulsar.retain(topic)
    pulsar.send(topic, TEN)
    pulsar.consume("billing", topic, 4)
    drop = mqgov.preview(f"topic config set {topic} retention=0:0")
    assert (drop["tier"], drop["atRisk"]) == ("R3", 4)
    assert mqgov.preview(f"topic config set {topic} retention=600:-1")["atRisk"] == 0
    assert mqgov.run(f"topic config set {topic} retention=0:5 --dry-run").status == 1

from contextlib import contextmanager

import pytest

from tests.brokers.approving import bodies
from tests.contract.driver import Record, unique
from tests.servers.processes import wait_until

pytestmark = pytest.mark.broker("rocketmq")
TEN = [Record(b"%d" % number) for number in range(10)]


@pytest.fixture
def group(rocketmq, topic):
    name = unique("billing")
    rocketmq.send(topic, TEN)
    rocketmq.create_group(name, topic)
    return name


@contextmanager
def joined(rocketmq, group, topic, limit, expression="*"):
    rocketmq.ask("join", group=group, topic=topic, limit=limit, filter=expression)
    try:
        yield
    finally:
        rocketmq.ask("leave")


def test_an_offline_reset_takes_effect_and_is_undone(rocketmq, mqgov, topic, group):
    rocketmq.consume(group, topic, 2)
    assert mqgov.apply(f"group reset-offset {group} {topic} --to latest")["skipped"] == 8
    assert rocketmq.committed(group, topic) == {0: 10}
    mqgov.apply("undo --last")
    assert rocketmq.consume(group, topic) == TEN[2:]
    assert mqgov.apply(f"group reset-offset {group} {topic} --to shift:-3")["replayed"] == 3
    assert rocketmq.consume(group, topic) == TEN[7:]


def test_a_live_consumer_cannot_overwrite_a_reset(rocketmq, mqgov, topic, group):
    with joined(rocketmq, group, topic, limit=2):
        wait_until(lambda: rocketmq.committed(group, topic) == {0: 2}, "the consumer's commit")
        assert mqgov.read(f"group describe {group}")["members"] == 1
        assert "connected" in mqgov.attempt(f"group delete {group}").error["cause"]
        done = mqgov.apply(f"group reset-offset {group} {topic} --to latest")
        assert done["skipped"] == 8
        assert any("consumers connected" in warning for warning in done["warnings"])
        assert rocketmq.committed(group, topic) == {0: 10}
    # Leaving makes the consumer commit its own idea of the offset once more.
    assert mqgov.read(f"group lag {group} {topic}")["total"] == 0


@pytest.mark.parametrize(("expression", "accuracy"), [("red", "upper-bound"), ("*", "exact")])
def test_lag_is_exact_only_where_no_filter_is_seen(
    rocketmq, mqgov, topic, group, expression, accuracy
):
    def lag():
        return mqgov.read(f"group lag {group} {topic}")

    rocketmq.send(topic, [Record(b"red", headers=(("TAGS", b"red"),))])
    assert (lag()["total"], lag()["accuracy"]) == (11, "upper-bound")
    preview = mqgov.preview(f"group reset-offset {group} {topic} --to latest")
    assert "will skip up to 11 " in preview["summary"]
    with joined(rocketmq, group, topic, limit=0, expression=expression):
        wait_until(lambda: not lag()["warnings"], "the consumer's subscription")
        assert lag()["accuracy"] == accuracy


def test_no_commit_is_not_offset_zero(rocketmq, mqgov, topic, group):
    mqgov.apply(f"topic alter {topic} --partitions 2")
    rocketmq.send(topic, [Record(b"new", partition=1)])
    lag = mqgov.read(f"group lag {group} {topic}")
    assert [row["count"] for row in lag["impact"]] == [10, None]
    assert lag["partial"]


def test_an_offset_past_the_end_is_refused(rocketmq, mqgov, topic, group):
    error = mqgov.attempt(f"group reset-offset {group} {topic} --to offset:11").error
    assert error["code"] == "USAGE_ERROR"
    assert rocketmq.committed(group, topic) == {0: 0}


def test_a_deleted_group_comes_back_with_its_settings_and_topics(rocketmq, mqgov, topic, group):
    rocketmq.create_topic(other := unique("other"))
    rocketmq.send(other, TEN)
    rocketmq.create_group(group, other)
    rocketmq.consume(group, topic, 4)
    assert other in mqgov.attempt(f"group delete {group} --topic {topic}").error["cause"]
    mqgov.apply(f"group delete {group}")
    assert group not in rocketmq.ask("groups")
    assert rocketmq.committed(group, topic) == {}
    mqgov.apply("undo --last")
    assert rocketmq.ask("groups")[group]["retryMaxTimes"] == 7
    assert (rocketmq.committed(group, topic), rocketmq.committed(group, other)) == ({0: 4}, {0: 0})


def test_a_new_group_starts_where_it_is_told(rocketmq, mqgov, topic, group):
    mqgov.apply(f"group create {group}-late --topic {topic} --from offset:8")
    assert bodies(rocketmq.consume(f"{group}-late", topic)) == [b"8", b"9"]
    mqgov.apply(f"group create {group}-bare")
    assert mqgov.attempt(f"group create {group}").error["code"] == "RESOURCE_ALREADY_EXISTS"
    assert rocketmq.ask("groups")[group]["retryMaxTimes"] == 7


def test_the_list_is_paged_to_its_end(rocketmq, mqgov, group, monkeypatch):
    monkeypatch.setattr("mqops.brokers.rocketmq.offsets._PAGE", 3)
    listed = {item["coordinate"]["group"] for item in mqgov.items("group list")}
    assert listed >= {name for name in rocketmq.ask("groups") if name.startswith("billing")}
    assert "TOOLS_CONSUMER" not in listed


def test_an_offline_groups_counts_admit_that_a_filter_would_not_show(mqgov, topic, group):
    def admissions(result):
        return sum("tag or SQL filter" in warning for warning in result.get("warnings", ()))

    assert admissions(mqgov.read(f"group lag {group} {topic}")) == 1
    assert admissions(mqgov.read(f"group describe {group}")) == 1
    assert admissions(mqgov.preview(f"group reset-offset {group} {topic} --to latest")) == 1
    mqgov.apply(f"group reset-offset {group} {topic} --to latest")
    assert admissions(mqgov.read(f"group lag {group} {topic}")) == 0
    assert admissions(mqgov.preview(f"group reset-offset {group} {topic} --to earliest")) == 1

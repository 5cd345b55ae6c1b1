"""Counts and verdicts under policies that hold a reader back, and under ones that are unknown."""

from datetime import timedelta

import pytest

from mqops.brokers.pulsar.features import TABLE
from tests.contract.driver import Record
from tests.contract.drivers.pulsar import rate_of
from tests.servers.processes import wait_until

pytestmark = pytest.mark.broker("pulsar")
THIRTY = [Record(b"%d" % number) for number in range(30)]
BARRIERS = {
    "maxSubscriptionsPerTopic": 1,
    "subscriptionTypesEnabled": ["Shared"],
    "dispatchRate": rate_of(1, 60),
    "subscriptionDispatchRate": rate_of(1, 60),
}


def counted(result, key="total"):
    return result[key], result["accuracy"]


@pytest.mark.parametrize("policy", BARRIERS)
def test_where_no_reader_gets_through_lag_comes_from_the_statistics(pulsar, mqgov, topic, policy):
    pulsar.send(topic, THIRTY, 3)
    pulsar.consume("billing", topic, 6)
    pulsar.set_policy(topic, policy, BARRIERS[policy])
    for flags in ("", "--exact", "--max-lag 24"):
        lag = mqgov.read(f"group lag billing {topic} {flags}")
        assert counted(lag) == (24, "upper-bound")
        assert "statistics" in " ".join(lag["warnings"])
    assert mqgov.run(f"group lag billing {topic} --max-lag 23").status
    assert mqgov.read(f"topic describe {topic}")["accuracy"] == "unknown"
    skip = mqgov.apply(f"group reset-offset billing {topic} --to latest")
    assert counted(skip, "skipped") == (24, "upper-bound")
    assert counted(mqgov.read(f"group lag billing {topic}")) == (0, "exact")


def test_a_topic_that_cannot_be_read_is_not_backed_up_as_empty(pulsar, mqgov, topic, tmp_path):
    pulsar.send(topic, THIRTY)
    pulsar.set_policy(topic, "maxSubscriptionsPerTopic", 1)
    error = mqgov.attempt(f"topic delete {topic} --backup", tmp_path / "saved").error
    assert "one more subscription" in error["suggestion"]
    assert pulsar.backlog("billing", topic) == 30


@pytest.mark.parametrize(
    ("policy", "value"),
    [("subscriptionTypesEnabled", ["Failover"]), ("dispatchRate", rate_of(1000, 1))],
)
def test_a_policy_that_leaves_room_keeps_counts_exact(pulsar, mqgov, topic, policy, value):
    pulsar.send(topic, THIRTY, 3)
    pulsar.set_policy(topic, policy, value)
    assert counted(mqgov.read(f"group lag billing {topic}")) == (30, "exact")


def test_a_role_that_cannot_see_a_rate_does_not_wait_for_it(pulsar, mqgov, topic, monkeypatch):
    pulsar.send(topic, THIRTY)
    pulsar.on_topic("POST", topic, "permissions/app", ["consume"])
    monkeypatch.setenv("PULSAR_TOKEN", pulsar.server.app_token)
    assert counted(mqgov.read(f"group lag billing {topic}")) == (30, "exact")
    monkeypatch.setattr("mqops.brokers.pulsar.counting.THROTTLED_SECONDS", 0.5)
    pulsar.set_policy(topic, "subscriptionDispatchRate", rate_of(1, 600))
    assert counted(mqgov.read(f"group lag billing {topic}")) == (30, "upper-bound")


@pytest.mark.parametrize(
    ("policy", "value"),
    [
        ("maxSubscriptionsPerTopic", 1),
        ("subscriptionAuthMode", "Prefix"),
        ("dispatchRate", rate_of(1, 60)),
    ],
)
def test_a_namespaces_policy_holds_a_reader_back_too(
    pulsar, mqgov, namespace, monkeypatch, policy, value
):
    pulsar.create_topic(name := f"{namespace}/orders")
    pulsar.create_group("app-billing", name)
    pulsar.send(name, THIRTY, 3)
    pulsar.rest("POST", f"namespaces/{namespace}/{policy}", value)
    if value == "Prefix":
        pulsar.rest("POST", f"namespaces/{namespace}/permissions/app", ["consume"])
        monkeypatch.setenv("PULSAR_TOKEN", pulsar.server.app_token)
    assert counted(mqgov.read(f"group lag app-billing {name}")) == (30, "upper-bound")


@pytest.mark.parametrize("policy", [None, "maxSubscriptionsPerTopic"])
def test_a_backlog_of_delayed_messages_is_waiting_and_not_stuck(pulsar, mqgov, topic, policy):
    pulsar.send(topic, THIRTY, each={"deliver_after": timedelta(days=1)})
    if policy:
        pulsar.set_policy(topic, policy, 1)
    with pulsar.subscribe("billing", topic, consumer_type=pulsar.pulsar.ConsumerType.Shared):

        def seen():
            return pulsar.on_topic("GET", topic, "stats")["subscriptions"]["billing"]["msgDelayed"]

        wait_until(lambda: seen() == 30, "the broker to hold them back")
        described = mqgov.read(f"group describe billing --topic {topic}")
    assert described["total"] == 30
    assert [finding["code"] for finding in described["diagnosis"]] == ["delayed"]


def test_a_policy_that_the_table_lacks_fails_closed(
    pulsar, mqgov, namespace, monkeypatch, tmp_path
):
    pulsar.create_queue(name := f"{namespace}/orders")
    pulsar.send(name, THIRTY)
    monkeypatch.delitem(TABLE.topics, "max_producers_per_topic")
    assert counted(mqgov.preview(f"topic purge {name}")) == (30, "exact")
    pulsar.rest("POST", f"namespaces/{namespace}/maxProducersPerTopic", 9)
    preview = mqgov.preview(f"topic purge {name}")
    assert counted(preview) == (30, "unknown")
    assert "max_producers_per_topic" in " ".join(preview["warnings"])
    assert mqgov.attempt(f"topic delete {name} --backup", tmp_path / "saved").status
    assert pulsar.backlog("keeper", name) == 30

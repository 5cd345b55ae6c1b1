"""Where RocketMQ 4.9 differs. `make test-versions` runs the whole contract suite on it."""

from contextlib import closing

import pytest

from tests.contract.driver import Record, unique
from tests.contract.drivers.rocketmq import RocketMqDriver
from tests.servers import rocketmq as servers
from tests.servers.processes import wait_until

pytestmark = pytest.mark.broker("rocketmq")
TEN = [Record(b"%d" % number) for number in range(10)]


@pytest.fixture(scope="module")
def rocketmq(tmp_path_factory):
    directory = tmp_path_factory.mktemp("version-4")
    with (
        servers.serve(directory, {"broker-a": []}, servers.OLDEST) as (reach, _),
        closing(RocketMqDriver(reach)) as driver,
    ):
        yield driver


@pytest.fixture
def group(rocketmq, topic):
    rocketmq.send(topic, TEN)
    rocketmq.create_group(name := unique("billing"), topic)
    return name


def test_it_says_its_version_and_refuses_what_it_lacks(rocketmq, mqgov, topic, monkeypatch):
    assert servers.OLDEST in mqgov.run("ctx test").out
    assert "5.3" in mqgov.run("acl list").error["cause"]
    for setting in ("message.type=FIFO", "order=true"):
        assert "too old" in mqgov.attempt(f"topic config set {topic} {setting}").error["message"]
    monkeypatch.setenv("ROCKETMQ_SECRET_KEY", "not-the-secret")
    assert mqgov.run("topic list").error["code"] == "AUTH_FAILED"


def test_no_commit_is_not_offset_zero(rocketmq, mqgov, topic, group):
    mqgov.apply(f"topic alter {topic} --partitions 2")
    rocketmq.send(topic, [Record(b"new", partition=1)])
    assert [row["count"] for row in mqgov.read(f"group lag {group}")["impact"]] == [10, None]
    mqgov.apply(f"group reset-offset {group} {topic} --to latest")
    assert rocketmq.committed(group, topic) == {0: 10, 1: 1}


def test_a_live_group_is_not_reset(rocketmq, mqgov, topic, group):
    rocketmq.ask("join", group=group, topic=topic, limit=0, filter="*")
    try:
        wait_until(lambda: rocketmq.ask("members", group=group), "it", ignoring=AssertionError)
        error = mqgov.attempt(f"group reset-offset {group} {topic} --to latest").error
        assert "stopped" in error["cause"]
        assert rocketmq.committed(group, topic) == {0: 0}
    finally:
        rocketmq.ask("leave")


def test_an_offline_broadcast_group_is_not_reset(rocketmq, mqgov, topic):
    group = unique("cache")
    rocketmq.ask("join", group=group, topic=topic, limit=0, filter="*", broadcasts=True)
    wait_until(lambda: mqgov.items(f"topic list --pattern %RETRY%{group}"), "the consumer")
    rocketmq.ask("leave")
    wait_until(lambda: mqgov.items(f"group list --pattern {group}")[0]["members"] == 0, "it to go")
    error = mqgov.attempt(f"group reset-offset {group} {topic} --to latest").error
    assert "broadcast" in error["cause"]


def test_deletions_leave_no_offset_that_would_skip_messages(rocketmq, mqgov, topic, group):
    rocketmq.create_group(other := unique("other"), topic)
    rocketmq.consume(group, topic)
    mqgov.apply(f"group delete {other}")
    assert rocketmq.committed(other, topic) == {}
    mqgov.apply(f"topic delete {topic}")
    assert rocketmq.committed(group, topic) == {0: 0}


def test_retries_and_delayed_messages_are_counted(rocketmq, mqgov, topic, group):
    rocketmq.consume(group, topic)
    rocketmq.ask("reject", group=group, topic=topic, level=18)
    rocketmq.send_later(topic, TEN[:2], by_level=True)
    assert mqgov.read(f"group lag {group} {topic}")["total"] == 10
    assert "2 messages waiting" in mqgov.preview(f"topic delete {topic}")["summary"]

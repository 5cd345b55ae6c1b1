"""Groups whose offsets on a topic do not say what they have still to read."""

import pytest

from tests.contract.driver import Record, unique
from tests.servers.processes import wait_until

pytestmark = pytest.mark.broker("rocketmq")
TEN = [Record(b"%d" % number) for number in range(10)]
HOUR = 3_600_000


@pytest.fixture
def group(rocketmq, topic):
    name = unique("billing")
    rocketmq.send(topic, TEN)
    rocketmq.create_group(name, topic)
    return name


def lag(mqgov, group, topic, *flags):
    found = mqgov.read(f"group lag {group} {topic}", *flags)
    return found["total"], found["accuracy"]


def fail_all(rocketmq, group, topic, level):
    """Level 1 comes back after a second, and level 18 after two hours."""
    rocketmq.consume(group, topic)
    end = rocketmq.end("SCHEDULE_TOPIC_XXXX", level - 1) + rocketmq.end(topic)
    rocketmq.ask("reject", group=group, topic=topic, level=level)
    wait_until(lambda: rocketmq.end("SCHEDULE_TOPIC_XXXX", level - 1) >= end, "the index")


def pop(rocketmq, group, topic, limit, acks, invisible=HOUR):
    fields = {"limit": limit, "acks": acks, "invisible": invisible}
    assert rocketmq.ask("pop", group=group, topic=topic, **fields) == limit


def test_retries_count_for_the_topic_that_they_came_from(rocketmq, mqgov, topic, group):
    rocketmq.create_topic(other := unique("other"))
    rocketmq.send(other, TEN[:3])
    rocketmq.create_group(group, other)
    for each in (topic, other):
        fail_all(rocketmq, group, each, level=1)
    retries = f"%RETRY%{group}"
    wait_until(lambda: rocketmq.end(retries) == 13, "the retries")
    rocketmq.consume(group, retries, 4)
    assert (lag(mqgov, group, topic), lag(mqgov, group, other)) == ((6, "exact"), (3, "exact"))
    assert mqgov.read(f"group lag {group}")["total"] == 9
    assert mqgov.run(f"group lag {group} --max-lag 8").status == 9
    preview = mqgov.preview(f"group reset-offset {group} {topic} --to latest")
    assert preview["skipped"] == 0
    assert any("6 messages" in line and "no reset skips" in line for line in preview["warnings"])

    mqgov.apply(f"group delete {group}")
    mqgov.apply("undo --last")
    assert rocketmq.committed(group, retries) == {0: 4}


def test_retries_count_while_they_wait_for_their_delay(rocketmq, mqgov, topic, group, monkeypatch):
    fail_all(rocketmq, group, topic, level=18)
    assert rocketmq.end(f"%RETRY%{group}") == 0
    assert lag(mqgov, group, topic) == (10, "exact")
    monkeypatch.setattr("mqops.brokers.rocketmq.held_back._MOST_READ", 4)
    assert lag(mqgov, group, topic) == (4, "lower-bound")
    assert lag(mqgov, group, topic, "--exact") == (10, "exact")


def test_a_login_that_cannot_see_the_delays_gets_no_exact_zero(
    rocketmq, mqgov, topic, group, log_in_with
):
    fail_all(rocketmq, group, topic, level=18)
    log_in_with(f"topic {topic} describe", f"group {group} describe")
    found = mqgov.read(f"group lag {group} {topic}")
    assert (found["total"], found["accuracy"]) == (0, "lower-bound")
    assert any("SCHEDULE_TOPIC_XXXX" in line for line in found["warnings"])
    assert mqgov.run(f"group lag {group} {topic} --max-lag 5").status == 9
    described = mqgov.read(f"topic describe {topic}")
    assert (described["messages"], described["accuracy"]) == (10, "exact")


def test_what_pop_took_counts_until_it_is_acknowledged(rocketmq, mqgov, topic, group, monkeypatch):
    pop(rocketmq, group, topic, limit=10, acks=3)
    wait_until(lambda: rocketmq.committed(group, topic) == {0: 10}, "the broker's commit")
    wait_until(lambda: lag(mqgov, group, topic) == (7, "exact"), "the acknowledgements")

    # More timers than are read: the count says so, and a group that pulls is not affected.
    rocketmq.create_group(puller := unique("puller"), topic)
    rocketmq.consume(puller, topic)
    monkeypatch.setattr("mqops.brokers.rocketmq.held_back._MOST_READ", 2)
    assert lag(mqgov, group, topic) == (0, "lower-bound")
    assert lag(mqgov, group, topic, "--exact") == (7, "exact")
    assert lag(mqgov, puller, topic) == (0, "exact")


def test_pop_retries_count_and_their_letters_go_to_the_true_topic(rocketmq, mqgov, topic, group):
    pop(rocketmq, group, topic, limit=10, acks=6, invisible=5000)
    retries = f"%RETRY%{group}_{topic}"
    wait_until(lambda: rocketmq.end(retries) == 4, "the retries", timeout=120)
    wait_until(lambda: lag(mqgov, group, topic) == (4, "exact"), "the revival's commit")

    wait_until(lambda: mqgov.items(f"topic list --pattern {retries}"), "its route")
    dlq = rocketmq.reject(group, retries)
    assert mqgov.read(f"dlq peek {dlq} --topic {topic}")["total"] == 4
    assert mqgov.apply(f"dlq redrive {dlq} --to-origin")["destination"]["topic"] == topic
    assert rocketmq.stored(topic) == TEN + TEN[6:]
    assert rocketmq.end(retries) == 4


def broadcast(rocketmq, group, topic, until):
    rocketmq.ask("join", group=group, topic=topic, limit=99, filter="*", broadcasts=True)
    try:
        wait_until(until, "the consumer", ignoring=AssertionError)
    finally:
        rocketmq.ask("leave")


def refusal_of_reset(mqgov, group, topic):
    wait_until(lambda: mqgov.items(f"group list --pattern {group}")[0]["members"] == 0, "it to go")
    return mqgov.attempt(f"group reset-offset {group} {topic} --to latest").error["cause"]


def test_an_offline_broadcast_group_is_not_reset(rocketmq, mqgov, topic):
    group = unique("cache")
    rocketmq.send(topic, TEN)
    broadcast(rocketmq, group, topic, lambda: mqgov.items(f"topic list --pattern %RETRY%{group}"))
    assert "broadcast" in refusal_of_reset(mqgov, group, topic)
    assert rocketmq.committed(group, topic) == {}


def test_offsets_that_a_broadcast_group_ignores_do_not_mislead(rocketmq, mqgov, topic, group):
    broadcast(rocketmq, group, topic, lambda: rocketmq.committed(f"{group}@broadcast", topic))
    assert "broadcasts" in refusal_of_reset(mqgov, group, topic)
    assert lag(mqgov, group, topic)[1] == "unknown"
    assert rocketmq.committed(group, topic) == {0: 0}


def test_a_group_that_has_yet_to_start_can_be_reset(rocketmq, mqgov, topic):
    rocketmq.send(topic, TEN)
    mqgov.apply(f"group create {(group := unique('new'))}")
    mqgov.apply(f"group reset-offset {group} {topic} --to offset:8")
    assert rocketmq.consume(group, topic) == TEN[8:]

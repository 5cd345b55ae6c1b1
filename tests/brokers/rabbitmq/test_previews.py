"""What a preview or a result must own up to."""

import amqp
import pytest

from tests.contract.harness import APPROVED
from tests.servers.processes import wait_until

pytestmark = pytest.mark.broker("rabbitmq")


def test_a_value_that_an_operator_policy_overrides_is_refused(broker, driver, name):
    driver.create_queue(name, "quorum")
    driver.set_policy(name, {"delivery-limit": 5, "max-length": 20}, "operator-policies")
    assert "operator policy" in broker.run("message", "peek", name).error["suggestion"]
    for change in ("delivery-limit=9", "max-length=50"):
        error = broker.run("topic", "config", "set", name, change, *APPROVED).error
        assert "operator policy" in error["cause"]
    assert driver.in_force(name)["max-length"] == 20
    broker.write("topic", "config", "set", name, "max-length=10")
    assert driver.in_force(name)["max-length"] == 10


def test_a_policymaker_is_told_of_an_operator_policy_that_does_not_bind_yet(
    broker, driver, name, log_in
):
    log_in("policymaker", **driver.EVERYTHING)
    driver.create_queue(name)
    driver.set_policy(name, {"max-length": 20}, "operator-policies")
    change = "topic", "config", "set", name
    broker.write(*change, "max-length=10")
    assert "operator policy" in broker.run(*change, "max-length=50", *APPROVED).error["cause"]
    assert driver.in_force(name) == {"max-length": 10}


@pytest.mark.parametrize(("age", "tier"), [("30D", "R2"), ("1M", "R2"), ("167h", "R3")])
def test_only_a_shorter_age_can_delete(broker, driver, name, age, tier):
    driver.create_queue(name, "stream")
    driver.set_policy(name, {"max-age": "7D"})
    assert broker.preview("topic", "config", "set", name, f"max-age={age}")["tier"] == tier


def test_a_missing_dead_letter_exchange_is_named(broker):
    name, _ = broker.queue()
    change = "topic", "config", "set", name, "--dry-run"
    assert "no exchange nowhere" in broker.run(*change, "dead-letter-exchange=nowhere").out
    assert "no exchange" not in broker.run(*change, "dead-letter-exchange=amq.fanout").out


@pytest.mark.parametrize("kind", ["classic", "quorum"])
def test_a_peek_says_what_expired_behind_the_head(broker, driver, name, kind):
    driver.create_readable(name, kind)
    broker.send(name, 1)
    with driver.channel() as channel:
        for _ in range(5):
            channel.basic_publish(amqp.Message(b"stale", expiration="1"), routing_key=name)
    broker.send(name, 1)
    assert driver.ready(name) == 7
    peek = "message", "peek", name, "--count", 2
    assert f"5 messages left {name}" in broker.run(*peek).out
    wait_until(lambda: driver.ready(name) == 2, "the two that were read")
    assert "messages left" not in broker.run(*peek).out


def test_a_peek_owns_up_to_what_a_consumer_holds(broker, driver):
    name, _ = broker.queue(5)
    with driver.channel() as channel:
        channel.basic_qos(0, 3, False)
        channel.basic_consume(name, callback=lambda _: None)
        wait_until(lambda: driver.ready(name) == 2, "the consumer to take three")
        assert "hold unacknowledged cannot be read" in broker.run("message", "peek", name).out


@pytest.mark.parametrize("verb", ["delete", "purge"])
def test_a_backup_that_cannot_be_read_is_refused_by_its_preview(
    broker, driver, name, tmp_path, verb
):
    broker.guard("--reveal-policy", "on")
    driver.create_queue(name, "quorum", delivery_limit=20)
    error = broker.run("topic", verb, name, "--backup", tmp_path / "saved", "--dry-run").error
    assert "could destroy messages" in error["message"]


@pytest.mark.parametrize(
    ("arguments", "command", "warning"),
    [
        ({"expires": 600_000}, ["topic", "delete"], "Any consumers"),
        ({"message_ttl": 0}, ["message", "produce", "--body", "x"], "message-ttl=0"),
    ],
)
def test_a_queues_setting_is_warned_of(broker, driver, name, arguments, command, warning):
    driver.create_queue(name, **arguments)
    assert warning in broker.run(*command, name, "--dry-run").out


def test_previews_on_a_dlq_name_its_source_and_a_limit_of_the_target(broker, driver, name):
    dlq, source = driver.dead_letter(broker.records(3))
    assert f"dead letters of {source}" in broker.run("topic", "delete", dlq, "--dry-run").out
    driver.create_queue(name, max_length=2, overflow="reject-publish")
    assert "limit of 2" in broker.run("dlq", "redrive", dlq, "--target", name, "--dry-run").out
    driver.set_policy(name, {"dead-letter-exchange": "", "dead-letter-routing-key": dlq})
    driver.http("DELETE", "queues", driver.vhost, source)
    error = broker.run("dlq", "redrive", dlq, "--to-origin", "--dry-run").error
    assert "--target" in error["suggestion"]

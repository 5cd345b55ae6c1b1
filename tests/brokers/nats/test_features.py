"""Streams whose settings change what a copy, a count or a removal does."""

import base64
import json
import shlex

import pytest

from mqops.brokers.nats.features import NatsFeatures
from mqops.brokers.nats.routing import SubjectTransform
from tests.commands import mqgov_json
from tests.contract.driver import Record, unique
from tests.contract.harness import APPROVED
from tests.servers.processes import wait_until


def subjects(driver, stream):
    return [message["subject"] for message in driver.raw(stream)]


def delete_and_restore(broker, name, file):
    """By the commands that the preview prints."""
    line = "topic", "delete", name, "--backup", file
    commands = broker.preview(*line)["undo"]["note"].partition(": ")[2]
    broker.write(*line)
    for command in commands.split(" && "):
        assert mqgov_json(*shlex.split(command)[1:], *APPROVED).data


def spent(broker, name, others=(), tries=1):
    """An interest stream of five, on two of which `worker` has given up. It has read the rest."""
    driver = broker.driver
    driver.create_topic(name, retention="interest")
    driver.create_group("worker", name, max_deliver=tries)
    for group in others:
        driver.create_group(group, name)
    broker.send(name, 5)
    deliveries = driver.pull("worker", name)
    driver.answer(deliveries[2:])
    driver.answer(deliveries[:2], b"-NAK")

    def has_given_up():
        driver.answer(driver.pull("worker", name), b"-NAK")
        return not driver.consumer("worker", name)["num_ack_pending"]

    wait_until(has_given_up, "the last delivery")


@pytest.mark.parametrize("tries", [1, 3])
@pytest.mark.parametrize("others", [(), ("done",)])
@pytest.mark.parametrize("verb", ["delete", "reset"])
def test_what_a_consumer_gave_up_on_is_counted_before_it_is_destroyed(
    broker, driver, name, verb, others, tries
):
    spent(broker, name, others, tries)
    for group in others:
        driver.consume(group, name)
    wait_until(lambda: driver.state(name)["messages"] == 2, "the acknowledgements")
    line = {
        "delete": ("group", "delete", "worker", "--topic", name),
        "reset": ("group", "reset-offset", "worker", name, "--to", "latest"),
    }[verb]
    preview = broker.preview(*line)
    assert " 2 messages that it keeps only for worker" in " ".join(preview["warnings"])
    assert preview["undo"]["quality"] == "impossible"
    assert verb == "delete" or " 2 messages for good" in preview["summary"]
    broker.write(*line)
    if verb == "reset" or not others:  # otherwise they linger, until the server next looks
        wait_until(lambda: driver.state(name)["messages"] == 0, "their removal")


def test_what_another_consumer_waits_for_is_not_counted_as_destroyed(broker, driver, name):
    spent(broker, name, ["behind"])
    driver.consume("behind", name, 1)
    line = "group", "delete", "worker", "--topic", name
    assert "up to 1 message that" in " ".join(broker.preview(*line)["warnings"])
    broker.write(*line)
    assert len(driver.consume("behind", name)) == 4


@pytest.mark.parametrize(
    ("source", "destination"),
    [
        (">", "N.seen.>"),
        ("N.*.*", "N.$2.$1"),
        ("N.*.*", "part.{{partition(7,1,2)}}.N.{{wildcard(1)}}.{{ Wildcard(2) }}"),
        ("N.*.>", "{{partition(5)}}.$1.>"),
        ("N.other.*", "N.moved.$1"),
    ],
)
def test_a_copy_keeps_its_stored_subject_through_a_transform(
    broker, driver, name, tmp_path, source, destination
):
    transform = {"src": source.replace("N", name), "dest": destination.replace("N", name)}
    driver.create_topic(name, subjects=[f"{name}.>"], subject_transform=transform)
    dlq = unique("dead")
    driver.create_topic(dlq, subjects=[f"$JS.EVENT.ADVISORY.CONSUMER.MSG_TERMINATED.{name}.*"])
    driver.create_group("worker", name)
    driver.publish(f"{name}.eu.paid", Record(b"x"))
    (stored,) = subjects(driver, name)
    assert SubjectTransform(*transform.values()).apply(f"{name}.eu.paid") == stored
    driver.answer(driver.pull("worker", name), b"+TERM")
    wait_until(lambda: driver.state(dlq)["messages"], "the advisory")
    broker.write("dlq", "redrive", dlq, "--to-origin")
    assert subjects(driver, name) == [stored] * 2
    broker.guard("--reveal-policy", "on")
    delete_and_restore(broker, name, tmp_path / "saved")
    assert subjects(driver, name) == [stored] * 2


def test_a_copy_whose_subject_cannot_be_kept_is_refused(broker, driver, name, tmp_path):
    transform = {"src": f"{name}.*", "dest": f"{name}.{{{{left(1,2)}}}}"}
    driver.create_topic(name, subjects=[f"{name}.*"], subject_transform=transform)
    driver.publish(f"{name}.europe", Record(b"x"))
    driver.create_topic(f"{name}-dlq", subjects=[], sources=[{"name": name}])
    wait_until(lambda: driver.state(f"{name}-dlq")["messages"], "the source")
    broker.guard("--reveal-policy", "on")
    for line in (
        ("dlq", "redrive", f"{name}-dlq", "--target", name),
        ("message", "mirror", f"{name}-dlq", "--to-context", "test", "--to-topic", name),
        ("topic", "purge", name, "--backup", tmp_path / "saved"),
    ):
        assert "subject_transform" in str(broker.run(*line, *APPROVED).error)
    assert subjects(driver, name) == [f"{name}.eu"]


def test_a_mirror_that_answers_direct_gets_bends_no_count(broker, driver, name, monkeypatch):
    monkeypatch.setattr("mqops.brokers.nats.log.READ_BOUND", 10)
    driver.create_topic(name, subjects=[f"{name}.*"], allow_direct=True)
    for number in range(60):
        driver.publish(f"{name}.{'rare' if number < 3 else 'ab'[number % 2]}", Record(b"x"))
    driver.create_group("reader", name, filter_subject=f"{name}.a")
    mirror = {"name": name, "filter_subject": f"{name}.rare"}
    driver.create_topic(f"{name}-mirror", subjects=[], mirror=mirror, mirror_direct=True)
    ask = f"$JS.API.DIRECT.GET.{name}", json.dumps({"seq": 50}).encode()
    wait_until(lambda: not driver.request(*ask).data, "an answer of the mirror's")
    for _ in range(8):
        preview = broker.preview("group", "reset-offset", "reader", name, "--to", "offset:51")
        assert (preview["skipped"], preview["accuracy"]) == (23, "exact")


def test_a_message_that_no_consumer_covers_is_said_to_be_dropped(broker, driver, name):
    transform = {"src": f"{name}.old", "dest": f"{name}.eu"}
    driver.create_topic(
        name, subjects=[f"{name}.*"], retention="interest", subject_transform=transform
    )
    driver.create_group("europe", name, filter_subject=f"{name}.eu")
    for place, dropped, held in (("us", True, 0), ("eu", False, 1), ("old", False, 2)):
        line = "message", "produce", name, "--body", "x", "--subject", f"{name}.{place}"
        assert (broker.write(*line).get("dropped", False), driver.state(name)["messages"]) == (
            dropped,
            held,
        )


def test_a_backup_keeps_age_limits_and_schedules(broker, driver, name, tmp_path):
    allowed = dict.fromkeys(("allow_msg_ttl", "allow_msg_schedules", "allow_rollup_hdrs"), True)
    driver.create_topic(name, subjects=[f"{name}.*"], **allowed)
    schedule = (
        ("Nats-Schedule", b"@at 2099-01-01T00:00:00Z"),
        ("Nats-Schedule-Target", f"{name}.due".encode()),
    )
    driver.publish(f"{name}.later", Record(b"scheduled", None, schedule))
    driver.publish(f"{name}.a", Record(b"lasting", None, (("Nats-TTL", b"never"),)))
    before, file = driver.stored(name), tmp_path / "saved"
    broker.guard("--reveal-policy", "on")
    delete_and_restore(broker, name, file)
    assert driver.stored(name) == before
    again = broker.preview("message", "import", name, "--file", file, "--restart")
    assert f"one schedule on {name}.later" in " ".join(again["warnings"])
    elsewhere = broker.preview("message", "import", broker.topic()[0], "--file", file)
    said = " ".join(elsewhere["warnings"])
    assert "Nats-TTL is lost" in said and "the schedule is lost" in said


def test_the_printed_commands_restore_an_interest_stream(broker, driver, name, tmp_path):
    republish = {"src": name, "dest": f"copy.{name}"}
    driver.create_topic(name, retention="interest", republish=republish)
    driver.create_group("worker", name)
    records = broker.send(name, 3)
    assert "its republish" in " ".join(broker.preview("topic", "delete", name)["warnings"])
    broker.guard("--reveal-policy", "on")
    delete_and_restore(broker, name, tmp_path / "saved")
    assert driver.consume("worker", name) == records


def test_a_backup_of_advisories_is_imported_into_their_origin(broker, driver, tmp_path):
    dlq, origin = driver.dead_letter(letters := broker.records(2))
    broker.guard("--reveal-policy", "on")
    note = broker.write("dlq", "purge", dlq, "--backup", tmp_path / "saved")["undo"]["note"]
    assert "that they came from" in note and dlq not in note
    broker.write("message", "import", origin, "--file", tmp_path / "saved")
    assert driver.stored(origin) == letters * 2


def test_counters_are_not_removed_on_the_strength_of_a_backup(broker, driver, name, tmp_path):
    driver.create_topic(name, allow_msg_counter=True)
    driver.publish(name, Record(b"", None, (("Nats-Incr", b"+5"),)))
    broker.guard("--reveal-policy", "on")
    refused = broker.run("topic", "purge", name, "--backup", tmp_path / "saved", *APPROVED)
    assert "increments" in refused.error["cause"]
    assert base64.b64decode(driver.raw(name)[0]["data"]) == b'{"val":"5"}'


def test_an_unknown_setting_fails_closed(broker, driver, name, tmp_path, monkeypatch):
    monkeypatch.delitem(NatsFeatures.features.topics, "allow_atomic")
    driver.create_topic(name, allow_atomic=True)
    records = broker.send(name, 2)
    preview = broker.preview("topic", "purge", name)
    assert preview["accuracy"] == "unknown" and "allow_atomic" in " ".join(preview["warnings"])
    broker.guard("--reveal-policy", "on")
    assert broker.run("topic", "purge", name, "--backup", tmp_path / "saved", *APPROVED).status
    assert driver.stored(name) == records
    assert broker.preview("topic", "purge", broker.topic(2)[0])["accuracy"] == "exact"

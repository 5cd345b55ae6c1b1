"""Situations that other Kafka tools have got wrong, through the real commands."""

import socket
import subprocess
from hashlib import sha256

import pytest

from tests.brokers.kafka import parts
from tests.brokers.kafka.parts import AWKWARD_RECORDS, COMPACTED, approved, numbered
from tests.commands import executable, mqgov, mqgov_json
from tests.contract.driver import Record, unique
from tests.servers.processes import free_port, wait_until

pytestmark = [pytest.mark.broker("kafka"), pytest.mark.usefixtures("context")]
RESET, REDRIVE = approved("offset-reset"), approved("internal-produce")


def peeked(topic, *flags):
    return mqgov_json("message", "peek", topic, *flags).data["messages"]


def mirror(source, target, *flags):
    return mqgov_json(
        "message", "mirror", source, "--to-context", "dev", "--to-topic", target, *flags
    )


def test_compaction_leaves_holes_that_are_not_messages(kafka, new_topic):
    topic, group = new_topic(settings=COMPACTED), unique("group")
    parts.write_compacted(kafka, topic)
    kafka.create_group(group, topic)
    # With this timeout, a peek that waited for a fifth message would fail the test.
    assert [m["offset"] for m in peeked(topic, "--count", 5, "--timeout", "1h")] == [3, 7, 9, 10]
    assert peeked(topic, "--offset", 4)[0]["offset"] == 7
    plan = mqgov_json("group", "reset-offset", group, topic, "--to", "offset:10", "--dry-run").data
    assert (plan["skipped"], plan["accuracy"]) == (3, "exact")


def test_transaction_markers_and_aborted_records_are_not_messages(kafka, new_topic):
    topic, copy, group = new_topic(), new_topic(), unique("group")
    parts.write_three_transactions(kafka, topic)
    assert [m["offset"] for m in peeked(topic, "--count", 9, "--timeout", "1h")] == [0, 1, 6, 7]
    assert mirror(topic, copy, "--yes").data["count"] == 4
    assert kafka.stored(copy) == kafka.stored(topic)
    kafka.commit(group, topic, {0: 8})
    (row,) = mqgov_json("group", "lag", group, topic).data["impact"]
    assert (row["from"], row["to"], row["count"]) == (8, 9, 0)


def test_each_partitions_trouble_is_diagnosed(kafka, new_topic):
    topic, group = new_topic(3), unique("group")
    kafka.send(topic, numbered(4) + numbered(4, partition=1))
    kafka.commit(group, topic, {0: 2, 1: 1, 2: 0})
    kafka.trim(topic, 1, 4)

    def diagnosis():
        found = mqgov_json("group", "describe", group, "--observe", "10ms").data["diagnosis"]
        return [(each["code"], each["message"]) for each in found]

    assert [code for code, _ in diagnosis()] == ["no-members", "expired"]
    with kafka.member(group, topic), kafka.transaction(topic) as producer:
        kafka.send(topic, numbered(2, partition=2), producer)
        assert peeked(topic, "--partition", 2) == []
        codes, messages = zip(*diagnosis(), strict=True)
    assert codes == ("no-commit-seen", "open-transaction", "expired")
    for message, detail in zip(
        messages, ("committed nothing", "partition 2", "3 offsets"), strict=True
    ):
        assert detail in message


def test_a_partition_without_a_commit_has_unknown_lag(kafka, new_topic):
    topic, group = new_topic(2), unique("group")
    kafka.send(topic, numbered(50) + numbered(50, partition=1))
    kafka.commit(group, topic, {0: 40})
    lag = mqgov_json("group", "lag", group, topic).data
    assert [row.get("count") for row in lag["impact"]] == [10, None]
    assert (lag["total"], lag["partial"]) == (10, True)
    refused = mqgov_json("group", "reset-offset", group, topic, "--to", "shift:-5", *RESET)
    assert "partition 1" in refused.error["message"]
    assert kafka.committed(group, topic) == {0: 40}


def test_an_active_group_is_not_reset(kafka, new_topic, tmp_path):
    topic, group, plan = new_topic(), unique("group"), tmp_path / "plan.json"
    kafka.send(topic, numbered(5))
    kafka.commit(group, topic, {0: 1})
    reset = ["group", "reset-offset", group, topic, "--to", "latest"]
    assert mqgov(*reset, "--plan-out", plan).status == 0
    with kafka.member(group, topic):
        preview = mqgov(*reset, "--dry-run")
        assert preview.status == 0
        assert "worker-" in preview.out + preview.err
        for command in (reset, ["plan", "apply", plan]):
            error = mqgov_json(*command, *RESET).error
            assert (error["code"], "worker-" in error["cause"]) == ("BACKEND_ERROR", True)
    assert kafka.committed(group, topic) == {0: 1}


def test_null_is_not_empty_and_headers_keep_their_order(kafka, new_topic):
    topic, copy, live = new_topic(), new_topic(), new_topic()
    kafka.send(topic, AWKWARD_RECORDS)
    null_body, empty_body, null_key, empty_key = peeked(topic, "--count", 4)
    nothing = sha256().hexdigest()
    assert (null_body.get("bodySha256"), empty_body["bodySha256"]) == (None, nothing)
    assert (null_key.get("keySha256"), empty_key["keySha256"]) == (None, nothing)
    assert mirror(topic, copy, "--yes").status == 0
    assert mqgov("dlq", "redrive", topic, "--target", live, *REDRIVE).status == 0
    assert kafka.stored(copy) == kafka.stored(live) == AWKWARD_RECORDS


@pytest.mark.parametrize("copy", ["mirror", "redrive"])
def test_a_target_that_cannot_hold_a_message_is_flagged_before_any_write(kafka, new_topic, copy):
    topic, keyed = new_topic(), new_topic(settings=COMPACTED)
    kafka.send(topic, records := [*numbered(150), Record(b"no key")])
    if copy == "mirror":
        refused = mirror(topic, keyed, "--limit", 200, "--yes")
    else:
        refused = mqgov_json("dlq", "redrive", topic, "--target", keyed, "--count", 200, *REDRIVE)
    assert "without a key" in refused.error["cause"]
    assert (kafka.stored(keyed), kafka.stored(topic)) == ([], records)


def test_a_large_mirror_copies_committed_batches(kafka, new_topic):
    topic, copy = new_topic(2), new_topic(2)
    for commit in (True, False, True):
        with kafka.transaction(topic, commit) as producer:
            kafka.send(topic, numbered(5000) + numbered(1000, partition=1), producer)
    preview = mirror(topic, copy, "--limit", 12_000, "--dry-run").data
    done = mirror(topic, copy, "--limit", 12_000, "--yes").data
    assert (done["count"], done["fingerprint"]) == (12_000, preview["fingerprint"])
    assert kafka.stored(copy) == kafka.stored(topic)


def test_a_dead_advertised_address_fails_peek_and_doctor(kafka_server, new_topic):
    mqgov("ctx", "set", "dev", "--backend", "kafka", "--brokers", kafka_server.misadvertised)
    error = mqgov_json("message", "peek", new_topic()).error
    assert error["code"] == "BACKEND_UNREACHABLE"
    assert kafka_server.closed in error["message"]
    assert kafka_server.misadvertised in error["message"]
    doctor = mqgov("doctor")
    assert (doctor.status, kafka_server.closed in doctor.out) == (9, True)


def test_a_key_lands_where_java_would_put_it(kafka, new_topic):
    topic = new_topic(12)
    mqgov("message", "produce", topic, "--key", "order-1", "--body", "x", "--yes")
    assert kafka.stored(topic) == [Record(b"x", b"order-1", (), 10)]


def test_a_redrive_goes_on_past_the_marker_that_the_last_one_left(kafka, new_topic):
    dlq, live = new_topic(), new_topic()
    parts.write_three_transactions(kafka, dlq)
    letters = kafka.stored(dlq)
    for _ in range(2):
        assert mqgov("dlq", "redrive", dlq, "--target", live, "--count", 2, *REDRIVE).status == 0
    assert (kafka.stored(live), kafka.stored(dlq)) == (letters, [])


def test_a_redrive_that_is_killed_again_and_again_loses_nothing(kafka, new_topic):
    dlq, live = new_topic(2), new_topic()
    kafka.send(dlq, letters := numbered(1500) + numbered(1500, partition=1, first=1500))
    bodies = {letter.body for letter in letters}
    redrive = ["dlq", "redrive", dlq, "--target", live, "--count", "3000", *REDRIVE]
    kills = 3
    for _ in range(kills):
        before = kafka.bounds(live)
        with subprocess.Popen([executable("mqgov"), *redrive, "--rate", "200"]) as process:
            try:
                wait_until(lambda before=before: kafka.bounds(live) != before, "a copy", 120)
            finally:
                process.kill()
        # The DLQ is read first: a trim that is still on its way must not hide a letter.
        assert {record.body for record in kafka.stored(dlq) + kafka.stored(live)} == bodies
    assert mqgov(*redrive).status == 0
    copies = [record.body for record in kafka.stored(live)]
    assert (set(copies), kafka.stored(dlq)) == (bodies, [])
    assert len(copies) <= len(bodies) + kills * 40


def test_a_wrong_password_is_auth_failed(kafka_server, monkeypatch):
    login = ["--sasl-mechanism", "SCRAM-SHA-512", "--username", "admin"]
    secure = ["--backend", "kafka", "--brokers", kafka_server.sasl, "--ca-cert", kafka_server.ca]
    assert mqgov("ctx", "set", "dev", *secure, *login).status == 0
    monkeypatch.setenv("KAFKA_PASSWORD", kafka_server.passwords["admin"])
    assert "TOFU:" in mqgov("topic", "list").err
    monkeypatch.setenv("KAFKA_PASSWORD", "not-the-password")
    refused = mqgov_json("topic", "list", "--timeout", "1h", "--debug")
    assert (refused.status, refused.error["code"]) == (3, "AUTH_FAILED")
    assert "not-the-password" not in refused.err


def test_a_stalled_and_a_closed_port_end_the_command_with_their_cause():
    def list_topics():
        failed = mqgov_json("topic", "list", "--timeout", "300ms")
        assert (failed.status, failed.out) == (2, "")
        return f"{failed.error['message']} {failed.error.get('cause')}"

    port = free_port()
    mqgov("ctx", "set", "dev", "--backend", "kafka", "--brokers", f"127.0.0.1:{port}")
    assert "refused" in list_topics()
    with socket.create_server(("127.0.0.1", port)):
        assert f"{port} did not answer" in list_topics()

"""A copy is the whole message, and its original goes only when the copy is safe."""

import json
import random
import shlex
from contextlib import closing
from datetime import timedelta

import pytest

from tests.brokers.approving import APPROVALS
from tests.contract.driver import Record
from tests.contract.drivers.pulsar import NAMESPACE

pytestmark = pytest.mark.broker("pulsar")
LETTERS = [Record(b"letter %02d" % number + bytes(100)) for number in range(50)]
DAY = {"deliver_after": timedelta(days=1)}
WAYS = ["mirror", "export", "backup", "redrive"]


@pytest.fixture
def dlq(pulsar, topic):
    pulsar.create_queue(name := f"{topic}-billing-DLQ")
    return name


@pytest.fixture
def copy(mqgov, dlq, topic, tmp_path):
    """Copies `dlq` to `topic` in one of the WAYS, and returns the last command's result."""

    def run(way):
        file = tmp_path / way
        if way == "mirror":
            return mqgov.attempt(f"message mirror {dlq} --to-context dev --to-topic {topic}")
        if way == "redrive":
            return mqgov.attempt(f"dlq redrive {dlq} --target {topic}")
        saving = (
            f"message export {dlq} --file" if way == "export" else f"topic delete {dlq} --backup"
        )
        mqgov.read(saving, file, *(APPROVALS if way == "backup" else ["--yes"]))
        return mqgov.attempt(f"message import {topic} --file", file)

    return run


def stored_headers(pulsar, topic, number=1):
    """The broker's own account of an entry's metadata."""
    query = f"initialPosition=earliest&messagePosition={number}"
    reply = pulsar.request("GET", f"persistent/{NAMESPACE}/{topic}/examinemessage?{query}")
    return {name.lower().removeprefix("x-pulsar-"): value for name, value in reply.headers.items()}


@pytest.mark.parametrize("way", WAYS)
def test_a_copy_keeps_its_delivery_time_and_the_rest(pulsar, dlq, topic, copy, way):
    whole = DAY | {"ordering_key": "lane", "event_timestamp": 1234, "disable_replication": True}
    pulsar.send(dlq, [Record(b"later", b"k")], each=whole)
    pulsar.send(dlq, [Record(b"now")])
    original = stored_headers(pulsar, dlq)
    assert "is lost" not in " ".join(copy(way).data["warnings"])
    copied = stored_headers(pulsar, topic)
    for name in ("deliver-at-time", "base64-ordering-key", "event-time", "replicated-to"):
        assert copied[name] == original[name]
    shared = pulsar.pulsar.ConsumerType.Shared
    with pulsar.subscribe("billing", topic, consumer_type=shared) as consumer:
        assert consumer.receive(60_000).data() == b"now"


def test_a_copy_keeps_a_key_value_schema_and_its_key(pulsar, dlq, topic, copy):
    pulsar.run_java("KeyValues", dlq, topic)
    pulsar.set_policy(topic, "schemaValidationEnforced", True)
    original = stored_headers(pulsar, dlq)
    for number, way in enumerate(["mirror", "export", "redrive", "backup"], 2):
        assert copy(way).data
        copied = stored_headers(pulsar, topic, number)
        for name in ("partition-key", "partition-key-b64-encoded", "base64-schema-version"):
            assert copied[name] == original[name], way
    assert pulsar.backlog("billing", topic) == 5


def test_a_schema_that_the_target_lacks_is_named_or_blocks(pulsar, dlq, topic, copy):
    with closing(
        pulsar.client.create_producer(dlq, schema=pulsar.pulsar.schema.StringSchema())
    ) as p:
        p.send("text")
    assert "lacks the schema" in " ".join(copy("mirror").data["warnings"])
    record = json.dumps({"type": "record", "name": "Order", "fields": []})
    pulsar.rest(
        "POST",
        f"schemas/{NAMESPACE}/{topic}/schema",
        {"type": "AVRO", "schema": record, "properties": {}},
    )
    pulsar.set_policy(topic, "schemaValidationEnforced", True)
    assert "one of its schemas" in copy("redrive").error["cause"]
    assert (len(pulsar.letters(dlq)), pulsar.backlog("billing", topic)) == (1, 1)


@pytest.mark.parametrize("way", WAYS)
def test_what_fitted_only_compressed_goes_back_compressed(pulsar, dlq, topic, copy, way):
    pulsar.set_policy(topic, "maxMessageSize", 10_000)
    large = [Record(b"word " * 100_000)]
    pulsar.send(dlq, large, compression_type=pulsar.pulsar.CompressionType.ZLib)
    assert copy(way).status == 0
    assert pulsar.stored(topic) == large


def test_the_printed_undo_of_a_deletion_keeps_what_it_restores(pulsar, mqgov, topic, tmp_path):
    pulsar.send(topic, LETTERS)
    note = mqgov.apply(f"topic delete {topic} --backup", tmp_path / "saved")["undo"]["note"]
    for command in note[note.index("mqgov ") :].split(" && "):
        assert mqgov.attempt("", *shlex.split(command)[1:]).status == 0
    pulsar.on_topic("PUT", topic, "unload")
    pulsar.on_topic("GET", topic, "stats")
    pulsar.on_topic("POST", topic, "trim")
    assert pulsar.stored(topic) == LETTERS


def test_a_backup_that_could_not_be_restored_removes_nothing(pulsar, mqgov, topic, tmp_path):
    pulsar.send(topic, [Record(random.Random(1).randbytes(20_000))])
    pulsar.set_policy(topic, "maxMessageSize", 10_000)
    error = mqgov.attempt(f"topic purge {topic} --backup", tmp_path / "saved").error
    assert "maxMessageSize" in error["cause"]
    assert pulsar.backlog("billing", topic) == 1


@pytest.mark.parametrize("scope", ["", "?isGlobal=true"])
def test_a_quota_that_evicts_takes_only_what_fits(pulsar, mqgov, dlq, topic, copy, scope):
    pulsar.send(dlq, LETTERS)
    quota = {"limitSize": 2000, "policy": "consumer_backlog_eviction"}
    pulsar.set_policy(topic, f"backlogQuota{scope}", quota)
    assert "backlog quota" in copy("redrive").error["cause"]
    assert (pulsar.letters(dlq), pulsar.stored(topic)) == (LETTERS, [])
    assert mqgov.apply(f"dlq redrive {dlq} --target {topic} --count 5")["total"] == 5
    assert pulsar.on_topic("GET", topic, "stats")["backlogSize"] < 2000


def test_a_namespaces_quota_counts_beside_a_topics_other_one(pulsar, mqgov, dlq, namespace):
    pulsar.send(dlq, LETTERS)
    quota = {"limitSize": 2000, "policy": "consumer_backlog_eviction"}
    pulsar.rest("POST", f"namespaces/{namespace}/backlogQuota", quota)
    pulsar.create_queue(target := f"{namespace}/target")
    by_age = {"limitTime": 86400, "policy": "producer_exception"}
    pulsar.set_policy(target, "backlogQuota?backlogQuotaType=message_age", by_age)
    assert "backlog quota" in mqgov.attempt(f"dlq redrive {dlq} --target {target}").error["cause"]
    assert pulsar.letters(dlq) == LETTERS


@pytest.mark.parametrize(
    ("seconds", "each", "cause"),
    [(5, None, "no consumer of billing"), (3600, DAY, "before a delayed"), (3600, None, None)],
)
def test_a_time_to_live_must_leave_time_to_read(pulsar, dlq, topic, copy, seconds, each, cause):
    pulsar.send(dlq, LETTERS[:2], each=each)
    pulsar.set_policy(topic, f"messageTTL?messageTTL={seconds}")
    result = copy("redrive")
    assert cause in result.error["cause"] if cause else result.status == 0
    assert len(pulsar.letters(dlq)) == (2 if cause else 0)


def test_deduplication_drops_no_copy(pulsar, dlq, topic, copy):
    pulsar.set_policy(topic, "deduplicationEnabled", True)
    pulsar.send(dlq, LETTERS)
    assert (copy("mirror").status, copy("redrive").status) == (0, 0)
    assert pulsar.stored(topic) == LETTERS * 2


def test_a_full_topic_that_refuses_is_foreseen(pulsar, mqgov, topic):
    pulsar.send(topic, LETTERS)
    pulsar.limit_backlog(topic, 1000, "producer_exception")
    assert "backlog quota" in mqgov.preview(f"message produce {topic} --body x")["blockers"][0]


@pytest.fixture
def few_rights(pulsar, monkeypatch, dlq, topic):
    for name in (dlq, topic):
        pulsar.on_topic("POST", name, "permissions/app", ["produce", "consume"])
    monkeypatch.setenv("PULSAR_TOKEN", pulsar.server.app_token)


def test_a_role_that_sees_no_policy_redrives_within_the_quota(
    pulsar, mqgov, dlq, topic, copy, few_rights
):
    pulsar.send(dlq, LETTERS)
    assert "short time to live" in copy("redrive").error["cause"]
    with pulsar.subscribe("billing", topic):
        done = mqgov.apply(f"dlq redrive {dlq} --target {topic} --count 5")
    assert (done["total"], done["accuracy"]) == (5, "exact")
    pulsar.limit_backlog(topic, 2000)
    assert "backlog quota" in copy("redrive").error["cause"]
    assert pulsar.letters(dlq) == LETTERS[5:]


@pytest.mark.parametrize("fitting", [0, 2])
def test_what_the_broker_refuses_is_never_in_doubt(pulsar, dlq, topic, copy, few_rights, fitting):
    pulsar.send(dlq, [Record(bytes(5000))] * 3 + LETTERS[:fitting])
    pulsar.set_policy(topic, "maxMessageSize", 1000)
    error = copy("mirror").error
    assert error["code"] == ("PARTIAL_FAILURE" if fitting else "BACKEND_ERROR")
    assert pulsar.stored(topic) == LETTERS[:fitting]
    assert "Exceed maximum message size" in error["cause"]
    assert not fitting or "2 of 5" in json.dumps(error)

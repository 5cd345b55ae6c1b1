"""A copy is the whole message, and nothing goes that a backup lacks."""

import time

import pytest
from msgspec.structs import replace

from mqops.brokers.model import Attributes
from mqops.brokers.rocketmq import features
from mqops.operations.shared.archive import ArchiveReader, write_archive
from tests.brokers.approving import bodies
from tests.contract.driver import Record, unique
from tests.contract.test_restoring import run_printed_undo
from tests.servers.processes import wait_until

pytestmark = pytest.mark.broker("rocketmq")
ORDERING_KEY, PRIORITY = "__SHARDINGKEY", "_SYS_MSG_PRIORITY_"
FEW = [Record(b"%d" % number, b"k%d" % number) for number in range(3)]


def topic_of(rocketmq, partitions=1, **attributes):
    named = {key.replace("_", "."): value for key, value in attributes.items()}
    rocketmq.create_topic(name := unique("orders"), partitions, attributes=named)
    return name


def dead_letters_of(rocketmq, topic):
    rocketmq.create_group(group := unique("worker"), topic)
    return rocketmq.reject(group, topic)


def in_queue(records, queue):
    return [record for record in records if record.partition == queue]


def test_letters_of_a_fifo_topic_go_to_their_keys_queue_in_order(rocketmq, mqgov):
    origin, other = (topic_of(rocketmq, count, message_type="FIFO") for count in (4, 7))
    keys = ["alice", "bob", "é😀", "a-long-key-whose-hash-code-overflows", "z", "7"]
    # A producer may have a rule of its own, as this one has.
    sent = [
        Record(b"%d" % n, b"id-%d" % n, ((ORDERING_KEY, keys[n % 6].encode()),), n % 6 % 4)
        for n in range(30)
    ]
    rocketmq.send(origin, sent)
    dlq = dead_letters_of(rocketmq, origin)
    mqgov.apply(f"dlq redrive {dlq} --to-origin --count 11")
    mqgov.apply(f"dlq redrive {dlq} --to-origin")
    for queue in range(4):
        assert in_queue(rocketmq.stored(origin), queue) == in_queue(sent, queue) * 2

    mqgov.apply(f"group reset-offset mqgov-redrive {dlq} --to earliest")
    mqgov.apply(f"dlq redrive {dlq} --target {other}")
    for number, key in enumerate(keys):
        mine = [each for each in rocketmq.stored(other) if each.headers == sent[number].headers]
        assert bodies(mine) == bodies(sent[number::6])
        assert {each.partition for each in mine} == {rocketmq.ask("queueOfKey", key=key, count=7)}


def test_letters_of_an_ordered_topic_need_no_ordering_key(rocketmq, mqgov):
    origin = topic_of(rocketmq, 3, message_type="FIFO")
    sent = [Record(b"%d" % n, b"id-%d" % n, partition=1 + n % 2) for n in range(8)]
    rocketmq.send(origin, sent)
    mqgov.apply(f"dlq redrive {dead_letters_of(rocketmq, origin)} --to-origin")
    for queue in range(3):
        assert in_queue(rocketmq.stored(origin), queue) == in_queue(sent, queue) * 2


def test_letters_of_a_priority_topic_arrive_once_in_their_prioritys_queue(rocketmq, mqgov):
    origin = topic_of(rocketmq, 4, message_type="PRIORITY")
    sent = [
        Record(b"%d" % n, b"id-%d" % n, ((PRIORITY, b"%d" % priority),), min(priority, 3))
        for n, priority in enumerate([0, 1, 2, 2, 2, 9])
    ]
    rocketmq.send(origin, sent)
    dlq = dead_letters_of(rocketmq, origin)
    assert mqgov.apply(f"dlq redrive {dlq} --to-origin")["total"] == 6
    assert mqgov.apply(f"dlq redrive {dlq} --to-origin")["total"] == 0
    for queue in range(4):
        assert in_queue(rocketmq.stored(origin), queue) == in_queue(sent, queue) * 2
    typed = mqgov.attempt(f"message produce {origin} --body x --partition 0 --header {PRIORITY}=2")
    assert "priority" in typed.error["cause"]


def test_a_login_that_may_not_mark_the_letters_copies_none(rocketmq, mqgov, topic, log_in_with):
    dlq, _ = rocketmq.dead_letter(FEW)
    mqgov.apply(f"dlq redrive {dlq} --target {topic} --count 1")
    log_in_with("topic * describe", "group * describe", f"topic {topic} all")
    assert mqgov.attempt(f"dlq redrive {dlq} --target {topic}").error["code"] == "AUTH_FAILED"
    assert rocketmq.stored(topic) == FEW[:1]


def test_a_refused_send_is_a_plain_failure(rocketmq, mqgov, topic, log_in_with):
    rocketmq.send(topic, FEW)
    copy = topic_of(rocketmq)
    log_in_with("topic * describe")
    mirror = mqgov.attempt(f"message mirror {topic} --to-context dev --to-topic {copy}")
    assert mirror.error["code"] == "AUTH_FAILED"


def whole(rocketmq, topic):
    kept = ("UNIQ_KEY", "KEYS", "TAGS", ORDERING_KEY, "TIMER_DELIVER_MS", "RETRY_TOPIC")
    return [
        shown | {"properties": [shown["properties"].get(name) for name in kept]}
        for shown in rocketmq.ask("read", topic=topic)
    ]


def test_mirror_and_backup_keep_the_whole_message(rocketmq, mqgov, topic, tmp_path):
    rocketmq.send(topic, FEW, "batch", flag=-7)
    rocketmq.send(topic, [Record(b"fifo", b"k", (("TAGS", b"t"), (ORDERING_KEY, b"alice")))])
    soon = b"%d" % (time.time() * 1000 + 500)
    rocketmq.send(topic, [Record(b"timed", headers=(("TIMER_DELIVER_MS", soon),))])
    before, copy = whole(rocketmq, topic), topic_of(rocketmq)
    done = mqgov.apply(f"message mirror {topic} --to-context dev --to-topic {copy}")
    assert not any("lost" in line for line in done["warnings"])
    wait_until(lambda: whole(rocketmq, copy) == before, "the same messages")

    delete = f"topic delete {copy} --backup {tmp_path / 'backup'}"
    wait_until(lambda: not mqgov.preview(delete)["blockers"], "the timer's count")
    mqgov.apply(delete)
    mqgov.apply(f"message import {(restored := topic_of(rocketmq))} --file {tmp_path / 'backup'}")
    assert whole(rocketmq, restored) == before


def test_a_restored_dead_letter_still_names_its_origin(rocketmq, mqgov, tmp_path):
    dlq, _ = rocketmq.dead_letter(FEW)
    before = whole(rocketmq, dlq)
    mqgov.apply(f"topic delete {dlq} --backup {tmp_path / 'backup'}")
    mqgov.apply(f"topic create {dlq} --partitions 1")
    mqgov.apply(f"message import {dlq} --file {tmp_path / 'backup'}")
    assert whole(rocketmq, dlq) == before


def test_an_imported_message_waits_for_its_delivery_time(rocketmq, mqgov, topic, tmp_path):
    rocketmq.send(topic, [Record(b"x", headers=(("TIMER_DELIVER_MS", b"1234567"),))])
    file, copy = tmp_path / "export", topic_of(rocketmq)
    mqgov.apply(f"message export {topic} --file {file}")
    header, *messages = ArchiveReader(file).header, *ArchiveReader(file)
    later = Attributes(delivery_time=int(time.time() * 1000) + 3_600_000)
    write_archive(tmp_path / "later", header, [replace(messages[0], attributes=later), *messages])
    mqgov.apply(f"message import {copy} --file {tmp_path / 'later'}")
    assert rocketmq.end(copy) == 1
    assert "1 message waiting" in mqgov.preview(f"topic delete {copy}")["summary"]


@pytest.mark.parametrize("by_level", [False, True])
def test_delayed_messages_are_counted_and_block_a_backup(
    rocketmq, mqgov, topic, tmp_path, by_level
):
    rocketmq.send(topic, FEW[:1])
    rocketmq.send_later(topic, FEW[1:], by_level)
    summary = mqgov.preview(f"topic delete {topic}")["summary"]
    assert "with 1 message, and 2 messages waiting for a delivery time" in summary
    error = mqgov.attempt(f"topic delete {topic} --backup {tmp_path / 'backup'}").error
    assert "2 are waiting" in error["cause"]
    assert topic in rocketmq.topic_names()
    exported = mqgov.apply(f"message export {topic} --file {tmp_path / 'export'}")
    mirror = mqgov.preview(
        f"message mirror {topic} --to-context dev --to-topic {topic_of(rocketmq)}"
    )
    for result in (exported, mirror, mqgov.read(f"topic describe {topic}")):
        assert any("2 messages waiting" in line for line in result["warnings"])


def test_an_open_transaction_is_counted_and_blocks_a_backup(rocketmq, mqgov, topic, tmp_path):
    def summary():
        return mqgov.preview(f"topic delete {topic}")["summary"]

    for outcome in ("COMMIT_MESSAGE", "ROLLBACK_MESSAGE", "UNKNOW"):
        rocketmq.ask("transact", topic=topic, outcome=outcome)
    wait_until(lambda: "with 1 message, and up to 1 message in open" in summary(), "the endings")
    error = mqgov.attempt(f"topic delete {topic} --backup {tmp_path / 'backup'}").error
    assert "open transactions" in error["cause"]


def test_a_login_that_cannot_see_what_waits_deletes_only_without_a_backup(
    rocketmq, mqgov, topic, tmp_path, log_in_with
):
    rocketmq.send_later(topic, FEW, by_level=True)
    log_in_with(f"topic {topic} all")
    refused = mqgov.attempt(f"topic delete {topic} --backup {tmp_path / 'backup'}")
    assert "cannot see what is waiting" in refused.error["cause"]
    assert "unknown number of messages waiting" in mqgov.preview(f"topic delete {topic}")["summary"]
    mqgov.apply(f"topic delete {topic}")
    assert topic not in rocketmq.topic_names()


def test_the_printed_undo_works_for_a_topic_that_was_closed(rocketmq, mqgov, tmp_path):
    topic = topic_of(rocketmq, 2, message_type="FIFO")
    rocketmq.send(topic, sent := [*FEW, Record(b"other", partition=1)])
    mqgov.apply(f"topic config set {topic} perm=4")
    run_printed_undo(mqgov.apply(f"topic delete {topic} --backup {tmp_path / 'backup'}"))
    assert rocketmq.stored(topic) == sent
    assert rocketmq.ask("topics")[topic]["attributes"] == {"message.type": "FIFO"}


def test_messages_in_hidden_queues_are_counted_and_block_a_backup(rocketmq, mqgov, tmp_path):
    topic = topic_of(rocketmq, 8)
    rocketmq.send(topic, [Record(b"hidden", partition=7)])
    rocketmq.create_topic(topic, 1)
    assert "and 1 message in queues above" in mqgov.preview(f"topic delete {topic}")["summary"]
    assert mqgov.attempt(f"topic delete {topic} --backup {tmp_path / 'backup'}").status
    assert topic in rocketmq.topic_names()


@pytest.mark.parametrize(
    "attribute",
    [("cleanup.policy", "COMPACTION"), ("queue.type", "BatchCQ"), ("reserve.time", "9")],
)
def test_what_is_unknown_or_out_of_reach_fails_closed(
    rocketmq, mqgov, tmp_path, monkeypatch, attribute
):
    monkeypatch.delitem(features.TABLE.topics, "reserve.time")
    topic = topic_of(rocketmq, **dict([attribute]))
    described = mqgov.read(f"topic describe {topic}")
    assert described["accuracy"] == "unknown"
    assert any(attribute[0] in line for line in described["warnings"])
    dlq, _ = rocketmq.dead_letter(FEW)
    for line in (
        f"topic delete {topic} --backup {tmp_path / 'backup'}",
        f"dlq redrive {dlq} --target {topic}",
    ):
        assert attribute[0] in mqgov.attempt(line).error["cause"]
    assert (rocketmq.end(topic), rocketmq.letters(dlq)) == (0, rocketmq.stored(dlq))

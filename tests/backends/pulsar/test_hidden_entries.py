"""Logs that hold more, or less, than a reader gets: transactions and compaction."""

import itertools
from pathlib import Path

import pytest

from tests.brokers import pulsar as servers
from tests.brokers import toolchains
from tests.brokers.processes import wait_until
from tests.contract.driver import Record, unique

pytestmark = pytest.mark.broker("pulsar")


@pytest.fixture(scope="module")
def transactional(pulsar):
    topics = {unique("ended"): "commit,abort,commit,abort", unique("open"): "commit,open,commit"}
    for name in topics:
        pulsar.create_topic(name)
        pulsar.create_group("billing", name)
    java = [toolchains.program("java"), *toolchains.JAVA_FLAGS, "-cp", servers.jars() / "*"]
    program = [Path(__file__).with_name("Transactions.java"), pulsar.server.service_url]
    toolchains.run([*java, *program, pulsar.server.token, *itertools.chain(*topics.items())])
    return list(topics)


def revealed(mqgov, topic):
    found = mqgov.read(f"message peek {topic} --count 99 --reveal --yes")
    return [message["body"]["text"] for message in found["messages"]], found["warnings"]


def test_markers_and_aborted_messages_are_neither_read_nor_counted(pulsar, mqgov, transactional):
    topic = transactional[0]
    assert revealed(mqgov, topic)[0] == ["commit"] * 4
    lag = mqgov.read(f"group lag billing {topic}")
    assert (lag["total"], lag["accuracy"]) == (4, "exact")
    assert mqgov.apply(f"topic purge {topic}")["total"] == 4
    assert pulsar.backlog("billing", topic) == 0


def test_an_open_transaction_ends_a_read_and_puts_a_count_in_doubt(mqgov, transactional):
    topic = transactional[1]
    texts, warnings = revealed(mqgov, topic)
    assert texts == ["commit"] * 2
    assert any("open transaction" in warning for warning in warnings)
    skip = mqgov.preview(f"group reset-offset billing {topic} --to latest")
    assert (skip["skipped"], skip["accuracy"]) == (2, "lower-bound")
    diagnosis = mqgov.read(f"group describe billing --topic {topic}")["diagnosis"]
    assert "open-transaction" in [finding["code"] for finding in diagnosis]


def test_compaction_is_no_group_and_its_ledger_is_named(pulsar, mqgov, topic):
    pulsar.send(topic, [Record(b"%d" % number, b"k%d" % (number % 2)) for number in range(6)])
    pulsar.on_topic("PUT", topic, "compaction")
    wait_until(lambda: pulsar.on_topic("GET", topic, "compaction")["status"] == "SUCCESS", "it")
    assert mqgov.read(f"topic describe {topic}")["groups"] == ["billing"]
    for verb in ("delete", "purge"):
        warnings = mqgov.preview(f"topic {verb} {topic}")["warnings"]
        assert any("2 compacted entries" in warning for warning in warnings)

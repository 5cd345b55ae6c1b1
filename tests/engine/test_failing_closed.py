"""The rules that stand above the backends: unknown features, conservation and whole copies."""

import pytest
from msgspec import structs

from mqops.brokers.features import Affects, Feature, FeaturesInUse, FeatureTable
from mqops.brokers.model import Attributes, Count, Message, StoredTotal, TargetCapacity
from mqops.brokers.nats.backend import NatsBackend
from mqops.brokers.nats.capacity import NatsCapacity
from mqops.operations.shared import backup, safe_copy
from mqops.operations.shared.archive import ArchiveHeader, write_archive
from mqops.support import times
from tests.contract.harness import APPROVED, bodies

TABLE = FeatureTable(
    "Broker",
    ("3.9", "4.10"),
    {
        "plain": Feature(),
        "limit": Feature(Affects.COPYING),
        "odd": Feature(Affects.READING, "hides", False),
    },
    {},
)


@pytest.mark.parametrize(
    ("in_use", "affects"),
    [
        (FeaturesInUse(("plain", "limit")), []),
        (FeaturesInUse(("new",)), [Affects.EVERYTHING]),
        (FeaturesInUse(("odd",)), [Affects.READING]),
        (FeaturesInUse(hidden=("plain", "limit")), [Affects.COPYING]),
    ],
)
def test_what_is_unknown_and_what_it_affects(in_use, affects):
    assert [each.affects for each in TABLE.unknowns(in_use, of_group=False)] == affects


def test_versions_compare_by_release_line():
    versions = ("3.8.9", "3.9.0", "4.2", "4.10.7-rc1", "4.11.0", "nightly")
    assert [each for each in versions if TABLE.is_tested(each)] == ["3.9.0", "4.2", "4.10.7-rc1"]


def test_a_sum_of_estimates_is_no_lower_bound():
    assert Count.total([Count(5, "unknown"), Count(2)]) == Count(7, "unknown")
    assert Count.total([Count.unknown(), Count(2)]) == Count(2, "lower-bound")


def test_an_untested_version_is_named_and_takes_nothing_away(broker, monkeypatch):
    identify = NatsBackend.identify
    monkeypatch.setattr(
        NatsBackend, "identify", lambda self: structs.replace(identify(self), version="9.0.1")
    )
    preview = broker.preview("topic", "purge", broker.topic(2)[0])
    assert (preview["total"], preview["accuracy"], preview["blockers"]) == (2, "exact", [])
    assert "9.0.1, and mqgov has been tested on" in " ".join(preview["warnings"])


def test_letters_stay_when_their_copies_vanish_for_a_reason_nobody_foresaw(broker, monkeypatch):
    dlq, _ = broker.driver.dead_letter(letters := broker.records(8))
    broker.driver.create_topic(target := f"{dlq}-target", max_msgs=3)
    monkeypatch.setattr(safe_copy, "capacity_for", lambda *_: TargetCapacity())
    result = broker.run("dlq", "redrive", dlq, "--target", target, *APPROVED)
    assert result.error["code"] == "PARTIAL_FAILURE"
    assert "does not show them all" in result.err
    assert bodies(broker.driver.letters(dlq)) == bodies(letters)


def test_room_is_checked_again_before_each_batch(broker, monkeypatch):
    dlq, _ = broker.driver.dead_letter(letters := broker.records(6))
    broker.driver.create_topic(target := f"{dlq}-target", max_msgs=6)
    monkeypatch.setattr("mqops.operations.dlq.redrive._BATCH", 3)
    copy_safely, others = safe_copy.copy_safely, []

    def beside_a_producer(*arguments):
        copy_safely(*arguments)
        others.extend(broker.send(target, 1))

    monkeypatch.setattr("mqops.operations.dlq.redrive.copy_safely", beside_a_producer)
    error = broker.run("dlq", "redrive", dlq, "--target", target, *APPROVED).error
    assert (error["succeeded"], error["failed"]) == (["3 letters moved"], ["3 letters not moved"])
    assert bodies(broker.driver.letters(dlq) + broker.driver.stored(target)) == bodies(
        letters + others
    )


def test_a_copy_is_refused_unless_the_target_can_keep_all_of_it(broker):
    source, _ = broker.topic(5)
    broker.driver.create_topic(target := f"{source}-target", max_msgs=4)
    mirror = ["message", "mirror", source, "--to-context", "test", "--to-topic", target]
    assert "max_msgs" in broker.run(*mirror, *APPROVED).error["cause"]
    assert broker.driver.stored(target) == []
    broker.write(*mirror, "--limit", 3)
    assert "dropping its oldest" in " ".join(broker.preview(*mirror, "--limit", 3)["warnings"])


@pytest.mark.parametrize("verb", ["purge", "delete"])
@pytest.mark.parametrize("figure", [StoredTotal("the total", body_bytes=10**6), None])
def test_a_backup_that_a_second_source_contradicts_removes_nothing(
    broker, monkeypatch, tmp_path, verb, figure
):
    topic, sent = broker.topic(4)
    read, file = backup.read, tmp_path / "backup"

    def differing(*arguments):
        for message in read(*arguments):
            yield structs.replace(message, body=b"other") if file.exists() else message

    monkeypatch.setattr(NatsCapacity, "stored_total", lambda *_: figure)
    monkeypatch.setattr(backup, "read", differing)
    error = broker.run("topic", verb, topic, "--backup", file, *APPROVED).error
    assert (error["code"], "nothing was removed" in error["message"]) == ("CONFLICT", True)
    assert bodies(broker.driver.stored(topic)) == bodies(sent)


def test_the_preview_names_each_attribute_that_the_target_cannot_hold(broker, tmp_path):
    attributes = Attributes(delivery_time=1, ordering_key=b"k", native={"its own": b""})
    header = ArchiveHeader("source", "pulsar", 1, times.now())
    write_archive(tmp_path / "file", header, [Message(body=b"x", attributes=attributes)])
    preview = broker.preview("message", "import", broker.topic()[0], "--file", tmp_path / "file")
    lost = [line.rpartition(": ")[2] for line in preview["warnings"] if "is lost" in line]
    assert lost == ["delivery time", "ordering key", "its own"]

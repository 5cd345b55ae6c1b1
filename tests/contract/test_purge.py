import random

import pytest

from tests.contract.harness import APPROVED, bodies

needs = pytest.mark.needs
pytestmark = needs("topic purge")
on_logs = needs("group lag", where=lambda driver: driver.purges_topics)


class Backlog:
    """A purgeable topic, and what a consumer would still get from it."""

    def __init__(self, broker, count):
        self._broker = broker
        self.name, self.sent = broker.queue(count)
        self.group = broker.group(self.name) if "group lag" in broker.commands else None

    def remaining(self):
        driver = self._broker.driver
        return driver.consume(self.group, self.name) if self.group else driver.stored(self.name)


def test_a_purge_removes_what_its_preview_counted(broker):
    backlog = Backlog(broker, 7)
    preview = broker.preview("topic", "purge", backlog.name)
    assert (preview["total"], preview["accuracy"]) == (7, "exact")
    assert preview["required"] == ["--yes", "--ticket", "--allow-topic-purge"]
    assert broker.write("topic", "purge", backlog.name)["total"] == 7
    assert backlog.remaining() == []


@on_logs
def test_the_preview_names_each_group_that_loses_unread_messages(broker):
    topic, _ = broker.topic(8, broker.partitions)
    behind, _caught_up = broker.group(topic, consumed=3), broker.group(topic, consumed=8)
    preview = broker.preview("topic", "purge", topic)
    assert preview["losses"] == [{"group": behind, "unread": 5, "accuracy": "exact"}]
    assert f"{behind} has not read 5" in preview["summary"]


def test_a_saved_purge_never_takes_what_arrived_since(broker, tmp_path):
    backlog = Backlog(broker, 4)
    plan = tmp_path / "purge.plan"
    broker.read("topic", "purge", backlog.name, "--plan-out", plan)
    later = broker.send(backlog.name, 2)
    result = broker.run("plan", "apply", plan, *APPROVED)
    if broker.driver.purges_topics:
        assert result.data["total"] == 4
        assert bodies(backlog.remaining()) == bodies(later)
    else:
        assert result.error["code"] == "CONFLICT"
        assert bodies(backlog.remaining()) == bodies(backlog.sent + later)


@on_logs
def test_a_purge_stops_before_a_position(broker):
    backlog = Backlog(broker, 6)
    fifth = broker.read("message", "peek", backlog.name, "--count", 5)["messages"][-1]
    before = f"offset:{fifth.get('position', fifth['offset'])}"
    assert broker.write("topic", "purge", backlog.name, "--before", before)["total"] == 4
    assert bodies(backlog.remaining()) == bodies(backlog.sent[4:])


@on_logs
@needs(where=lambda driver: driver.max_partitions > 1)
def test_a_purge_of_one_partition_leaves_the_others(broker):
    topic, sent = broker.topic(6, partitions=2)
    group = broker.group(topic)
    broker.write("topic", "purge", topic, "--partition", broker.driver.partition_id(1))
    assert bodies(broker.driver.consume(group, topic)) == bodies(
        r for r in sent if r.partition == 0
    )


@pytest.mark.parametrize("seed", range(2))
def test_backup_purge_and_import_restore_the_same_messages(broker, tmp_path, seed):
    rng = random.Random(seed)
    backlog = Backlog(broker, 1)
    records = broker.records(rng.randint(3, 20))
    broker.driver.send_awkwardly(backlog.name, records, rng)
    expected = [(record.key, record.body) for record in backlog.sent + records]
    file = tmp_path / "backup.jsonl"

    assert broker.preview("topic", "purge", backlog.name)["total"] == len(expected)
    broker.write("topic", "purge", backlog.name, "--backup", file)
    assert backlog.remaining() == []
    broker.write("message", "import", backlog.name, "--file", file)

    assert [(record.key, record.body) for record in backlog.remaining()] == expected

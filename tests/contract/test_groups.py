import random
from collections import Counter

import pytest

from mqops.support import times
from tests.contract.driver import unique
from tests.contract.harness import APPROVED, bodies
from tests.servers.processes import wait_until

needs = pytest.mark.needs
pytestmark = needs("group reset-offset")


def moment_between_messages():
    """An instant after all that was sent, and before all that will be."""
    moment = times.from_millis(times.to_millis(times.now()) + 5)
    wait_until(lambda: times.to_millis(times.now()) > times.to_millis(moment) + 5, "the clock")
    return f"datetime:{times.format_instant(moment)}"


def test_lag_counts_the_unread_with_or_without_a_topic(broker):
    topic, _ = broker.topic(9, broker.partitions)
    group = broker.group(topic, consumed=4)
    for lag in (broker.read("group", "lag", group, topic), broker.read("group", "lag", group)):
        assert (lag["total"], lag["partial"]) == (5, False)
        assert lag["accuracy"] == broker.driver.idle_accuracy
        assert sum(row["count"] for row in lag["impact"]) == 5
    assert broker.run("group", "lag", group, "--max-lag", 5).status == 0
    assert broker.run("group", "lag", group, "--max-lag", 4).status == 9
    listed = broker.read("group", "list", "--pattern", group)["items"]
    assert [item["coordinate"]["group"] for item in listed] == [group]


def test_the_list_puts_the_group_that_is_furthest_behind_first(broker):
    topic, _ = broker.topic(6)
    stem = unique("group")
    for letter, consumed in {"a": 5, "b": 1, "c": 3}.items():
        broker.driver.create_group(stem + letter, topic)
        broker.driver.consume(stem + letter, topic, consumed)
    words = ["group", "list", "--pattern", f"{stem}*"]
    assert [item["topics"] for item in broker.read(*words)["items"]] == [[topic]] * 3
    items = broker.read(*words, "--lag")["items"]
    lags = [(item["coordinate"]["group"], item["lag"]) for item in items]
    assert lags == [(stem + "b", 5), (stem + "c", 3), (stem + "a", 1)]
    assert {item["accuracy"] for item in items} == {broker.driver.idle_accuracy}


def test_describe_diagnoses_a_group_that_nobody_runs(broker):
    topic, _ = broker.topic(3)
    described = broker.read("group", "describe", broker.group(topic, consumed=1), "--observe", "1s")
    assert described["total"] == 2
    assert described["lagSeconds"] >= 0
    # A broker that does not know a group's members can only see that it does not move.
    expected = "no-members" if described["members"] == 0 else "no-commit-seen"
    assert expected in [finding["code"] for finding in described["diagnosis"]]


def test_a_reset_needs_all_three_approvals(broker):
    topic, _ = broker.topic(5)
    group = broker.group(topic, consumed=1)
    refused = broker.run("group", "reset-offset", group, topic, "--to", "latest")
    assert refused.status == 8
    assert refused.error["required"] == ["--yes", "--ticket", "--allow-offset-reset"]
    assert len(broker.driver.consume(group, topic)) == 4


@pytest.mark.parametrize("seed", range(4))
def test_a_reset_does_what_its_preview_said(broker, seed):
    rng = random.Random(seed)
    partitions = rng.randint(1, broker.partitions)
    topic, sent = broker.topic(partitions, partitions)
    group = broker.group(topic)
    cuts = {"earliest": 0}
    for _ in range(2):
        cuts[moment_between_messages()] = len(sent)
        records = broker.records(rng.randint(4, 12), partitions)
        broker.driver.send_awkwardly(topic, records, rng)
        sent += records
    cuts["latest"] = len(sent)
    seen = Counter(bodies(broker.driver.consume(group, topic, rng.randint(1, len(sent) - 1))))
    target = list(cuts)[seed]

    preview = broker.preview("group", "reset-offset", group, topic, "--to", target)
    broker.write("group", "reset-offset", group, topic, "--to", target)
    after = broker.driver.consume(group, topic)

    assert bodies(after) == bodies(sent[cuts[target] :])
    unread = Counter(bodies(sent)) - seen
    # A bound is allowed only where a broker hides acknowledgements, and the preview says so.
    hidden = any("unfinished batch" in warning for warning in preview.get("warnings", ()))
    moved = preview["skipped"] or preview["replayed"]
    bounded = hidden or bool(moved and broker.driver.idle_accuracy != "exact")
    assert (preview["accuracy"] == "exact") != bounded
    assert preview["skipped"] == (unread - Counter(bodies(after))).total()
    assert preview["replayed"] == (seen & Counter(bodies(after))).total()


@pytest.mark.parametrize("seed", range(2))
def test_undo_restores_what_a_consumer_reads(broker, seed):
    rng = random.Random(100 + seed)
    topic, sent = broker.topic(broker.partitions, broker.partitions)
    group = broker.group(topic)
    records = broker.records(rng.randint(6, 14), broker.partitions)
    broker.driver.send_awkwardly(topic, records, rng)
    seen = broker.driver.consume(group, topic, rng.randint(1, 5))
    unread = sorted(set(bodies(sent + records)) - set(bodies(seen)))

    done = broker.write("group", "reset-offset", group, topic, "--to", ["latest", "earliest"][seed])
    assert done["undo"]["command"] == f"mqgov undo {done['auditId']}"
    broker.write("undo", done["auditId"])

    assert bodies(broker.driver.consume(group, topic)) == unread
    assert broker.run("undo", done["auditId"], *APPROVED).error["code"] == "CONFLICT"


def test_times_outside_the_log_resolve_to_its_ends_with_a_warning(broker):
    topic, _ = broker.topic(6)
    group = broker.group(topic, consumed=2)
    reset = ["group", "reset-offset", group, topic, "--to"]
    early = broker.preview(*reset, "datetime:2001-01-01T00:00:00Z")
    now = moment_between_messages()
    late = broker.preview(*reset, now)
    assert (early["skipped"], early["replayed"]) == (0, 2)
    assert (late["skipped"], late["replayed"]) == (4, 0)
    assert late["to"] == now
    future = broker.run(*reset, "datetime:2099-01-01T01:00:00+01:00", "--dry-run").error
    assert "2099-01-01T00:00:00Z is in the future" in future["message"]
    assert any("the start is used" in warning for warning in early["warnings"])
    assert any("the end is used" in warning for warning in late["warnings"])
    assert broker.run(*reset, "offset:999999999", "--dry-run").status == 1


@needs(where=lambda driver: driver.max_partitions > 1)
def test_a_reset_of_one_partition_leaves_the_others(broker):
    topic, sent = broker.topic(6, partitions=2)
    group = broker.group(topic)
    first = broker.driver.partition_id(0)
    done = broker.write(
        "group", "reset-offset", group, topic, "--to", "latest", "--partition", first
    )
    assert [(row["partition"], row["count"]) for row in done["impact"]] == [(first, 3)]
    assert bodies(broker.driver.consume(group, topic)) == bodies(
        r for r in sent if r.partition == 1
    )


def test_a_saved_reset_leaves_later_messages_alone(broker, tmp_path):
    topic, _ = broker.topic(5)
    group = broker.group(topic, consumed=1)
    plan = tmp_path / "reset.plan"
    broker.read("group", "reset-offset", group, topic, "--to", "latest", "--plan-out", plan)
    later = broker.send(topic, 2)
    assert broker.write("plan", "apply", plan)["skipped"] == 4
    assert bodies(broker.driver.consume(group, topic)) == bodies(later)


def test_a_saved_reset_conflicts_once_the_group_has_moved(broker, tmp_path):
    topic, _ = broker.topic(5)
    group = broker.group(topic, consumed=1)
    plan = tmp_path / "reset.plan"
    broker.read("group", "reset-offset", group, topic, "--to", "latest", "--plan-out", plan)
    broker.driver.consume(group, topic, 1)
    conflict = broker.run("plan", "apply", plan, *APPROVED).error
    assert conflict["code"] == "CONFLICT"
    hedge = "" if broker.driver.idle_accuracy == "exact" else "up to "
    assert f"skip {hedge}4 unread" in conflict["planned"][0]
    assert f"skip {hedge}3 unread" in conflict["now"][0]
    assert len(broker.driver.consume(group, topic)) == 3


@needs("group create")
def test_a_created_group_starts_where_it_was_told(broker):
    topic, _ = broker.topic(4)
    group = unique("group")
    broker.write("group", "create", group, "--topic", topic, "--from", "latest")
    assert broker.run("group", "create", group, "--topic", topic, *APPROVED).status == 5
    later = broker.send(topic, 2)
    assert bodies(broker.driver.consume(group, topic)) == bodies(later)


@needs("group delete")
def test_a_deleted_group_is_gone_until_undone(broker):
    topic, sent = broker.topic(6)
    bystander, group = broker.group(topic), broker.group(topic, consumed=2)
    broker.write("group", "delete", group)
    assert broker.run("group", "lag", group, topic).status == 4
    assert broker.read("topic", "describe", topic)["groups"] == [bystander]
    broker.write("undo", "--last")
    assert bodies(broker.driver.consume(group, topic)) == bodies(sent[2:])

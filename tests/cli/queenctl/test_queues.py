import json
import re

import pytest

from mqops.engine import approval
from tests.cli.queenctl.running import data, fails, ok, queenctl, table
from tests.contract.driver import unique

pytestmark = pytest.mark.broker("queen")


def test_list_applies_the_filters_that_the_broker_ignores(queen):
    namespace = unique("ns")
    names = {queen.create(namespace=namespace, task=task, leaseTime=90) for task in "xxy"}
    queen.create()

    def listed(*flags):
        return [row["name"] for row in data("queue", "list", "--namespace", namespace, *flags)]

    assert set(listed()) == names
    assert len(listed("--task", "x")) == 2
    assert listed("--limit", 1, "--offset", 1) == listed()[1:2]
    (row,) = table("q", "ls", "--namespace", namespace, "--task", "y")
    assert (row["LEASE"], row["RETRY"], row["ENCRYPTED"]) == ("1m30s", "3", "-")
    first = ok("queues", "ls", "--namespace", namespace, "-o", "jsonpath=.queues[0].name")
    assert first == listed()[0] + "\n"


def test_describe_depth_stats_and_partitions(queen):
    queue = queen.filled(4, "eu")
    queen.push(queue, [1], "us")
    queen.consume(queue, "g", 3)
    assert data("queue", "describe", queue)["totals"]["total"] == 5
    assert data("queue", "depth", queue, "--group", "g")["pending"] == 2
    summary = ok("queue", "depth", queue, "-o", "table")
    assert "partitions: 2\npartitionsPending: 2" in summary
    assert "effective" not in summary
    assert queue in [row["name"] for row in data("queue", "stats")["queues"]]
    rows = table("partition", "list", queue)
    assert [(r["PARTITION"], r["PENDING"], r["TOTAL"]) for r in rows] == [
        ("eu", "1", "4"),
        ("us", "1", "1"),
    ]
    assert len(data("p", "describe", queue, "eu")["messages"]) == 4
    assert "no partition" in fails(2, "p", "show", queue, "mars")
    assert "does not exist" in fails(2, "queue", "get", unique("q"))


def test_namespaces_tasks_and_status_are_live(queen):
    namespace, task = unique("ns"), unique("task")
    queue = queen.create(namespace=namespace, task=task)
    queen.push(queue, range(3))
    queen.kill(queue, "g")
    queen.age(queue, 2)
    assert {"NAMESPACE": namespace, "QUEUES": "1", "TASKS": task} in table("ns", "ls")
    assert {"TASK": task, "QUEUES": "1", "NAMESPACES": namespace} in table("task", "list")
    (row,) = table("status", "--namespace", namespace)
    assert (row["QUEUE"], row["PENDING"], row["DLQ"], row["LAG"][:2]) == (queue, "2", "1", "2h")
    assert [row["PARTITION"] for row in table("status", queue, "--partitions")] == ["-", "Default"]
    assert data("status", queue)[0]["pending"] == 2


def test_a_new_queue_takes_every_flag(queen):
    numbers = "--lease-time 1 --retry-limit 2 --delayed-processing 3 --window-buffer 4 "
    numbers += "--retention 5 --completed-retention 6 --priority 7 --max-size 8"
    flags = [*numbers.split(), "--dlq=false", "--encrypt", "--namespace", "n", "--task", "t"]
    answer = data("queue", "configure", unique("q"), *flags)
    assert (answer["namespace"], answer["task"]) == ("n", "t")
    assert (
        answer["options"].items()
        >= {
            "leaseTime": 1,
            "retryLimit": 2,
            "delayedProcessing": 3,
            "windowBuffer": 4,
            "retentionSeconds": 5,
            "completedRetentionSeconds": 6,
            "priority": 7,
            "maxSize": 8,
            "retentionEnabled": True,
            "encryptionEnabled": True,
            "deadLetterQueue": False,
            "dlqAfterMaxRetries": False,
        }.items()
    )


def test_changing_a_queue_names_what_would_be_reset_and_keeps_the_rest(queen):
    queue = queen.create(namespace="billing", retryLimit=9, maxSize=7, dedupWindowSeconds=5)
    columns = "lease_time, retry_limit, max_queue_size, namespace, dedup_window_seconds"
    change = ["queue", "configure", queue, "--lease-time", 60]
    assert "dedupWindowSeconds=3600" in fails(1, *change)
    assert "leaseTime: 300 -> 60" in ok(*change, "--dry-run")
    assert "dedupWindowSeconds" in fails(1, *change, stdin="n\n", terminal=True)
    assert queen.option(queue, columns) == "300|9|7|billing|5"
    assert ok(*change, stdin="y\n", terminal=True) == f'configured "{queue}"\n'
    assert queen.option(queue, columns) == "60|9|7|billing|3600"


def test_repeating_a_configure_resets_nothing(queen):
    queue = queen.create(leaseTime=60, dedupWindowSeconds=5)
    assert data("queue", "configure", queue, "--lease-time", 60)["options"]["leaseTime"] == 60
    assert queen.option(queue, "dedup_window_seconds") == "5"


@pytest.mark.parametrize("suffix", ["?x", "/depth", "#y", "%41", " größe"])
def test_delete_takes_a_name_literally(queen, suffix):
    plain = queen.create()
    odd = queen.create(plain + suffix)
    assert "--yes" in fails(1, "queue", "delete", odd)
    assert ok("queue", "rm", odd, "--yes") == f'deleted "{odd}"\n'
    assert {plain, odd} & set(queen.names()) == {plain}
    assert "does not exist" in fails(2, "queue", "delete", odd, "--yes")


def test_apply_converges_on_the_manifest(queen):
    queue = queen.create(namespace="old", retryLimit=9, dedupWindowSeconds=50)
    queen.push(queue, range(4))
    queen.consume(queue, "g")
    manifest = f"name: {queue}\nconfig: {{leaseTime: 60, retryLimit: 0}}\n---\n"
    manifest += f"kind: cg\nname: g\nqueue: {queue}\nseek-to: beginning\n"
    preview = ok("apply", "-f", "-", "--dry-run", stdin=manifest)
    for fact in ("retryLimit: 9 -> 0", "dedupWindowSeconds: unknown -> 3600", "replay 4, skip 0"):
        assert fact in preview
    assert (queen.option(queue, "retry_limit"), queen.pending(queue, "g")) == ("9", 0)
    for _ in range(2):
        out = ok("apply", "-f", "-", stdin=manifest)
        assert out == f'applied Queue "{queue}"\napplied ConsumerGroup "g"\n'
    assert queen.option(queue, "lease_time, retry_limit, dedup_window_seconds") == "60|0|3600"
    assert queen.pending(queue, "g") == 4


def test_a_group_starts_where_told_on_a_queue_that_was_deleted_and_applied_again(queen):
    queue = unique("q")
    manifest = f"name: {queue}\n---\nkind: cg\nname: g\nqueue: {queue}\nseek-to: beginning\n"
    for _ in range(2):
        ok("apply", "-f", "-", stdin=manifest)
        queen.push(queue, ["first"])
        assert '"first"' in ok("pop", queue, "--cg", "g", "--auto-ack")
        queen.delete(queue)


@pytest.mark.parametrize(
    ("second", "status"),
    [
        ("kind: Topic\nname: x", 1),
        ("name: x\nconfig: {leaseTme: 5}", 1),
        ("kind: cg\nname: g\nqueue: absent-queue\nseek-to: end", 2),
    ],
)
def test_a_fault_in_a_later_document_applies_nothing(open_queen, second, status):
    queue = unique("q")
    fails(status, "apply", "-f", "-", stdin=f"name: {queue}\n---\n{second}\n")
    assert queue not in open_queen.names()


def test_nothing_to_apply_exits_4(queen):
    result = queenctl(
        "apply", "-f", "-", stdin=json.dumps({"kind": "cg", "name": "g", "queue": "q"})
    )
    assert (result.status, result.err) == (4, "")
    assert "skipped" in result.out


def test_configure_says_that_a_zero_changes_nothing(open_queen):
    queue = open_queen.create(retentionEnabled=True, retentionSeconds=3600)
    assert (
        "0 leaves --retention unchanged" in queenctl("q", "configure", queue, "--retention", 0).err
    )
    assert open_queen.option(queue, "retention_seconds") == "3600"
    said = queenctl("q", "configure", queue, "--dlq=false", "--yes").err
    assert re.fullmatch("queenctl: to undo it: queenctl undo [0-9a-f]{16}\n", said)


def test_depth_warns_of_a_group_that_never_read_the_queue(open_queen):
    queue = open_queen.filled(2)
    open_queen.consume(queue, "billing", 1)
    assert queenctl("queue", "depth", queue, "--group", "billing").err == ""
    assert "'biling' has no cursor" in queenctl("queue", "depth", queue, "--group", "biling").err


def test_a_queue_that_appears_during_the_approval_is_not_reset(open_queen, monkeypatch):
    queue = unique("q")
    authorize = approval.authorize

    def slowly(*args):
        open_queen.create(queue, leaseTime=77)
        return authorize(*args)

    monkeypatch.setattr(approval, "authorize", slowly)
    assert "meanwhile" in fails(2, "queue", "configure", queue, "--retry-limit", 1)
    assert open_queen.option(queue, "lease_time") == "77"
    open_queen.delete(queue)
    assert "meanwhile" in fails(2, "bench", "--queue", queue, "--total", 1, "--auto-delete")
    assert open_queen.option(queue, "lease_time") == "77"

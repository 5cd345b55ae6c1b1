import json
import os
import signal
import subprocess

import pytest

from tests.cli.queenctl.running import fails, lines, ndjson, ok, queenctl
from tests.commands import executable
from tests.contract.driver import unique
from tests.servers.processes import wait_until

pytestmark = pytest.mark.broker("queen")

QUEUE_MODE = "__QUEUE_MODE__"


def payloads(*args):
    return [line["data"] for line in lines(*args)]


def test_a_popped_line_has_what_an_ack_needs(queen):
    queue = queen.filled(3)
    (line,) = lines("pop", queue, "--cg", "g", "--from-mode", "all", "-o", "table")
    assert line.keys() - {"producerSub"} == {
        *("queue", "partition", "transactionId", "partitionId", "consumerGroup"),
        *("createdAt", "retryCount", "data", "leaseId"),
    }
    assert ("producerSub" in line) == bool(queen.token)
    assert ok("ack", "--batch", "-", stdin=ndjson([line])) == "ok=1 failed=0\n"
    assert queen.pending(queue, "g") == 2


def test_pop_takes_no_more_than_it_prints(queen):
    queue = queen.filled(10)
    popped = lines("pop", queue, "-n", 2, "--batch", 10, "--auto-ack")
    assert [(line["data"], line.get("leaseId")) for line in popped] == [(0, None), (1, None)]
    assert queen.pending(queue, QUEUE_MODE) == 8


def test_an_empty_pop_exits_4_in_silence(queen):
    assert fails(4, "pop", queen.create(), "--wait=false") == ""
    assert fails(4, "pop", queen.create(), "--timeout", "50ms") == ""


def test_empty_flags_are_unset_ones(open_queen):
    unset = ["--from-mode", "", "--since", "", "--partition", "", "--max-partitions", 0]
    fails(4, "pop", open_queen.filled(1), "--cg", "new", "--wait=false", *unset)


def test_pop_by_namespace_says_which_queue_it_took_from(queen):
    namespace = unique("ns")
    queue = queen.create(namespace=namespace)
    queen.push(queue, ["x"])
    assert lines("pop", "--namespace", namespace)[0]["queue"] == queue


def test_since_takes_an_age(open_queen):
    queue = open_queen.filled(2)
    open_queen.age(queue, 3)
    open_queen.push(queue, ["new"])
    assert payloads("pop", queue, "--cg", "g", "--since", "1h ago", "-n", 9) == ["new"]


def test_one_partition_and_several(queen):
    queue = queen.create()
    for name in "abc":
        queen.push(queue, [name], name)
    assert payloads("pop", queue, "--partition", "b", "--auto-ack") == ["b"]
    assert sorted(payloads("pop", queue, "--max-partitions", 3, "-n", 9)) == ["a", "c"]


def test_conflation_gives_the_newest_and_depth_shows_the_runs_left(queen):
    queue = queen.filled(5)
    pop = ["pop", queue, "--cg", "g", "--from-mode", "all", "--conflation"]
    assert payloads(*pop, "--auto-ack") == [4]
    queen.push(queue, range(3))
    depth = ok("queue", "depth", queue, "--group", "g", "-o", "table")
    assert "pending: 3" in depth
    assert "effective: 1" in depth


@pytest.mark.parametrize("workers", [1, 4])
def test_tail_stops_at_its_limit_and_acks_just_those(queen, workers):
    queue = queen.create()
    for name in "abcd":
        queen.push(queue, [f"{name}{number:02}" for number in range(30)], name)
    flags = ["--auto-ack", "-n", 70, "--batch", 16, "--concurrency", workers]
    seen = payloads("tail", queue, "--from", "all", *flags)
    assert len(set(seen)) == len(seen) == 70
    assert all(sorted(own := [one for one in seen if one[0] == name]) == own for name in "abcd")
    assert queen.pending(queue, "queenctl-tail") == 50
    assert not any(c["leaseActive"] for c in queen.cursors("queenctl-tail", queue).values())


def test_tail_ends_when_idle_or_drained(open_queen):
    queue = open_queen.filled(3)
    assert ok("tail", queue, "--follow", "--idle-millis", 100) == ""
    assert payloads("tail", queue, "--cg", "g", "--from", "all", "--auto-ack") == [0, 1, 2]


def test_tail_acks_messages_that_have_left_the_window(open_queen):
    queue = open_queen.filled(5)
    open_queen.age(queue, 3)
    assert payloads("tail", queue, "--from", "all", "--auto-ack", "-n", 3) == [0, 1, 2]
    assert open_queen.pending(queue, "queenctl-tail") == 2


@pytest.mark.parametrize("command", [["pop", "--from-mode"], ["tail", "--from"]])
def test_a_closed_pipe_acknowledges_nothing_and_frees_the_lease(open_queen, command):
    queue = open_queen.filled(5)
    reader, writer = os.pipe()
    os.close(reader)
    argv = [executable("queenctl"), *command, "all", queue, "--cg", "g", "-n", "5", "--auto-ack"]
    done = subprocess.run(argv, stdout=writer, stderr=subprocess.PIPE, text=True, timeout=120)
    os.close(writer)
    assert done.returncode == 1
    assert done.stderr.startswith("queenctl: the output was closed")
    assert [message["data"] for message in open_queen.consume(queue, "g")] == list(range(5))


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_following_tail_sees_new_messages_and_exits_0_when_stopped(open_queen, stop):
    queue = open_queen.filled(1)
    argv = [executable("queenctl"), "tail", queue, "--from", "all", "--follow", "--auto-ack"]
    # A test run that was started in the background inherits an ignored SIGINT.
    hear = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    with subprocess.Popen(argv, stdout=subprocess.PIPE, preexec_fn=hear) as tail:
        try:
            assert json.loads(tail.stdout.readline())["data"] == 0
            open_queen.push(queue, ["later"])
            assert json.loads(tail.stdout.readline())["data"] == "later"
        finally:
            tail.send_signal(stop)
    assert tail.returncode == 0
    assert open_queen.pending(queue, "queenctl-tail") == 0


def test_one_ack_and_its_refusal(queen):
    queue = queen.filled(1)
    (message,) = queen.lease(queue, "g")
    ack = ["ack", message["transactionId"], "--partition-id", message["partitionId"], "--cg", "g"]
    refused = queenctl(*ack, "--lease-id", "stale")
    assert (refused.status, refused.out) == (2, "ack failed: invalid or expired lease\n")
    assert ok(*ack, "--lease-id", message["leaseId"]) == "ack ok\n"
    assert queen.pending(queue, "g") == 0


def test_failing_a_message_past_its_retries_dead_letters_it(queen):
    queue = queen.create(retryLimit=0)
    queen.push(queue, ["poison"])
    ok("ack", "--batch", "-", "--failed", "--error", "why", stdin=ok("pop", queue))
    assert [row["errorMessage"] for row in queen.dead_letters(queue)] == ["why"]


def test_a_batch_of_several_groups_and_a_refused_one(queen):
    queue = queen.filled(2)
    popped = "".join(ok("pop", queue, "--cg", g, "--from-mode", "all", "-n", 2) for g in "ab")
    assert ok("ack", "--batch", "-", stdin=popped) == "ok=4 failed=0\n"
    assert (queen.pending(queue, "a"), queen.pending(queue, "b")) == (0, 0)
    again = queenctl("ack", "--batch", "-", stdin=popped)
    assert (again.status, again.out) == (2, "ok=0 failed=4\n")
    assert fails(4, "ack", "--batch", "-") == ""
    assert "line 1" in fails(1, "ack", "--batch", "-", stdin='{"transactionId":"t"}')


def test_a_lease_is_extended_only_while_it_lives(queen):
    queue = queen.filled(1)
    (message,) = queen.lease(queue, "g")
    assert ok("lease", "extend", message["leaseId"]).startswith(
        f"renewed {message['leaseId']} -> 2"
    )
    queen.ack("g", [message])
    assert "not renewed" in fails(2, "lease", "extend", message["leaseId"])


def bundle(messages, target, leases):
    keys = ("transactionId", "partitionId", "consumerGroup")
    acks = [{"type": "ack"} | {key: one[key] for key in keys} for one in messages]
    push = {"type": "push", "items": [{"queue": target, "payload": "done"}]}
    return json.dumps({"operations": [*acks, push], "requiredLeases": leases})


def test_a_transaction_matches_each_required_lease_to_its_ack(queen):
    queue, target, group = queen.filled(1, "a"), queen.create(), unique("g")
    queen.push(queue, [1], "b")
    held = queen.lease(queue, group, 1, "a") + queen.lease(queue, group, 1, "b")
    text = bundle(held, target, [one["leaseId"] for one in reversed(held)])
    assert (
        ok("tx", "-f", "-", "--dry-run", stdin=text)
        == "[dry-run] 3 operations, 2 required leases\n"
    )
    assert queen.total(target) == 0
    assert ok("tx", "-f", "-", stdin=text) == "transaction committed\n"
    assert (queen.pending(queue, group), queen.payloads(target)) == (0, ["done"])


def test_a_holder_whose_lease_went_to_another_commits_nothing(queen):
    queue, target = queen.create(leaseTime=1), queen.create()
    queen.push(queue, [1])
    stale = queen.lease(queue, "g")
    queen.create(queue, leaseTime=300)
    wait_until(lambda: queen.lease(queue, "g"), "the lease to pass on")
    leases = [stale[0]["leaseId"]]
    assert "rolled back" in fails(2, "tx", "-f", "-", stdin=bundle(stale, target, leases))
    assert "not sent" in fails(2, "tx", "-f", "-", stdin=bundle([], target, leases))
    assert (queen.pending(queue, "g"), queen.total(target)) == (1, 0)


def test_a_string_cut_inside_an_emoji_does_not_block_its_partition(open_queen):
    cut = r'{"k":"eu","t":"ab\ud83d","whole":"\ud83d\ude00","text":"\\ud83d","low":"\uDE00"}'
    queue, copy = open_queen.create(), unique("q")
    open_queen.push(queue, [cut.encode(), 2])
    popped = ok("pop", queue, "-n", 2)
    assert f'"data":{cut}' in popped
    assert ok("ack", "--batch", "-", stdin=popped) == "ok=2 failed=0\n"
    ok("push", copy, "--wrapped", "--partition-key", "k", stdin=popped)
    assert f'"data":{cut}' in ok("tail", copy, "--from", "all", "--partition", "eu", "-n", 1)
    assert "line 1" in fails(1, "push", copy, "--wrapped", stdin=r'{"data":1,"partition":"\ud83d"}')


def test_a_deeply_nested_payload_does_not_block_its_partition(open_queen):
    deep = '{"k":"eu","v":' + '[{"]\\"":' * 2000 + r'"\ud83d"' + "}]" * 2000 + "}"
    queue, copy = open_queen.create(), unique("q")
    open_queen.push(queue, [deep.encode(), 2])
    popped = ok("pop", queue, "-n", 2)
    assert f'"data":{deep}' in popped
    assert ok("ack", "--batch", "-", stdin=popped) == "ok=2 failed=0\n"
    assert open_queen.pending(queue, "__QUEUE_MODE__") == 0
    ok("push", copy, "--wrapped", "--partition-key", "k", stdin=popped)
    assert f'"data":{deep}' in ok("tail", copy, "--from", "all", "--partition", "eu", "-n", 1)


def test_an_ack_that_lacks_its_group_says_so(open_queen):
    queue = open_queen.filled(1)
    (held,) = open_queen.lease(queue, "g")
    address = {key: held[key] for key in ("transactionId", "partitionId")}
    assert "--cg" in fails(2, "ack", held["transactionId"], "--partition-id", held["partitionId"])
    assert "--cg" in fails(2, "ack", "--batch", "-", stdin=json.dumps(address))
    operations = json.dumps({"operations": [{"type": "ack", **address}]})
    assert "needs consumerGroup" in fails(2, "tx", "-f", "-", stdin=operations)
    assert open_queen.pending(queue, "g") == 1


def test_commit_on_delivery_is_another_name_for_auto_ack(open_queen):
    queue = open_queen.filled(3)
    ok("pop", queue, "--cg", "g", "--from-mode", "all", "-n", 2, "--commit-on-delivery")
    assert open_queen.pending(queue, "g") == 1

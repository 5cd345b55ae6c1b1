import pytest

from tests.brokers.queen.stand_in import HANG_UP, relay, stand_in
from tests.cli.queenctl.running import data, fails, ok, queenctl, table
from tests.contract.driver import unique

pytestmark = pytest.mark.broker("queen")


def address(message):
    return message["partitionId"], message["transactionId"]


def ids(rows):
    return sorted(row["id"] for row in rows)


def test_messages_are_filtered_by_status_and_by_group(queen):
    queue = queen.filled(6)
    queen.kill(queue, "fast")
    queen.consume(queue, "fast", 3)
    queen.consume(queue, "slow", 1)

    def listed(*flags):
        return [row["data"] for row in data("messages", "list", "--queue", queue, *flags)]

    assert listed() == [5, 4, 3, 2, 1, 0]
    assert listed("--limit", 2, "--offset", 1) == [4, 3]
    assert listed("--status", "failed") == [0]
    assert listed("--cg", "fast", "--status", "completed") == [3, 2, 1]
    assert listed("--cg", "slow", "--status", "completed") == [0]
    assert listed("--cg", "slow", "--status", "pending", "--offset", 3) == [2, 1]
    assert listed("--cg", "stranger") == []
    assert table("msg", "ls", "--queue", queue)[0]["CREATED"].endswith(" ago")
    assert (queen.pending(queue, "fast"), queen.pending(queue, "slow")) == (2, 5)


def test_get_and_delete_by_address(queen):
    queue = queen.filled(2)
    (dead,) = queen.kill(queue, "g")
    (live,) = queen.lease(queue, "g")
    assert data("messages", "get", *address(live))["data"] == 1
    assert data("dlq", "describe", *address(dead))["errorMessage"] == "boom"
    assert "dead letters only" in fails(2, "messages", "delete", *address(live), "--yes")
    fails(1, "messages", "rm", *address(dead))
    assert ok("messages", "rm", *address(dead), "--yes") == "deleted\n"
    assert queen.dead_letters(queue) == []


def test_traces(queen):
    (message,) = queen.lease(queen.filled(1), "g")
    name = unique("order/7")
    event = {"eventType": "step", "data": {"b": 1, "a": 2}, "traceNames": [name]}
    queen.call("POST", "traces", body=message | event)
    for command in (["messages", "traces"], ["traces", "by-message"]):
        (row,) = table(*command, *address(message))
        assert (row["EVENT"], row["TRACE"], row["DATA"]) == ("step", name, "a,b")
    assert table("traces", "by-name", name)[0]["TX"] == message["transactionId"]
    assert [row["EVENTS"] for row in table("traces", "names") if row["NAME"] == name] == ["1"]


def test_drain_deletes_exactly_what_its_dry_run_listed(queen):
    queue = queen.filled(9, "a")
    queen.push(queue, range(2), "b")
    queen.kill(queue, "g", 2, "a")
    queen.sql("UPDATE queen.log_dlq SET failed_at = failed_at - interval '2 days'")
    queen.kill(queue, "g", 7, "a")
    queen.kill(queue, "g", 2, "b")
    everything = ids(queen.dead_letters(queue))
    filters = ["--queue", queue, "--partition", "a", "--from", "1d ago", "--offset", 1]
    drain = ["dlq", "drain", *filters, "--limit", 2]
    fails(1, *drain)
    planned = ids(data(*drain, "--dry-run")["rows"])
    assert planned == ids(data("dlq", "list", *filters))
    assert all(row_id in ok(*drain, "--dry-run", "--yes") for row_id in planned)
    assert ok(*drain, "--yes") == "processed=6 errors=0\n"
    assert sorted(planned + ids(queen.dead_letters(queue))) == everything
    assert len(table("dlq", "ls", "--queue", queue, "--to", "1d ago")) == 2
    assert fails(4, *drain, "--yes") == ""


def test_draining_one_group_never_takes_anothers_rows(queen):
    queue = queen.filled(2)
    queen.kill(queue, "mine", 2)
    queen.kill(queue, "theirs", 1)
    result = queenctl("dlq", "drain", "--queue", queue, "--cg", "mine", "--yes")
    assert (result.status, result.out) == (2, "processed=1 errors=1\n")
    assert sorted(row["consumerGroup"] for row in queen.dead_letters(queue)) == ["mine", "theirs"]


def test_retry_appends_one_copy_and_removes_the_row(queen):
    queue = queen.filled(1, "eu")
    (dead,) = queen.kill(queue, "a", 1, "eu")
    queen.kill(queue, "b", 1, "eu")
    retry = ["dlq", "retry", *address(dead)]
    fails(1, *retry)
    assert "for a, b" in ok(*retry, "--dry-run")
    answer = data(*retry, "--yes")
    assert (answer["result"], answer["dlqRowRemoved"]) == ("moved", True)
    copy = queen.contents(queue)[1:]
    assert [(m["partition"], m["transactionId"]) for m in copy] == [
        ("eu", f"dlq:{answer['dlqId']}")
    ]
    assert queen.dead_letters(queue) == []
    assert "no dead letter" in fails(2, *retry, "--yes")


def test_a_retry_that_was_cut_short_does_not_copy_twice(open_queen):
    queue = open_queen.filled(1)
    retry = ["dlq", "retry", *address(open_queen.kill(queue, "g")[0]), "--yes"]
    routes = {"*": lambda sent: HANG_UP if sent.method == "DELETE" else relay(open_queen)(sent)}
    with stand_in(routes) as proxy:
        assert "may remain" in fails(2, *retry, "--server", proxy.url)
    assert data(*retry)["result"] == "duplicate"
    assert (open_queen.total(queue), open_queen.dead_letters(queue)) == (2, [])


def test_retry_keeps_a_number_that_the_broker_lists_rounded(open_queen):
    queue = open_queen.create()
    open_queen.push(
        queue, [b'{"n":123456789012345678901234567890}', b'["1e50",1.5,12345678901234567]']
    )
    big, small = open_queen.kill(queue, "g", 2)
    assert "role admin" in queenctl("dlq", "retry", *address(big), "--dry-run").err
    assert queenctl("dlq", "retry", *address(small), "--dry-run").err == ""
    ok("dlq", "retry", *address(big), "--yes")
    assert open_queen.payloads(queue)[2:] == [{"n": 123456789012345678901234567890}]


@pytest.mark.parametrize("noun", ["messages", "dlq"])
def test_a_misspelt_queue_does_not_pass_for_an_empty_one(open_queen, noun):
    assert queenctl(noun, "list", "--queue", open_queen.create()).err == ""
    result = queenctl(noun, "list", "--queue", unique("typo"))
    assert (result.status, result.out) == (0, "[]\n")
    assert "does not exist" in result.err


def test_a_dead_letter_that_breaks_the_listing_can_be_found_and_deleted(open_queen):
    queue = open_queen.create()
    open_queen.push(queue, [b"1e999", 2])
    open_queen.kill(queue, "g", 2)
    assert "messages delete" in fails(2, "dlq", "list", "--queue", queue)
    failed = data("messages", "list", "--queue", queue, "--status", "failed")
    (broken,) = (row for row in failed if row["data"] is None)
    ok("messages", "delete", *address(broken), "--yes")
    assert [row["data"] for row in data("dlq", "list", "--queue", queue)] == [2]


@pytest.mark.parametrize(
    ("bounds", "complaint"),
    [
        (["--from", "now", "--to", "1h ago"], "is later than --to"),
        (["--from", "1h ago", "--to", "beginning"], "nothing lies before the beginning"),
    ],
)
def test_swapped_bounds_are_refused(open_queen, bounds, complaint):
    queue = open_queen.filled(1)
    open_queen.kill(queue, "g")
    for command in ("dlq list", f"dlq drain --queue {queue} --yes", "analytics overview"):
        assert complaint in fails(1, *command.split(), *bounds)
    assert len(open_queen.dead_letters(queue)) == 1


def test_an_unset_variable_does_not_widen_a_drain(open_queen):
    queue = open_queen.filled(1)
    open_queen.kill(queue, "g")
    for flag in ("--from", "--to"):
        assert "variable unset" in fails(1, "dlq", "drain", "--queue", queue, flag, "", "--yes")
    assert len(data("dlq", "list", "--queue", queue, "--from", "", "--to", "latest")) == 1


def test_a_bound_says_how_much_it_left(open_queen):
    queue, _ = open_queen.filled(7), open_queen.create()
    open_queen.kill(queue, "g", 5)
    others = len(open_queen.names()) - 1
    for line, left in {
        f"dlq list --queue {queue} --limit 2": "3 more rows",
        f"messages list --queue {queue} --limit 2 --offset 1": "4 more rows",
        "queue list --limit 1": f"{others:,} more row",
        f"tail {queue} --cg a --from all -n 3": "4 more messages",
        f"tail {queue} --cg b --from all -n 3 --auto-ack": "4 more messages",
    }.items():
        result = queenctl(*line.split())
        assert (result.status, left in result.err) == (0, True), result
    assert queenctl("dlq", "list", "--queue", queue, "--limit", 5).err == ""

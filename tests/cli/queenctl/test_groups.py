import pytest

from tests.cli.queenctl.running import data, fails, ok, queenctl, table
from tests.contract.driver import unique

pytestmark = pytest.mark.broker("queen")


def exactly(count):
    return {"count": count, "accuracy": "exact"}


def test_lag_shows_real_values(queen):
    queue, group = queen.filled(5), unique("g")
    queen.consume(queue, group, 2)
    queen.age(queue, 2)
    for command in (
        ["lag"],
        ["cg", "lag"],
        ["consumer-groups", "ls"],
        ["lag", "--min-seconds", 60],
    ):
        (row,) = [row for row in table(*command) if row["CG"] == group]
        assert (row["QUEUE"], row["MESSAGES"], row["LAG"][:2]) == (queue, "3", "2h")
    assert group not in ok("lag", "--min-seconds", 99999)
    assert data("cg", "describe", group)[queue]["partitions"][0]["offsetLag"] == 3
    unknown = queenctl("cg", "describe", unique("g"))
    assert (unknown.json, "no cursor" in unknown.err) == ({}, True)


def test_lag_counts_a_partition_that_the_group_has_not_touched(open_queen):
    queue, group = open_queen.filled(2, "old"), unique("g")
    ok("tail", queue, "--cg", group, "--from", "all", "--auto-ack", "-n", 2)
    open_queen.push(queue, range(7), "new")
    assert [row["totalLag"] for row in data("lag") if row["name"] == group] == [7]
    assert len(open_queen.consume(queue, group)) == 7


@pytest.mark.parametrize("listed", [True, False], ids=["in the window", "before it"])
def test_a_preview_counts_what_the_seek_then_does(queen, listed):
    queue = queen.create()
    for count in (3, 50, 4):
        queen.age(queue, 2, listed=listed)
        queen.push(queue, range(count))
    queen.consume(queue, "g")
    replay = ["replay", queue, "--cg", "g", "--to", "3h ago"]
    preview = data(*replay, "--dry-run")
    assert (preview["replayed"], preview["skipped"]) == (exactly(54), exactly(0))
    assert queen.pending(queue, "g") == 0
    assert ok(*replay) == f"replayed cg=g queue={queue} to=3h ago\n"
    assert len(queen.consume(queue, "g")) == 54


def test_a_count_that_cannot_be_known_is_given_as_bounds(open_queen):
    queue = open_queen.create()
    for counts in ((1, 5), (4, 2)):
        for name, count in zip("ab", counts, strict=True):
            open_queen.push(queue, range(count), name)
        open_queen.age(queue, 2)
    open_queen.consume(queue, "g")
    preview = data("cg", "seek", "g", queue, "--to", "3h", "--dry-run")
    first = preview["partitions"][0]["replayed"]
    assert first["accuracy"] == "upper-bound"
    assert first["atLeast"] <= 4 <= first["count"]
    assert preview["replayed"] == exactly(6)


def test_seeking_to_the_ends(queen):
    queue = queen.filled(3, "a")
    queen.push(queue, range(4), "b")
    assert (
        ok("cg", "seek", "g", queue, "--to", "Earliest") == f"seek cg=g queue={queue} to=Earliest\n"
    )
    assert queen.pending(queue, "g") == 7
    assert "replay 0, skip 3" in ok("partition", "seek", queue, "a", "--cg", "g", "--dry-run")
    ok("partition", "seek", queue, "a", "--cg", "g", "--to", "")
    assert queen.pending(queue, "g") == 4
    assert "only to the end" in fails(1, "partition", "seek", queue, "b", "--cg", "g", "--to", "5m")
    ok("replay", queue, "--cg", "g", "--to", "now")
    assert queen.pending(queue, "g") == 0


def test_a_group_is_deleted_on_one_queue_or_on_all(queen):
    first, second, group = queen.filled(1), queen.filled(1), unique("g")
    for queue in (first, second):
        queen.consume(queue, group)
    fails(1, "cg", "delete", group)
    assert "empty" in fails(1, "cg", "delete", group, "--queue", "", "--yes")
    assert ok("cg", "delete", group, "--queue", first, "--yes") == f"deleted cg={group}\n"
    assert list(queen.get("consumer-groups", group)) == [second]
    ok("cg", "rm", group, "--metadata", "--yes")
    assert queen.get("consumer-groups", group) == {}
    again = queenctl("cg", "rm", group, "--yes")
    assert (again.status, again.out) == (0, "")
    assert "had no cursor" in again.err


def test_refresh_stats_brings_the_counters_up_to_date(queen):
    queue = queen.filled(6)
    assert ok("cg", "refresh-stats") == "refreshed\n"
    assert queen.get("status", "queues", queue=queue)["queues"][0]["messages"]["total"] == 6


@pytest.mark.parametrize("read_by_another", [False, True])
def test_a_lag_threshold_sees_a_partition_that_the_group_never_touched(open_queen, read_by_another):
    queue, group = open_queen.filled(1), unique("g")
    open_queen.consume(queue, group)
    open_queen.push(queue, [1, 2], "late")
    if read_by_another:
        open_queen.consume(queue, unique("g"))
    open_queen.age(queue, 2, listed=True)

    def behind(seconds):
        rows = data("lag", "--min-seconds", seconds)
        return [
            (r["partition_name"], r["offset_lag"]) for r in rows if r["consumer_group"] == group
        ]

    assert (behind(7000), behind(9000)) == ([("late", 2)], [])
    for flags in ([], ["--min-seconds", 7000]):
        (row,) = (row for row in table("lag", *flags) if row["CG"] == group)
        assert (row["MESSAGES"], row["LAG"][:2]) == ("2", "2h")

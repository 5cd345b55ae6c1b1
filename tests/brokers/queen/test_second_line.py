"""mqgov and queenctl on Queen 2."""

import json
from datetime import timedelta

import pytest

from mqops.support import times
from tests.brokers.queen import second_line as played
from tests.brokers.queen.outside import Outside
from tests.cli.queenctl.running import data, ok, queenctl
from tests.commands import mqgov, mqgov_json
from tests.contract.driver import unique
from tests.contract.harness import APPROVED

pytestmark = pytest.mark.broker("queen")


@pytest.fixture
def queen(queen_server):
    return Outside(queen_server)


@pytest.fixture(params=[True, False], ids=["fetch", "listing"])
def server(queen, request, monkeypatch):
    with played.second_line(queen, fetch=request.param) as server:
        monkeypatch.setenv("QUEEN_SERVER", server.url)
        flags = ["--backend", "queen", "--server", server.url, "--reveal-policy", "on"]
        assert mqgov("ctx", "set", "two", *flags).status == mqgov("ctx", "use", "two").status == 0
        yield server


one_way = pytest.mark.parametrize("server", [True], indirect=True)


def test_a_short_page_is_not_the_end_of_an_export(queen, server, tmp_path):
    queue, copy = queen.filled(3000), queen.create()
    assert mqgov_json("message", "export", queue, "--file", tmp_path / "all", *APPROVED).data
    assert bool(server.sent("GET /messages")) != ("POST /fetch" in server.routes)
    assert mqgov_json("message", "import", copy, "--file", tmp_path / "all", *APPROVED).data
    assert queen.payloads(copy) == list(range(3000))


@one_way
def test_a_short_page_is_not_the_end_of_any_list(queen, server, monkeypatch):
    monkeypatch.setattr(played, "LARGEST_PAGE", 2)
    queue, namespace = queen.filled(5), unique("n")
    queen.kill(queue, "g", 5)
    assert len(data("dlq", "list", "--queue", queue)) == 5
    assert len(data("messages", "list", "--queue", queue)) == 5
    assert mqgov_json("dlq", "purge", queue, "--dry-run").data["total"] == 5
    assert "processed=5" in ok("dlq", "drain", "--queue", queue, "--yes")
    rows = [{"name": f"q{number}", "namespace": namespace} for number in range(5)]

    def paged(key):
        return lambda request: {key: rows[int(request.query["offset"]) :][:2], "total": 5}

    server.routes |= {"GET /status/queues": paged("queues"), "GET /traces/7/t": paged("traces")}
    assert data("queue", "stats")["queues"] == data("messages", "traces", 7, "t") == rows


@one_way
def test_a_broker_that_stops_skipping_rows_is_no_endless_list(queen, server):
    queue = queen.filled(3)
    server.routes["GET /messages"] = queen.get("messages", queue=queue, limit=2)
    assert "no further than 2" in queenctl("messages", "list", "--queue", queue).err


def test_a_retention_preview_counts_this_queues_old_messages(queen, server):
    queue, _ = queen.filled(40), queen.filled(100)
    queen.age(queue, 2, listed=True)
    queen.push(queue, range(3))
    preview = mqgov_json("topic", "config", "set", queue, "maxWaitTimeSeconds=3600", "--dry-run")
    assert "40 messages at risk" in preview.data["summary"]


def test_a_group_is_moved_by_time_and_into_a_batch(queen, server):
    queue, group = queen.filled(4), unique("g")
    queen.trim(queue)
    queen.push(queue, range(4, 9))
    queen.age(queue, 2, listed=True)
    queen.push(queue, range(9, 12))
    queen.consume(queue, group)
    an_hour_ago = times.format_instant(times.now() - timedelta(hours=1))
    seek = data("cg", "seek", group, queue, "--to", an_hour_ago, "--dry-run")
    assert seek["replayed"] == {"count": 3, "accuracy": "exact"}
    moved = mqgov_json("group", "reset-offset", group, queue, "--to", "offset:6", *APPROVED).data
    assert (moved["replayed"], moved["accuracy"]) == (6, "exact")
    assert [message["data"] for message in queen.consume(queue, group)] == list(range(6, 12))


@one_way
@pytest.mark.parametrize("age", [0, 604800])
def test_settings_that_we_do_not_set_are_kept(queen, server, age):
    queue, theirs = queen.create(), {"retentionSinkHold": "lake", "auditTrail": False}
    server.options |= theirs | {"retentionSinkHoldMaxSeconds": age}
    ok("queue", "configure", queue, "--lease-time", 5)
    assert mqgov_json("topic", "config", "set", queue, "retryLimit=1", *APPROVED).data
    manifest = f"name: {queue}\nconfig: {{leaseTime: 7}}"
    assert "retentionSinkHold=lake" in ok("apply", "-f", "-", "--dry-run", stdin=manifest)
    ok("apply", "-f", "-", stdin=manifest)
    assert server.options.items() >= (theirs | {"leaseTime": 7}).items()
    assert "retryLimit" not in server.options
    assert "lake" in mqgov("topic", "config", "get", queue).out


@one_way
@pytest.mark.parametrize("by_number", [True, False])
def test_a_partition_goes_by_either_of_its_ids(queen, server, by_number):
    queue = queen.filled(2)
    (dead,) = queen.kill(queue, group := unique("g"))
    listed = data("messages", "list", "--queue", queue, "--cg", group, "--status", "failed")
    assert [row["transactionId"] for row in listed] == [dead["transactionId"]]
    partition = played.PARTITION_NUMBER if by_number else dead["partitionId"]
    assert data("dlq", "retry", partition, dead["transactionId"], "--dry-run")["count"] == 1
    ok("messages", "delete", partition, dead["transactionId"], "--yes")
    assert queen.dead_letters(queue) == []


def test_letters_are_redriven_and_found(queen, server):
    queue, target = queen.filled(3), queen.filled(2)
    queen.kill(queue, "g", 3)
    assert mqgov_json("dlq", "redrive", queue, "--target", target, *APPROVED).data["total"] == 3
    assert (queen.payloads(target), queen.dead_letters(queue)) == ([0, 1, 0, 1, 2], [])


@one_way
@pytest.mark.parametrize("option", [{"compacted": True}, {"maxWaitTimeSeconds": 1}])
def test_an_unknown_or_hasty_target_takes_no_letter(queen, server, option):
    queue = queen.filled(1)
    (dead,) = queen.kill(queue, "g")
    server.options |= option
    redrive = mqgov("dlq", "redrive", queue, "--to-origin", *APPROVED)
    retry = queenctl("dlq", "retry", dead["partitionId"], dead["transactionId"], "--yes")
    for result in (redrive, retry):
        assert result.status and min(option) in result.err, result
    assert (queen.total(queue), len(queen.dead_letters(queue))) == (1, 1)


@one_way
def test_an_unknown_option_is_named_and_no_count_stays_exact(queen, server):
    queue, group = queen.filled(2), unique("g")
    queen.kill(queue, group)
    server.options["compacted"] = True
    assert mqgov_json("dlq", "purge", queue, "--dry-run").data["accuracy"] == "unknown"
    for line in (f"dlq drain --queue {queue}", f"cg seek {group} {queue} --to end"):
        result = queenctl(*line.split(), "--dry-run", "-o", "json")
        assert "compacted" in result.err and '"exact"' not in result.out
        assert json.loads(result.out)["accuracy"] == "unknown"

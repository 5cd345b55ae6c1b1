"""Releases after 1.3.0, the proxy and broken networks, played by a stand-in."""

import json

import pytest

from mqops.queenctl import consuming
from tests.brokers.queen.stand_in import HANG_UP, health, stand_in
from tests.cli.queenctl.running import data, fails, lines, ok, queenctl
from tests.commands import mqgov
from tests.servers.processes import free_port

QUEUE = {"id": "1", "name": "q", "partitions": [], "totals": {"total": 0, "pending": 0}}
ROW = {
    "id": "r1",
    "transactionId": "t",
    "partitionId": "7",
    "queue": "q",
    "partition": "p",
    "failedAt": "2026-01-31T00:00:00Z",
}
RETRY = "POST /messages/7/t/retry"


@pytest.fixture
def broker(monkeypatch):
    routes = health("1.6.0") | {
        "GET /resources/queues/q": QUEUE | {"options": {"leaseTime": 300, "retryLimit": 9}},
        "GET /resources/namespaces": {},
        "POST /configure": lambda request: json.loads(request.body) | {"configured": True},
        "GET /messages/7/t": {"queue": "q"},
        "GET /dlq": {"messages": [ROW]},
    }
    with stand_in(routes) as server:
        monkeypatch.setenv("QUEEN_SERVER", server.url)
        yield server


def configured(broker):
    return json.loads(broker.sent("POST /configure")[-1].body)


def test_configure_sends_only_what_was_typed_and_apply_replaces(broker):
    ok("queue", "configure", "q", "--lease-time", 60, "--retry-limit", 0)
    assert configured(broker) == {"queue": "q", "options": {"leaseTime": 60}}
    ok("apply", "-f", "-", stdin="name: q\nconfig: {retryLimit: 0, maxSize: null}")
    assert configured(broker) == {
        "queue": "q",
        "mode": "replace",
        "options": {"retryLimit": 0, "maxSize": None},
    }


def test_mqgov_changes_one_option(broker):
    def merge(request):
        options = broker.routes["GET /resources/queues/q"]["options"]
        options |= json.loads(request.body)["options"]
        return {"configured": True}

    broker.routes["POST /configure"] = merge
    words = ["topic", "config", "set", "q", "leaseTime=60", "--yes", "--ticket", "OPS-1"]
    result = mqgov("--backend", "queen", *words)
    assert result.status == 0, result
    assert configured(broker) == {"queue": "q", "options": {"leaseTime": 60}}


@pytest.mark.parametrize(
    ("answer", "status", "remark"),
    [
        ({"success": True, "result": "moved", "dlqRowRemoved": True}, 0, ""),
        ({"success": True, "dlqRowRemoved": False, "replayedAs": {"offset": 41}}, 0, "offset 41"),
        ((404, {"error": "gone"}), 2, "no dead letter"),
        ((503, {"error": "maintenance"}), 2, "maintenance"),
        ((500, {"error": "db", "dlqRowRemoved": False}), 2, "the row stays"),
        ((500, {"error": "db", "dlqRowRemoved": None}), 2, "queenctl dlq list"),
        ((503, {"code": "outcome_unknown"}), 2, "queenctl dlq list"),
        (HANG_UP, 2, "queenctl dlq list"),
    ],
)
def test_a_retry_is_sent_once_and_its_verdict_explained(broker, answer, status, remark):
    broker.routes[RETRY] = answer
    result = queenctl("dlq", "retry", 7, "t", "--yes")
    assert (result.status, remark in result.err) == (status, True), result
    assert len(broker.sent(RETRY)) == 1


@pytest.mark.parametrize(
    ("command", "route", "tries"),
    [
        ("queue describe q", "GET /resources/queues/q", 4),
        ("queue delete q --yes", "DELETE /resources/queues/q", 1),
        ("ack t --partition-id 7", "POST /ack/batch", 1),
        ("tx -f -", "POST /transaction", 1),
    ],
)
def test_only_what_is_harmless_is_resent(broker, command, route, tries):
    broker.routes |= {route: (502, b"<html>"), "GET /consumer-groups": []}
    bundle = '{"operations":[{"type":"push","items":[{"queue":"q","payload":1}]}]}'
    fails(2, *command.split(), stdin=bundle)
    assert len(broker.sent(route)) == tries


def test_a_request_that_was_turned_away_untouched_is_sent_again(broker):
    answers = iter([(429, {"code": "overloaded"}, ("Retry-After", 0)), [{"success": True}]])
    broker.routes["POST /ack/batch"] = lambda _: next(answers)
    assert ok("ack", "t", "--partition-id", 7) == "ack ok\n"


def test_a_push_that_fails_says_what_is_stored_and_what_may_be(broker):
    broker.routes["POST /push"] = [{"status": "queued"}, {"status": "error"}]
    result = queenctl("push", "q", stdin="1\n2\n")
    assert (result.status, result.out) == (2, "queued=1 duplicate=0 failed=1\n")
    assert "line 2" in result.err
    answers = iter([[{"status": "queued"}]])
    broker.routes["POST /push"] = lambda _: next(answers, HANG_UP)
    error = fails(2, "push", "q", "--batch", 1, stdin="1\n2\n3\n")
    assert "1 message already stored" in error
    assert "lines 2 to 2 may have been" in error


def test_a_drain_that_stops_says_how_far_it_got(broker):
    rows = [ROW, ROW | {"id": "r2", "transactionId": "u"}]
    broker.routes |= {
        "GET /dlq": lambda request: {
            "messages": [rows[int(request.query["offset"])]],
            "pagination": {"hasMore": request.query["offset"] == "0"},
        },
        "DELETE /messages/7/t": {"success": True},
        "DELETE /messages/7/u": (500, {"error": "db"}),
    }
    assert "1 of 2" in fails(2, "dlq", "drain", "--yes")


def test_a_delivery_attempt_becomes_the_retry_count(broker):
    message = {"transactionId": "t", "partitionId": "7", "data": 1, "deliveryAttempt": 3}
    broker.routes["GET /pop/queue/q"] = {"messages": [message]}
    assert lines("pop", "q")[0]["retryCount"] == 2
    assert "conflation" in fails(2, "pop", "q", "--cg", "g", "--conflation")


def test_depth_of_a_broker_that_does_not_count_partitions(broker):
    partitions = [{"partition": "a", "pending": 2}, {"partition": "b", "pending": 0}]
    broker.routes["GET /resources/queues/q/depth"] = {"pending": 2, "partitions": partitions}
    assert "partitionsPending: 1" in ok("queue", "depth", "q", "-o", "table")


def test_the_2x_line_has_no_database_and_no_maintenance(broker):
    broker.routes["GET /health"] = {
        "status": "healthy",
        "engine": "log",
        "raft": {},
        "version": "2.6.0",
    }
    assert data("ping")[0]["version"] == "2.6.0"
    assert "no maintenance" in fails(2, "maintenance", "get")


@pytest.mark.parametrize(
    ("answer", "status"),
    [
        ((503, {"status": "unhealthy", "database": "disconnected"}), 2),
        ((404, {"code": "route_blocked"}), 1),
        ((200, b"<html>"), 2),
        ((200, b"[" * 100000), 2),
        ((302, b"", ("Location", "/elsewhere")), 2),
        ((403, {"error": "\x1b[2J"}), 3),
    ],
)
def test_exit_statuses(broker, answer, status):
    broker.routes["GET /health"] = answer
    assert "\x1b" not in fails(status, "ping")
    assert len(broker.requests) == 1


def test_a_server_that_is_not_there():
    assert "cannot connect" in fails(2, "ping", "--server", f"http://127.0.0.1:{free_port()}")


def test_a_following_tail_outlasts_a_restart(broker, monkeypatch):
    monkeypatch.setattr(consuming, "RECONNECT_PAUSE", 0)
    message = {"transactionId": "t", "partitionId": "7", "data": "after"}
    answers = iter([(204, b""), *[HANG_UP] * 4, {"messages": [message]}])
    broker.routes["GET /pop/queue/q"] = lambda _: next(answers)
    result = queenctl("tail", "q", "--follow", "-n", 1)
    assert (result.json["data"], "trying again" in result.err) == ("after", True)


def test_a_refused_ack_ends_a_tail_with_an_error(broker):
    broker.routes["GET /pop/queue/q"] = {"messages": [{"transactionId": "t", "partitionId": "7"}]}
    broker.routes["POST /ack/batch"] = [{"success": False, "error": "invalid or expired lease"}]
    assert "will come again" in fails(2, "tail", "q", "--auto-ack")


@pytest.mark.parametrize("text", ["", "# only a comment\n", "---\n", "[]"])
def test_an_empty_manifest_says_so(text):
    assert "stdin is empty" in fails(4, "apply", "-f", "-", stdin=text)

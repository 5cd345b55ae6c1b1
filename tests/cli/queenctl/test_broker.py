import re

import pytest

from mqops import __version__
from mqops.queenctl.bench import Bench
from mqops.queenctl.health import ANALYTICS
from tests.cli.queenctl.running import data, fails, ok, queenctl, table
from tests.contract.driver import unique
from tests.servers.processes import wait_until
from tests.servers.queen import token

pytestmark = pytest.mark.broker("queen")


def test_ping_version_and_metrics(queen):
    (row,) = table("ping")
    assert (row["STATUS"], row["DATABASE"], row["VERSION"]) == ("healthy", "connected", "1.3.0")
    assert re.match(rf"queenctl {__version__} .*\nserver +1\.3\.0\nstatus +healthy", ok("version"))
    assert "uptime" in data("metrics")


@pytest.mark.parametrize("view", ANALYTICS)
def test_analytics(queen, view):
    answer = data("an", view, "--from", "2026-01-31", "--to", "2026-01-31 06:00:00")
    assert isinstance(answer, dict | list)
    if view == "overview":
        assert len(answer["dataPoints"]) == 7


def test_analytics_warns_of_an_end_before_the_default_start(open_queen):
    assert "without --from" in queenctl("an", "queue-ops", "--to", "2h ago").err
    assert queenctl("an", "overview", "--to", "2h ago").err == ""


def test_push_maintenance_spools_pushes_and_keeps_dead_letters(queen):
    queue = queen.filled(1)
    (dead,) = queen.kill(queue, "g")
    fails(1, "maintenance", "on")
    try:
        assert ok("maintenance", "on", "--yes") == "maintenance on\n"
        assert data("maint", "get")["maintenanceMode"] is True
        assert "spooled" in queenctl("push", queue, "--data", "1").err
        retry = ["dlq", "retry", dead["partitionId"], dead["transactionId"], "--yes"]
        assert "maintenance" in fails(2, *retry)
        assert (queen.total(queue), len(queen.dead_letters(queue))) == (1, 1)
        assert ok("maintenance", "off") == "maintenance off\n"
        wait_until(lambda: queen.total(queue) == 2, "the spooled message")
    finally:
        queen.maintenance(False)


def test_pop_maintenance(queen):
    queue = queen.filled(1)
    try:
        assert ok("maintenance", "--pop", "on", "--yes") == "pop-maintenance on\n"
        assert data("maintenance", "get", "--pop")["popMaintenanceMode"] is True
        fails(4, "pop", queue)
        assert "pop maintenance" in fails(2, "replay", queen.create(), "--cg", "g", "--to", "end")
        ok("maintenance", "off", "--pop")
        ok("pop", queue)
    finally:
        queen.maintenance(False, "pop")


def test_bench_reports_and_cleans_up(queen):
    queue = unique("q")
    out = ok("bench", "--queue", queue, "--total", 230, "--batch", 50, "--auto-delete")
    assert re.fullmatch(r"PUSH +230 .*\nPOP +230 .*\nRESIDENCY +p50=\S+ p95=\S+ p99=\S+\n", out)
    assert queue not in queen.names()


@pytest.mark.parametrize("held", [0, 3])
def test_bench_never_deletes_a_queue_that_was_there(open_queen, held):
    queue = open_queen.filled(held) if held else open_queen.create()
    result = queenctl("bench", "--queue", queue, "--total", 2, "--auto-delete", "--yes")
    assert (result.status, "is not deleted" in result.err) == (0, True), result
    assert open_queen.total(queue) == held + 2


@pytest.mark.parametrize("meanwhile", ["pushed 1 message", "made it again"])
def test_bench_keeps_its_queue_once_somebody_else_uses_it(open_queen, monkeypatch, meanwhile):
    queue, push = unique("q"), Bench.push

    def interfered(run):
        seconds = push(run)
        if meanwhile == "made it again":
            open_queen.delete(queue)
        open_queen.push(queue, ["real"])
        return seconds

    monkeypatch.setattr(Bench, "push", interfered)
    result = queenctl("bench", "--queue", queue, "--total", 2, "--skip-pop", "--auto-delete")
    assert meanwhile in result.err
    assert "real" in open_queen.payloads(queue)


def test_bench_on_a_queue_in_use_takes_and_resets_nothing(open_queen):
    queue = open_queen.create(leaseTime=77)
    open_queen.push(queue, ["real"])
    ok("bench", "--queue", queue, "--total", 20, "--partitions", 1)
    assert open_queen.pending(queue, "__QUEUE_MODE__") == 21
    assert open_queen.option(queue, "lease_time") == "77"


@pytest.mark.parametrize(
    ("role", "command", "status"),
    [
        (None, "queue list", 3),
        ("expired", "queue list", 3),
        ("read-only", "queue list", 0),
        ("read-only", "push {} --data 1", 3),
        ("write-only", "push {} --data 1", 0),
        ("write-only", "pop {}", 3),
        ("read-write", "replay {} --cg g --to end", 0),
        ("read-write", "queue delete {} --yes", 3),
        ("read-write", "maintenance on --yes", 3),
    ],
)
@pytest.mark.parametrize("queen", [True], indirect=True)
def test_roles(queen, queen_server, monkeypatch, role, command, status):
    queue, secret = queen.filled(1), queen_server.jwt_secret
    jwt = (
        token(secret, "admin", -9999) if role == "expired" else token(secret, role) if role else ""
    )
    monkeypatch.setenv("QUEEN_TOKEN", jwt)
    result = queenctl(*command.format(queue).split())
    assert result.status == status, result
    assert not jwt or jwt not in result.err
    assert queue in queen.names()


@pytest.mark.parametrize("queen", [True], indirect=True)
def test_login_then_logout(queen, keychain, monkeypatch):
    monkeypatch.delenv("QUEEN_TOKEN")
    monkeypatch.delenv("QUEEN_SERVER")
    ok("config", "set-context", "prod", "--server", queen.url)
    ok("login", stdin=queen.token + "\r\n")
    ok("queue", "list")
    ok("logout")
    fails(3, "queue", "list")

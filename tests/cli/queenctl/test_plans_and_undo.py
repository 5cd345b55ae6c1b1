"""Saved plans, signatures and undo, judged by what the broker then holds."""

import re
import shlex

import pytest

from mqops.contexts.paths import StatePaths
from tests.approvers import make_key
from tests.cli.queenctl.running import data, fails, ok, queenctl
from tests.cli.queenctl.test_governed import APPROVED, audit, guard
from tests.commands import mqgov
from tests.contract.driver import unique

pytestmark = pytest.mark.broker("queen")


@pytest.fixture
def plan(tmp_path):
    return tmp_path / "change.plan"


@pytest.fixture
def key(tmp_path):
    return make_key(tmp_path, "approver")


def demand_signatures(queen, key):
    approvers = f"approver {key.with_suffix('.pub').read_text().strip()}"
    guard(queen.url, protected=True, approvers=approvers, require_approval="R2")


def sign(plan, key):
    signed = mqgov("plan", "approve", plan, "--key", key, "--ticket", "OPS-7")
    assert signed.status == 0, signed


def undo_of(*words):
    """Runs a write, and returns the words of the undo that it names."""
    result = queenctl(*words)
    assert result.status == 0, result
    return shlex.split(re.search("to undo it: queenctl (.*)", result.err)[1])


def state(queen, queue):
    if queue not in queen.names():
        return None
    counts = queen.get("resources", "queues", queue)["totals"]
    return counts, queen.pending(queue, "g"), queen.option(queue, "lease_time")


@pytest.mark.parametrize(
    "command",
    [
        "replay {queue} --cg g --to 1h",
        "partition seek {queue} Default --cg g",
        "queue delete {queue}",
        "dlq drain --queue {queue} --from 1h",
        "messages delete {partitionId} {transactionId}",
        "dlq retry {partitionId} {transactionId}",
        "cg delete g --queue {queue}",
        "queue configure {queue} --lease-time 5",
    ],
)
def test_a_signed_plan_goes_through_once(queen, plan, key, command):
    queue = queen.filled(3)
    words = command.format(queue=queue, **queen.kill(queue, "g")[0]).split()
    demand_signatures(queen, key)
    before = state(queen, queue)
    assert "queenctl plan apply" in fails(3, *words, *APPROVED)
    assert ok("--plan-out", plan, *words).startswith("[dry-run] would")
    assert not queen.token or queen.token not in plan.read_text()
    assert queue in mqgov("plan", "show", plan).out
    assert "signed plan" in fails(3, "plan", "apply", plan, *APPROVED)
    sign(plan, key)
    assert f"queenctl plan apply {plan}" in mqgov("plan", "apply", plan).err
    assert data("plan", "apply", plan, "--dry-run")["required"] == []
    assert state(queen, queue) == before
    assert ok("plan", "apply", plan)
    assert state(queen, queue) != before
    signed = {"tool": "queenctl", "server": queen.url, "ticket": "OPS-7", "approvers": ["approver"]}
    assert audit()[-1].items() >= signed.items()
    assert "runs once" in fails(3, "plan", "apply", plan)


def test_a_plan_holds_only_for_its_server_and_its_effect(open_queen, queen_server, plan):
    queue = open_queen.filled(1)
    ok("queue", "delete", queue, "--plan-out", plan, "--plan-ttl", "5m")
    assert "--yes is required" in fails(1, "plan", "apply", plan)
    elsewhere = ["--server", queen_server.jwt_url, "--token", queen_server.admin_token]
    assert "planned: cluster" in fails(2, "plan", "apply", plan, "--yes", *elsewhere)
    open_queen.push(queue, ["late"])
    assert "things have moved" in fails(2, "plan", "apply", plan, "--yes")
    assert open_queen.total(queue) == 2


def test_a_manifest_is_one_plan_and_each_document_has_its_own_undo(open_queen, plan, key):
    old, new = open_queen.filled(2), unique("q")
    open_queen.consume(old, "g", 1)
    manifest = f"name: {new}\n---\nkind: cg\nname: g\nqueue: {old}\nseek-to: end\n"
    demand_signatures(open_queen, key)
    ok("apply", "-f", "-", "--plan-out", plan, stdin=manifest)
    sign(plan, key)
    assert ok("plan", "apply", plan) == f'applied Queue "{new}"\napplied ConsumerGroup "g"\n'
    assert (new in open_queen.names(), open_queen.pending(old, "g")) == (True, 0)
    assert "signed plan" in fails(3, "undo", "--last", *APPROVED)
    back = plan.with_name("back.plan")
    ok("undo", "--last", "--plan-out", back)
    sign(back, key)
    ok("plan", "apply", back)
    assert open_queen.pending(old, "g") == 1


def test_bench_runs_from_a_signed_plan(open_queen, plan, key):
    queue = unique("q")
    demand_signatures(open_queen, key)
    ok("bench", "--queue", queue, "--total", 2, "--auto-delete", "--plan-out", plan)
    assert queue not in open_queen.names()
    sign(plan, key)
    assert "POP" in ok("plan", "apply", plan)
    assert queue not in open_queen.names()


def test_a_plan_unguards_a_context_and_holds_no_token(open_queen, plan):
    ok("config", "set-context", "prod", "--server", open_queen.url, "--protected")
    words = ["config", "set-context", "prod", "--protected=false", "--plan-out", plan]
    assert "cannot hold --token" in fails(1, *words, "--token-ref", "literal:secret")
    ok(*words)
    assert data("config", "get-contexts")[0]["protected"] is True
    ok("plan", "apply", plan, *APPROVED, "--allow-context-change")
    assert data("config", "get-contexts")[0]["protected"] is False


@pytest.mark.parametrize(
    "command",
    ["push {queue} --data 1", "bench --queue {queue}", "config set-context new", "queue list"],
)
def test_what_has_no_plan_is_not_run_with_plan_out(open_queen, plan, command):
    queue = open_queen.create()
    assert "no plan to save" in fails(1, *command.format(queue=queue).split(), "--plan-out", plan)
    assert (open_queen.total(queue), plan.exists()) == (0, False)


def test_queenctl_leaves_the_plans_of_mqgov_to_it(open_queen, plan):
    queue = open_queen.create()
    assert mqgov("--backend", "queen", "topic", "delete", queue, "--plan-out", plan).status == 0
    assert "mqgov plan apply" in fails(1, "plan", "apply", plan, "--yes")
    assert queue in open_queen.names()


def test_a_seek_is_undone_to_the_very_message(queen):
    queue, group = queen.filled(5), unique("g")
    queen.consume(queue, group, 2)
    undo = undo_of("cg", "seek", group, queue, "--to", "end")
    assert f"queenctl undo {undo[-1]}" in mqgov(*undo).err
    assert "replay 3 messages" in ok(*undo, "--dry-run")
    assert queen.pending(queue, group) == 0
    ok(*undo)
    assert [message["data"] for message in queen.consume(queue, group)] == [2, 3, 4]
    assert "undone already" in fails(2, *undo)


def test_undoing_a_first_seek_removes_the_cursors(open_queen):
    queue, group = open_queen.filled(2), unique("g")
    ok(*undo_of("cg", "seek", group, queue, "--to", "end"), "--yes")
    assert open_queen.cursors(group, queue) == {}


@pytest.mark.parametrize("more", [[], ["--metadata"]])
def test_a_deleted_group_gets_its_positions_back(queen, more):
    queue, group = queen.filled(5), unique("g")
    queen.consume(queue, group, 2)
    ok("cg", "delete", group, "--yes", *more)
    ok("undo", "--last")
    assert [message["data"] for message in queen.consume(queue, group)] == [2, 3, 4]


def test_settings_are_undone_but_not_on_another_queue_of_that_name(open_queen):
    queue = open_queen.create(leaseTime=77, retryLimit=9)
    configure = ["queue", "configure", queue, "--lease-time", 5, "--task", "t", "--yes"]
    ok(*undo_of(*configure), "--yes")
    assert open_queen.option(queue, "lease_time, retry_limit, task") == "77|9|"
    undo = undo_of(*configure)
    open_queen.delete(queue)
    open_queen.create(queue, leaseTime=8)
    assert "has been deleted" in fails(2, *undo, "--yes")
    assert open_queen.option(queue, "lease_time") == "8"


def test_maintenance_is_undone_only_on_its_own_server(open_queen, queen_server):
    elsewhere = ["--server", queen_server.jwt_url, "--token", queen_server.admin_token]
    try:
        undo = undo_of("maintenance", "on", "--pop", "--yes")
        assert "no write" in fails(2, "undo", "--last", *elsewhere)
        assert "ran on" in fails(2, *undo, *elsewhere)
        assert ok(*undo) == "pop-maintenance off\n"
        assert open_queen.get("system", "maintenance", "pop")["popMaintenanceMode"] is False
    finally:
        open_queen.maintenance(False, "pop")


def test_a_dry_run_on_an_unguarded_server_needs_no_audit_log(open_queen):
    StatePaths().audit_log.mkdir(parents=True)
    result = queenctl("queue", "configure", unique("q"), "--dry-run")
    assert (result.status, "not audited" in result.err) == (0, True)


def test_mqgov_names_a_later_write_that_is_for_queenctl_to_undo(open_queen):
    queue, group = open_queen.filled(3), unique("g")
    open_queen.consume(queue, group, 1)
    reset = ["--backend", "queen", "group", "reset-offset", group, queue, "--to", "latest"]
    assert mqgov(*reset, *APPROVED, "--allow-offset-reset").status == 0
    ok("cg", "seek", group, queue, "--to", "beginning")
    shown = mqgov("--backend", "queen", "undo", "--last", "--dry-run")
    assert "a later write is for queenctl to undo" in shown.out + shown.err


def test_a_setting_that_the_broker_changed_otherwise_can_still_be_undone(open_queen, monkeypatch):
    queue = open_queen.filled(1)
    before = open_queen.option(queue, "lease_time")
    with monkeypatch.context() as patch:  # this Queen takes every option as it is sent
        patch.setattr("mqops.queenctl.queue_writes._ignored", lambda *_: {"priority": 1})
        error = fails(2, "queue", "configure", queue, "--lease-time", 7, "--yes")
    assert "but with priority=1" in error
    assert (audit()[-1]["error"]["code"], open_queen.option(queue, "lease_time")) == (
        "PARTIAL_FAILURE",
        "7",
    )
    ok("undo", "--last", "--yes")
    assert open_queen.option(queue, "lease_time") == before


def test_the_last_undo_does_not_overwrite_a_later_setting_that_has_none(open_queen):
    queue = open_queen.filled(1)
    earlier = undo_of("queue", "configure", queue, "--lease-time", 6, "--yes")
    ok("queue", "configure", queue, "--retention", 99999, "--yes")  # which this Queen never shows
    assert "would overwrite it" in fails(2, "undo", "--last", "--yes")
    assert open_queen.option(queue, "lease_time") == "6"
    assert "retentionSeconds=0" in queenctl(*earlier, "--yes").err


def test_every_audit_record_and_refusal_has_the_details(open_queen):
    old, new = open_queen.filled(2), unique("q")
    open_queen.consume(old, "g", 1)
    ok("queue", "configure", unique("q"), "--lease-time", 60)
    assert ["leaseTime: new -> 60" in record["diff"] for record in audit()[-2:]] == [True, True]
    ok("cg", "seek", "g", old, "--to", "end", "--yes")
    assert ok("undo", "--last", "--dry-run").startswith("[dry-run] would undo it: g will replay")
    guard(open_queen.url, protected_topics=(old,))
    manifest = f"name: {new}\ntask: t\n---\nkind: cg\nname: g\nqueue: {old}\nseek-to: end\n"
    assert "in all: replay" in fails(3, "apply", "-f", "-", "--yes", stdin=manifest)

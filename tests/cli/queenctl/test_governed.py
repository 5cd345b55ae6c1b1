import json

import pytest

from mqops.cli.common.console import Console
from mqops.contexts.model import Context, ContextPolicy
from mqops.contexts.paths import StatePaths
from mqops.contexts.store import ContextStore
from mqops.support import system
from tests.cli.queenctl.running import data, fails, ok, queenctl
from tests.commands import mqgov
from tests.contract.driver import unique

pytestmark = pytest.mark.broker("queen")

APPROVED = ("--yes", "--ticket", "OPS-1")


def guard(url, **policy):
    with ContextStore(StatePaths()).editing() as config:
        config.contexts["prod"] = Context(
            "prod", "queen", {"queenServer": url}, ContextPolicy(**policy)
        )


def audit():
    return [json.loads(line) for line in StatePaths().audit_log.read_text().splitlines()]


@pytest.mark.parametrize(
    ("command", "flag"),
    [
        ("replay {queue} --cg g --to beginning", "--allow-offset-reset"),
        ("cg seek g {queue} --to end", "--allow-offset-reset"),
        ("partition seek {queue} Default --cg g", "--allow-offset-reset"),
        ("queue delete {queue}", "--allow-topic-delete"),
        ("dlq drain --queue {queue}", "--allow-topic-purge"),
        ("messages delete {partitionId} {transactionId}", "--allow-topic-purge"),
        ("dlq retry {partitionId} {transactionId}", "--allow-protected"),
        ("cg delete g --queue {queue}", "--allow-protected"),
        ("queue configure {queue} --lease-time 5", "--allow-protected"),
    ],
)
def test_a_guarded_server_needs_every_approval(open_queen, command, flag):
    queue = open_queen.filled(3)
    words = command.format(queue=queue, **open_queen.kill(queue, "g")[0]).split()
    guard(open_queen.url.replace("127.0.0.1", "localhost"), protected=True)

    def state():
        if queue not in open_queen.names():
            return None
        counts = open_queen.get("resources", "queues", queue)["totals"]
        return counts, open_queen.pending(queue, "g"), open_queen.option(queue, "lease_time")

    before = state()
    assert f"needs --yes, --ticket and {flag}" in fails(3, *words)
    fails(3, *words, *APPROVED)
    assert state() == before
    ok(*words, *APPROVED, flag, "--reason", "why not")
    assert state() != before
    records = audit()
    assert [record["status"] for record in records] == ["denied", "denied", "started", "success"]
    assert (
        records[-1].items() >= {"tool": "queenctl", "ticket": "OPS-1", "reason": "why not"}.items()
    )
    assert records[-1]["context"]["name"] == "prod"


def test_a_protected_context_binds_other_config_files_and_mqgov(open_queen, tmp_path):
    queue = open_queen.create()
    ok("config", "set-context", "prod", "--server", open_queen.url, "--protected")
    elsewhere = ["--config", tmp_path / "other.yaml", "--server", open_queen.url + "/"]
    assert "--allow-protected" in fails(3, "maintenance", "on", "--yes", *elsewhere)
    assert "--ticket" in fails(3, "cg", "refresh-stats", "--yes")
    assert "--ticket" in mqgov("--backend", "queen", "topic", "create", unique("q"), "--yes").err
    ok("push", queue, "--data", "1")
    ok("pop", queue, "--auto-ack")


def test_a_manifest_is_authorized_whole(open_queen):
    old, new = open_queen.filled(1), unique("q")
    guard(open_queen.url, protected=True)
    manifest = f"name: {new}\n---\nkind: cg\nname: g\nqueue: {old}\nseek-to: end\n"
    assert "--allow-offset-reset" in fails(3, "apply", "-f", "-", *APPROVED, stdin=manifest)
    assert new not in open_queen.names()
    steps = data("apply", "-f", "-", "--dry-run", stdin=manifest)
    assert [(step["tier"], step["required"][-1]) for step in steps] == [
        ("R2", "--ticket"),
        ("R3", "--allow-offset-reset"),
    ]
    assert audit()[-1]["dryRun"] is True


@pytest.mark.parametrize(
    ("policy", "complaint"),
    [
        ({"roles": {system.identity(): "writer"}}, "needs the role 'admin'"),
        ({"ticket_pattern": "CHG-[0-9]+"}, "ticket"),
        ({"approvers": "approver ssh-ed25519 AAAA", "require_approval": "R3"}, "with mqgov"),
    ],
)
def test_the_rest_of_a_policy_applies_too(open_queen, policy, complaint):
    queue = open_queen.create()
    guard(open_queen.url, **policy)
    assert complaint in queenctl("queue", "delete", queue, *APPROVED, "--allow-topic-delete").err
    assert queue in open_queen.names()


def test_a_protected_queue_raises_the_tier(open_queen):
    queue = unique("q")
    guard(open_queen.url, protected_topics=(queue,))
    ok("queue", "configure", unique("q"), stdin="y\n", terminal=True)
    assert "--ticket" in fails(3, "queue", "configure", queue, "--yes")


def test_another_server_is_free_but_audited_without_payloads(open_queen, queen_server):
    guard(queen_server.jwt_url, protected=True)
    queue = open_queen.create()
    open_queen.push(queue, ["top secret"])
    open_queen.kill(queue, "g")
    ok("dlq", "drain", "--queue", queue, "--yes")
    assert [(one["action"], one["phase"]) for one in audit()] == [
        ("dlq purge", "intent"),
        ("dlq purge", "outcome"),
    ]
    assert "top secret" not in StatePaths().audit_log.read_text()


def test_without_a_record_there_is_no_write(open_queen):
    queue = open_queen.create()
    StatePaths().audit_log.mkdir(parents=True)
    assert "audit" in fails(1, "queue", "delete", queue, "--yes")
    guard(open_queen.url, protected=True)
    fails(1, "queue", "delete", queue, *APPROVED, "--allow-topic-delete")
    assert queue in open_queen.names()


def test_whatever_skips_unread_messages_owes_a_signature(open_queen):
    queue, behind, done = open_queen.filled(2), unique("g"), unique("g")
    open_queen.consume(queue, behind)
    open_queen.push(queue, ["unread"], "untouched")
    last = open_queen.consume(queue, done)[-1]
    guard(open_queen.url, approvers="approver ssh-ed25519 AAAA", require_approval="R3")
    assert "with mqgov" in fails(3, "cg", "delete", behind, *APPROVED)
    address = {key: last[key] for key in ("transactionId", "partitionId")}
    bundle = {"operations": [{"type": "ack", "consumerGroup": behind} | address]}
    assert "signed plan" in fails(
        3, "ack", "--batch", "-", "--cg", behind, stdin=json.dumps(address)
    )
    assert "signed plan" in fails(3, "tx", "-f", "-", stdin=json.dumps(bundle))
    assert open_queen.pending(queue, behind) == 1
    ok("cg", "delete", done, *APPROVED)
    ok("ack", "--batch", "-", stdin=ok("pop", queue, "--cg", behind, "--from-mode", "all"))


def test_a_refusal_says_what_is_at_stake_and_names_no_missing_flag(open_queen):
    queue = open_queen.filled(3)
    ok("config", "set-context", "prod", "--server", open_queen.url, "--protected")
    refusal = fails(3, "queue", "delete", queue, "--yes")
    assert "its 3 messages" in refusal
    assert "--dry-run" not in refusal


def test_bench_asks_for_its_deletion_before_it_starts(open_queen):
    queue = unique("q")
    words = ["bench", "--queue", queue, "--total", 1, "--skip-pop", "--auto-delete"]
    guard(open_queen.url, protected=True)
    assert "needs --yes, --ticket and --allow-topic-delete" in fails(3, *words)
    fails(3, *words, *APPROVED)
    assert queue not in open_queen.names()
    assert "PUSH" in ok(*words, *APPROVED, "--allow-topic-delete")
    assert queue not in open_queen.names()
    statuses = [record["status"] for record in audit()]
    assert statuses == ["denied", "denied", "started", "success", "started", "success"]


@pytest.mark.parametrize(
    "command",
    [
        "queue delete {queue} --allow-topic-delete",
        "cg seek billing {queue} --to end --allow-offset-reset",
    ],
)
def test_what_arrives_during_the_question_was_not_approved(queen, monkeypatch, command):
    queue = queen.filled(2)
    ok("cg", "seek", "billing", queue, "--to", "beginning")
    guard(queen.url, protected=True)

    def push_then_agree(*_):
        queen.push(queue, [2], "Default")
        return True

    monkeypatch.setattr(Console, "confirm", push_then_agree)
    words = [*command.format(queue=queue).split(), "--ticket", "OPS-1"]
    assert "things have moved" in queenctl(*words, terminal=True).err
    assert audit()[-1]["error"]["code"] == "CONFLICT"
    assert len(ok("pop", queue, "--cg", "billing", "--limit", 9).splitlines()) == 3
    monkeypatch.setattr(Console, "confirm", lambda *_: True)
    ok(*words, terminal=True)


def gains_a_queue(queen, queue, group):
    queen.consume(queen.filled(1), group)


def fails_on_it_too(queen, queue, group):
    queen.kill(queue, "another")


def is_configured(queen, queue, group):
    queen.create(queue, retryLimit=9)


@pytest.mark.parametrize(
    ("command", "meanwhile"),
    [
        ("cg delete {group}", gains_a_queue),
        ("dlq drain --queue {queue} --cg {group}", fails_on_it_too),
        ("messages delete {partitionId} {transactionId}", fails_on_it_too),
        ("dlq retry {partitionId} {transactionId}", fails_on_it_too),
        ("queue configure {queue} --lease-time 5", is_configured),
    ],
)
def test_nothing_is_done_if_the_answer_was_to_another_question(
    open_queen, monkeypatch, command, meanwhile
):
    queue, group = open_queen.filled(1), unique("g")
    words = command.format(queue=queue, group=group, **open_queen.kill(queue, group)[0]).split()

    def agree_late(*_):
        meanwhile(open_queen, queue, group)
        return True

    monkeypatch.setattr(Console, "confirm", agree_late)
    assert "things have moved" in queenctl(*words, terminal=True).err
    assert [record["error"]["code"] for record in audit()] == ["CONFLICT"]
    assert group in [row["consumerGroup"] for row in open_queen.dead_letters(queue)]
    assert open_queen.cursors(group, queue) and open_queen.option(queue, "lease_time") == "300"
    monkeypatch.setattr(Console, "confirm", lambda *_: True)
    queenctl(*words, terminal=True)
    assert audit()[-1]["status"] == "success"

import json
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import msgspec
import pytest

from mqops.contexts.paths import StatePaths
from mqops.governance.plans import SavedPlan
from mqops.support import times
from mqops.support.system import identity, user_name
from tests.approvers import make_key, require_signatures
from tests.commands import as_process, mqgov, mqgov_json
from tests.contract.harness import APPROVED
from tests.servers import nats, toolchains

with_ssh = pytest.mark.broker("system")


class Purge:
    """A saved plan to purge a topic of three messages."""

    def __init__(self, broker, path, *flags):
        self.broker, self.path = broker, path
        self.topic, _ = broker.topic(3)
        assert broker.read("topic", "purge", self.topic, "--plan-out", path, *flags)["dryRun"]

    def apply(self, *flags):
        return mqgov_json("plan", "apply", self.path, *flags)

    def edit(self, change, *, rehash):
        document = json.loads(self.path.read_text())
        change(document)
        if rehash:
            document["sha256"] = msgspec.convert(document["plan"], SavedPlan).digest()
        self.path.write_text(json.dumps(document))

    def sign(self, key, ticket="OPS-5"):
        return mqgov("plan", "approve", self.path, "--key", key, "--ticket", ticket)

    def refusal(self, *flags):
        error = self.apply(*flags).error
        assert len(self.broker.driver.stored(self.topic)) == 3
        assert self.broker.events()[-1]["error"]["code"] == error["code"]
        return error["message"]


@pytest.fixture
def purge(broker, tmp_path):
    return Purge(broker, tmp_path / "purge.plan")


def test_an_unsigned_plan_needs_the_usual_flags_and_runs_once(broker, purge):
    assert f"{purge.topic} will lose 3 messages" in mqgov("plan", "show", purge.path).out
    assert "--allow-topic-purge" in purge.refusal("--yes")
    assert purge.apply("--dry-run").data["dryRun"] is True
    assert purge.apply(*APPROVED).data["total"] == 3
    broker.send(purge.topic, 3)
    assert mqgov("--audit-max-size", 1, "audit", "prune", "--keep-last", 0, "--yes").status == 0
    assert mqgov_json("audit", "prune", "--keep-last", 0, "--yes").data["count"] > 0
    assert "applied before" in purge.refusal(*APPROVED)


def test_of_two_who_apply_a_plan_at_once_one_succeeds(broker, tmp_path):
    topic, _ = broker.topic()
    broker.read("message", "produce", topic, "--plan-out", tmp_path / "p")
    with ThreadPoolExecutor() as pool:
        runs = pool.map(
            lambda _: as_process("mqgov", "plan", "apply", tmp_path / "p", "--yes"), "ab"
        )
    assert sorted(run.status for run in runs) == [0, 8]
    assert len(broker.driver.stored(topic)) == 1


def test_the_tier_is_worked_out_again(broker, tmp_path):
    topic, _ = broker.topic()
    broker.read("message", "produce", topic, "--plan-out", tmp_path / "p")
    broker.guard("--protected")
    assert mqgov_json("plan", "apply", tmp_path / "p", "--yes").error["required"] == ["--ticket"]


def test_a_plan_expires(broker, purge, monkeypatch, tmp_path):
    too_long = ["topic", "purge", purge.topic, "--plan-out", tmp_path / "b", "--plan-ttl", "25h"]
    assert broker.run(*too_long).status == 1
    later = times.now() + timedelta(minutes=61)
    monkeypatch.setattr(times, "now", lambda: later)
    assert "expired" in purge.refusal(*APPROVED)


def test_an_edited_plan_is_refused(purge):
    purge.edit(lambda d: d["plan"].update(expires="2099-01-01T00:00:00Z"), rehash=False)
    assert "edited" in purge.refusal(*APPROVED)
    purge.edit(lambda d: None, rehash=True)
    assert "more than a day" in purge.refusal(*APPROVED)


@pytest.mark.parametrize(
    "lie",
    [
        lambda plan: plan["effect"].update(summary="nothing will be lost"),
        lambda plan: plan.update(undo="exact"),
        lambda plan: plan.update(action="topic describe"),
    ],
)
def test_a_plan_cannot_say_one_thing_and_do_another(purge, lie):
    purge.edit(lambda document: lie(document["plan"]), rehash=True)
    assert "have moved" in purge.refusal(*APPROVED)


def test_a_plan_cannot_hide_messages_between_two_spans_of_one_partition(broker, purge, tmp_path):
    target, _ = broker.topic()
    purge.path.unlink()
    mirror = ["message", "mirror", purge.topic, "--to-context", "test", "--to-topic", target]
    broker.read(*mirror, "--plan-out", purge.path)
    spans = [{"partition": 0, "start": start, "end": start + 1} for start in (1, 3)]
    purge.edit(lambda document: document["plan"]["request"].update(spans=spans), rehash=True)
    assert "one partition twice" in purge.refusal("--yes")


def test_showing_a_plan_to_produce_does_not_show_the_message(broker, tmp_path):
    topic, _ = broker.topic()
    broker.read("message", "produce", topic, "--body", "secret", "--plan-out", tmp_path / "p")
    shown = mqgov_json("plan", "show", tmp_path / "p").data
    assert shown["plan"]["request"] == {"type": "message produce"}


@with_ssh
@pytest.mark.parametrize("lie", [{"tier": "R1"}, {"guards": ["staging"]}])
def test_an_approver_cannot_be_misled_about_the_tier_or_the_guards(broker, tmp_path, lie):
    key = require_signatures(broker, tmp_path)
    purge = Purge(broker, tmp_path / "purge.plan")
    purge.edit(lambda document: document["plan"].update(lie), rehash=True)
    purge.sign(key)
    assert "have moved" in purge.refusal()


def test_a_topic_made_anew_or_another_cluster_is_a_conflict(broker, purge, tmp_path):
    broker.write("topic", "delete", purge.topic)
    broker.driver.create_topic(purge.topic)
    broker.send(purge.topic, 3)
    assert "re-created" in purge.refusal(*APPROVED)

    broker.read("topic", "create", "elsewhere", "--plan-out", tmp_path / "create.plan")
    with nats.start(tmp_path / "other") as other:
        broker.run("ctx", "set", "other", *other.context_flags)
        error = mqgov_json(
            "plan", "apply", tmp_path / "create.plan", "--context", "other", "--yes"
        ).error
    assert (error["code"], error["now"]) == ("CONFLICT", [f"cluster: nats 127.0.0.1:{other.port}"])


def test_a_changed_input_file_is_a_conflict(broker, tmp_path):
    topic, _ = broker.topic()
    (tmp_path / "body").write_text("one")
    broker.read(
        "message", "produce", topic, "--body-file", tmp_path / "body", "--plan-out", tmp_path / "p"
    )
    (tmp_path / "body").write_text("two")
    assert mqgov("plan", "apply", tmp_path / "p", "--yes").status == 10
    assert broker.driver.stored(topic) == []


@pytest.mark.parametrize(
    ("damage", "status", "words"),
    [
        (lambda text: text[: len(text) // 2], 9, "cut short"),
        (lambda text: '{"kind": "other"}', 12, "is not an mqgov-plan file"),
        (lambda text: "", 12, "is not an mqgov-plan file"),
        (lambda text: "[" * 100_000, 12, "is not an mqgov-plan file"),
        (lambda text: text.replace('"version": 1', '"version": 2'), 12, "version 2"),
        (lambda text: text.replace('"type": "topic purge"', '"type": "x"'), 12, "does not know"),
    ],
)
def test_a_damaged_or_foreign_plan_is_refused_by_name(purge, damage, status, words):
    purge.path.write_text(damage(purge.path.read_text()))
    result = purge.apply(*APPROVED)
    assert (result.status, words in result.err, purge.path.name in result.err) == (
        status,
        True,
        True,
    )


def test_a_plan_survives_being_saved_on_windows_and_overwrites_nothing(broker, purge):
    purge.edit(
        lambda d: (e := d["plan"]["effect"]).update(facts=dict(reversed(e["facts"].items()))),
        rehash=False,
    )
    purge.path.write_bytes(purge.path.read_text().replace("\n", "\r\n").encode("utf-16"))
    assert broker.run("topic", "purge", purge.topic, "--plan-out", purge.path).status == 5
    assert purge.apply(*APPROVED).data["total"] == 3


@with_ssh
def test_a_signature_replaces_the_flags_and_the_record_names_the_approver(broker, tmp_path):
    key = require_signatures(broker, tmp_path)
    purge = Purge(broker, tmp_path / "purge.plan")
    assert broker.run("topic", "purge", purge.topic, *APPROVED).error["required"] == [
        "a signed plan"
    ]
    assert "a signed plan" in purge.refusal(*APPROVED)
    saved = broker.text("topic", "purge", purge.topic, "--plan-out", tmp_path / "other.plan")
    assert f"mqgov plan approve {tmp_path / 'other.plan'}" in saved.out
    purge.sign(key, "a slip")
    assert "will lose 3 messages" in purge.sign(key).err

    verdict = purge.apply("--dry-run").data
    assert (verdict["signedBy"], verdict["required"]) == (["approver@example.com"], [])
    assert purge.apply().data["total"] == 3
    event = broker.events()[-1]
    assert (event["approvers"], event["ticket"]) == (["approver@example.com"], "OPS-5")
    assert broker.run("message", "produce", purge.topic, "--yes").status == 0


@with_ssh
def test_the_policy_itself_changes_only_by_a_signed_plan(broker, tmp_path):
    key = require_signatures(broker, tmp_path)
    relax = ["ctx", "set", "test", "--require-approval", ""]
    for words in (relax, ["ctx", "delete", "test"], ["audit", "prune", "--keep-last", 0]):
        assert mqgov_json(*words, *APPROVED).error["required"] == ["a signed plan"]
    plan = tmp_path / "relax.plan"
    assert mqgov(*relax, "--plan-out", plan).status == 0
    assert mqgov("plan", "approve", plan, "--key", key, "--ticket", "OPS-2").status == 0
    assert mqgov("plan", "apply", plan).status == 0
    broker.write("topic", "purge", broker.topic(1)[0])


@with_ssh
@pytest.mark.parametrize("fault", ["stranger", "plan", "ticket", "pattern", "namespace"])
def test_a_signature_that_does_not_hold_is_refused(broker, tmp_path, fault):
    key = require_signatures(broker, tmp_path)
    purge = Purge(broker, tmp_path / "purge.plan")
    purge.sign(
        make_key(tmp_path, "stranger") if fault == "stranger" else key,
        "X-1" if fault == "pattern" else "OPS-5",
    )
    if fault == "plan":
        purge.edit(lambda d: d["plan"].update(author="other@box"), rehash=True)
    elif fault == "ticket":
        purge.edit(lambda d: d["signatures"][0].update(ticket="OPS-6"), rehash=False)
    elif fault == "namespace":
        plan = msgspec.convert(json.loads(purge.path.read_text())["plan"], SavedPlan)
        (tmp_path / "message").write_bytes(plan.message_to_sign("OPS-5"))
        toolchains.run(["ssh-keygen", "-Y", "sign", "-n", "git", "-f", key, tmp_path / "message"])
        foreign = (tmp_path / "message.sig").read_text()
        purge.edit(lambda d: d["signatures"][0].update(signature=foreign), rehash=False)
    expected = {"stranger": "not among the approvers", "pattern": "does not match"}
    assert expected.get(fault, "changed after it was signed") in purge.refusal(*APPROVED)


@with_ssh
@pytest.mark.parametrize("also", [identity(), f"{user_name()}@example.com", "*", "author@box"])
def test_nobody_approves_their_own_plan(broker, tmp_path, also):
    key = require_signatures(broker, tmp_path, ("approver@example.com", also))
    purge = Purge(broker, tmp_path / "purge.plan")
    purge.edit(lambda d: d["plan"].update(author="author@box"), rehash=True)
    purge.sign(key)
    assert "the same person" in purge.refusal(*APPROVED)


@with_ssh
def test_a_context_with_approvers_of_ones_own_does_not_outvote_the_real_ones(broker, tmp_path):
    require_signatures(broker, tmp_path)
    mine = make_key(tmp_path, "mine")
    (tmp_path / "my-signers").write_text(f"friend {mine.with_suffix('.pub').read_text()}")
    broker.add_context("side-door", "--approvers", tmp_path / "my-signers")
    purge = Purge(broker, tmp_path / "purge.plan", "--context", "side-door")
    purge.sign(mine)
    assert "not among the approvers" in purge.refusal(*APPROVED)


def test_the_authors_reason_reaches_the_approver_and_the_log(broker, tmp_path):
    purge = Purge(broker, tmp_path / "purge.plan", "--reason", "bad deploy")
    assert "bad deploy" in mqgov("plan", "show", purge.path).out
    assert purge.apply(*APPROVED).status == 0
    assert broker.events()[-1]["reason"] == "bad deploy"


@with_ssh
def test_signing_needs_the_log_and_keeps_the_files_mode(broker, tmp_path):
    key = require_signatures(broker, tmp_path)
    purge = Purge(broker, tmp_path / "purge.plan")
    purge.path.chmod(0o664)
    unsigned, log = purge.path.read_bytes(), StatePaths().audit_log
    log.rename(tmp_path / "log")
    log.mkdir()
    assert purge.sign(key).status == 6
    assert purge.path.read_bytes() == unsigned
    log.rmdir()
    (tmp_path / "log").rename(log)
    words = ("plan", "approve", purge.path, "--key", key, "--ticket", "OPS-5")
    assert as_process("mqgov", *words, umask=0o077).status == 0
    assert purge.path.stat().st_mode & 0o777 == 0o664

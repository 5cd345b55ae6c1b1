import json
import sys

import pytest

from mqops.brokers.capabilities import TopicDeleter
from mqops.engine.environment import Options
from mqops.engine.invocation import Invocation
from mqops.support.errors import LocalIOError
from mqops.support.system import identity
from tests.contract.harness import APPROVED
from tests.servers import nats

RESET_APPROVALS = ["--ticket", "OPS-7", "--allow-offset-reset"]


@pytest.fixture
def reset(broker):
    """The words of a reset that skips 3, and a way to ask the broker whether it happened."""
    topic, _ = broker.topic(5)
    group = broker.group(topic, consumed=2)

    class Reset:
        words = ("group", "reset-offset", group, topic, "--to", "latest")
        sentence = f"{group} will skip 3 unread messages on {topic}"

        @staticmethod
        def unread():
            return broker.driver.consumer(group, topic)["num_pending"]

    Reset.group, Reset.topic = group, topic
    return Reset


def test_the_table_preview_leads_with_a_sentence_and_ends_with_the_approvals(broker, reset):
    lines = broker.text(*reset.words, "--dry-run", *APPROVED).out.splitlines()
    assert lines[0].startswith("WRITE TARGET\tcontext=test | backend=nats")
    assert lines[2] == reset.sentence
    assert lines[-1].endswith("--yes --ticket <ticket> --allow-offset-reset")
    assert reset.unread() == 3
    assert broker.events()[-1]["dryRun"] is True


def test_a_refusal_is_audited_and_the_wrong_allow_flag_is_none(broker, reset):
    refused = broker.run(*reset.words, "--yes", "--ticket", " ", "--allow-topic-purge")
    assert (refused.status, refused.error["required"]) == (8, ["--ticket", "--allow-offset-reset"])
    assert broker.run(*reset.words, *RESET_APPROVALS, "--yes=false").error["required"] == ["--yes"]
    event = broker.events("--status", "denied")[-1]
    assert event["eventType"] == "authorization.denied"
    assert event["target"] == {"resourceType": "offset", "resource": f"{reset.group}/{reset.topic}"}
    assert reset.unread() == 3


def test_a_write_leaves_an_intent_and_an_outcome(broker, reset):
    claims = ["--operator", "someone-else", "--reason", "stuck; password=hunter22"]
    done = broker.read(*reset.words, "--yes", *RESET_APPROVALS, *claims)
    intent, outcome = broker.events("--type", "mq.offset")
    assert [(e["id"], e["phase"]) for e in (intent, outcome)] == [
        (done["auditId"], "intent"),
        (done["auditId"], "outcome"),
    ]
    assert (intent["diff"], intent["ticket"], intent["tier"]) == (reset.sentence, "OPS-7", "R3")
    assert (outcome["operator"], outcome["claimedOperator"]) == (identity(), "someone-else")
    assert intent["clusters"] == [f"nats 127.0.0.1:{broker.driver.server.port}"]
    assert intent["changes"] == [["0", "3", "6", "3", "0"]]
    assert outcome["reason"] == "stuck; password=[REDACTED]"


@pytest.mark.parametrize(
    ("answer", "status", "unread"), [("YES\n", 0, 0), ("\n", 8, 3), ("", 8, 3)]
)
def test_a_terminal_sees_the_plan_and_is_asked(broker, reset, answer, status, unread):
    result = broker.text(*reset.words, *RESET_APPROVALS, stdin=answer, terminal=True)
    assert result.err.index(reset.sentence) < result.err.index("[y/N]")
    assert (result.status, reset.unread()) == (status, unread)


def test_a_prompt_stands_for_yes_alone(broker, reset):
    for words in ([], [*RESET_APPROVALS, "--non-interactive"]):
        result = broker.text(*reset.words, *words, stdin="y\n", terminal=True)
        assert (result.status, "[y/N]" in result.err) == (8, False)


@pytest.mark.parametrize(("meanwhile", "status", "unread"), [("consume", 10, 2), ("send", 0, 1)])
def test_what_runs_after_a_slow_answer_is_what_was_shown(
    broker, reset, monkeypatch, meanwhile, status, unread
):
    def slow_yes(console, question):
        if meanwhile == "consume":
            broker.driver.consume(reset.group, reset.topic, 1)
        else:
            broker.send(reset.topic, 1)
        return True

    monkeypatch.setattr("mqops.cli.common.console.Console.confirm", slow_yes)
    assert broker.run(*reset.words, *RESET_APPROVALS, terminal=True).status == status
    assert reset.unread() == unread


def test_a_policy_that_tightens_while_the_prompt_is_open_holds(broker, reset, monkeypatch):
    def slow_yes(console, question):
        broker.add_context("prod", "--ticket-pattern", "^CHG-")
        return True

    monkeypatch.setattr("mqops.cli.common.console.Console.confirm", slow_yes)
    assert "does not match" in broker.run(*reset.words, *RESET_APPROVALS, terminal=True).err
    assert reset.unread() == 3


def test_a_failure_after_the_broker_agreed_is_no_plain_failure(broker, reset, monkeypatch):
    def full_disk(store, record):
        raise LocalIOError("no room")

    broker.write(*reset.words)
    monkeypatch.setattr("mqops.governance.undo.UndoStore.mark_undone", full_disk)
    error = broker.run("undo", "--last", *APPROVED).error
    assert (error["code"], error["cause"], reset.unread()) == ("PARTIAL_FAILURE", "no room", 3)
    assert "mqgov undo" in error["suggestion"]


def test_a_live_topic_is_not_redriven(broker):
    (live, _), (target, _) = broker.topic(2), broker.topic()
    assert broker.run("dlq", "redrive", live, "--target", target, *APPROVED).status == 1
    assert len(broker.driver.stored(live)) == 2


def test_protection_and_internal_names_raise_the_tier(broker):
    topic, _ = broker.topic()
    broker.driver.create_topic(internal := f"__{topic}")

    def needs(name):
        return broker.preview("message", "produce", name)["required"]

    assert needs(topic) == ["--yes"]
    assert needs(internal) == ["--yes", "--ticket", "--allow-internal-produce"]
    broker.guard("--protected-topics", topic)
    assert needs(topic) == ["--yes", "--ticket"]
    broker.guard("--protected")
    assert needs(topic) == ["--yes", "--ticket", "--allow-protected"]
    assert broker.run("message", "peek", topic).status == 0
    broker.add_context("dev")
    assert "'test' is protected" in broker.run("--context", "dev", "message", "produce", topic).err


def test_a_ticket_must_match_the_pattern_and_satisfy_the_validator(broker, reset, tmp_path):
    validator, asked = tmp_path / "validator", tmp_path / "asked"
    validator.write_text(
        f"#!{sys.executable}\nimport sys\nline = input()\nopen({str(asked)!r}, 'w').write(line)\n"
        "sys.exit('that ticket is closed' if 'OPS-9' in line else 0)\n"
    )
    validator.chmod(0o700)
    broker.guard("--ticket-pattern", "^OPS-[0-9]+$", "--ticket-validator", validator)

    def attempt(ticket):
        return broker.run(*reset.words, "--yes", "--allow-offset-reset", "--ticket", ticket)

    assert "does not match" in attempt("CHG-1").error["message"]
    assert attempt("OPS-1\n").status == 8
    assert attempt("OPS-9").error["cause"] == "that ticket is closed"
    assert reset.unread() == 3
    assert attempt("OPS-1").status == 0
    assert json.loads(asked.read_text()) == {
        "ticket": "OPS-1",
        "context": "test",
        "operator": identity(),
    }


def test_a_reveal_needs_the_policy_of_every_guard_of_the_cluster(broker, tmp_path):
    topic, _ = broker.topic(1)
    reveals = [
        ["message", "peek", topic, "--reveal"],
        ["message", "tail", topic, "--reveal"],
        ["message", "search", topic, "--contains", "n"],
        ["message", "export", topic, "--file", tmp_path / "export"],
        ["topic", "purge", topic, "--backup", tmp_path / "backup"],
    ]
    assert "--dry-run" not in broker.run(*reveals[0]).error["suggestion"]
    assert broker.run(*reveals[0], "--yes").status == 0
    event = broker.events()[-1]
    assert (event["reveal"], event["tier"]) == (True, "R1")
    broker.add_context("prod", "--protected-topics", "payments")
    for words in reveals:
        assert "'prod' forbids" in broker.run(*words, *APPROVED).error["message"], words
    assert list(tmp_path.iterdir()) == []
    assert len(broker.driver.stored(topic)) == 1


def test_a_mirror_is_authorized_and_audited_on_both_sides(broker, tmp_path):
    source, _ = broker.topic(2)
    with nats.start(tmp_path) as other:
        broker.run("ctx", "set", "dev", *other.context_flags)
        broker.write("--context", "dev", "topic", "create", "copy")
        mirror = ["message", "mirror", source, "--to-context", "dev", "--to-topic", "copy"]
        broker.guard("--protected", "--protected-topics", source, "--reveal-policy", "off")
        assert "discloses message content" in broker.run(*mirror, *APPROVED).error["message"]
        broker.run("ctx", "set", "dev", "--ticket-pattern", ".")
        assert broker.preview(*mirror)["tier"] == "R3"
        broker.guard("--reveal-policy", "on")
        assert broker.run(*mirror, "--yes").error["required"] == ["--ticket"]
        assert broker.read(*mirror, "--yes", "--ticket", "OPS-1")["count"] == 2
    outcomes = broker.events("--type", "mq.message", "--status", "success")
    outcomes = [event for event in outcomes if not event.get("dryRun")]
    assert [(e["context"]["name"], e["tier"]) for e in outcomes] == [("dev", "R1"), ("test", "R2")]


def test_a_writing_method_cannot_be_reached_outside_the_write_path(broker):
    topic, _ = broker.topic()
    with Invocation(Options(context="test")) as invocation, pytest.raises(RuntimeError):
        invocation.cluster.use(TopicDeleter, "delete").delete_topic(invocation.cluster.topic(topic))
    assert topic in broker.driver.topic_names()

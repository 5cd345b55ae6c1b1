import json
import random
import subprocess
import sys
from pathlib import Path

import pytest

from mqops.contexts.paths import StatePaths
from mqops.governance.audit.log import AuditLog
from mqops.governance.audit.log_files import LogFiles
from mqops.governance.audit.verify import verify
from tests.commands import mqgov, mqgov_json

PLAIN = b'{"timestamp":"2020-01-01T00:00:00.123456789Z","eventType":"mq.topic","operator":"old"}\n'
WRITER = """
import itertools, pathlib, sys
from mqops.governance.audit.log import AuditLog
log = AuditLog(pathlib.Path(sys.argv[1]), 4000)
for n in itertools.count():
    log.append({"eventType": "mq.topic", "operator": sys.argv[2], "diff": str(n)})
    print(n, flush=True)
"""


@pytest.fixture
def path(home):
    return StatePaths().audit_log


def fill(path, count, max_bytes=0, **fields):
    for number in range(count):
        event = {"eventType": "mq.topic", "operator": "oncall@box", "status": "success"}
        AuditLog(path, max_bytes).append({**event, "diff": f"n={number}", **fields})


def rewrite(path, change):
    path.write_bytes(b"".join(change(path.read_bytes().splitlines(keepends=True))))


def kinds(path):
    return {problem.kind for problem in verify(path).problems}


TAMPERING = {
    "edit": (lambda x: [*x[:2], x[2].replace(b"n=2", b"n=9"), *x[3:]], "edited"),
    "edit the last": (lambda x: [*x[:-1], x[-1].replace(b"success", b"denied")], "edited"),
    "remove": (lambda x: x[:2] + x[3:], "removed"),
    "remove the first": (lambda x: x[1:], "removed"),
    "reorder": (lambda x: [x[0], x[2], x[1], *x[3:]], "reordered"),
    "repeat": (lambda x: [*x, x[-1]], "reordered"),
    "append a plain line": (lambda x: [*x, PLAIN], "edited"),
    "append without a line end": (lambda x: [*x, PLAIN.strip()], "edited"),
    "prepend a plain line": (lambda x: [PLAIN, *x], "edited"),
    "cut the tail": (lambda x: x[:-2], "truncated"),
    "cut within the last line": (lambda x: [*x[:-1], x[-1][:40]], "truncated"),
    "empty it": (lambda x: [], "truncated"),
}


@pytest.mark.parametrize("how", TAMPERING)
def test_tampering_is_found_and_later_records_do_not_hide_it(path, how):
    fill(path, 5)
    assert mqgov_json("audit", "verify", "--strict").data["intact"] is True
    change, kind = TAMPERING[how]
    rewrite(path, change)
    assert kind in kinds(path)
    fill(path, 2)
    assert kinds(path)
    result = mqgov("audit", "verify")
    assert (result.status, "NOT intact" in result.out) == (9, True)


@pytest.mark.parametrize("line", [0, 2, 4])
def test_one_edit_is_one_problem_on_its_line(path, line):
    fill(path, 5)
    rewrite(path, lambda lines: [x.replace(b"n=%d" % line, b"n=9") for x in lines])
    assert [(each.kind, each.line) for each in verify(path).problems] == [("edited", line + 1)]
    assert mqgov_json("audit", "verify").error["code"] == "VALIDATION_FAILED"


def test_only_strict_fails_on_the_malformed_lines_of_another_tool(path):
    path.parent.mkdir(mode=0o700)
    path.touch(0o600)
    path.write_bytes(PLAIN + b"YWdlLWVuY3J5cHRpb24\n")
    for _ in range(2):
        assert mqgov_json("audit", "verify").data["malformed"] == 1
        assert mqgov("audit", "verify", "--strict").status == 9
        fill(path, 1)


def test_a_missing_or_wrong_key_is_named_and_no_record_is_called_edited(path):
    fill(path, 4)
    key = LogFiles(path).beside("key")
    kept = key.read_bytes()
    key.write_bytes(b"0" * 64)
    assert "not the one that signed" in mqgov_json("audit", "verify").error["cause"]
    key.write_bytes(kept)
    assert mqgov("audit", "verify").status == 0
    key.unlink()
    for _ in range(2):
        result = mqgov("audit", "verify")
        assert (result.status, "edited" in result.out) == (9, False)
        assert "the key is missing" in result.out and "the key is missing" in result.err
        fill(path, 1)


def test_a_log_that_was_removed_whole_is_missed_even_after_new_records(path):
    for _ in range(2):
        assert mqgov_json("audit", "verify", "--strict").data["intact"]
    fill(path, 3)
    for file in path.parent.glob("audit.log*"):
        file.unlink()
    assert "the log is gone" in mqgov_json("audit", "verify").error["cause"]
    fill(path, 1)
    assert (mqgov("audit", "verify").status, kinds(path)) == (9, {"break"})


@pytest.mark.parametrize("trace", ["undo", "used-plans", "clusters.json", "audit.log.head"])
def test_what_an_audited_command_left_shows_that_there_was_a_log(path, trace):
    path.parent.mkdir(mode=0o700)
    (path.parent / trace).touch(0o600)
    assert f"{trace} shows that there was one" in mqgov_json("audit", "verify").error["cause"]


@pytest.mark.parametrize("lost", ["head", "key"])
def test_losing_the_head_or_key_to_hide_a_cut_is_recorded_for_good(path, lost):
    fill(path, 4)
    rewrite(path, lambda lines: lines[:2])
    LogFiles(path).beside(lost).unlink()
    assert kinds(path)
    fill(path, 1)
    assert "break" in kinds(path)


def test_plain_lines_may_precede_the_chain_and_are_then_sealed(path):
    path.parent.mkdir(mode=0o700)
    path.touch(0o600)
    path.write_bytes(PLAIN * 2)
    fill(path, 2)
    found = mqgov_json("audit", "verify", "--strict").data
    assert (found["total"], found["unchained"]) == (4, 2)
    assert len(mqgov_json("audit", "query", "--operator", "old").data["events"]) == 2
    rewrite(path, lambda lines: lines[1:])
    assert kinds(path) == {"edited"}


def test_a_crash_in_mid_record_or_before_the_head_moved_is_no_tampering(path):
    fill(path, 2)
    head = LogFiles(path).beside("head").read_bytes()
    fill(path, 1)
    LogFiles(path).beside("head").write_bytes(head)
    with path.open("ab") as log:
        log.write(b'{"v":1,"seq":4,"times')
    assert not kinds(path)
    fill(path, 1)
    assert (kinds(path), verify(path).head_seq) == (set(), 4)


def test_concurrent_writers_that_are_killed_leave_a_whole_chain(path):
    rng, acknowledged = random.Random(1), set()
    for round_number in range(2):
        names = [f"writer-{round_number}-{n}" for n in range(3)]
        command = [sys.executable, "-c", WRITER, path]
        writers = [subprocess.Popen([*command, name], stdout=subprocess.PIPE) for name in names]
        for name, writer in zip(names, writers, strict=True):
            with writer:
                printed = [writer.stdout.readline() for _ in range(rng.randint(5, 25))]
                writer.kill()
                acknowledged |= {
                    (name, n.decode().strip()) for n in printed + writer.stdout.readlines()
                }
    assert not kinds(path)
    assert LogFiles(path).rotated()
    events = mqgov_json("audit", "query", "--limit", 0).data["events"]
    assert acknowledged <= {(event["operator"], event["diff"]) for event in events}


def test_an_intent_without_an_outcome_is_listed(path):
    fill(path, 1, id="a", phase="intent", action="topic purge")
    fill(path, 1, id="b", phase="intent", action="topic delete")
    fill(path, 1, id="a", phase="outcome")
    assert mqgov_json("audit", "verify", "--strict").data["openIntents"] == [
        {"id": "b", "seq": 2, "action": "topic delete"}
    ]


def test_query_keeps_the_newest_across_rotated_files(path):
    fill(path, 9, max_bytes=600)
    found = mqgov_json("audit", "query", "--limit", 4, "--since", "1h").data
    assert [event["diff"] for event in found["events"]] == ["n=5", "n=6", "n=7", "n=8"]
    assert found["truncated"] is True
    assert mqgov_json("audit", "query", "--status", "denied").data["events"] == []
    assert json.loads(mqgov("audit", "query", "--limit", 1, "-o", "plain").out)["seq"] == 9
    assert mqgov("audit", "query", "--status", "deneid").status == 1
    assert "ambiguous" in mqgov("audit", "query", "--since", "2026-01-01T10:00").err


@pytest.mark.parametrize(
    ("words", "found"),
    [
        ("audit query --ticket OPS-1", ["a"]),
        ("--ticket OPS-12 audit query", ["b"]),
        ("audit query --context side", ["b", "c"]),
        ("--context side audit query --ticket OPS-1", []),
        ("audit query --reason outage", ["a"]),
        ("audit query --dry-run", ["c"]),
    ],
)
def test_query_filters_by_the_flags_that_other_commands_record(path, words, found):
    fill(path, 1, id="a", context={"name": "dev"}, ticket="OPS-1", reason="The Outage of May")
    fill(path, 1, id="b", context={"name": "side"}, ticket="OPS-12")
    fill(path, 1, id="c", context={"name": "side"}, dryRun=True)
    fill(path, 1, id="d", context=7, ticket=[])
    data = mqgov_json(*words.split()).data
    assert ([event["id"] for event in data["events"]], data["malformedEntries"]) == (found, 0)


@pytest.mark.parametrize("flag", ["--backend=nats", "--cluster=eu", "-n=shop", "--ticket="])
def test_query_refuses_a_filter_that_it_cannot_apply(path, flag):
    assert mqgov_json("audit", "query", flag).error["code"] == "USAGE_ERROR"


def test_prune_previews_then_deletes_and_the_chain_still_verifies(path):
    fill(path, 12, max_bytes=600)
    rotated = [entry.path for entry in LogFiles(path).rotated()]
    preview = mqgov_json("audit", "prune", "--keep-last", 1).data
    assert (preview["dryRun"], preview["deletedFiles"]) == (True, list(map(str, rotated[:-1])))
    assert mqgov("audit", "prune", "--keep-last", 1, "--yes", "--dry-run").status == 1
    assert mqgov_json("audit", "prune", "--older-than", 1, "--yes").data["count"] == 0
    assert all(file.exists() for file in rotated)

    assert (
        mqgov_json("audit", "prune", "--keep-last", 1, "--confirm").data["count"]
        == len(rotated) - 1
    )
    assert [file.exists() for file in rotated].count(True) == 1
    assert not kinds(path)
    rotated[-1].unlink()
    assert kinds(path) == {"removed"}


def test_a_preview_of_a_prune_excuses_no_missing_file(path):
    fill(path, 6, max_bytes=600)
    assert mqgov("audit", "prune", "--keep-last", 0).status == 0
    LogFiles(path).rotated()[0].path.unlink()
    assert kinds(path) == {"removed"}


def test_prune_refuses_to_erase_evidence_and_is_r3_beside_a_guarded_context(path):
    fill(path, 6, max_bytes=600)
    oldest = LogFiles(path).rotated()[0].path
    rewrite(oldest, lambda lines: [lines[0].replace(b"n=0", b"n=1"), *lines[1:]])
    assert "erase the evidence" in mqgov("audit", "prune", "--keep-last", 0, "--yes").err
    mqgov("ctx", "set", "prod", "--backend", "nats", "--servers", "127.0.0.1:1", "--protected")
    refused = mqgov_json("audit", "prune", "--keep-last", 0, "--yes")
    assert refused.error["required"] == ["--ticket", "--allow-audit-prune"]
    assert oldest.exists()


def test_a_spooled_outcome_joins_the_chain_and_a_forged_one_does_not(path):
    fill(path, 1, id="a", phase="intent")
    AuditLog(path).spool({"id": "a", "phase": "outcome", "eventType": "mq.topic", "operator": "x"})
    (LogFiles(path).beside("spool") / "forged.json").write_text(
        '{"spooled":{"eventType":"forged"}}'
    )
    fill(path, 1)
    found = verify(path)
    assert (found.problems, found.open_intents, found.head_seq) == ([], [], 3)


def test_another_log_records_how_its_own_pruning_ended(tmp_path, monkeypatch):
    other = tmp_path / "other" / "audit.log"
    fill(other, 6, max_bytes=600)
    prune = ["audit", "prune", "--path", other, "--keep-last", 0, "--yes"]
    unlink = Path.unlink

    def refuse_the_rotated(file, **options):
        if file in [entry.path for entry in LogFiles(other).rotated()]:
            raise PermissionError(13, "Permission denied")
        unlink(file, **options)

    def last_status():
        return json.loads(other.read_bytes().splitlines()[-1])["status"]

    with monkeypatch.context() as patched:
        patched.setattr(Path, "unlink", refuse_the_rotated)
        assert (mqgov(*prune).status, last_status()) == (6, "failed")
    assert (mqgov(*prune).status, last_status()) == (0, "success")
    assert not kinds(other)

import json
import re
import socket
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest

from mqops import brokers
from tests.commands import mqgov, mqgov_json
from tests.contexts.support import (
    ENCRYPTED,
    PASSPHRASE,
    audit_records,
    set_context,
    write_config,
)
from tests.servers import nats
from tests.servers.processes import free_port


def at(port, **keys):
    return {"backend": "nats", "natsServers": [f"nats://127.0.0.1:{port}"], **keys}


@pytest.fixture
def mixed(nats_server):
    contexts = {
        "up": at(nats_server.port, cluster="shop"),
        "down": at(free_port()),
        "barred": at(free_port(), roles={"oncall@bastion": "admin"}),
        "broken": {"backend": "kafka"},
    }
    write_config(contexts)


def test_each_context_has_its_own_status_and_record(mixed):
    data = mqgov_json("fleet", "status", "--all", "--backend", "kafka", "--cluster", "x").data
    assert [(item["context"], item["status"]) for item in data["items"]] == [
        ("barred", "denied"),
        ("broken", "error"),
        ("down", "unreachable"),
        ("up", "success"),
    ]
    barred, broken, _, up = data["items"]
    assert broken["error"].startswith("USAGE_ERROR: no Kafka broker")
    assert (up["cluster"], up["capabilities"]["backend"]) == ("shop", "nats")
    assert up["capabilities"]["supportsOffsets"] and not barred["capabilities"]["supportsOffsets"]
    assert data["target"]["context"] == "barred,broken,down,up"
    statuses = {record["context"]["name"]: record["status"] for record in audit_records()}
    assert statuses == {"barred": "denied", "broken": "failed", "down": "failed", "up": "success"}


def test_the_table_does_not_deny_features_that_it_could_not_learn(mixed):
    lines = mqgov("fleet", "status", "--contexts", "broken,up", "-o", "plain").out.splitlines()
    assert [line.split("\t")[5:7] for line in lines[-2:]] == [["-", "-"], ["false", "false"]]


@pytest.mark.parametrize("verb", ["status", "topics"])
def test_the_last_line_of_a_table_and_stderr_count_the_failures(mixed, verb):
    summary = "2 of 3 contexts failed: down, broken"
    asking = ("fleet", verb, "--contexts", "down,broken,up")
    table = mqgov(*asking)
    assert (table.status, table.out.splitlines()[-1]) == (0, summary)
    assert summary in table.err
    for output in ("plain", "json"):
        result = mqgov(*asking, "-o", output)
        assert (result.status, summary in result.out, summary in result.err) == (0, False, True)
    healthy = mqgov("fleet", verb, "--contexts", "up")
    assert "failed" not in healthy.out + healthy.err


def test_strict_still_prints_the_answer(mixed):
    result = mqgov_json("fleet", "status", "--contexts", "up,down,up", "--strict")
    assert (result.status, result.error["succeeded"]) == (11, ["up"])
    assert [item["context"] for item in json.loads(result.out)["data"]["items"]] == ["up", "down"]
    assert mqgov("fleet", "topics", "--contexts", "up", "--strict").status == 0


def test_topics_are_matched_and_limited_in_each_context(mixed):
    prefix = uuid.uuid4().hex
    for name in "ab":
        assert mqgov("--context", "up", "topic", "create", prefix + name, "--yes").status == 0
    command = ("fleet", "topics", "--contexts", "up,down", "--pattern", f"{prefix}*")
    up, down = mqgov_json(*command).data["items"]
    assert [topic["coordinate"]["topic"] for topic in up["topics"]] == [prefix + "a", prefix + "b"]
    assert (up["count"], down["count"]) == (2, None)
    assert mqgov_json(*command, "--limit", 1).data["truncated"] is True
    rows = mqgov(*command, "--limit", 1, "-o", "plain").out.splitlines()[2:]
    assert [row.split("\t")[:4] for row in rows] == [
        ["up", "success", "nats", prefix + "a"],
        ["down", "unreachable", "nats", "-"],
    ]


@pytest.mark.parametrize(
    "flags", [(), ("--all", "--contexts", "up"), ("--contexts", ","), ("--contexts", "up,nope")]
)
def test_a_bad_selection_asks_nobody(mixed, flags, home):
    assert mqgov("fleet", "status", *flags).status == 1
    assert not (home / ".mqgov-cli" / "audit.log").exists()


def test_stalled_contexts_are_waited_for_together():
    with ExitStack() as stack:
        pool = stack.enter_context(ThreadPoolExecutor())
        servers = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(5)]
        write_config({f"c{n}": at(server.getsockname()[1]) for n, server in enumerate(servers)})
        answer = pool.submit(mqgov_json, "fleet", "status", "--all", "--timeout", "200s")
        # None is let go before all have called, which they could not do one after another.
        for server in servers:
            server.settimeout(120)
            stack.enter_context(server.accept()[0])
    assert [item["status"] for item in answer.result().data["items"]] == ["unreachable"] * 5


def test_each_context_uses_its_own_secret_after_one_question(tmp_path, monkeypatch):
    with nats.serve(tmp_path, 'authorization { token: "right one" }') as server:
        monkeypatch.setenv(PASSPHRASE, "passphrase")
        for name in ("right", "wrong"):
            flags = ("--backend", "nats", "--servers", server.url, *ENCRYPTED)
            set_context(name, *flags, "--token", f"{name} one")
        monkeypatch.delenv(PASSPHRASE)
        result = mqgov_json("fleet", "status", "--all", stdin="passphrase\n", terminal=True)
    assert [item["status"] for item in result.data["items"]] == ["success", "denied"]
    assert result.err.count("Passphrase") == 1


def test_no_backend_caches_behind_a_lock_that_all_its_instances_share():
    sources = Path(brokers.__file__).parent.rglob("*.py")
    assert [p for p in sources if re.search(r"functools.*cached_property", p.read_text())] == []

"""Each fault ends with its own exit code and a message: no traceback, and no unrecorded write."""

import json
import os
import resource
import signal
import subprocess
from contextlib import contextmanager

import pytest

from mqops.contexts.paths import StatePaths
from tests.commands import as_process, executable, mqgov, mqgov_json
from tests.contract.driver import Record
from tests.contract.harness import APPROVED
from tests.servers import nats
from tests.servers.processes import wait_until


def with_room_for(size, *words):
    """As on a disk that fills once any file reaches `size` bytes."""

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))

    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
    words = ("--context", "test", "-o", "json", *words)
    return as_process("mqgov", *words, preexec_fn=limit, env=environment)


@contextmanager
def started(*words, **options):
    command = [executable("mqgov"), "--context", "test", "-o", "json", *map(str, words)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, **pipes | options) as process:
        try:
            yield process
        finally:
            process.kill()


def log_size():
    return StatePaths().audit_log.stat().st_size


def test_with_no_room_for_the_intent_nothing_is_written(broker):
    topic, _ = broker.topic(2)
    result = with_room_for(log_size() + 50, "topic", "purge", topic, *APPROVED)
    assert (result.status, result.out) == (6, "")
    assert "audit log" in result.error["message"]
    assert len(broker.driver.stored(topic)) == 2
    assert with_room_for(log_size() + 50, "message", "peek", topic).out == ""
    assert mqgov("audit", "verify", "--strict").status == 0


def test_with_no_room_for_the_outcome_the_write_says_so_and_is_recorded_later(broker):
    topic, _ = broker.topic(2)
    result = with_room_for(log_size() + 900, "topic", "purge", topic, *APPROVED)
    assert result.error["code"] == "AUDIT_INCOMPLETE"
    assert broker.driver.stored(topic) == []
    assert len(mqgov_json("audit", "verify", "--strict").data["openIntents"]) == 1
    broker.read("topic", "list")
    assert mqgov_json("audit", "verify", "--strict").data["openIntents"] == []


def test_a_full_disk_during_a_backup_removes_nothing(broker, tmp_path):
    topic, _ = broker.topic()
    broker.driver.send(topic, [Record(os.urandom(40_000))] * 5)
    result = with_room_for(100_000, "topic", "purge", topic, "--backup", tmp_path / "b", *APPROVED)
    assert (result.status, len(broker.driver.stored(topic))) == (6, 5)
    assert list(tmp_path.iterdir()) == []


def test_a_closed_pipe_is_a_failure_without_a_traceback(broker):
    reading, writing = os.pipe()
    os.close(reading)
    with started("topic", "list", stdout=writing) as process:
        os.close(writing)
        error = json.loads(process.stderr.read())["error"]
        assert (process.wait(), error["code"]) == (6, "LOCAL_IO_ERROR")


def test_no_stdout_at_all_is_the_same():
    assert as_process("mqgov", "version", preexec_fn=lambda: os.close(1)).status == 6


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_a_read_and_its_outcome_is_recorded(broker, number):
    topic, _ = broker.topic(1)
    with started("message", "tail", topic, "--follow", "--timeout", "0") as process:
        process.stdout.readline()
        process.send_signal(number)
        assert json.loads(process.stderr.read())["error"]["code"] == "INTERRUPTED"
        assert process.wait() == 130
    assert broker.events()[-1]["error"]["code"] == "INTERRUPTED"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_signal_during_a_write_leaves_an_honest_record(broker, number):
    dlq, _ = broker.driver.dead_letter(broker.records(3))
    target, _ = broker.topic()
    with started("dlq", "redrive", dlq, "--target", target, "--rate", 0.01, *APPROVED) as process:
        wait_until(lambda: broker.driver.stored(target), "the first letter to move")
        process.send_signal(number)
        complaint = process.stderr.read()
        process.wait()
    open_intents = mqgov_json("audit", "verify", "--strict").data["openIntents"]
    if number == signal.SIGKILL:
        assert [intent["action"] for intent in open_intents] == ["dlq redrive"]
    else:
        assert (process.returncode, open_intents) == (11, [])
        assert json.loads(complaint)["error"]["cause"] == "interrupted"


def test_a_stalled_or_stopped_broker_is_named(tmp_path):
    with nats.serve(tmp_path) as server:
        mqgov("ctx", "set", "dev", "--backend", "nats", "--servers", server.url)
        server.send(signal.SIGSTOP)
        stalled = mqgov("--context", "dev", "--timeout", "300ms", "topic", "list")
    stopped = mqgov("--context", "dev", "topic", "purge", "orders", *APPROVED)
    for result in (stalled, stopped):
        assert (result.status, result.out, str(server.port) in result.err) == (2, "", True)


def test_no_context_or_a_broken_config_is_never_an_empty_success():
    assert "--context sandbox" in mqgov("topic", "list").err
    config = StatePaths().config
    config.touch(0o600)
    config.write_text("contexts:\n  dev: {backend: nats\n")
    result = mqgov("topic", "list")
    assert (result.status, result.out, "config.yaml, line" in result.err) == (6, "", True)


def test_a_plan_is_not_used_up_by_a_log_that_takes_no_intent(broker, tmp_path):
    topic, _ = broker.topic(2)
    broker.read("topic", "purge", topic, "--plan-out", tmp_path / "p")
    assert with_room_for(log_size() + 50, "plan", "apply", tmp_path / "p", *APPROVED).status == 6
    assert broker.write("plan", "apply", tmp_path / "p")["total"] == 2

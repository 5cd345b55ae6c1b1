import hashlib
import socket
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from mqops.support import telemetry
from mqops.support.system import identity
from tests.collector import attributes, collecting
from tests.commands import as_process, mqgov
from tests.contexts.support import set_context
from tests.servers.processes import free_port


@pytest.fixture
def collector(monkeypatch):
    with collecting(monkeypatch) as started:
        yield started


def test_a_command_gives_one_span_and_two_metrics(collector, nats_server, monkeypatch):
    flags = ("--protected", "--env", "live", "--otlp-endpoint", collector.url)
    set_context("prod", *nats_server.context_flags, *flags)
    monkeypatch.setenv("TRACEPARENT", f"00-{'ab' * 16}-{'cd' * 8}-01")
    assert mqgov("--context", "prod", "topic", "list", "--ticket", "OPS-123").status == 0
    [(span, resource)] = collector.spans()
    labels = {
        "mqgov.command": "topic list",
        "mqgov.status": "success",
        "mqgov.context": "prod",
        "mqgov.env": "live",
        "mqgov.protected": True,
    }
    assert (span.name, attributes(resource)["service.name"]) == (
        "mqgov-cli.topic.list",
        "mqgov-cli",
    )
    assert (span.trace_id.hex(), span.parent_span_id.hex()) == ("ab" * 16, "cd" * 8)
    assert attributes(span) == labels | {
        "mqgov.operator": hashlib.sha256(identity().encode()).hexdigest()[:12],
        "mqgov.ticket": "OPS-***",
        "mqgov.dry_run": False,
    }
    [count] = collector.metrics()["mqgov_command_total"].sum.data_points
    [duration] = collector.metrics()["mqgov_command_duration_seconds"].histogram.data_points
    assert (count.as_int, attributes(count)) == (1, labels)
    assert duration.sum == pytest.approx(
        (span.end_time_unix_nano - span.start_time_unix_nano) / 1e9
    )


def test_a_failure_is_reported_by_its_code_alone(collector, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url + "/")
    assert mqgov("ctx", "use", "missing", "--ticket", "nodash").status == 1
    [(span, _)] = collector.spans()
    assert (span.status.code, span.status.message) == (span.status.STATUS_CODE_ERROR, "USAGE_ERROR")
    assert not any(b"missing" in body or b"nodash" in body for _, body in collector.requests)


def test_flags_outrank_variables_and_each_signal_has_its_own(collector, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url + "/variable")
    bare = collector.url.removeprefix("http://")
    mqgov("version", "--otel-metrics-endpoint", f"{bare}/flag", "--otel-insecure")
    monkeypatch.setenv("OTEL_SDK_DISABLED", "true")
    mqgov("version")
    assert sorted(at for at, _ in collector.requests) == ["/flag/v1/metrics", "/variable/v1/traces"]


def test_a_collector_that_is_closed_stalled_or_nonsense_fails_no_command():
    with socket.create_server(("127.0.0.1", 0)) as stalled:
        ports = free_port(), stalled.getsockname()[1]
        flags = [
            f"--otel{signal}-endpoint=http://127.0.0.1:{port}"
            for signal, port in zip(("", "-metrics"), ports, strict=True)
        ]
        result = as_process("mqgov", "version", *flags)
    assert (result.status, result.err) == (0, "")
    assert "did not take" in mqgov("version", "--otel-endpoint", "http://[", "--debug").err


def test_a_malformed_variable_fails_no_command(monkeypatch):
    monkeypatch.setenv("OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT", "many")
    assert as_process("mqgov", "version", "--otel-endpoint", "http://127.0.0.1:1").status == 0


def test_the_command_does_not_wait_for_an_export_that_never_ends(monkeypatch):
    ended = threading.Event()
    assert telemetry.SEND_TIMEOUT < 1
    monkeypatch.setattr(telemetry, "SEND_TIMEOUT", 0.01)
    monkeypatch.setattr(telemetry, "_metrics", lambda *_: ended.wait())
    assert mqgov("version", "--otel-metrics-endpoint", "http://127.0.0.1:1").status == 0
    ended.set()


def python(code):
    start = "import sys; from tests.commands import mqgov\n"
    command = [sys.executable, "-c", start + code]
    return subprocess.run(
        command, capture_output=True, text=True, check=True, cwd=Path(__file__).parents[3]
    ).stdout


def test_nothing_is_imported_while_it_is_off_and_a_missing_extra_is_a_warning():
    printed = python(
        "mqgov('ctx', 'list'); print('opentelemetry' in sys.modules)\n"
        "sys.modules['opentelemetry'] = None\n"
        "print(mqgov('version', '--otel-endpoint', 'http://127.0.0.1:1'))"
    )
    assert printed.startswith("False\nexit 0")
    assert "[otel]" in printed

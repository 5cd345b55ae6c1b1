"""Logins, TLS and faults, through the commands.

A wrong secret is tried with an hour's timeout, so only the server's own refusal can end the test.
"""

import os
import signal
from contextlib import closing

import pytest

from mqops.brokers.backend import ConnectionSettings
from mqops.brokers.nats import api
from mqops.brokers.nats.backend import NatsBackend
from mqops.support.errors import AuthError, NetworkError
from mqops.support.pins import Pin, PinStore
from tests.brokers.faults import impostor
from tests.brokers.nats.credentials import Key, creds_text, operator_mode
from tests.brokers.parts import Parts
from tests.commands import mqgov_json
from tests.servers.certificates import Authority
from tests.servers.nats import serve
from tests.servers.processes import free_port


def connect(url, *flags):
    assert mqgov_json("ctx", "set", "test", "--backend", "nats", "--servers", url, *flags).data


def run(*line, timeout="1h"):
    return mqgov_json("--context", "test", "--timeout", timeout, *line)


def assert_logs_in():
    assert run("topic", "list").status == 0


def assert_refused(words=""):
    error = run("topic", "list").error
    assert error["code"] == "AUTH_FAILED" and words in str(error), error


def tls_block(authority, name="server", more=""):
    identity = authority.issue(name)
    files = f'cert_file: "{identity.cert}", key_file: "{identity.key}", ca_file: "{authority.cert}"'
    return f"tls {{ {files}, timeout: 60 {more} }}"


@pytest.mark.parametrize(
    ("login", "flags", "variable"),
    [
        ("user: oncall, password: right-one", ["--username", "oncall"], "NATS_PASSWORD"),
        ("token: right-one", [], "NATS_TOKEN"),
        ("token: right-one", [], "MQGOV_PASSWORD"),
    ],
)
def test_passwords_and_tokens(tmp_path, monkeypatch, login, flags, variable):
    with serve(tmp_path, f"authorization {{ {login}, timeout: 60 }}") as server:
        connect(server.url, *flags)
        assert_refused()
        monkeypatch.setenv(variable, "wrong-one")
        assert_refused()
        monkeypatch.setenv(variable, "right-one")
        assert_logs_in()


def test_an_nkey(tmp_path):
    key, path = Key(), tmp_path / "user.nk"
    users = f"authorization {{ users: [{{nkey: {key.public}}}], timeout: 60 }}"
    with serve(tmp_path / "server", users) as server:
        path.write_text(Key().seed)
        connect(server.url, "--nkey", path)
        assert_refused()
        path.write_text("not a seed")
        assert "holds no user seed" in run("topic", "list").error["message"]
        path.write_text("SUZ" + "Z" * 55)
        assert_refused("malformed")
        path.write_text(f"{key.seed}\n")
        assert_logs_in()


def test_a_creds_file_however_it_was_saved(tmp_path):
    (config, jwt, key), path = operator_mode(), tmp_path / "user.creds"
    with serve(tmp_path / "server", config + "authorization { timeout: 60 }") as server:
        path.write_text(creds_text(jwt, Key()))
        connect(server.url, "--creds", path)
        assert_refused()
        for encoding, newline in (("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")):
            path.write_text(creds_text(jwt, key), encoding, newline=newline)
            assert_logs_in()


def test_a_client_certificate(tmp_path):
    authority = Authority(tmp_path)
    ours, foreign = authority.issue("oncall"), Authority(tmp_path, "other").issue("stranger")
    with serve(tmp_path / "server", tls_block(authority, more=", verify: true")) as server:
        trust = server.url, "--ca-cert", authority.cert
        connect(*trust)
        assert_refused()
        connect(*trust, "--client-cert", foreign.cert, "--client-key", foreign.key)
        assert_refused()
        connect(*trust, "--client-cert", ours.cert, "--client-key", ours.key)
        assert_logs_in()


def test_a_pinned_server_can_neither_change_its_key_nor_drop_tls(tmp_path, monkeypatch):
    authority, port = Authority(tmp_path), free_port()
    monkeypatch.setenv("NATS_TOKEN", "the-secret")
    connect(f"127.0.0.1:{port}")
    with serve(tmp_path / "first", tls_block(authority), port):
        assert_refused("not trusted")
        monkeypatch.setenv("NATS_CA_CERT_FILE", authority.cert)
        assert_logs_in()
    with serve(tmp_path / "rotated", "trace: true\n" + tls_block(authority, "new"), port) as server:
        assert_refused(f"mqgov tls forget 127.0.0.1:{port}")
        assert "CONNECT" not in server.output()
    monkeypatch.delenv("NATS_CA_CERT_FILE")
    with serve(tmp_path / "plain", "trace: true", port) as server:
        assert_refused("does not offer TLS")
        assert "CONNECT" not in server.output()
        assert mqgov_json("tls", "forget", f"127.0.0.1:{port}", "--yes").status == 0
        assert_logs_in()
        assert "CONNECT" in server.output()


def test_a_pin_for_the_whole_host_forbids_plain_text_too(tmp_path):
    pins = tmp_path / "pins"
    pins.write_text(Pin("127.0.0.1", b"a key", pins).line())
    pins.chmod(0o600)
    with serve(tmp_path / "plain", "trace: true") as server:
        connection = ConnectionSettings(
            {"natsServers": [server.url]}, 60, pins=PinStore([pins], print)
        )
        with closing(NatsBackend(connection)) as backend, pytest.raises(AuthError) as refusal:
            backend.identify()
        assert refusal.value.suggestion.endswith("tls forget 127.0.0.1")
        assert "CONNECT" not in server.output()


def test_a_server_that_is_only_advertised_gets_no_login(tmp_path):
    with serve(tmp_path, "trace: true") as other:
        address = other.url.removeprefix("nats://")
        with impostor(b'INFO {"connect_urls":["%b"]}\r\nPONG\r\n' % address.encode()) as port:
            settings = {"natsServers": [f"127.0.0.1:{port}"], "natsToken": "the-secret"}
            with closing(NatsBackend(ConnectionSettings(settings, 60))) as backend:
                _, advertised = backend.check_nodes()
        assert advertised.error is None and "CONNECT" not in other.output()


def test_tls_before_the_greeting(tmp_path):
    authority = Authority(tmp_path)
    with serve(tmp_path / "server", tls_block(authority, more=", handshake_first: true")) as server:
        connect(server.url, "--ca-cert", authority.cert, "--tls-first")
        assert_logs_in()


def test_a_missing_permission_is_named_at_once(tmp_path, monkeypatch):
    rights = '{ publish: ["$JS.API.STREAM.NAMES", "$JS.API.STREAM.INFO.*"] }'
    user = f"{{ user: reader, password: right-one, permissions: {rights} }}"
    monkeypatch.setenv("NATS_PASSWORD", "right-one")
    with serve(tmp_path, f"authorization {{ users: [{user}], timeout: 60 }}") as server:
        connect(server.url, "--username", "reader")
        error = run("topic", "create", "orders", "--yes").error
        assert error["code"] == "AUTH_FAILED" and "STREAM.CREATE.orders" in error["cause"]


def test_a_domain(tmp_path):
    with serve(tmp_path, f'jetstream {{ store_dir: "{tmp_path}", domain: hub }}') as server:
        connect(server.url, "--domain", "hub")
        assert run("topic", "create", "orders", "--yes").status == 0
        assert run("message", "produce", "orders", "--body", "x", "--yes").status == 0
        assert run("message", "peek", "orders").data["count"] == 1
        connect(server.url, "--domain", "edge")
        assert "the domain edge" in run("topic", "list").error["message"]


@pytest.mark.parametrize("greeting", [b"", b"HTTP/1.1 400 Bad\r\n", b"INFO {\r\n", b"INFO {}\r\n"])
def test_what_is_not_a_working_server_is_unreachable(greeting):
    with impostor(greeting) as port:
        connect(f"127.0.0.1:{port}")
        error = run("topic", "list", timeout="200ms").error
    assert error["code"] == "BACKEND_UNREACHABLE" and str(port) in error["message"]


def test_a_dead_server_is_passed_over_and_doctor_names_it(jetstream):
    dead = f"127.0.0.1:{free_port()}"
    connect(dead)
    assert run("topic", "list").error["code"] == "BACKEND_UNREACHABLE"
    connect(f"{dead},{jetstream.url}")
    assert_logs_in()
    report = run("doctor")
    assert report.status != 0 and dead in report.out + report.err


def test_a_server_that_stalls_ends_the_call_and_is_dialled_again(tmp_path, monkeypatch):
    with serve(tmp_path) as server:
        backend = NatsBackend(ConnectionSettings({"natsServers": [server.url]}, 60))
        with closing(backend):
            assert Parts(backend).list_topics() == []
            monkeypatch.setattr(backend._api.wire, "_timeout", 0.2)
            monkeypatch.setattr(api, "_LONGEST_SILENCE", 3600)
            server.send(signal.SIGSTOP)
            os.waitpid(server.process.pid, os.WUNTRACED)
            with pytest.raises(NetworkError, match="did not answer"):
                Parts(backend).list_topics()
            server.send(signal.SIGCONT)
            assert Parts(backend).list_topics() == []

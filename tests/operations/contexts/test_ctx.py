import json
import os
import pty
import subprocess

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from mqops.support.system import identity
from tests.commands import executable, mqgov, mqgov_json
from tests.contexts.support import (
    ENCRYPTED,
    KAFKA,
    PASSPHRASE,
    approved,
    audit_records,
    saved,
    set_context,
    state_files,
    values_of,
    write_config,
)
from tests.servers.processes import free_port

PUBLIC_KEY = (
    Ed25519PrivateKey.generate()
    .public_key()
    .public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH)
    .decode()
)


@pytest.fixture(autouse=True)
def passphrase(monkeypatch):
    monkeypatch.setenv(PASSPHRASE, "passphrase")


def test_from_set_to_delete(nats_server):
    item = set_context("dev", *nats_server.context_flags, "--cluster", "shop")
    assert (item["current"], item["cluster"], item["natsServers"]) == (
        False,
        "shop",
        [nats_server.url],
    )
    assert (item["kafkaBrokers"], item["rabbitmqPort"], item["passwordSet"]) == (None, 0, False)
    assert mqgov("ctx", "current").status == 1
    assert mqgov_json("ctx", "use", "dev").data["current"] == "dev"
    assert "encrypted-file" in mqgov_json("ctx", "current").data["credentialBackends"]
    assert (
        mqgov("ctx", "list", "-o", "plain").out == "dev\ttrue\tnats\tshop\t-\tfalse\tplain-yaml\n"
    )
    assert mqgov_json("ctx", "test").data["ok"] is True
    assert mqgov_json("ctx", "delete", "dev").data["deleted"] == "dev"
    assert "no context is chosen" in mqgov("ctx", "test").err
    done = [record for record in audit_records() if record["status"] == "success"]
    assert [r["eventType"] for r in done] == ["ctx.set", "ctx.use", "ctx.test", "ctx.delete"]
    assert {record["target"]["resource"] for record in done} == {"dev"}


def test_a_dead_broker_fails_the_test():
    set_context("dev", "--backend", "nats", "--servers", f"nats://127.0.0.1:{free_port()}")
    assert mqgov_json("ctx", "test", "dev").error["code"] == "BACKEND_UNREACHABLE"


def test_the_sandbox_can_be_chosen_but_not_changed():
    assert mqgov("ctx", "use", "sandbox").status == 0
    assert mqgov_json("ctx", "current").data["name"] == "sandbox"
    assert "built in" in mqgov("ctx", "delete", "sandbox").err


def test_set_replaces_the_connection_and_only_the_policy_that_is_typed():
    login = ("--tls", "--username", "ops", "--password", "secret", *ENCRYPTED)
    set_context("a", *KAFKA, *login, "--protected", "--protected-topics", "x, y")
    result = set_context("a", "--brokers", "127.0.0.1:9092", "--username", "ops", *approved())
    assert "drops --tls" in result["warnings"][0]
    assert values_of("a") == {
        "kafkaBrokers": ["127.0.0.1:9092"],
        "username": "ops",
        "password": "secret",
    }
    assert (saved("a")["protected"], saved("a")["protectedTopics"]) == (True, ["x", "y"])
    set_context("a", "--keep", "--tls", "--protected=false", "--password", "", *approved())
    assert values_of("a") == {
        "kafkaBrokers": ["127.0.0.1:9092"],
        "username": "ops",
        "kafkaTls": True,
    }
    assert set_context("a", "--protected-topics", "", *approved())["guarded"] is False


def test_another_backend_inherits_no_secret():
    set_context("a", *KAFKA, "--password", "secret", *ENCRYPTED)
    set_context("a", "--backend", "rabbitmq", "--port", "5000")
    assert values_of("a") == {"rabbitmqPort": 5000}


def test_every_policy_flag_reaches_the_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "judge").touch(0o700)
    (tmp_path / "signers").write_text(f"# who may\r\napprover {PUBLIC_KEY}\r\n", "utf-16")
    set_context(
        "a",
        *("--backend", "pulsar", "--ca-cert", "ca.pem", "--ticket-pattern", "^OPS-"),
        *("--ticket-validator", "./judge", "--reveal-policy", "on"),
        *("--approvers", "signers", "--require-approval", "r3"),
    )
    assert saved("a") == {
        "backend": "pulsar",
        "pulsarCaCertFile": str(tmp_path / "ca.pem"),
        "ticketPattern": "^OPS-",
        "ticketValidator": str(tmp_path / "judge"),
        "approvers": f"approver {PUBLIC_KEY}\n",
        "requireApproval": "R3",
        "revealPolicy": True,
    }


@pytest.mark.parametrize(
    "text",
    ["", PUBLIC_KEY, f"approver {PUBLIC_KEY[:-8]}", "approver"],
    ids=["empty", "no principal", "cut key", "no key"],
)
def test_approvers_that_could_never_sign_are_refused(tmp_path, text):
    (tmp_path / "signers").write_text(text)
    assert mqgov("ctx", "set", "a", *KAFKA, "--approvers", tmp_path / "signers").status == 9


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["a"], "--backend is needed"),
        (["a", "--backend", "fake"], "no backend called"),
        (["sandbox", *KAFKA], "cannot be the name"),
        (["a/schema-registry", *KAFKA], "cannot be the name"),
        (["", *KAFKA], "cannot be the name"),
        (["a", *KAFKA, "--vhost", "/"], "takes no --vhost"),
        (["a", *KAFKA, "--password", "secret"], "needs a store"),
        (["a", *KAFKA, "--credential-backend", "drawer"], "needs a store"),
        (["a", *KAFKA, "--credential-backend", "vault"], "names no secret in Vault"),
        (["a", *KAFKA, "--password-stdin", *ENCRYPTED], "takes one line"),
        (["a", *KAFKA, "--password-stdin", "--password", "secret"], "in place of its flag"),
        (["a", *KAFKA, "--ticket-pattern", "("], "regular expression"),
        (["a", *KAFKA, "--ticket-validator", "/no/such program"], "executable file"),
        (["a", *KAFKA, "--require-approval", "R2"], "nobody can give"),
        (["a", *KAFKA, "--reveal-policy", "sometimes"], "true or false"),
        (["a", *KAFKA, "--cluster", "\udcff"], "UTF-8"),
        (["a", "--backend", "kafka", "--brokers", "host:port"], "not an address"),
        (["a", "--backend", "rabbitmq", "--port", "x"], "whole number"),
        (["a", "--backend", "rabbitmq", "--amqp-url", "amqp://u:secret@h"], "needs a store"),
        (["a", "--backend", "rabbitmq", "--amqp-url", "amqp://u:se/cret@h"], "'@'"),
    ],
)
def test_bad_input_is_named_and_nothing_is_saved(words, complaint):
    assert complaint in mqgov_json("ctx", "set", *words).error["message"]
    assert state_files() == [False, False]


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (
            ["nats", "--servers", "nats://t0ken@h"],
            {"natsServers": ["nats://h"], "natsToken": "t0ken"},
        ),
        (
            ["rabbitmq", "--amqp-url", "amqp://u:p%40ss@h/v", "--username", "ops"],
            {"rabbitmqAmqpUrl": "amqp://h/v", "username": "ops", "password": "p@ss"},
        ),
        (
            ["kafka", "--schema-registry-url", "https://u:pass@h"],
            {
                "kafkaSchemaRegistryUrl": "https://h",
                "kafkaSchemaRegistryUsername": "u",
                "kafkaSchemaRegistryPassword": "pass",
            },
        ),
    ],
)
def test_a_login_in_a_url_goes_to_the_store(flags, expected):
    set_context("a", "--backend", *flags, *ENCRYPTED)
    assert values_of("a") == expected


@pytest.mark.parametrize("piped", [b" p w ", b" p w \r\n", " p w \r\n".encode("utf-16")])
def test_a_piped_secret_loses_only_its_line_end(piped):
    set_context("a", *KAFKA, "--password-stdin", *ENCRYPTED, stdin=piped)
    assert values_of("a")["password"] == " p w "


def test_a_terminal_does_not_echo_the_secret():
    ours, theirs = pty.openpty()
    command = [executable("mqgov"), "ctx", "set", "a", *KAFKA, "--password-stdin", *ENCRYPTED]
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with subprocess.Popen(command, start_new_session=True, **streams):
        shown = b""
        while b"Password: " not in shown:
            shown += os.read(ours, 1000)
        os.write(ours, b"typed unseen\n")
        while b"is created" not in shown:
            shown += os.read(ours, 1000)
    os.close(ours)
    os.close(theirs)
    assert b"unseen" not in shown
    assert values_of("a")["password"] == "typed unseen"


def test_no_preview_changes_a_file(tmp_path):
    write_config({"a": {"backend": "kafka", "password": "plain", "roles": {identity(): "admin"}}})
    export = tmp_path / "b.yaml"
    export.write_text(json.dumps({"name": "b", "context": {"backend": "nats"}}))
    before = state_files()
    for words in (
        ["set", "a", "--password", "new one", *ENCRYPTED],
        ["use", "a"],
        ["delete", "a"],
        ["import", "-f", export],
        ["migrate-credentials"],
        ["role", "set", "a", "--target-operator", "oncall@bastion", "--role", "reader"],
        ["role", "unset", "a", "--target-operator", identity()],
    ):
        everything = (*approved(), "--allow-context-delete", "--allow-role-change")
        assert mqgov_json("ctx", *words, *everything, "--dry-run").data["dryRun"] is True
        assert state_files() == before, words


def test_roles_from_the_first_to_the_last():
    def role(*words):
        return mqgov_json("ctx", "role", *words)

    set_context("a", *KAFKA)
    me, other = ("a", "--target-operator", identity()), ("a", "--target-operator", "oncall@bastion")
    assert (
        "user@host"
        in role("set", "a", "--target-operator", "x", "--role", "admin").error["message"]
    )
    assert "no admin" in role("set", *other, "--role", "admin", "--dry-run").data["warnings"][0]
    assert role("set", *me, "--role", "admin").data["role"] == "admin"
    assert (
        "--allow-role-change"
        in role("set", *other, "--role", "reader", *approved()).error["required"]
    )
    assert role("set", *other, "--role", "reader", *approved("role-change")).status == 0
    assert {"operator": "oncall@bastion", "role": "reader"} in role("list", "a").data["items"]
    assert audit_records()[-1]["roleChange"] == {"changedOperator": other[2], "role": "reader"}
    assert role("unset", *other, *approved("role-change")).data["removed"]
    assert role("unset", *other, *approved("role-change")).status == 4
    assert "no longer limit" in role("unset", *me, *approved("role-change")).data["summary"]

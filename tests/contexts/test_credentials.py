import errno
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from mqops.contexts.store import ContextStore
from mqops.support import files
from mqops.support.errors import AuthorizationError, CredentialStoreError, UsageError
from tests.commands import mqgov_json
from tests.contexts.support import (
    ENCRYPTED,
    KAFKA,
    PASSPHRASE,
    SAMPLES,
    saved,
    set_context,
    state_files,
    values_of,
    write_config,
    write_private,
)

# Written by Go's x/crypto, not by the product.
SAMPLE = (SAMPLES / "mqgov-credentials-v1.enc").read_bytes()
STORED = {"backend": "kafka", "password": "credstore:encrypted-file"}


@pytest.fixture(autouse=True)
def sample(store, monkeypatch):
    monkeypatch.setenv(PASSPHRASE, "sample passphrase")
    write_private(store.paths.credentials, SAMPLE)
    write_config({"prod": STORED | {"kafkaSchemaRegistryPassword": STORED["password"]}})


def test_the_sample_opens():
    assert values_of("prod") == {
        "password": "pässword <1>",
        "kafkaSchemaRegistryPassword": "registry secret",
    }


def test_a_secret_comes_from_its_variable_then_the_store_then_the_shared_variable(monkeypatch):
    write_config({"prod": STORED, "bare": {"backend": "kafka"}})
    monkeypatch.setenv("MQGOV_PASSWORD", "shared")
    assert values_of("prod") == {"password": "pässword <1>"}
    assert values_of("bare") == {"password": "shared"}
    monkeypatch.setenv("KAFKA_PASSWORD", "own variable")
    monkeypatch.delenv(PASSPHRASE)
    assert values_of("prod") == {"password": "own variable"}


def test_a_setting_comes_from_the_context_then_its_variable(monkeypatch):
    write_config({"a": {"backend": "kafka", "username": "file"}})
    monkeypatch.setenv("KAFKA_USERNAME", "variable")
    monkeypatch.setenv("KAFKA_BROKERS", "a:1, b:2")
    monkeypatch.setenv("KAFKA_TLS", "true")
    assert values_of("a") == {"username": "file", "kafkaBrokers": ["a:1", "b:2"], "kafkaTls": True}
    monkeypatch.setenv("KAFKA_TLS", "ture")
    with pytest.raises(UsageError, match="KAFKA_TLS must be true or false"):
        values_of("a")


@pytest.mark.parametrize(
    ("passphrase", "content", "complaint"),
    [
        ("another", SAMPLE, "passphrase is wrong"),
        ("", SAMPLE, "needs its passphrase"),
        ("sample passphrase", SAMPLE[:-1], "damaged"),
        ("sample passphrase", SAMPLE[:20], "damaged"),
        ("sample passphrase", b"", "damaged"),
        ("sample passphrase", SAMPLE[:8] + b"\x02" + SAMPLE[9:], "newer version"),
    ],
)
def test_a_store_that_does_not_open_is_left_alone(
    store, monkeypatch, passphrase, content, complaint
):
    monkeypatch.setenv(PASSPHRASE, passphrase)
    write_private(store.paths.credentials, content)
    before = state_files()
    error = mqgov_json("ctx", "set", "new", *KAFKA, "--password", "secret", *ENCRYPTED).error
    assert (error["code"], state_files()) == ("CREDENTIAL_STORE_ERROR", before)
    assert complaint in error["message"]


def test_a_person_types_a_new_passphrase_twice_and_an_old_one_once(store, monkeypatch):
    monkeypatch.delenv(PASSPHRASE)
    store.paths.credentials.unlink()
    command = ("ctx", "set", "new", *KAFKA, "--password-stdin", *ENCRYPTED)
    mistyped = mqgov_json(*command, stdin="secret\nphrase\nphrsae\n", terminal=True)
    assert "passphrases differ" in mistyped.error["message"]
    assert mqgov_json(*command, stdin="secret\nphrase\nphrase\n", terminal=True).data["passwordSet"]
    assert mqgov_json(*command, stdin="changed\nphrase\n", terminal=True).status == 0
    monkeypatch.setenv(PASSPHRASE, "phrase")
    assert values_of("new")["password"] == "changed"


def test_a_secret_is_reached_only_through_the_file_that_stored_it(tmp_path):
    other = write_config({"prod": STORED}, tmp_path / "other.yaml")
    with pytest.raises(CredentialStoreError, match="holds no password"):
        values_of("prod", other)
    set_context("prod", "--config", other, "--password", "other one", *ENCRYPTED)
    assert values_of("prod", other)["password"] == "other one"
    assert mqgov_json("--config", other, "ctx", "delete", "prod").status == 0
    assert values_of("prod")["password"] == "pässword <1>"


def test_a_variable_cannot_send_a_guarded_secret_elsewhere(monkeypatch):
    write_config({"prod": STORED | {"backend": "rabbitmq", "protected": True}})
    assert values_of("prod")["password"] == "pässword <1>"
    monkeypatch.setenv("RABBITMQ_MANAGEMENT_URL", "http://127.0.0.1:1")
    with pytest.raises(AuthorizationError, match="addresses of its own"):
        values_of("prod")


def test_secrets_are_put_back_when_the_contexts_cannot_be_saved(store, monkeypatch):
    def full_disk(*_):
        raise files.io_error("write", OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)))

    before = store.paths.config.read_bytes(), values_of("prod")
    monkeypatch.setattr(ContextStore, "save", full_disk)
    flags = ("--password", "new one", "--schema-registry-password", "new two", *ENCRYPTED)
    assert mqgov_json("ctx", "set", "prod", *flags).error["code"] == "LOCAL_IO_ERROR"
    assert (store.paths.config.read_bytes(), values_of("prod")) == before


def test_commands_at_the_same_time_keep_every_secret():
    def add(name):
        set_context(name, *KAFKA, "--password", f"secret of {name}", *ENCRYPTED)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add, "abcd"))
    assert [values_of(name)["password"] for name in "abcd"] == [f"secret of {n}" for n in "abcd"]


def test_deleting_a_context_takes_its_secrets_or_says_that_it_could_not(monkeypatch):
    set_context("other", *KAFKA, "--password", "secret", *ENCRYPTED)
    assert mqgov_json("ctx", "delete", "prod").data["warnings"] == []
    write_config({"prod": STORED, "other": saved("other")})
    with pytest.raises(CredentialStoreError, match="holds no password"):
        values_of("prod")
    monkeypatch.delenv(PASSPHRASE)
    [warning] = mqgov_json("ctx", "delete", "other").data["warnings"]
    assert "still stored" in warning
    assert saved("other") is None


def test_migration_moves_plain_secrets_and_logins_in_urls(store):
    write_config(
        {
            "a": {"backend": "kafka", "password": "in clear"},
            "b": {"backend": "rabbitmq", "rabbitmqAmqpUrl": "amqp://ops:in%2Furl@127.0.0.1/v"},
            "prod": STORED,
        }
    )
    before = state_files()
    preview = mqgov_json("ctx", "migrate-credentials", "--dry-run").data
    assert (preview["contexts"], preview["credentials"], preview["dryRun"]) == (["a", "b"], 2, True)
    assert mqgov_json("ctx", "migrate-credentials").status == 8
    assert state_files() == before
    assert mqgov_json("ctx", "migrate-credentials", "--context", "a", "--yes").data["contexts"] == [
        "a"
    ]
    assert mqgov_json("ctx", "migrate-credentials", "--yes").data["contexts"] == ["b"]
    assert "in clear" not in store.paths.config.read_text()
    assert saved("b")["rabbitmqAmqpUrl"] == "amqp://127.0.0.1/v"
    assert values_of("a")["password"] == "in clear"
    assert (values_of("b")["username"], values_of("b")["password"]) == ("ops", "in/url")

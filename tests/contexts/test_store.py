import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from mqops.contexts.model import Context, ContextPolicy
from mqops.contexts.paths import StatePaths
from mqops.contexts.reserved_files import refuse_own_file
from mqops.contexts.store import ContextStore
from mqops.support.errors import LocalIOError, UnsupportedFormatError, UsageError
from tests.contexts.support import SAMPLES, saved, write_config, write_private

SAMPLE = (SAMPLES / "mqgov-config-v1.yaml").read_text()
GUARDED = ContextPolicy(True, ("payments",), "^OPS-[0-9]+$", roles={"oncall@bastion": "admin"})


@pytest.mark.parametrize(
    "content",
    [
        SAMPLE.encode(),
        SAMPLE.encode("utf-8-sig"),
        SAMPLE.replace("\n", "\r\n").encode("utf-16"),
        SAMPLE.replace("protectedTopics", "protected_topics").replace("kafkaTls", "KAFKA-TLS"),
        SAMPLE.replace("protected: true", 'protected: "True"').replace("[payments]", "payments"),
    ],
)
def test_the_sample_reads_the_same_however_it_was_saved(store, content):
    write_private(store.paths.config, content)
    prod = store.get(store.current_name())
    assert prod.policy == GUARDED
    assert (prod.settings["kafkaBrokers"], prod.settings["kafkaTls"]) == (["k1.test:9093"], True)
    assert store.guarded() == [prod]


def test_no_file_is_no_contexts(store):
    assert (store.current_name(), store.contexts()) == (None, [])
    with pytest.raises(UsageError, match="no context 'dev'") as refusal:
        store.get("dev")
    assert "mqgov ctx set" in refusal.value.suggestion


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("contexts: {a: {password: 'hunter2}}", "line"),
        ("contexts: [a]", "map each name"),
        ("contexts: {a: kafka}", "key: value"),
        ("context: {a: {backend: kafka}}", "unknown key 'context'"),
        ("servers: [a]", "not a file of mqgov contexts"),
        ("contexts: {a: {backend: kafka, protectd: true}}", "unknown key 'protectd'"),
        ("contexts: {a: {backend: kafka, protectedTopic: [x]}}", "unknown key"),
        ("contexts: {a: {backend: kafka, policy: {protected: true}}}", "indentation"),
        ("contexts: {a: {backend: kafka}, protected: true}", "key: value"),
        ("contexts: {a: {backend: kafka}}\nprotected: true", "protected"),
        ("contexts: {a: {backend: kafka, protected: maybe}}", "true or false"),
        ("contexts: {a: {backend: kafka, protected: true, Protected: false}}", "twice"),
        ("contexts: {a: {backend: kafka, password: 0123}}", "in quotes"),
        ("contexts: {a: {backend: kafka, ticketPattern: '('}}", "regular expression"),
        ("contexts: {a: {backend: kafka, requireApproval: R9}}", "R2 or R3"),
        ("contexts: {a: {backend: kafak, protected: true}}", "guards nothing"),
        ("contexts: {no: {backend: kafka}}", "not text"),
        ("contexts: {sandbox: {backend: kafka}}", "reserved"),
    ],
)
def test_a_broken_file_is_an_error_that_quotes_no_value(store, text, complaint):
    write_private(store.paths.config, text)
    with pytest.raises(LocalIOError, match=complaint) as refusal:
        store.guarded()
    assert "hunter2" not in str(refusal.value)


def test_a_newer_or_shared_file_is_refused(store):
    write_private(store.paths.config, SAMPLE.replace("context/v1", "context/v2"))
    with pytest.raises(UnsupportedFormatError):
        store.contexts()
    write_private(store.paths.config, SAMPLE).chmod(0o644)
    with pytest.raises(LocalIOError, match="open to other users"):
        store.contexts()


def test_an_edit_keeps_what_it_does_not_know(store):
    write_private(store.paths.config, SAMPLE + "  old: {backend: fake, note: kept}\nteam: sre\n")
    before = store.read()
    with store.editing() as config:
        config.current = "old"
    assert store.read().contexts == before.contexts
    assert (saved("prod")["backupKeep"], store.read().other_keys) == (10, {"team": "sre"})


def test_edits_at_the_same_time_lose_none(store):
    def add(number):
        with store.editing() as config:
            config.contexts[f"c{number}"] = Context(f"c{number}", "nats")

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(add, range(16)))
    assert len(store.contexts()) == 16


def test_another_file_hides_no_guard_and_lends_no_name(store, tmp_path):
    write_private(store.paths.config, SAMPLE)
    other = write_config({"mine": {"backend": "nats", "protected": True}}, tmp_path / "other.yaml")
    chosen = ContextStore(StatePaths(other))
    assert [context.name for context in chosen.guarded()] == ["prod", "mine"]
    assert [context.name for context in chosen.contexts()] == ["mine"]


def test_own_files_are_refused_under_every_spelling(store, tmp_path):
    key = write_private(tmp_path / "user.creds", "seed")
    write_config({"a": {"backend": "nats", "natsCredsFile": str(key)}})
    state = store.paths.directory
    (tmp_path / "link").symlink_to(state)
    (tmp_path / "dangling").symlink_to(state / "audit.log")
    (tmp_path / "hard").hardlink_to(store.paths.config)
    (tmp_path / "key-link").symlink_to(key)
    names = ("link/new/deep", "dangling", "hard", "key-link", "user.creds")
    for path in (state, state / ".." / state.name / "x", *(tmp_path / name for name in names)):
        with pytest.raises(UsageError, match="no flag may"):
            refuse_own_file(store, path)
    refuse_own_file(store, write_private(tmp_path / "body.json", json.dumps({})))


def test_an_edit_keeps_comments(store):
    text = "# Ours\n" + SAMPLE.replace("protected: true", "protected: true # pays the bills")
    write_private(store.paths.config, text.replace("\n", "\r\n").encode("utf-16"))
    with store.editing() as config:
        config.current = ""
    edited = store.paths.config.read_text()
    assert edited.startswith("# Ours\n")
    assert "protected: true  # pays the bills\n" in edited

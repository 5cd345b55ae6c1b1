from collections import deque

import pytest

from mqops.support import redaction
from mqops.support.redaction import redact, register_name, register_secret
from tests.commands import mqgov, mqgov_json
from tests.contexts.support import audit_records, set_context
from tests.servers import nats


@pytest.fixture(autouse=True)
def nothing_remembered(monkeypatch):
    monkeypatch.setattr(redaction, "_known", set())
    monkeypatch.setattr(redaction, "_names", deque())


@pytest.mark.parametrize("name", ["guest-orders", "eu.guest", "guests", "shop/guest", "a_guest_b"])
def test_a_name_that_holds_an_ordinary_password_stays_whole(name):
    register_secret("guest")
    assert redact(f"no queue '{name}' for guest.") == f"no queue '{name}' for [REDACTED]."


@pytest.mark.parametrize(
    "echo", ["guest", "u:guest@h", "u%3Aguest%40h", r"\x00u\x00guest", r"a\nguest", "-guest-"]
)
def test_an_echo_of_an_ordinary_password_is_hidden(echo):
    register_secret("guest")
    assert "guest" not in redact(f"the server said {echo}")


def test_any_other_secret_is_hidden_everywhere_but_in_a_name_at_hand():
    register_secret("shop-eu1")
    register_name("shop-eu1-orders")
    register_name("shop")
    register_name("token=abc")
    assert redact("shop-eu1-orders, bad_shop-eu1x") == "shop-eu1-orders, bad_[REDACTED]x"
    assert redact("'token=abc' token=xyz") == "'token=abc' token=[REDACTED]"


@pytest.mark.parametrize(
    ("password", "name"), [("guest", "guest-orders"), ("guest", "guest"), ("Sh0p-eu", "Sh0p-eu-1")]
)
def test_records_and_errors_keep_the_true_name(tmp_path, monkeypatch, password, name):
    monkeypatch.setenv("MQGOV_PASSWORD", password)
    with nats.serve(tmp_path, f'authorization {{ user: ops, password: "{password}" }}') as server:
        set_context("dev", "--backend", "nats", "--servers", server.url, "--username", "ops")
        create = ("--context", "dev", "topic", "create", name, "--yes")
        assert mqgov(*create).status == 0
        said = [mqgov(*create).err, mqgov_json(*create).error["message"]]
    records = [each for each in audit_records() if each["action"] == "topic create"]
    assert {each["target"]["resource"] for each in records} == {name}
    for text in (*said, records[0]["diff"], records[-1]["error"]["message"]):
        assert name in text and "REDACTED" not in text

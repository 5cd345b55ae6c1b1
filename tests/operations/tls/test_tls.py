import pytest

from mqops.contexts.paths import StatePaths
from mqops.support.pins import Pin
from tests.commands import mqgov, mqgov_json
from tests.contexts.support import KAFKA, approved, audit_records, set_context, write_private
from tests.servers import nats
from tests.servers.certificates import Authority
from tests.servers.processes import free_port


def pinned():
    return {pin["address"]: pin["fingerprint"] for pin in mqgov_json("tls", "list").data["items"]}


def test_a_rotated_key_is_refused_until_its_pin_is_forgotten_with_approval(tmp_path):
    authority, port = Authority(tmp_path), free_port()
    address = f"127.0.0.1:{port}"

    def serving(name):
        key = authority.issue(name)
        config = f'tls {{ cert_file: "{key.cert}", key_file: "{key.key}" }}'
        return nats.serve(tmp_path / name, config, port)

    flags = ("--backend", "nats", "--servers", f"tls://{address}", "--ca-cert", authority.cert)
    other = ("--config", tmp_path / "elsewhere" / "config.yaml")
    set_context("prod", *flags, "--protected")
    set_context("mine", *flags, *other)
    with serving("first"):
        assert mqgov("ctx", "test", "prod").err.startswith("TOFU:")
    first = pinned()[address]
    with serving("second"):
        refusal = mqgov_json("ctx", "test", "prod").error
        assert refusal["code"] == "AUTH_FAILED"
        assert (
            first in refusal["message"] and f"mqgov tls forget {address}" in refusal["suggestion"]
        )
        assert mqgov("ctx", "test", "mine", *other).status == 3
        assert mqgov("tls", "forget", address, *other).status == 8
        assert mqgov("tls", "forget", address, *approved(), "--dry-run").status == 0
        assert pinned() == {address: first}
        assert mqgov_json("tls", "forget", address, *approved()).data["fingerprints"] == [first]
        assert first in audit_records()[-1]["diff"]
        assert mqgov("ctx", "test", "prod").status == 0
    assert pinned()[address] in refusal["message"]
    assert pinned()[address] != first


@pytest.mark.parametrize(
    ("address", "status"),
    [("localhost:9092", 8), ("127.0.0.1", 8), ("127.0.0.1:8081", 8), ("127.0.0.1:9093", 0)],
)
def test_only_the_pins_of_a_guarded_context_need_approval(address, status):
    set_context("prod", *KAFKA, "--schema-registry-url", "https://127.0.0.1:8081", "--protected")
    path = StatePaths().pin_files[0]
    write_private(path, Pin(address, b"key", path).line())
    assert mqgov("tls", "forget", address).status == status
    assert (address in pinned()) is bool(status)


def test_an_unknown_address_is_not_found():
    assert mqgov_json("tls", "forget", "127.0.0.1:1").error["code"] == "RESOURCE_NOT_FOUND"

import pytest

from mqops.gateway.config.loader import parse_config
from mqops.gateway.config.model import Binding
from tests.cli.gateway.running import mq_gateway


def binding(*filters, stream="S", more=()):
    return mq_gateway("binding", *(f"--mqtt={each}" for each in filters), "--stream", stream, *more)


def test_a_hash_includes_its_parent():
    result = binding("orders/#", stream="ORDERS")
    assert (result.status, result.out) == (0, "- {subjects: [orders, orders.>], stream: ORDERS}\n")


@pytest.mark.parametrize(
    ("filters", "subjects"),
    [
        (["plant1/+/+/temp", "plant1/+/+/alarms"], ("plant1.*.*.temp", "plant1.*.*.alarms")),
        (["a/b", "a/#", "a/#"], ("a", "a.>")),
        (["/a.b/c d"], ("/.a//b.c/20d",)),
        (["a,b]/{c}:", "null", "é"], ("a,b].{c}:", "null", "é")),
    ],
)
def test_the_entry_loads_as_exactly_those_topics(filters, subjects):
    result = binding(*filters, stream="null", more=["--domain", "hub"])
    config = parse_config(f"mqtt:\nbindings:\n{result.out}")
    assert config.accounts[0].bindings == (Binding(subjects, "null", "hub"),)


@pytest.mark.parametrize(
    ("filters", "stream", "reason"),
    [
        (["#"], "S", "starts with a wildcard"),
        (["+/alarms"], "S", "starts with a wildcard"),
        (["$share/g/a"], "S", "shared subscription"),
        (["a/#/b"], "S", "not an MQTT topic filter"),
        ([""], "S", "not an MQTT topic filter"),
        (["$SYS/#"], "S", "reserved"),
        (["a/+/c", "a/b/+"], "S", "overlap in part"),
        (["a"], "A.B", "--stream"),
    ],
)
def test_refusals_exit_1(filters, stream, reason):
    result = binding(*filters, stream=stream)
    assert (result.status, result.out) == (1, "")
    assert result.err.startswith("mq-gateway: error: ")
    assert reason in result.err


@pytest.mark.parametrize(
    ("topic_filter", "warns"), [("orders.>", True), ("a/*/b", True), ("a.b/+/c*", False)]
)
def test_a_nats_wildcard_is_plain_text_and_warned_of(topic_filter, warns):
    result = binding(topic_filter)
    assert (result.status, "taken as plain text" in result.err) == (0, warns)

"""Previews and verdicts for a user with only some rights, and ACLs that overlap."""

import pytest

from tests.brokers.kafka.parts import acl_flags, numbered
from tests.commands import mqgov, mqgov_json
from tests.contract.driver import unique
from tests.contract.harness import APPROVED

pytestmark = [pytest.mark.broker("kafka"), pytest.mark.usefixtures("context")]


@pytest.fixture
def reader(kafka, new_topic, grant):
    """A group with nothing left to read of its first topic, and 500 of its second."""
    group, seen, hidden = unique("group"), new_topic(), new_topic()
    kafka.send(hidden, numbered(500))
    for topic in (seen, hidden):
        kafka.commit(group, topic, {0: 0})
    grant("all", "group", group)
    return group, seen, hidden


@pytest.mark.parametrize("way", ["one allowed", "one denied", "one denied, with the ACLs in sight"])
def test_a_lag_that_may_lack_a_topic_is_a_lower_bound(guest, grant, reader, way):
    group, seen, hidden = reader
    grant("read", "topic", seen if way == "one allowed" else "*")
    if way != "one allowed":
        grant("all", "topic", hidden[:-1], "prefixed", "deny")
    if "in sight" in way:
        grant("describe", "cluster", "kafka-cluster")
    lag = guest("group", "lag", group).data
    assert (lag["total"], lag["accuracy"]) == (0, "lower-bound")
    assert guest("group", "lag", group, "--max-lag", 10).status
    (listed,) = guest("group", "list", "--lag", "--pattern", group).data["items"]
    assert listed["accuracy"] == "lower-bound"
    assert guest("group", "lag", group, seen, "--max-lag", 10).status == 0
    assert guest("group", "lag", group, hidden).error["code"] == "AUTH_FAILED"


def test_a_user_from_whom_nothing_is_hidden_gets_an_exact_lag(guest, grant, reader):
    grant("read", "topic", "*")
    grant("describe", "cluster", "kafka-cluster")
    lag = guest("group", "lag", reader[0]).data
    assert (lag["total"], lag["accuracy"]) == (500, "exact")


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_a_member_that_holds_a_hidden_topic_hides_no_other(kafka, guest, grant, reader, protocol):
    group, seen, hidden = reader
    grant("read", "topic", seen)
    with kafka.member(group, hidden, protocol):
        lag = guest("group", "lag", group).data
    assert (lag["total"], lag["accuracy"]) == (0, "lower-bound")


def test_nothing_is_called_whole_where_topics_and_groups_may_be_hidden(guest, grant, reader):
    group, seen, _ = reader
    grant("read", "topic", seen)
    assert guest("group", "delete", group, "--dry-run").data["undo"]["quality"] == "approximate"
    assert "may be over the 10" in guest("group", "lag", group, "--max-lag", 10).error["message"]
    assert "not see every group" in " ".join(guest("group", "list").data["warnings"])


def test_deleting_one_topics_offsets_keeps_those_of_a_hidden_one(kafka, guest, grant, reader):
    group, seen, hidden = reader
    grant("read", "topic", seen)
    assert "cannot see" in " ".join(guest("group", "delete", group, "--dry-run").data["warnings"])
    assert guest("group", "delete", group, "--topic", seen, *APPROVED).status == 0
    assert [each.topic for each in kafka.commits(group)] == [hidden]


def test_a_user_who_cannot_see_settings_backs_up_but_moves_nothing_blindly(
    kafka, new_topic, guest, grant, tmp_path
):
    dlq, live = new_topic(), new_topic()
    kafka.send(dlq, letters := numbered(6))
    for operation, topic in (("read", dlq), ("delete", dlq), ("write", live)):
        grant(operation, "topic", topic)
    redrive = ["dlq", "redrive", dlq, "--target", live, "--count", 2, *APPROVED]
    assert "describe-configs" in guest(*redrive).error["cause"]
    grant("describe-configs", "topic", live)
    assert guest(*redrive).status == 0
    purge = ["topic", "purge", dlq, "--backup", tmp_path / "saved"]
    assert "may not see every group" in " ".join(guest(*purge, "--dry-run").data["warnings"])
    done = guest(*purge, *APPROVED).data
    assert (done["total"], done["accuracy"]) == (4, "exact")
    assert (kafka.stored(dlq), kafka.stored(live)) == ([], letters[:2])


def test_a_write_that_kafka_refused_is_a_plain_failure(kafka, new_topic, guest, grant):
    grant("write", "topic", topic := new_topic(settings={"cleanup.policy": "compact"}))
    refused = guest("message", "produce", topic, "--body", "no key", *APPROVED)
    assert (refused.error["code"], kafka.stored(topic)) == ("BACKEND_ERROR", [])
    assert "may or may not" not in refused.err + refused.out


@pytest.mark.parametrize("other", ["prefixed", "wildcard", "everyone", "all"])
def test_a_revoke_names_what_still_allows_it(new_topic, guest, grant, other):
    topic = new_topic()
    grant("read", "topic", topic)
    words = {
        "prefixed": ("read", "topic", topic[:-2], "prefixed"),
        "wildcard": ("read", "topic", "*"),
        "everyone": ("read", "topic", topic, "literal", "allow", "User:*"),
        "all": ("all", "topic", topic),
    }[other]
    grant(*words)
    listed = mqgov_json("acl", "list", "--resource-type", "topic", "--resource-name", topic).data
    assert len(listed["items"]) == 2
    revoke = ["acl", "revoke", *acl_flags("read", "topic", topic)]
    (still,) = mqgov_json(*revoke, "--dry-run").data["stillAllowedBy"]
    assert (still["operation"], still["resourceName"]) == (words[0], words[2])
    assert "Still allowed by" in mqgov(*revoke, *APPROVED).out
    assert guest("message", "peek", topic).status == 0
    assert "Still" not in mqgov("acl", "revoke", *acl_flags(*words), *APPROVED).out
    assert guest("message", "peek", topic).error["code"] == "AUTH_FAILED"


def test_an_implied_right_and_a_denial_are_named_too(new_topic, grant):
    topic = new_topic()
    grant("write", "topic", topic)
    revoke = ["acl", "revoke", *acl_flags("describe", "topic", topic), "--dry-run"]
    assert [each["operation"] for each in mqgov_json(*revoke).data["stillAllowedBy"]] == ["write"]
    grant("all", "topic", topic[:-1], "prefixed", "deny")
    assert "stillAllowedBy" not in mqgov_json(*revoke).data
    assert [each["operation"] for each in grant("read", "topic", topic)["stillDeniedBy"]] == ["all"]

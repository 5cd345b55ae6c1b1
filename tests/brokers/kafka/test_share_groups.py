import pytest

from tests.brokers.kafka import parts
from tests.brokers.kafka.parts import numbered
from tests.commands import mqgov_json
from tests.contract.driver import Record, unique
from tests.contract.harness import APPROVED
from tests.servers import kafka as kafka_broker
from tests.servers.processes import wait_until

pytestmark = [
    pytest.mark.broker("kafka"),
    pytest.mark.usefixtures("context"),
    pytest.mark.skipif(kafka_broker.VERSION < "4.2", reason="share groups came with Kafka 4.2"),
]


@pytest.fixture
def group(kafka):
    name = unique("share")
    kafka.configure(name, {"share.auto.offset.reset": "earliest"}, "group")
    return name


def lag(group):
    data = mqgov_json("group", "lag", group).data
    return data["total"], data["accuracy"]


def bodies(records):
    return [record.body for record in records]


@pytest.fixture
def topic(kafka, new_topic, group):
    """The group has accepted its one record."""
    name = new_topic()
    kafka.send(name, [Record(b"first")])
    kafka.consume_shared(group, name, [b"first"])
    wait_until(lambda: lag(group) == (0, "exact"), "the acknowledgement to be stored")
    return name


def test_its_lag_is_shown_and_undo_restores_it_after_a_delete(kafka, group, topic):
    kafka.send(topic, unread := numbered(500))
    states = kafka.bounds("__share_group_state")
    assert lag(group) == (500, "exact")
    assert kafka.bounds("__share_group_state") == states
    (listed,) = mqgov_json("group", "list", "--pattern", group).data["items"]
    assert listed["topics"] == [topic]
    purge = mqgov_json("topic", "purge", topic, "--dry-run").data
    assert purge["losses"] == [{"group": group, "unread": 500, "accuracy": "exact"}]
    for scope in ([], ["--topic", topic]):
        preview = mqgov_json("group", "delete", group, *scope, "--dry-run").data
        assert "500 messages" in " ".join([preview["summary"], *preview["warnings"]])
        assert mqgov_json("group", "delete", group, *scope, *APPROVED).status == 0
        assert mqgov_json("group", "lag", group).error["code"] == "RESOURCE_NOT_FOUND"
        assert mqgov_json("undo", "--last", *APPROVED).status == 0
    assert kafka.consume_shared(group, topic, [unread[-1].body]) == bodies(unread)


def test_a_user_who_may_not_read_its_state_gets_the_lag_too(kafka, group, topic, grant, guest):
    kafka.send(topic, numbered(500))
    grant("all", "group", group)
    grant("read", "topic", topic)
    seen = guest("group", "lag", group, topic).data
    assert (seen["total"], seen["accuracy"]) == (500, "exact")
    preview = guest("group", "delete", group, "--topic", topic, "--dry-run").data
    assert preview["undo"]["quality"] == "approximate"


def test_a_reset_moves_it_and_is_undone(kafka, group, topic):
    kafka.send(topic, unread := numbered(10))
    done = mqgov_json("group", "reset-offset", group, topic, "--to", "offset:8", *APPROVED).data
    assert (done["skipped"], done["replayed"], done["accuracy"]) == (7, 0, "exact")
    assert lag(group) == (3, "exact")
    assert kafka.consume_shared(group, topic, [unread[-1].body]) == bodies(unread[7:])
    assert mqgov_json("undo", "--last", *APPROVED).status == 0
    assert kafka.consume_shared(group, topic, [unread[-1].body]) == bodies(unread)


def test_a_reset_of_a_partition_without_a_position_is_undone(kafka, group, topic):
    assert mqgov_json("topic", "alter", topic, "--partitions", 2, *APPROVED).status == 0
    assert (
        mqgov_json("group", "reset-offset", group, topic, "--to", "latest", *APPROVED).status == 0
    )
    assert mqgov_json("undo", "--last", *APPROVED).status == 0
    rows = mqgov_json("group", "lag", group).data["impact"]
    assert [row.get("count") for row in rows] == [0, None]


def test_acknowledgements_beyond_its_position_are_not_lag(kafka, group, topic):
    kafka.send(topic, sent := numbered(10))
    kafka.consume_shared(group, topic, bodies(sent), release=[sent[0].body, sent[4].body])
    wait_until(lambda: lag(group) == (2, "exact"), "the acknowledgements to be stored")
    preview = mqgov_json("group", "reset-offset", group, topic, "--to", "latest", "--dry-run").data
    assert (preview["skipped"], preview["undo"]["quality"]) == (2, "approximate")
    back = mqgov_json("group", "reset-offset", group, topic, "--to", "earliest", *APPROVED).data
    assert back["replayed"] == 9
    assert len(kafka.consume_shared(group, topic, [sent[-1].body])) == 11


@pytest.mark.parametrize(("level", "count"), [("read_uncommitted", 7), ("read_committed", 5)])
def test_aborted_records_are_lag_where_they_are_delivered(kafka, new_topic, group, level, count):
    kafka.configure(group, {"share.isolation.level": level}, "group")
    kafka.send(topic := new_topic(), [Record(b"first")])
    kafka.consume_shared(group, topic, [b"first"])
    parts.write_three_transactions(kafka, topic)
    kafka.send(topic, [Record(b"last")])
    wait_until(lambda: lag(group) == (count, "exact"), "the lag")
    assert len(kafka.consume_shared(group, topic, [b"last"])) == count


def test_a_live_member_is_named_and_stops_every_change(kafka, group, topic):
    def blockers(*words):
        return " ".join(mqgov_json("group", *words, "--dry-run").data["blockers"])

    with kafka.share_member(group, topic) as member:
        wait_until(lambda: (member.poll(0.05), "worker-" in blockers("delete", group))[1], group)
        assert "worker-" in blockers("reset-offset", group, topic, "--to", "earliest")
        assert "worker-" in blockers("delete", group, "--topic", topic)


def test_a_purge_leaves_it_the_rest(kafka, group, topic):
    kafka.send(topic, unread := numbered(10))
    purge = ["topic", "purge", topic, "--before", "offset:5"]
    (loss,) = mqgov_json(*purge, *APPROVED).data["losses"]
    assert (loss["unread"], loss["accuracy"], lag(group)) == (4, "exact", (6, "exact"))
    assert kafka.consume_shared(group, topic, [unread[-1].body]) == bodies(unread[4:])


def test_one_of_two_topics_is_forgotten_alone(kafka, new_topic, group, topic):
    kafka.send(other := new_topic(), numbered(3))
    assert mqgov_json("group", "create", group, "--topic", other, *APPROVED).status == 0
    assert lag(group) == (3, "exact")
    assert mqgov_json("group", "delete", group, "--topic", topic, *APPROVED).status == 0
    assert [row["topic"] for row in mqgov_json("group", "lag", group).data["impact"]] == [other]

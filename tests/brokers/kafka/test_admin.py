import time

import pytest

from mqops.brokers.capabilities import RedriveJob
from mqops.brokers.model import AclBinding, Count, Message, Seek, Span, TopicSpec
from mqops.support import errors
from tests.brokers.kafka import parts
from tests.brokers.kafka.parts import AWKWARD_RECORDS, COMPACTED, numbered
from tests.commands import mqgov_json
from tests.contract.driver import Record, unique

pytestmark = pytest.mark.broker("kafka")
HOUR = 3_600_000


def test_a_topic_is_created_grown_and_deleted(ours, kafka):
    spec = TopicSpec(unique("life"), 2, 1, {"retention.ms": "5000000"})
    assert ours.check_create(spec).blockers == ()
    assert spec.name not in kafka.topic_names()
    ours.create_topic(spec)
    first = ours.describe_topic(spec.name)
    assert kafka.settings(spec.name)["retention.ms"] == "5000000"
    with pytest.raises(errors.AlreadyExistsError):
        ours.check_create(spec)
    assert ours.check_grow(first, 1).blockers
    assert ours.check_grow(first, 3).blockers == ()
    assert len(kafka.bounds(spec.name)) == 2
    ours.grow_partitions(first, 3)
    assert len(kafka.bounds(spec.name)) == 3
    ours.delete_topic(first)
    with pytest.raises(errors.NotFoundError):
        ours.describe_topic(spec.name)
    with pytest.raises(errors.NotFoundError):
        ours.produce(first, [Message(body=b"late")])
    assert spec.name not in kafka.topic_names()
    ours.create_topic(spec)
    assert ours.describe_topic(spec.name).incarnation != first.incarnation


@pytest.mark.parametrize("name", ["", "..", "a b", "a*", "é", "\udcff", "x" * 300])
def test_an_illegal_name_is_refused_and_never_found(ours, name):
    with pytest.raises(errors.UsageError):
        ours.check_create(TopicSpec(name))
    with pytest.raises(errors.NotFoundError):
        ours.describe_topic(name)


def test_what_the_broker_would_refuse_to_create(ours):
    assert "REPLICATION" in ours.check_create(TopicSpec(unique("t"), replicas=3)).blockers[0]
    assert "nonsense" in ours.check_create(TopicSpec("t", settings={"nonsense": "1"})).blockers[0]
    with pytest.raises(errors.UsageError, match="too large"):
        ours.check_create(TopicSpec("t", partitions=2**40))


def test_a_purge_takes_the_planned_range_only(ours, kafka, new_topic):
    name = new_topic(2)
    parts.write_three_transactions(kafka, name)
    topic, spans = ours.everything(name)
    preview = ours.preview_purge(topic, spans, False)
    kafka.send(name, late := numbered(2) + numbered(1, partition=1))
    assert ours.purge(topic, preview.cuts).removed == Count(4)
    assert kafka.stored(name) == late


def test_a_compact_only_topic_cannot_be_purged(ours, kafka, new_topic):
    name = new_topic(settings=COMPACTED)
    kafka.send(name, numbered(2))
    topic, spans = ours.everything(name)
    preview = ours.preview_purge(topic, spans, False)
    assert "cleanup.policy" in preview.preflight.blockers[0]
    with pytest.raises(errors.BackendError, match="POLICY_VIOLATION"):
        ours.purge(topic, preview.cuts)


def test_settings_change_one_at_a_time(ours, kafka, new_topic):
    topic = ours.describe_topic(new_topic(settings={"segment.ms": "777777", "flush.ms": "5"}))
    before = kafka.settings(topic.name)
    changes = {"max.message.bytes": "2000", "flush.ms": None, "cleanup.policy": "delete, compact"}
    assert ours.preview_config(topic, changes, False).preflight.blockers == ()
    assert ours.preview_config(topic, {"flush.ms": "soon"}, False).preflight.blockers
    assert kafka.settings(topic.name) == before
    for _ in range(2):
        ours.alter_config(topic, changes)
    own = {each.name: each.value for each in ours.topic_config(topic) if each.overridden}
    assert own == {name: kafka.settings(topic.name)[name] for name in own}
    assert set(own) == {"cleanup.policy", "max.message.bytes", "segment.ms"}


@pytest.mark.parametrize(
    ("settings", "changes", "at_risk"),
    [
        ({}, {"retention.ms": f"{HOUR}"}, Count(3)),
        ({}, {"retention.ms": f" {9 * HOUR}"}, Count(0)),
        ({"retention.ms": f"{9 * HOUR}"}, {"retention.ms": f"{10 * HOUR}"}, None),
        ({"retention.ms": f"{9 * HOUR}"}, {"retention.ms": "-1"}, None),
        ({"retention.ms": f"{9 * HOUR}"}, {"retention.ms": None}, None),
        ({}, {"retention.bytes": "1000000"}, Count(5, "upper-bound")),
        ({}, {"cleanup.policy": "compact"}, Count(5, "upper-bound")),
        (COMPACTED | {"retention.ms": f"{HOUR}"}, {"cleanup.policy": None}, Count(3)),
        (COMPACTED, {"delete.retention.ms": "1"}, Count(5, "upper-bound")),
        (
            COMPACTED | {"delete.retention.ms": f"{99 * HOUR}"},
            {"delete.retention.ms": None},
            Count(5, "upper-bound"),
        ),
        ({}, {"unclean.leader.election.enable": "TRUE"}, Count(5, "upper-bound")),
        ({}, {"max.message.bytes": "10"}, None),
    ],
)
def test_what_a_setting_puts_at_risk(ours, kafka, new_topic, settings, changes, at_risk):
    name = new_topic(settings=settings)
    kafka.send(name, numbered(3), millis=int(time.time() * 1000) - 2 * HOUR)
    kafka.send(name, numbered(2, first=3))
    assert ours.preview_config(ours.describe_topic(name), changes, False).at_risk == at_risk


def redrive(ours, dlq, target, limit=100, spans=None):
    job = RedriveJob(
        spans,
        limit,
        2,
        lambda letter: ours.describe_topic(target or letter.origin),
        lambda *call: call[2](),
    )
    return list(ours.redrive(ours.resolve_dlq(dlq, None, None), job))


def test_a_redrive_moves_whole_letters_once(ours, kafka, new_topic):
    dlq, target = new_topic(), new_topic()
    kafka.send(dlq, AWKWARD_RECORDS)
    assert len(redrive(ours, dlq, target, limit=3)) == 3
    assert (kafka.stored(target), kafka.stored(dlq)) == (AWKWARD_RECORDS[:3], AWKWARD_RECORDS[3:])
    assert [len(redrive(ours, dlq, target)) for _ in range(2)] == [3, 0]
    assert (kafka.stored(target), kafka.stored(dlq)) == (AWKWARD_RECORDS, [])


def test_a_letter_that_the_target_refuses_stays(ours, kafka, new_topic):
    dlq, target = new_topic(), new_topic(settings=COMPACTED)
    records = [*numbered(3), Record(b"no key")]
    kafka.send(dlq, records)
    with pytest.raises(errors.BackendError):
        redrive(ours, dlq, target)
    assert (kafka.stored(target), kafka.stored(dlq)) == (records[:2], records[2:])
    with pytest.raises(errors.UsageError, match="oldest"):
        redrive(ours, dlq, target, spans=[Span(0, 3, 4)])


def test_origin_and_reason_come_from_headers_but_never_free_text(ours, kafka):
    dlq, origin = kafka.dead_letter([Record(b"x")])
    kafka.send(dlq, [Record(b"y", headers=(("kafka_dlt-exception-fqcn", b"card 4111 failed"),))])
    letters = ours.dead_letters(ours.resolve_dlq(dlq, None, None), 5)
    found = [(letter.origin, letter.reason) for letter in letters]
    assert found == [(origin, "org.example.PoisonException"), (None, None)]


def acl(operation, name, kind="topic", pattern="literal", principal="User:guest"):
    return AclBinding(principal, kind, name, pattern, operation, "allow")


def test_an_acl_change_touches_only_the_binding_that_it_names(ours, kafka):
    name = unique("acl")
    doomed = acl("read", name)
    kept = [acl("write", name), acl("all", name), acl("read", name, pattern="prefixed")]
    ours.change_acls([doomed, *kept], [])
    assert ours.acl_entry(doomed) == sorted([doomed, *kept[:2]])
    ours.change_acls([], [doomed])
    assert ours.list_acls(AclBinding("", "", name, "", "", "")) == sorted(kept)
    library = kafka.kafka_admin
    anything = library.AclBindingFilter("any", name, "any", None, None, "any", "any")
    seen = kafka.admin.describe_acls(anything).result(60)
    assert {(each.operation.name, each.resource_pattern_type.name) for each in seen} == {
        ("WRITE", "LITERAL"),
        ("ALL", "LITERAL"),
        ("READ", "PREFIXED"),
    }


def test_previews_name_the_rights_that_a_user_lacks(ours, connect, kafka, kafka_server, new_topic):
    name, group = new_topic(), unique("group")
    kafka.send(name, numbered(3))
    kafka.commit(group, name, {0: 1})
    guest = connect(
        kafka_server.sasl,
        kafkaCaCertFile=kafka_server.ca,
        kafkaSaslMechanism="plain",
        username="guest",
        password=kafka_server.passwords["guest"],
    )
    with pytest.raises(errors.AuthError, match="TOPIC_AUTHORIZATION_FAILED"):
        guest.describe_topic(name)
    ours.change_acls([acl("describe", name), acl("describe", group, "group")], [])
    topic, spans = guest.everything(name)
    assert guest.progress(group, topic, False)[0].lag == Count(2, "upper-bound")
    with pytest.raises(errors.AuthError):
        guest.progress(group, topic, True)
    assert len(guest.preview_reset(group, topic, [Seek(0, 3)], False).preflight.blockers) == 2
    assert "delete operation" in guest.preview_purge(topic, spans, False).preflight.blockers[0]
    assert "write operation" in guest.check_message(topic, Message()).blockers[0]
    assert guest.check_delete(topic).blockers
    with pytest.raises(errors.AuthError):
        guest.reset(group, topic, [Seek(0, 3)])
    assert kafka.committed(group, name) == {0: 1}


def test_a_user_who_cannot_see_the_store_of_offsets_is_told_that_groups_may_be_missing(
    ours, kafka, kafka_server, new_topic, monkeypatch
):
    name, group = new_topic(), unique("group")
    kafka.commit(group, name, {0: 0})
    ours.change_acls([acl("describe", name), acl("describe", group, "group")], [])
    monkeypatch.setenv("MQGOV_PASSWORD", kafka_server.passwords["guest"])
    flags = ["--backend", "kafka", "--brokers", kafka_server.sasl, "--ca-cert", kafka_server.ca]
    mqgov_json("ctx", "set", "guest", *flags, "--sasl-mechanism", "PLAIN", "--username", "guest")

    def warnings(*words):
        return " ".join(mqgov_json("--context", "guest", *words).data.get("warnings", ()))

    asks = [("group", "list"), ("topic", "describe", name)]
    assert all("if a broker is down" in warnings(*ask) for ask in asks)
    store = [acl("describe", "__consumer_offsets")]
    ours.change_acls(store, [])
    try:
        assert not any("if a broker is down" in warnings(*ask) for ask in asks)
    finally:
        ours.change_acls([], store)


@pytest.mark.usefixtures("context")
@pytest.mark.parametrize(
    "change",
    [
        "segment.ms=1000",
        "segment.bytes=2000000",
        "segment.index.bytes=1024",
        "segment.jitter.ms=1000",
        "index.interval.bytes=1",
        "max.compaction.lag.ms=1000",
        "min.cleanable.dirty.ratio=0.1",
        "delete.retention.ms=1",
    ],
)
def test_whatever_hastens_compaction_can_remove_data(kafka, new_topic, change):
    def tier(settings):
        kafka.send(topic := new_topic(settings=settings), numbered(2), millis=HOUR)
        return mqgov_json("topic", "config", "set", topic, change, "--dry-run").data["tier"]

    assert tier({"cleanup.policy": "compact"}) == "R3"
    assert tier({}) == "R2"
    assert tier({"retention.bytes": "10000"}) == (
        "R3" if "segment" in change or "index" in change else "R2"
    )

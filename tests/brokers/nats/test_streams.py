from datetime import timedelta

import pytest

from mqops.brokers.model import Count, Message, Span, TopicSpec
from mqops.support.errors import (
    AlreadyExistsError,
    BackendError,
    NotFoundError,
    PartialFailureError,
    UsageError,
)
from mqops.support.times import now
from tests.contract.driver import Record
from tests.servers.processes import wait_until


def everything(backend, name):
    topic = backend.describe_topic(name)
    return list(backend.read(topic, [Span(0, topic.partitions[0].start, topic.partitions[0].end)]))


def test_reads_counts_and_times_step_over_holes(backend, driver, name):
    driver.create_topic(name)
    driver.send(name, [Record(b"x")] * 300)
    holes = {1, 2, 50, *range(100, 250), 300}
    for sequence in holes:
        driver.erase(name, sequence)
    left = sorted(set(range(1, 301)) - holes)
    topic, messages = backend.describe_topic(name), everything(backend, name)
    assert [message.offset for message in messages] == left
    spans = [Span(0, 40, 260), Span(0, 100, 250), Span(0, 299, 301)]
    assert backend.count(topic, spans, False) == [Count(69), Count(0), Count(1)]
    for message in messages[::9]:
        assert backend.offsets_at(topic, message.timestamp) == {0: message.offset}
    assert backend.offsets_at(topic, now() + timedelta(days=1)) == {0: 301}
    assert backend.offsets_at(topic, now() - timedelta(days=1)) == {0: 3}


def test_a_name_is_never_a_pattern_or_a_protocol_line(backend, driver, name):
    driver.create_topic(name)
    for odd in ("*", ">", f"{name}.x", f"{name} x", f"{name}\r\nPING", "", "\udcff"):
        with pytest.raises(NotFoundError):
            backend.describe_topic(odd)
        with pytest.raises(UsageError):
            backend.check_create(TopicSpec(odd))


def test_create_says_what_the_server_would_refuse(backend, driver, name):
    backend.create_topic(TopicSpec(name, subjects=(f"{name}.>",), settings={"max_age": "60s"}))
    assert driver.api(f"STREAM.INFO.{name}")["config"]["max_age"] == 60 * 10**9
    with pytest.raises(AlreadyExistsError):
        backend.create_topic(TopicSpec(name, subjects=(f"{name}.>",), settings={"max_age": "1m"}))
    for spec in (
        TopicSpec("other", subjects=(f"{name}.*.x",)),
        TopicSpec("other", subjects=("a.*", "a.b")),
        TopicSpec("other", replicas=3),
        TopicSpec("other", settings={"max_age": "1ms"}),
    ):
        assert backend.check_create(spec).blockers
        with pytest.raises(BackendError):
            backend.create_topic(spec)


def test_a_purge_spares_what_arrived_since(backend, driver, name):
    driver.create_topic(name)
    for planned in (0, 3):
        driver.send(name, [Record(b"old")] * planned)
        topic = backend.describe_topic(name)
        before = topic.messages
        cuts = backend.preview_purge(topic, None, False).cuts
        driver.send(name, [Record(b"new")])
        assert backend.purge(topic, cuts).removed == cuts[0].count == before
        assert driver.stored(name) == [Record(b"new")]


def test_locks_are_named_beforehand(backend, driver, name):
    driver.create_topic(name, deny_purge=True)
    topic = backend.describe_topic(name)
    assert "deny_purge" in backend.preview_purge(topic, None, False).preflight.blockers[0]
    assert "does not stop" in backend.check_delete(topic).warnings[0]


def test_keys_and_headers_come_back_as_they_went(backend, driver, name):
    driver.create_topic(name)
    headers = (("h", b"1"), ("h", b"2"), ("e", b""), ("raw", b"\xff\x00"), ("pad", b" x "))
    sent = [Message(key, b"\r\n\x00", headers) for key in (None, b"", b"plain", b"a\r\n\xff ")]
    backend.produce(backend.describe_topic(name), sent)
    expected = [Record(message.body, message.key, headers) for message in sent]
    assert driver.stored(name) == expected
    assert [Record(m.body, m.key, m.headers) for m in everything(backend, name)] == expected


def test_a_header_cannot_make_a_produce_purge(backend, driver, name):
    driver.create_topic(name, allow_rollup_hdrs=True)
    driver.send(name, [Record(b"precious")])
    topic = backend.describe_topic(name)
    for headers in ((("Nats-Rollup", b"all"),), (("x", b"1\r\nNats-Rollup: all"),)):
        with pytest.raises(UsageError):
            backend.produce(topic, [Message(body=b"typed", headers=headers)])
        copy = Message(body=b"copied", headers=headers, offset=0)
        assert backend.check_message(topic, copy).warnings
        backend.produce(topic, [copy])
    assert driver.stored(name) == [Record(b"precious"), Record(b"copied"), Record(b"copied")]


def test_a_wildcard_stream_needs_a_subject_of_its_own(backend, driver, name):
    driver.create_topic(name, subjects=[f"{name}.*"])
    topic = backend.describe_topic(name)
    for subject in (None, "elsewhere", f"{name}.*", f"{name}.a b"):
        assert backend.check_message(topic, Message(body=b"", subject=subject)).blockers
    backend.produce(topic, [Message(body=b"", subject=f"{name}.eu")])
    assert driver.raw(name)[0]["subject"] == f"{name}.eu"


def test_a_duplicate_is_not_reported_as_stored(backend, driver, name):
    driver.create_topic(name)
    topic, headers = backend.describe_topic(name), (("Nats-Msg-Id", b"x"),)
    backend.produce(topic, [Message(body=b"1", headers=headers)])
    with pytest.raises(AlreadyExistsError):
        backend.produce(topic, [Message(body=b"2", headers=headers)])
    backend.produce(topic, [Message(body=b"3", headers=headers, offset=0), Message(body=b"4")])
    assert [record.body for record in driver.stored(name)] == [b"1", b"3", b"4"]


def test_a_full_stream_is_a_partial_failure(backend, driver, name):
    driver.create_topic(name, max_msgs=2, discard="new")
    with pytest.raises(PartialFailureError, match="2 of 5"):
        backend.produce(backend.describe_topic(name), [Message(body=b"")] * 5)


@pytest.mark.parametrize(
    ("changes", "at_risk", "left"),
    [
        ({"max_msgs": "4"}, Count(2), 4),
        ({"max_msgs_per_subject": "1"}, Count(4), 2),
        ({"max_age": "1d"}, Count(0), 6),
        ({"max_bytes": "1"}, Count(6, "upper-bound"), 0),
        ({"description": "shop", "max_consumers": None}, None, 6),
    ],
)
def test_a_setting_says_what_it_puts_at_risk(backend, driver, name, changes, at_risk, left):
    driver.create_topic(name, subjects=[f"{name}.*"], max_consumers=9, metadata={"team": "shop"})
    for kind in "aaaabb":
        driver.publish(f"{name}.{kind}", Record(b"x"))
    topic = backend.describe_topic(name)
    planned = backend.preview_config(topic, changes, False)
    assert (planned.at_risk, planned.preflight.blockers) == (at_risk, ())
    backend.alter_config(topic, changes)
    wait_until(lambda: driver.state(name)["messages"] == left, "the limit")
    assert driver.api(f"STREAM.INFO.{name}")["config"]["metadata"]["team"] == "shop"
    held = {e.name: e.value if e.overridden else None for e in backend.topic_config(topic)}
    assert {key: held[key] for key in changes} == changes
    assert backend.describe_topic(name).incarnation == topic.incarnation


@pytest.mark.parametrize(
    "changes",
    [{"storage": "memory"}, {"retention": "workqueue"}, {"deny_purge": None}, {"max_age": "1s"}],
)
def test_a_setting_that_the_server_refuses_is_blocked(backend, driver, name, changes):
    driver.create_topic(name, deny_purge=True)
    topic = backend.describe_topic(name)
    assert backend.preview_config(topic, changes, False).preflight.blockers
    with pytest.raises(BackendError):
        backend.alter_config(topic, changes)


def test_lists_go_past_the_first_page(backend, driver, name):
    names = {f"{name}-{number}" for number in range(260)}
    for each in names:
        driver.create_topic(each, storage="memory")
    assert names <= {topic.name for topic in backend.list_topics()}
    for each in names:
        driver.api(f"STREAM.DELETE.{each}")

from datetime import timedelta

import pytest

from mqops.brokers.model import Count, Message, Span, TopicSpec
from mqops.brokers.rabbitmq import management, streams
from mqops.support.errors import (
    AlreadyExistsError,
    BackendError,
    NotFoundError,
    NotSupportedError,
    PartialFailureError,
    UnreachableError,
    UsageError,
)
from mqops.support.times import now
from tests.contract.driver import Record
from tests.servers.processes import wait_until

pytestmark = pytest.mark.broker("rabbitmq")
RECORDS = [Record(b"%d" % number, b"key") for number in range(5)]
EITHER_TYPE = pytest.mark.parametrize("kind", ["classic", "quorum"])


@EITHER_TYPE
def test_a_look_keeps_the_messages_and_their_order(backend, driver, name, kind):
    driver.create_readable(name, kind)
    records = [Record(b"%d" % number) for number in range(700)]
    backend.produce(backend.describe_topic(name), [Message(body=each.body) for each in records])
    for limit in (3, 1, 50, 2, 600, 4, 999):
        seen = [
            Record(message.body) for message in backend.browse(backend.describe_topic(name), limit)
        ]
        assert seen == records[:limit]
        assert backend.describe_topic(name).messages == Count(700)
    assert driver.ready(name) == 700
    assert "redelivered" in backend.warnings[0]


@EITHER_TYPE
def test_what_a_consumer_holds_is_neither_seen_nor_purged(backend, driver, name, kind):
    driver.create_readable(name, kind)
    driver.send(name, RECORDS)
    with driver.channel() as channel:
        channel.basic_qos(0, 2, False)
        channel.basic_consume(name, callback=lambda _: None)
        wait_until(lambda: driver.ready(name) == 3, "the deliveries")
        topic = backend.describe_topic(name)
        assert topic.messages == (Count(5) if kind == "classic" else Count(3, "lower-bound"))
        assert [message.body for message in backend.browse(topic, 9)] == [b"2", b"3", b"4"]
        preview = backend.preview_purge(topic, None, False)
        assert "unacknowledged" in preview.preflight.warnings[0]
        assert backend.purge(topic, preview.cuts).removed == preview.cuts[0].count == Count(3)
    wait_until(lambda: driver.ready(name) == 2, "the held messages")


@EITHER_TYPE
def test_removing_the_head_stops_at_a_stranger(backend, driver, name, kind):
    driver.create_readable(name, kind)
    driver.send(name, RECORDS)
    assert backend.remove_head(backend.describe_topic(name), lambda m: m.body < b"2", 5) == 2
    assert driver.stored(name) == RECORDS[2:]


def test_a_stream_knows_its_ends_at_once(backend, driver, name, monkeypatch):
    monkeypatch.setattr(streams, "_GRACE", 0)
    driver.create_topic(name)
    topic = backend.describe_topic(name)
    assert (topic.partitions[0].start, topic.partitions[0].end) == (0, 0)
    sent = 0
    for size in (1, 1, 700, 3, *[1] * 6):
        backend.produce(topic, [Message(body=b"%d" % (sent + n)) for n in range(size)])
        sent += size
        assert backend.describe_topic(name).partitions[0].end == sent
    read = backend.read(topic, [Span(0, 5, 9), Span(0, 100, 10**6)])
    assert [int(message.body) for message in read] == [*range(5, 9), *range(100, sent)]
    topic = backend.describe_topic(name)
    assert backend.count(topic, [Span(0, 2, 600)], False) == [Count(598)]
    assert backend.offsets_at(topic, now() - timedelta(hours=1)) == {0: 0}
    assert backend.offsets_at(topic, now() + timedelta(hours=1)) == {0: sent}
    with pytest.raises(NotSupportedError):
        backend.preview_purge(topic, None, False)


def test_a_trimmed_stream_starts_later_and_has_holes(backend, driver, name):
    """Each new segment takes an offset for itself."""
    driver.create_queue(name, "stream", max_length_bytes=90000, stream_max_segment_size_bytes=30000)
    driver.send(name, [Record(b"x" * 10000)] * 30)
    wait_until(lambda: len(driver.stored(name)) <= 12, "retention")

    def both_views():
        topic = backend.describe_topic(name)
        span = Span(0, topic.partitions[0].start, topic.partitions[0].end)
        offsets = [message.headers["x-stream-offset"] for message in driver.streamed(name)]
        return span.start == offsets[0] and (span, backend.count(topic, [span], False), offsets)

    span, counts, offsets = wait_until(both_views, "retention to settle")
    assert (span.end, counts) == (offsets[-1] + 1, [Count(len(offsets))])
    assert len(offsets) < span.end - span.start


def test_names_mean_one_queue(backend, driver, name):
    for odd in (".", "..", name):
        driver.create_queue(odd)
        driver.send(odd, RECORDS[: len(odd)])
    for odd in ("", f"{name}\n", "x" * 300):
        with pytest.raises(NotFoundError):
            backend.describe_topic(odd)
        with pytest.raises(UsageError):
            backend.check_create(TopicSpec(odd))
    assert backend.purge(backend.describe_topic(".."), []).removed == Count(2)
    backend.delete_topic(backend.describe_topic("."))
    assert {".", ".."} & set(driver.topic_names()) == {".."}


def test_create_takes_a_type_and_arguments(backend, driver, name):
    backend.create_topic(TopicSpec(name, settings={"type": "quorum", "x-max-length": "5"}))
    record = driver.record_of(name)
    assert (record["type"], record["arguments"]["x-max-length"]) == ("quorum", 5)
    with pytest.raises(AlreadyExistsError):
        backend.create_topic(TopicSpec(name, settings={"type": "quorum", "x-max-length": "5"}))
    for settings in ({"max-age": "1h"}, {"max-length": "many"}, {"type": "lazy"}):
        with pytest.raises(UsageError):
            backend.check_create(TopicSpec("other", settings=settings))


def test_an_exclusive_queue_is_listed_but_blocked(backend, driver, name):
    with driver.channel() as channel:
        channel.queue_declare(name, exclusive=True)
    topic = backend.describe_topic(name)
    assert topic.messages == Count(0)
    assert backend.check_delete(topic).blockers
    assert backend.preview_purge(topic, None, False).preflight.blockers


def test_describing_does_not_put_off_expiry(backend, driver, name):
    driver.create_queue(name, expires=1000)

    def is_gone():
        try:
            backend.describe_topic(name)
        except NotFoundError:
            return True

    wait_until(is_gone, "the queue to expire", ignoring=(BackendError, UnreachableError))


def test_a_full_queue_is_a_partial_failure(backend, driver, name):
    driver.create_queue(name, max_length=2, overflow="reject-publish")
    with pytest.raises(PartialFailureError, match="2 of 5"):
        backend.produce(backend.describe_topic(name), [Message(body=b"")] * 5)


def test_a_large_message_and_a_cc_header_reach_only_their_queue(backend, driver, name):
    driver.create_queue(name)
    topic, body = backend.describe_topic(name), bytes(range(256)) * 4000
    backend.produce(topic, [Message(body=body, headers=(("CC", b"other"), ("n", None)))])
    assert driver.stored(name) == [Record(body, None, (("n", None), ("x-mqgov-amqp-CC", b"other")))]
    assert next(backend.browse(topic, 1)).body == body


def test_settings_add_to_the_policy_and_go_away_again(backend, driver, name):
    driver.create_queue(name, dead_letter_exchange="fixed")
    driver.set_policy(name, {"message-ttl": 900000})
    driver.send(name, RECORDS)
    topic = backend.describe_topic(name)
    assert backend.preview_config(topic, {"dead-letter-exchange": "x"}, False).preflight.blockers
    assert backend.preview_config(topic, {"message-ttl": "999999"}, False).at_risk is None
    assert backend.preview_config(topic, {"max-length": "3"}, False).at_risk == Count(2)

    backend.alter_config(topic, {"max-length": "3"})
    wait_until(lambda: driver.ready(name) == 3, "the limit")
    applied = driver.in_force(name)
    assert applied == {"message-ttl": 900000, "max-length": 3}
    assert [e.name for e in backend.topic_config(topic) if e.overridden] == ["max-length"]

    backend.alter_config(topic, {"max-length": None})
    assert driver.in_force(name) == {"message-ttl": 900000}


@pytest.mark.parametrize(
    ("kind", "changes"), [("quorum", {"delivery-limit": "7"}), ("stream", {"max-age": "7D"})]
)
def test_a_queue_takes_its_own_policy_with_it(backend, driver, name, kind, changes):
    driver.create_queue(name, kind)
    topic = backend.describe_topic(name)
    backend.alter_config(topic, changes)
    assert {e.name: e.value for e in backend.topic_config(topic) if e.overridden} == changes
    backend.delete_topic(topic)
    assert not [p for p in driver.http("GET", "policies", driver.vhost) if name in p["name"]]


def test_the_list_goes_past_the_first_page(backend, driver, name, monkeypatch):
    monkeypatch.setattr(management, "_PAGE_SIZE", 2)
    for number in range(5):
        driver.create_queue(f"{name}-{number}")
    assert [topic.name for topic in backend.list_topics()] == sorted(driver.topic_names())


@pytest.mark.parametrize(("kind", "lost"), [("classic", 4), ("quorum", 0)])
def test_what_a_limit_with_reject_publish_puts_at_risk(backend, driver, name, kind, lost):
    driver.create_queue(name, kind)
    driver.send(name, RECORDS)
    topic, changes = backend.describe_topic(name), {"max-length": "1", "overflow": "reject-publish"}
    assert backend.preview_config(topic, changes, False).at_risk == (Count(lost) if lost else None)
    backend.alter_config(topic, changes)
    wait_until(lambda: driver.ready(name) == len(RECORDS) - lost, "the limit")
    assert driver.stored(name) == RECORDS[lost:]

from datetime import datetime

import amqp
import pytest

from mqops.brokers.capabilities import RedriveJob
from mqops.brokers.model import Count
from mqops.support.errors import BackendError, NotFoundError, NotSupportedError
from tests.contract.driver import Record
from tests.servers.processes import wait_until

pytestmark = pytest.mark.broker("rabbitmq")
RECORDS = [Record(b"%d" % number, b"key-%d" % number) for number in range(4)]


def redrive(backend, dlq, topic, chosen=lambda letter: True, source=None):
    job = RedriveJob(
        None, 100, 10, lambda letter: topic if chosen(letter) else None, lambda *call: call[2]()
    )
    return list(backend.redrive(backend.resolve_dlq(dlq, source, None), job))


def test_dlqs_are_found_through_arguments_policies_and_bindings(backend, driver, name):
    def queue(suffix, **arguments):
        driver.create_queue(f"{name}-{suffix}", **arguments)
        return f"{name}-{suffix}"

    by_key, by_pattern, by_hop, _ = map(queue, ("key", "pattern", "hop", "bystander"))
    with driver.channel() as channel:
        for kind in ("direct", "topic", "fanout"):
            channel.exchange_declare(f"{name}-{kind}", kind, auto_delete=False)
        channel.queue_bind(by_key, f"{name}-direct", f"{name}-c")
        channel.queue_bind(f"{name}-bystander", f"{name}-direct", "unused")
        channel.queue_bind(by_pattern, f"{name}-topic", "dead.#.eu")
        channel.queue_bind(f"{name}-bystander", f"{name}-topic", "dead.*")
        channel.exchange_bind(f"{name}-fanout", f"{name}-topic", "#")
        channel.queue_bind(by_hop, f"{name}-fanout")
    first = queue("a", dead_letter_exchange=f"{name}-topic", dead_letter_routing_key="dead.x.eu")
    second, third = queue("b", dead_letter_exchange=""), queue("c")
    driver.set_policy(second, {"dead-letter-exchange": "no", "dead-letter-routing-key": by_key})
    driver.set_policy(third, {"dead-letter-exchange": f"{name}-direct"})
    expected = {(by_pattern, first), (by_hop, first), (by_key, second), (by_key, third)}
    assert {(x.name, x.source) for x in backend.list_dlqs() if name in x.name} == expected

    for source, dlq in ((first, by_hop), (second, by_key), (third, by_key)):
        driver.send(source, RECORDS[:1])
        driver.reject_all(source, dlq)
    assert [driver.ready(q) for q in (by_pattern, f"{name}-bystander")] == [1, 0]
    assert not backend.resolve_dlq(f"{name}-bystander", None, None).recognized
    shared = backend.resolve_dlq(by_key, third, None)
    assert backend.count_dead_letters(shared, False) == {0: Count(1)}
    assert [(x.origin, x.reason) for x in backend.dead_letters(shared, 9)] == [(third, "rejected")]
    with pytest.raises(NotSupportedError):
        backend.preview_dlq_purge(shared, False)


def test_chosen_letters_move_and_the_others_keep_their_order(backend, driver):
    dlq, origin = driver.dead_letter(RECORDS)
    redrive(backend, dlq, backend.describe_topic(origin), lambda x: x.message.key == b"key-2")
    assert driver.stored(origin) == [RECORDS[2]]
    assert driver.stored(dlq) == [RECORDS[0], RECORDS[1], RECORDS[3]]


def test_a_quorum_dlq_without_a_limit_keeps_its_order_too(backend, driver, name):
    records = [Record(b"%d" % number) for number in range(80)]
    driver.create_readable(f"{name}.dlq", "quorum")
    driver.create_queue(name)
    driver.send(f"{name}.dlq", records)
    redrive(backend, f"{name}.dlq", backend.describe_topic(name), lambda x: x.message.offset % 2)
    assert (driver.stored(f"{name}.dlq"), driver.stored(name)) == (records[::2], records[1::2])


def test_letters_stay_when_the_target_is_gone_or_full(backend, driver, name):
    dlq, _ = driver.dead_letter(RECORDS)
    driver.create_queue(name, max_length=1, overflow="reject-publish")
    target = backend.describe_topic(name)
    with pytest.raises(BackendError):
        redrive(backend, dlq, target)
    assert (driver.stored(name), driver.stored(dlq)) == (RECORDS[:1], RECORDS[1:])
    driver.http("DELETE", "queues", driver.vhost, name)
    with pytest.raises(NotFoundError):
        redrive(backend, dlq, target)
    assert driver.stored(dlq) == RECORDS[1:]


def test_cc_and_a_foreign_user_do_not_derail_a_redrive(backend, driver, name):
    source, target, other = (f"{name}-{part}" for part in ("dlq", "target", "other"))
    for each in (source, target, other):
        driver.create_queue(each)
    driver.http("PUT", "permissions", driver.vhost, driver.principal, body=driver.EVERYTHING)
    message = amqp.Message(b"x", user_id=driver.principal, application_headers={"CC": [other]})
    with driver.connect(driver.principal) as connection, connection.channel() as channel:
        channel.basic_publish(message, routing_key=source)
    redrive(backend, source, backend.describe_topic(target))
    assert driver.ready(other) == 1
    (copy,) = driver.queued(target)
    assert copy.headers == {"x-mqgov-amqp-CC": [other], "x-mqgov-amqp-user-id": driver.principal}


@pytest.mark.parametrize("kind", ["classic", "stream"])
def test_properties_and_types_survive_a_read_and_a_produce(backend, driver, name, kind):
    driver.create_queue(name)
    driver.create_queue(f"{name}-copy", kind)
    headers = {"n": 7, "when": datetime(2026, 1, 2), "flag": True, "ratio": 0.5}  # noqa: DTZ001
    with driver.channel() as channel:
        details = {"content_type": "text/plain", "message_id": "m1", "timestamp": 1767225600}
        message = amqp.Message(b"x", application_headers=headers, priority=3, **details)
        channel.basic_publish(message, routing_key=name)
    (read,) = backend.browse(backend.describe_topic(name), 1)
    assert dict(read.headers)["n"] == b"7" and read.timestamp.year == 2026
    backend.produce(backend.describe_topic(f"{name}-copy"), [read])
    (copy,) = (driver.streamed if kind == "stream" else driver.queued)(f"{name}-copy")
    copy.headers.pop("x-stream-offset", None)
    assert copy.properties == driver.queued(name)[0].properties | {"delivery_mode": 2}


def test_letters_that_a_consumer_holds_make_the_count_a_lower_bound(backend, driver):
    dlq, origin = driver.dead_letter(RECORDS)
    with driver.channel() as channel:
        channel.basic_qos(0, 1, False)
        channel.basic_consume(dlq, callback=lambda message: None)
        wait_until(lambda: driver.ready(dlq) == 3, "the delivery")
        for source in (None, origin):
            counts = backend.count_dead_letters(backend.resolve_dlq(dlq, source, None), True)
            assert counts == {0: Count(3, "lower-bound")}


def test_a_look_that_matches_no_letter_still_owns_up_to_its_trace(backend, driver):
    dlq, _ = driver.dead_letter(RECORDS)
    assert list(backend.dead_letters(backend.resolve_dlq(dlq, "another", None), 9)) == []
    assert "marked as redelivered" in backend.warnings[0]


@pytest.mark.parametrize("kind", ["classic", "quorum"])
def test_a_purge_of_one_sources_letters_leaves_the_others_in_order(broker, driver, name, kind):
    dlq, other = driver.dead_letter(first := broker.records(2), kind)
    driver.create_queue(name, dead_letter_exchange="", dead_letter_routing_key=dlq)
    broker.send(name, 3)
    driver.reject_all(name, dlq)
    last = broker.send(other, 2)
    driver.reject_all(other, dlq)
    assert broker.preview("dlq", "purge", dlq, "--topic", name)["total"] == 3
    assert broker.write("dlq", "purge", dlq, "--topic", name)["total"] == 3
    assert broker.write("dlq", "purge", dlq, "--topic", name)["total"] == 0
    assert driver.stored(dlq) == first + last


def test_every_letter_that_was_moved_has_left_a_quorum_dlq(broker, driver, name, monkeypatch):
    """The broker's channel holds a burst of acknowledgements back, and forgets it on closing."""
    monkeypatch.setattr("mqops.operations.dlq.redrive._BATCH", 1000)
    driver.create_readable(dlq := f"{name}.dlq", "quorum")
    driver.create_queue(name)
    broker.send(dlq, 160)
    for left in (80, 0):
        broker.write("dlq", "redrive", dlq, "--target", name, "--count", 80)
        assert (len(driver.stored(dlq)), driver.ready(name)) == (left, 160 - left)

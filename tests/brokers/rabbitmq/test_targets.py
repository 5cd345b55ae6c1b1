"""A redrive into a queue that could drop what it confirms."""

import re

import amqp
import pytest

from mqops.brokers.rabbitmq import features
from mqops.brokers.rabbitmq.capacity import RabbitCapacity
from mqops.brokers.rabbitmq.producer import RabbitProducer
from tests.contract.driver import Record
from tests.contract.harness import APPROVED
from tests.servers.processes import wait_until

pytestmark = pytest.mark.broker("rabbitmq")
FIVE = {"max-length": 5}
SEGMENTS = {"stream-max-segment-size-bytes": 500}
# The type, the arguments, the policy, the operator policy, and words of the refusal.
UNSAFE = {
    "a policy": ("classic", {}, FIVE, {}, "dropping"),
    "an operator policy": ("quorum", {}, {"max-length": 500}, FIVE, "dropping"),
    "a policy below the argument": ("classic", {"max-length": 500}, FIVE, {}, "dropping"),
    "a strategy that quorum queues lack": (
        "quorum",
        FIVE | {"overflow": "reject-publish-dlx"},
        {},
        {},
        "dropping",
    ),
    "a policy that beats the argument": (
        *("quorum", FIVE | {"overflow": "reject-publish"}, {"overflow": "drop-head"}, {}),
        "dropping",
    ),
    "an argument that beats the policy": (
        *("classic", FIVE | {"overflow": "drop-head"}, {"overflow": "reject-publish"}, {}),
        "dropping",
    ),
    "a missing exchange": ("classic", FIVE | {"dead-letter-exchange": "no"}, {}, {}, "dropping"),
    "an exchange that routes nowhere": (
        "quorum",
        FIVE,
        {"dead-letter-exchange": "amq.direct"},
        {},
        "dropping",
    ),
    "bytes": ("classic", {}, {"max-length-bytes": 50}, {}, "dropping"),
    "a stream's policy": (
        "stream",
        SEGMENTS | {"max-length-bytes": 10**9},
        {"max-length-bytes": 500},
        {},
        "dropping",
    ),
    "a stream's age": ("stream", {"max-age": "7D"}, {"max-age": "1s"}, {}, "max-age=1s"),
    "no life": ("classic", {"message-ttl": 0}, {}, {}, "message-ttl=0"),
    "a short life": (
        *("quorum", {"dead-letter-exchange": "amq.direct"}, {"message-ttl": 900}, {}),
        "message-ttl=900",
    ),
    "a queue about to expire": ("classic", {}, {"expires": 50_000}, {}, "expires=50000"),
    "a queue that refuses": ("quorum", FIVE, {"overflow": "reject-publish"}, {}, "limit of 5"),
    "a queue that dead-letters the excess": (
        "classic",
        FIVE | {"overflow": "reject-publish-dlx"},
        {},
        {},
        "limit of 5",
    ),
}


def redrive(broker, dlq, target, *more):
    return broker.run("dlq", "redrive", dlq, "--target", target, *more)


@pytest.fixture(scope="module")
def fifty(driver):
    records = [Record(b"letter %d" % number) for number in range(50)]
    return driver.dead_letter(records)[0], records


@pytest.mark.parametrize("case", UNSAFE)
def test_a_target_that_could_lose_letters_is_refused(broker, driver, fifty, name, case):
    (dlq, letters), (kind, arguments, policy, imposed, why) = fifty, UNSAFE[case]
    driver.create_queue(name, kind, **arguments)
    for place, definition in (("policies", policy), ("operator-policies", imposed)):
        if definition:
            driver.set_policy(name, definition, place)
    assert why in redrive(broker, dlq, name, *APPROVED).error["cause"]
    assert (driver.stored(dlq), driver.stored(name)) == (letters, [])


@pytest.mark.parametrize("kind", ["classic", "quorum"])
def test_a_limit_with_room_to_spare_takes_a_redrive_and_a_user_of_few_rights(
    broker, driver, name, log_in, kind
):
    dlq, _ = driver.dead_letter(letters := broker.records(7))
    driver.create_queue(name, kind)
    driver.set_policy(name, {"max-length": 900})
    driver.set_policy(name, {"max-length": 9}, "operator-policies")
    present = broker.send(name, 3)
    log_in(write="^amq.default$", read=".*")
    assert "holds 3 of 9" in redrive(broker, dlq, name, *APPROVED).error["cause"]
    assert redrive(broker, dlq, name, "--count", 6, *APPROVED).data["total"] == 6
    assert (driver.stored(name), driver.stored(dlq)) == (present + letters[:6], letters[6:])


@pytest.mark.parametrize(("kind", "most"), [("classic", 1100), ("stream", 12_000)])
def test_bytes_that_are_there_already_count(broker, driver, name, kind, most):
    letters = [Record(bytes([65 + number]) * 100) for number in range(10)]
    dlq, _ = driver.dead_letter(letters)
    driver.create_queue(name, kind, max_length_bytes=most, **SEGMENTS if kind == "stream" else {})
    driver.send(name, present := [Record(b"x" * 500)])
    assert "max-length-bytes" in redrive(broker, dlq, name, *APPROVED).error["cause"]
    assert redrive(broker, dlq, name, "--count", 6, "--rate", 10, *APPROVED).status == 0
    assert driver.stored(name) == present + letters[:6]


def send_with_a_long_route(driver, name):
    with driver.channel() as channel:
        channel.queue_bind(name, "amq.topic", f"{name}.*")
        for _ in range(80):
            channel.basic_publish(amqp.Message(b"x"), "amq.topic", f"{name}.".ljust(255, "k"))


def send_on_many_channels(driver, name):
    for _ in range(80):
        driver.send(name, [Record(b"x")])


def test_a_stream_that_is_filled_until_mqgov_refuses_has_dropped_nothing(broker, driver, name):
    dlq, _ = driver.dead_letter(letters := [Record(b"%100d" % number) for number in range(10)])
    driver.create_queue(name, "stream", max_length_bytes=6000, **SEGMENTS)
    driver.send(name, present := [Record(b"x" * 500)])
    for count in range(7, 0, -1):
        assert redrive(broker, dlq, name, "--count", count, "--rate", 10, *APPROVED).status in (
            0,
            7,
        )
    moved = len(letters) - driver.ready(dlq)
    assert moved > 0
    assert driver.segment_bytes(name) <= 6000
    assert driver.stored(name) == present + letters[:moved]


@pytest.mark.parametrize("fill", [send_with_a_long_route, send_on_many_channels])
def test_a_streams_size_is_never_underestimated(broker, driver, name, fill):
    dlq, _ = driver.dead_letter([Record(b"x" * 200_000)])
    driver.create_queue(
        name, "stream", max_length_bytes=200_000, stream_max_segment_size_bytes=6000
    )
    fill(driver, name)
    held = re.search(r"holds ([\d,]+) of", redrive(broker, dlq, name, *APPROVED).error["cause"])
    assert int(held[1].replace(",", "")) >= driver.segment_bytes(name)


@pytest.mark.parametrize(
    "properties",
    [{"reply_to": "%" * 255}, {"application_headers": {"x-numbers": [1000] * 500}}],
    ids=["a reply address", "numbers"],
)
def test_what_a_copy_adds_to_a_stream_is_never_underestimated(broker, driver, name, properties):
    dlq, tight = f"{name}.dlq", f"{name}.tight"
    driver.create_queue(dlq)
    driver.create_queue(name, "stream")
    driver.create_queue(tight, "stream", max_length_bytes=500, **SEGMENTS)
    with driver.channel() as channel:
        for _ in range(10):
            channel.basic_publish(amqp.Message(b"x", **properties), routing_key=dlq)
    added = re.search(r"adds ([\d,]+)", redrive(broker, dlq, tight, *APPROVED).error["cause"])
    assert redrive(broker, dlq, name, *APPROVED).status == 0
    assert int(added[1].replace(",", "")) >= driver.segment_bytes(name)


def test_a_stream_whose_writers_could_fill_a_segment_has_no_known_size(broker, driver, name):
    dlq, _ = driver.dead_letter(letters := broker.records(2))
    driver.create_queue(name, "stream", max_length_bytes=10**6, **SEGMENTS)
    send_on_many_channels(driver, name)
    assert "max-length-bytes" in redrive(broker, dlq, name, *APPROVED).error["cause"]
    assert driver.stored(dlq) == letters


def test_a_delay_queue_takes_a_redrive(broker, driver, name):
    dlq, origin = driver.dead_letter(broker.records(3))
    route = {"dead_letter_exchange": "", "dead_letter_routing_key": origin}
    driver.create_queue(name, message_ttl=50_000, **route)
    assert redrive(broker, dlq, name, *APPROVED).data["total"] == driver.ready(name) == 3


@pytest.mark.parametrize(
    ("onward", "is_kept"),
    [
        ({"message_ttl": 0}, False),
        ({"message_ttl": 1000}, False),
        ({"max_length": 4}, False),
        ({"max_length": 4, "overflow": "reject-publish"}, False),
        ({"max_length": 5}, True),
    ],
)
def test_what_expires_must_stay_in_the_next_queue(broker, driver, name, onward, is_kept):
    dlq, _ = driver.dead_letter(broker.records(3))
    driver.create_queue(f"{name}-next", **onward)
    route = {"dead_letter_exchange": "", "dead_letter_routing_key": f"{name}-next"}
    driver.create_queue(name, message_ttl=50_000, **route)
    driver.send(name, broker.records(2))
    status = redrive(broker, dlq, name, *APPROVED).status
    assert (status, driver.ready(dlq)) == ((0, 0) if is_kept else (7, 3))


def test_delay_queues_that_expire_into_each_other_take_no_redrive(broker, driver, name):
    dlq, _ = driver.dead_letter(broker.records(3))
    for here, there in ((name, f"{name}-next"), (f"{name}-next", name)):
        route = {"dead_letter_exchange": "", "dead_letter_routing_key": there}
        driver.create_queue(here, message_ttl=50_000, **route)
    assert (redrive(broker, dlq, name, *APPROVED).status, driver.ready(dlq)) == (7, 3)


def test_the_mirroring_argument_of_old_clients_stops_no_redrive(broker, driver, name):
    dlq, _ = driver.dead_letter(broker.records(3))
    driver.create_queue(name, ha_policy="all")
    assert redrive(broker, dlq, name, *APPROVED).data["total"] == driver.ready(name) == 3


def test_a_letters_own_expiration_counts(broker, driver, name):
    for queue in (name, f"{name}.dlq"):
        driver.create_queue(queue)
    with driver.channel() as channel:
        channel.basic_publish(amqp.Message(b"x", expiration="59000"), routing_key=f"{name}.dlq")
    assert "expiration=59000" in redrive(broker, f"{name}.dlq", name, *APPROVED).error["cause"]


def test_a_limit_that_appears_between_batches_stops_the_redrive(broker, driver, name, monkeypatch):
    dlq, _ = driver.dead_letter(letters := broker.records(6))
    driver.create_queue(name)
    publish = RabbitProducer.publish

    def publish_then_limit(*arguments):
        taken = publish(*arguments)
        driver.set_policy(name, {"max-length": 3})
        return taken

    monkeypatch.setattr(RabbitProducer, "publish", publish_then_limit)
    assert redrive(broker, dlq, name, "--rate", 10, *APPROVED).error["code"] == "PARTIAL_FAILURE"
    assert (driver.stored(name), driver.stored(dlq)) == (letters[:2], letters[2:])


def test_copies_that_vanish_for_an_unseen_reason_keep_their_letters(
    broker, driver, name, monkeypatch
):
    dlq, _ = driver.dead_letter(letters := broker.records(6))
    driver.create_queue(name, max_length=2)
    monkeypatch.setattr(RabbitCapacity, "_limits", lambda *_: ())
    assert "does not show them all" in redrive(broker, dlq, name, *APPROVED).error["cause"]
    assert driver.stored(dlq) == letters


def test_a_refusing_queue_with_a_consumer_is_filled_without_duplicates(broker, driver, name):
    dlq, _ = driver.dead_letter(letters := broker.records(20))
    driver.create_queue(name, max_length=5, overflow="reject-publish")
    with driver.channel() as channel:
        channel.basic_qos(0, 2, False)
        channel.basic_consume(name, callback=lambda _: None)
        assert "7 of 20" in redrive(broker, dlq, name, *APPROVED).error["message"]
    wait_until(lambda: driver.ready(name) == 7, "the consumer's two")
    assert (driver.stored(name), driver.stored(dlq)) == (letters[:7], letters[7:])


@pytest.mark.parametrize("unknown", ["x-team", "max-length"])
def test_an_unknown_argument_or_policy_key_fails_closed(broker, driver, name, monkeypatch, unknown):
    dlq, _ = driver.dead_letter(letters := broker.records(2))
    driver.create_queue(name, **{"team": "billing"} if unknown == "x-team" else {})
    driver.set_policy(name, {"max-length": 100})
    if unknown == "max-length":
        monkeypatch.delitem(features.TABLE.topics, unknown)
    assert broker.read("topic", "describe", name)["accuracy"] == "unknown"
    assert f"has {unknown}, which" in redrive(broker, dlq, name, *APPROVED).error["cause"]
    assert driver.stored(dlq) == letters


def test_an_operator_policy_in_a_dialect_of_the_brokers_is_never_overlooked(broker, driver, name):
    dlq, _ = driver.dead_letter(letters := broker.records(7))
    driver.create_queue(name)
    driver.set_policy(name, FIVE, "operator-policies", pattern=rf"^\Q{name}\E$")
    try:
        assert driver.in_force(name) == FIVE
        assert "nothing was changed" in redrive(broker, dlq, name, *APPROVED).error["message"]
    finally:
        driver.discard(name)
    assert driver.stored(dlq) == letters


def test_a_write_that_the_broker_refuses_is_a_plain_failure(broker, driver, log_in, tmp_path):
    broker.guard("--reveal-policy", "on")
    dlq, origin = driver.dead_letter(letters := broker.records(3))
    broker.read("message", "export", dlq, "--file", tmp_path / "file", *APPROVED)
    log_in(read=".*")
    for line in (
        ("dlq", "redrive", dlq, "--to-origin"),
        ("message", "import", origin, "--file", tmp_path / "file"),
        ("topic", "config", "set", origin, "max-length=9"),
    ):
        assert broker.run(*line, *APPROVED).error["code"] == "AUTH_FAILED"
    assert (driver.stored(dlq), driver.stored(origin)) == (letters, [])

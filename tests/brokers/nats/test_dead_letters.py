import pytest

from mqops.brokers.capabilities import RedriveJob
from mqops.brokers.model import Count
from tests.contract.driver import Record
from tests.contract.harness import APPROVED
from tests.servers.processes import wait_until

RECORDS = [Record(b"%d" % number, b"key-%d" % number, (("h", b"1"),)) for number in range(3)]


def redrive(backend, dlq, target, chosen=lambda letter: True):
    topic = backend.describe_topic(target)
    job = RedriveJob(
        None, 100, 10, lambda letter: topic if chosen(letter) else None, lambda *call: call[2]()
    )
    return list(backend.redrive(backend.resolve_dlq(dlq, None, None), job))


def test_letters_have_their_message_origin_and_reason(backend, driver):
    dlq, origin = driver.dead_letter(RECORDS)
    driver.create_group("retrier", origin, max_deliver=1)
    driver.answer(driver.pull("retrier", origin, 1), b"-NAK")
    driver.pull("retrier", origin)
    wait_until(lambda: driver.state(dlq)["messages"] == 4, "the advisory")
    letters = list(backend.dead_letters(backend.resolve_dlq(dlq, None, None), 10))
    assert [(x.message.offset, x.message.key, x.origin, x.reason) for x in letters] == [
        (1, b"key-0", origin, "terminated"),
        (2, b"key-1", origin, "terminated"),
        (3, b"key-2", origin, "terminated"),
        (4, b"key-0", origin, "max-deliveries"),
    ]
    (listing,) = [each for each in backend.list_dlqs() if each.name == dlq]
    assert (listing.messages, listing.source, listing.group) == (Count(4), origin, None)
    assert not backend.resolve_dlq(origin, None, None).recognized

    narrowed = backend.resolve_dlq(dlq, origin, "worker")
    cuts = backend.preview_dlq_purge(narrowed, False).cuts
    assert backend.purge_dlq(narrowed, cuts).removed == cuts[0].count == Count(3)
    assert [message["seq"] for message in driver.raw(dlq)] == [4]


def test_chosen_letters_move_and_the_others_stay(backend, driver, name):
    dlq, _ = driver.dead_letter(RECORDS)
    driver.create_topic(name)
    redrive(backend, dlq, name, lambda letter: letter.message.key == b"key-1")
    assert driver.stored(name) == [RECORDS[1]]
    assert [message["seq"] for message in driver.raw(dlq)] == [1, 3]


def test_a_letter_without_its_message_stays(backend, driver, name):
    dlq, _ = driver.dead_letter(RECORDS, retention="workqueue")
    driver.create_topic(name)
    preflight = backend.check_redrive(backend.resolve_dlq(dlq, None, None), [])
    assert "No message is left for 3 letters" in preflight.warnings[0]
    assert redrive(backend, dlq, name) == []
    assert (driver.state(dlq)["messages"], driver.state(name)["messages"]) == (3, 0)


def test_a_stream_created_again_does_not_lend_its_messages(backend, driver):
    dlq, origin = driver.dead_letter(RECORDS)
    driver.api(f"STREAM.DELETE.{origin}")
    driver.create_topic(origin)
    driver.send(origin, [Record(b"a stranger")] * 3)
    letters = backend.dead_letters(backend.resolve_dlq(dlq, None, None), 10)
    assert [letter.message.body for letter in letters] == [None] * 3


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"retention": "interest"}, "no consumer"),
        ({"max_msgs": 3, "discard": "new"}, "refuses what goes over max_msgs"),
        ({"max_msgs": 3}, "max_msgs by dropping"),
        ({"max_bytes": 300}, "max_bytes by dropping"),
        ({"max_msgs_per_subject": 3, "discard": "new"}, "max_msgs_per_subject on"),
        ({"max_age": 50 * 10**9}, "max_age=50s"),
    ],
)
def test_a_target_that_would_lose_a_message_takes_no_letter(broker, driver, name, config, cause):
    dlq, _ = driver.dead_letter(RECORDS)
    driver.create_topic(name, **config)
    driver.send(name, [Record(b"there before")])
    before = driver.stored(name)
    assert cause in broker.run("dlq", "redrive", dlq, "--target", name, *APPROVED).error["cause"]
    assert (driver.stored(name), driver.letters(dlq)) == (before, RECORDS)


@pytest.mark.parametrize("limit", ["max_msgs", "max_msgs_per_subject"])
def test_a_target_with_just_enough_room_takes_them_all(broker, driver, name, limit):
    dlq, _ = driver.dead_letter(RECORDS)
    driver.create_topic(name, **{limit: 4})
    before = broker.send(name, 1)
    assert broker.write("dlq", "redrive", dlq, "--target", name)["total"] == 3
    assert (driver.stored(name), driver.letters(dlq)) == (before + RECORDS, [])


def test_chosen_letters_are_removed_and_the_others_stay(backend, driver):
    dlq, _ = driver.dead_letter(RECORDS)
    resolved = backend.resolve_dlq(dlq, None, None)
    gone = backend.remove_letters(resolved, lambda letter: letter.message.key == b"key-1")
    assert [letter.message.key for letter in gone] == [b"key-1"]
    assert driver.letters(dlq) == [RECORDS[0], RECORDS[2]]


def test_a_plain_stream_can_be_redriven_too(backend, driver, name):
    driver.create_topic(name)
    driver.create_topic(f"{name}_DLQ")
    driver.send(f"{name}_DLQ", RECORDS)
    assert backend.resolve_dlq(f"{name}_DLQ", None, None).recognized
    redrive(backend, f"{name}_DLQ", name)
    assert (driver.stored(name), driver.stored(f"{name}_DLQ")) == (RECORDS, [])

from tests.brokers.faults import kill_when
from tests.contract.driver import Record
from tests.contract.harness import APPROVED


def test_a_peek_at_a_work_queue_takes_nothing(broker, driver, name):
    driver.create_topic(name, retention="workqueue")
    driver.create_group("worker", name)
    broker.send(name, 3)
    peeked = broker.read("message", "peek", name, "--count", 3)["messages"]
    assert [message["offset"] for message in peeked] == [1, 2, 3]
    state = driver.state(name)
    assert (state["messages"], state["consumer_count"]) == (3, 1)
    assert driver.consumer("worker", name)["num_pending"] == 3


def test_a_redrive_inside_the_duplicate_window_really_delivers(broker, driver):
    dlq, origin = driver.dead_letter([Record(b"once", None, (("Nats-Msg-Id", b"x"),))])
    line = "dlq", "redrive", dlq, "--target", origin
    assert any("duplicate" in warning for warning in broker.preview(*line)["warnings"])
    assert broker.write(*line)["total"] == 1
    copy = Record(b"once", None, (("x-mqgov-original-msg-id", b"x"),))
    assert (driver.consume("worker", origin), driver.stored(dlq)) == ([copy], [])


def test_a_letter_whose_message_is_gone_is_not_counted_as_moving(broker, driver):
    records = broker.records(3)
    dlq, origin = driver.dead_letter(records)
    driver.erase(origin, 1)
    line = "dlq", "redrive", dlq, "--target", origin, "--count", 2
    assert broker.preview(*line)["total"] == broker.write(*line)["total"] == 2
    assert driver.consume("worker", origin) == records[1:]
    assert [message["seq"] for message in driver.raw(dlq)] == [1]


def test_a_target_without_the_letters_subject_is_refused_beforehand(broker, driver, name):
    dlq, _ = driver.dead_letter(broker.records(1))
    driver.create_topic(name, subjects=[f"{name}.*"])
    assert "listens on" in broker.preview("dlq", "redrive", dlq, "--target", name)["blockers"][0]


def test_a_killed_redrive_loses_nothing(broker, driver, name):
    records = broker.records(60)
    dlq, _ = driver.dead_letter(records)
    driver.create_topic(name)
    line = "dlq", "redrive", dlq, "--target", name
    slowly = "--context", "test", *line, *APPROVED, "--rate", "2"
    kill_when(lambda: driver.state(name)["messages"] >= 2, *slowly)
    broker.write(*line)
    arrived = driver.stored(name)
    assert list(dict.fromkeys(arrived)) == records and len(arrived) <= 61
    assert driver.stored(dlq) == []


def test_a_stream_with_subjects_takes_a_message_on_one(broker, driver, name):
    broker.write("topic", "create", name, "--subjects", f"{name}.eu.*,{name}.us")
    line = "message", "produce", name, "--body", "x"
    assert "--subject" in broker.run(*line, "--yes").error["cause"]
    broker.write(*line, "--subject", f"{name}.eu.1")
    assert [message["subject"] for message in driver.raw(name)] == [f"{name}.eu.1"]


def test_one_name_on_two_streams_needs_the_topic(broker, driver, name):
    streams = [broker.topic(1)[0], broker.topic(1)[0]]
    for stream in streams:
        driver.create_group(name, stream)
    assert broker.run("group", "delete", name, *APPROVED).error["code"] == "USAGE_ERROR"
    broker.write("group", "delete", name, "--topic", streams[0])
    assert [driver.state(stream)["consumer_count"] for stream in streams] == [0, 1]

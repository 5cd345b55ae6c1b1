import random

import pytest

from mqops.brokers.model import Count, Seek
from mqops.brokers.nats import log
from mqops.brokers.nats.api import JetStreamApi
from mqops.support.errors import BackendError, NotFoundError
from tests.contract.driver import Record
from tests.servers.processes import wait_until


def fill(driver, name, count, **config):
    driver.create_topic(name, **config)
    driver.send(name, [Record(b"%d" % number) for number in range(1, count + 1)])


def sequences(deliveries):
    return {delivery.metadata.sequence.stream for delivery in deliveries}


def preview(backend, name, offset, exact=False):
    return backend.preview_reset("g", backend.describe_topic(name), [Seek(0, offset)], exact)


def reset(backend, name, offset):
    backend.reset("g", backend.describe_topic(name), [Seek(0, offset)])


def agrees(count, truth):
    return count.value == truth if count.accuracy == "exact" else count.value >= truth


@pytest.fixture(params=["in place", "created again"])
def any_server(request, monkeypatch):
    if request.param == "created again":
        monkeypatch.setattr(JetStreamApi, "is_at_least", lambda _, *version: version <= (2, 10))


@pytest.mark.parametrize("seed", range(8))
def test_a_preview_is_what_the_consumer_then_gets(backend, driver, name, seed, any_server):
    """With holes, filters, and deliveries that are acknowledged out of order or not at all."""
    rng = random.Random(seed)
    driver.create_topic(name, subjects=[f"{name}.*"])
    kinds = {driver.publish(f"{name}.{k}", Record(b"")): k for k in rng.choices("abc", k=40)}
    for sequence in rng.sample(sorted(kinds), 8):
        driver.erase(name, sequence)
        del kinds[sequence]
    wanted = rng.choice(["a", "ab", "abc"])
    filters = [] if wanted == "abc" else [f"{name}.{kind}" for kind in wanted]
    driver.create_group("g", name, filter_subjects=filters)
    taken = driver.pull("g", name, rng.randrange(20))
    done = rng.choice([taken, taken[: len(taken) // 2], rng.sample(taken, len(taken) // 2)])
    driver.answer(done)
    unread = {seq for seq, kind in kinds.items() if kind in wanted} - sequences(done)
    (progress,) = backend.progress("g", backend.describe_topic(name), False)
    assert progress.lag == Count(len(unread))

    target = rng.randint(min(kinds), 41)
    (move,) = preview(backend, name, target).moves
    reset(backend, name, target)
    then = sequences(driver.pull("g", name))
    assert agrees(move.skipped, len(unread - then)) and agrees(move.replayed, len(then - unread))
    if sequences(done) == sequences(taken[: len(done)]):
        assert move.skipped.accuracy == move.replayed.accuracy == progress.restorable == "exact"
    if progress.restorable == "exact":
        reset(backend, name, progress.position.offset)
        assert sequences(driver.pull("g", name)) == unread


@pytest.mark.parametrize("direct", [False, True])
def test_a_long_filtered_span_is_counted_or_called_a_bound(
    backend, driver, name, monkeypatch, direct
):
    monkeypatch.setattr(log, "READ_BOUND", 3)
    driver.create_topic(name, subjects=[f"{name}.*"], allow_direct=direct)
    for kind in "abc" * 10:
        driver.publish(f"{name}.{kind}", Record(b""))
    driver.erase(name, 4)
    driver.create_group("g", name, filter_subjects=[f"{name}.a", f"{name}.b"])
    (move,) = preview(backend, name, 16).moves
    assert move.skipped == (Count(9) if direct else Count(15, "upper-bound"))
    assert preview(backend, name, 16, exact=True).moves[0].skipped == Count(9)
    driver.consume("g", name)
    assert preview(backend, name, 1).moves[0].replayed == Count(19)


def test_a_target_past_the_end_does_not_skip_future_messages(backend, driver, name):
    fill(driver, name, 3)
    driver.create_group("g", name)
    reset(backend, name, 99)
    driver.send(name, [Record(b"next")])
    assert driver.consume("g", name) == [Record(b"next")]


@pytest.mark.parametrize(
    "start",
    [
        {"deliver_policy": "new"},
        {"deliver_policy": "last"},
        {"deliver_policy": "by_start_sequence", "opt_start_seq": 4},
        {"deliver_policy": "by_start_time", "opt_start_time": "2999-01-01T00:00:00Z"},
    ],
)
def test_a_consumer_that_cannot_move_is_created_again(backend, driver, name, start):
    fill(driver, name, 5)
    driver.create_group("g", name, max_deliver=7, **start)
    assert "created again" in preview(backend, name, 2).preflight.warnings[0]
    reset(backend, name, 2)
    assert driver.consumer("g", name)["config"]["max_deliver"] == 7
    assert sequences(driver.pull("g", name)) == {2, 3, 4, 5}


def test_it_is_not_created_again_under_a_waiting_client(backend, driver, name):
    fill(driver, name, 2)
    driver.create_group("g", name, deliver_policy="new")
    inbox = driver.run(driver.client.subscribe(driver.client.new_inbox()))
    driver.run(driver.client.publish(f"$JS.API.CONSUMER.MSG.NEXT.{name}.g", b"1", inbox.subject))
    wait_until(lambda: driver.consumer("g", name)["num_waiting"], "the pull")
    assert backend.describe_group("g", backend.describe_topic(name)).state == "active"
    assert "stop its clients" in preview(backend, name, 1).preflight.blockers[0]


def test_it_is_never_created_again_where_that_deletes_messages(backend, driver, name):
    driver.create_topic(name, retention="interest")
    driver.create_group("g", name, deliver_policy="new")
    driver.send(name, [Record(b"kept")] * 3)
    assert "interest" in preview(backend, name, 2).preflight.blockers[0]
    with pytest.raises(BackendError):
        reset(backend, name, 2)
    assert driver.state(name)["messages"] == 3


@pytest.mark.parametrize(
    ("retention", "fate", "left"), [("interest", "deleted", 2), ("workqueue", "stay", 5)]
)
def test_the_preview_says_what_becomes_of_skipped_messages(
    backend, driver, name, retention, fate, left
):
    driver.create_topic(name, retention=retention)
    driver.create_group("g", name)
    driver.send(name, [Record(b"job")] * 5)
    planned = preview(backend, name, 4)
    assert planned.moves[0].skipped == Count(3) and fate in planned.preflight.warnings[0]
    reset(backend, name, 4)
    wait_until(lambda: driver.state(name)["messages"] == left, "retention")
    assert sequences(driver.pull("g", name)) == {4, 5}


def test_progress_reports_what_retention_took(backend, driver, name):
    fill(driver, name, 1, max_msgs=3)
    driver.create_group("g", name)
    driver.send(name, [Record(b"")] * 6)
    (progress,) = backend.progress("g", backend.describe_topic(name), False)
    assert (progress.lag, progress.expired) == (Count(3), 4)
    assert progress.oldest_unread is not None


def test_a_deleted_consumer_comes_back_with_its_settings(backend, driver, name, any_server):
    fill(driver, name, 6)
    driver.create_group("g", name, max_deliver=7, filter_subject=name)
    driver.consume("g", name, 4)
    topic = backend.describe_topic(name)
    group, (progress,) = backend.describe_group("g", topic), backend.progress("g", topic, False)
    backend.delete_group("g", topic)
    with pytest.raises(NotFoundError):
        backend.describe_group("g", topic)
    backend.create_group("g", topic, [progress.position], group.definition)
    assert driver.consumer("g", name)["config"]["max_deliver"] == 7
    assert sequences(driver.pull("g", name)) == {5, 6}


def test_a_consumer_that_waits_for_an_acknowledgement_says_so(backend, driver, name):
    fill(driver, name, 3)
    driver.create_group("g", name, max_ack_pending=1)
    driver.consume("g", name, 0)
    driver.pull("g", name, 1)
    (finding,) = backend.describe_group("g", backend.describe_topic(name)).findings
    assert "acknowledge 1 message from offset 1" in finding


def test_the_preview_knows_when_no_consumer_can_be_added(backend, driver, name):
    for suffix, config in enumerate([{"retention": "workqueue"}, {"max_consumers": 1}]):
        driver.create_topic(f"{name}{suffix}", **config)
        driver.create_group("first", f"{name}{suffix}")
        topic = backend.describe_topic(f"{name}{suffix}")
        assert backend.check_create_group("second", topic).blockers
        with pytest.raises(BackendError):
            backend.create_group("second", topic, [], None)


def test_lists_go_past_the_first_page(backend, driver, name):
    driver.create_topic(name, storage="memory")
    for number in range(260):
        driver.create_group(f"g{number}", name, mem_storage=True)
    assert len(backend.groups_of(backend.describe_topic(name))) == 260
    driver.api(f"STREAM.DELETE.{name}")

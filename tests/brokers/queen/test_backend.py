"""What is particular to Queen. The contract suite has the rest."""

import random
import threading
from datetime import timedelta

import pytest

from mqops.brokers import capabilities as can
from mqops.brokers.backend import ConnectionSettings
from mqops.brokers.model import Count, Message, Seek, Span, TopicSpec
from mqops.brokers.queen.spec import SPEC
from mqops.support import times
from mqops.support.errors import (
    AlreadyExistsError,
    AuthError,
    NotSupportedError,
    PartialFailureError,
    UsageError,
)
from tests.brokers.queen.outside import Outside
from tests.contract.driver import unique
from tests.servers.processes import wait_until

pytestmark = pytest.mark.broker("queen")


class Mqgov:
    """The backend, with every part's methods in one place."""

    def __init__(self, outside):
        self.backend = SPEC.build(
            ConnectionSettings({"queenServer": outside.url, "queenToken": outside.token})
        )

    def __getattr__(self, name):
        return next(getattr(part, name) for part in self.backend.parts if hasattr(part, name))

    def bodies(self, queue, start, end):
        read = self.read(self.describe_topic(queue), [Span("Default", start, end)])
        return [(message.offset, int(message.body)) for message in read]

    def position(self, group, queue):
        return self.progress(group, self.describe_topic(queue), False)[0]

    def move(self, group, queue, seek):
        topic = self.describe_topic(queue)
        preview = self.preview_reset(group, topic, [seek], False)
        if not preview.preflight.blockers:
            self.reset(group, topic, [seek])
        return preview


@pytest.fixture
def queen(queen_server):
    return Outside(queen_server, jwt=True)


@pytest.fixture
def mqgov(queen):
    built = Mqgov(queen)
    yield built
    built.backend.close()


def test_identifying_checks_the_token(queen, mqgov):
    assert mqgov.backend.identify().version == "1.3.0"
    stranger = SPEC.build(ConnectionSettings({"queenServer": queen.url}))
    assert isinstance(stranger.check_nodes()[0].error, AuthError)
    stranger.close()
    assert mqgov.backend.find(can.Purger) is None


def test_creating_never_reconfigures(queen, mqgov):
    name = unique("q")
    mqgov.create_topic(TopicSpec(name, settings={"leaseTime": "9", "namespace": "n"}))
    with pytest.raises(AlreadyExistsError):
        mqgov.create_topic(TopicSpec(name))
    assert queen.option(name, "lease_time, namespace") == "9|n"
    for spec in (TopicSpec("x", partitions=3), TopicSpec("x", settings={"leaseTime": "soon"})):
        with pytest.raises(UsageError):
            mqgov.check_create(spec)
    with pytest.raises(NotSupportedError):
        mqgov.alter_config(mqgov.describe_topic(name), {"retryLimit": "1"})


def test_offsets_are_the_brokers_own_after_retention(queen, mqgov):
    queue = queen.filled(5)
    queen.expire_all(queue)
    queen.push(queue, range(5, 8))
    (partition,) = mqgov.describe_topic(queue).partitions
    assert (partition.start, partition.end) == (5, 8)
    assert mqgov.bodies(queue, 5, 8) == [(5, 5), (6, 6), (7, 7)]


def test_a_read_says_how_many_messages_the_window_hides(queen, mqgov):
    queue = queen.filled(500)
    queen.age(queue, 2)
    queen.push(queue, range(500, 600))
    assert mqgov.bodies(queue, 0, 600) == [(number, number) for number in range(500, 600)]
    assert any("500 older messages" in warning for warning in mqgov.backend.warnings)


def test_reads_and_positions_stay_exact_while_messages_arrive(queen, mqgov):
    queue = queen.filled(400)
    queen.consume(queue, "g", 123)
    stop = threading.Event()

    def keep_pushing():
        while not stop.wait(0.005):
            queen.push(queue, [-1] * 3)

    producer = threading.Thread(target=keep_pushing)
    producer.start()
    try:
        assert mqgov.bodies(queue, 7, 400) == [(number, number) for number in range(7, 400)]
        for _ in range(3):
            assert mqgov.describe_topic(queue).partitions[0].start == 0
            assert mqgov.position("g", queue).position.offset == 123
    finally:
        stop.set()
        producer.join()


def test_any_offset_is_reached_even_inside_a_batch(queen, mqgov):
    rng, queue, total = random.Random(6), queen.create(), 0
    for size in (1, 7, 1, 12, 4):
        queen.push(queue, range(total, total + size))
        total += size
    queen.consume(queue, "g")
    for offset in [0, total, *rng.sample(range(total), 8)]:
        (move,) = mqgov.move("g", queue, Seek("Default", offset)).moves
        assert (move.replayed, move.skipped) == (Count(total - offset), Count(0))
        assert [message["data"] for message in queen.consume(queue, "g")] == list(
            range(offset, total)
        )


def test_a_lease_blocks_only_the_move_that_takes_two_steps(queen, mqgov):
    queue = queen.filled(5)
    queen.lease(queue, "g")
    assert "stop the group" in mqgov.move("g", queue, Seek("Default", 3)).preflight.blockers[0]
    assert mqgov.describe_group("g", mqgov.describe_topic(queue)).members[0].id == "lease-1"
    assert "voids" in mqgov.move("g", queue, Seek("Default", 5)).preflight.warnings[0]
    assert queen.pending(queue, "g") == 0


def test_beyond_the_window_the_ends_and_times_still_work(queen, mqgov):
    queue = queen.filled(3)
    queen.age(queue, 2)
    queen.push(queue, range(3, 9))
    queen.consume(queue, "g", 4)
    queen.age(queue, 2)
    saved = mqgov.position("g", queue)
    assert (saved.position.offset, saved.lag, saved.restorable) == (4, Count(5), "approximate")
    assert mqgov.move("g", queue, Seek("Default", 5)).preflight.blockers
    assert mqgov.move("g", queue, Seek("Default", 9)).moves[0].skipped == Count(5)
    assert mqgov.move("g", queue, saved.position).moves[0].replayed == Count(6)
    assert len(queen.consume(queue, "g")) == 6
    moment = times.now() - timedelta(hours=3)
    assert mqgov.offsets_at(mqgov.describe_topic(queue), moment) == {"Default": 3}


def test_a_new_group_also_reads_partitions_that_appear_later(queen, mqgov):
    queue, group = queen.filled(2), unique("g")
    mqgov.create_group(group, mqgov.describe_topic(queue), [Seek("Default", 2)], None)
    queen.push(queue, ["later"], "new")
    assert [row.lag for row in mqgov.progress(group, mqgov.describe_topic(queue), False)] == [
        Count(0),
        Count(1),
    ]
    assert queen.get("pop", "queue", queue, consumerGroup=group)["messages"][0]["data"] == "later"


def test_only_json_can_be_produced_and_a_spooled_push_is_no_success(queen, mqgov):
    topic = mqgov.describe_topic(queen.create())
    for body in (None, b"", b"text", b'1},{"queue":"other","payload":2', b'"\xff"'):
        assert mqgov.check_message(topic, Message(body=body)).blockers
    queen.maintenance(True)
    try:
        with pytest.raises(PartialFailureError) as failure:
            mqgov.produce(topic, [Message(body=b"1")])
    finally:
        queen.maintenance(False)
    assert "spooled" in failure.value.details["uncertain"][0]
    wait_until(lambda: queen.total(topic.name) == 1, "the spooled message")


def test_a_purge_spares_later_letters_and_other_groups(queen, mqgov):
    queue = queen.filled(4)
    queen.kill(queue, "theirs", 1)
    queen.kill(queue, "mine", 3)
    dlq = mqgov.resolve_dlq(queue, None, "mine")
    preview = mqgov.preview_dlq_purge(dlq, False)
    assert preview.cuts[0].count == Count(2)
    queen.kill(queue, "mine", 1)
    assert mqgov.purge_dlq(dlq, preview.cuts).removed == Count(2)
    left = sorted((row["consumerGroup"], row["data"]) for row in queen.dead_letters(queue))
    assert left == [("mine", 0), ("mine", 3), ("theirs", 0)]

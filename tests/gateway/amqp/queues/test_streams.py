"""Queues on streams that are made again, restored or overflow, on one server and on three."""

import contextlib
import json
import logging
import threading
from pathlib import Path

import pytest
from msgspec import structs

from mqops.gateway.amqp.queues import evictions
from tests.gateway import streams
from tests.gateway.amqp.clients import (
    Consumer,
    Endpoint,
    count_becomes,
    declare,
    fill,
    take,
    unique,
)
from tests.gateway.rig import DEADLINE, LOOPBACK, Cluster, Observer, gateway_thread, nats_nodes
from tests.servers.processes import wait_until

SAMPLE = Path(__file__).parents[3] / "formats/samples/gateway-amqp-v2.json"


@pytest.fixture(scope="module", params=streams.ONE_AND_THREE)
def nodes(request, tmp_path_factory):
    with nats_nodes(tmp_path_factory.mktemp("nats"), request.param) as nodes:
        names = ("AMQP", "ORDERS", "SHORT")
        nodes.settings = {
            "nats": {"url": nodes.url},
            "bindings": [{"subjects": [f"{name.lower()}.>"], "stream": name} for name in names],
            "amqp": {"listeners": [LOOPBACK]},
        }
        nodes.nats.provision(nodes.settings, replicas=nodes.replicas, SHORT={"max_msgs": 200})
        yield nodes


@pytest.fixture(autouse=True)
def no_queues_left(nodes):
    """On a cluster, each would hold an election in every later test's new stream."""
    yield
    records = {"filter": "$KV.mqgw_sessions.a.q.>"}
    assert nodes.nats.api("STREAM.PURGE.KV_mqgw_sessions", records)["success"]
    for stream in ("AMQP", "ORDERS"):
        for name in nodes.nats.api(f"CONSUMER.NAMES.{stream}")["consumers"]:
            if name.startswith("mqgw_q_"):
                streams.delete_consumer(nodes.nats, stream, name)


@pytest.fixture
def serving(nodes):
    """Runs a gateway, and yields a confirming channel to it."""

    @contextlib.contextmanager
    def serve():
        with (
            gateway_thread(nodes.settings) as running,
            Endpoint(running.ports["amqp"][0]).connect() as connection,
        ):
            channel = connection.channel()
            channel.confirm_delivery()
            channel.drops = running.gateway.counters["amqp"].drops
            yield channel

    return serve


@pytest.fixture
def channel(serving):
    with serving() as channel:
        yield channel


class Route:
    """A new queue that one stream feeds."""

    def __init__(self, channel, stream):
        self.stream, self.queue = stream, declare(channel)
        self.target = "", self.queue
        if stream != "AMQP":
            self.target = "amq.topic", f"{stream.lower()}.{self.queue}"
            channel.queue_bind(self.queue, *self.target)

    def send(self, channel, first, end):
        for body in numbered(first, end):
            channel.basic_publish(*self.target, body)

    def get(self, channel, count):
        return [channel.basic_get(self.queue, auto_ack=True)[2] for _ in range(count)]

    def rest(self, channel):
        return list(iter(lambda: channel.basic_get(self.queue, auto_ack=True)[2], None))


@pytest.fixture(params=["AMQP", "ORDERS"])
def stream(request):
    return request.param


def numbered(first, end):
    return [b"%d" % number for number in range(first, end)]


def test_get_finds_each_message_that_was_confirmed(channel):
    queue = fill(channel, 100)
    assert [channel.basic_get(queue, True)[2] for _ in range(101)] == [*numbered(0, 100), None]


def test_get_finds_a_message_that_was_just_sent_unconfirmed(channel):
    queue, hasty = declare(channel), channel.connection.channel()
    for body in numbered(0, 400):
        hasty.basic_publish("", queue, body)
        assert hasty.basic_get(queue, True)[2] == body


def test_a_purge_and_a_count_miss_nothing_that_was_just_sent(channel):
    queue, hasty = declare(channel), channel.connection.channel()
    for _ in range(25):
        hasty.basic_publish("", queue, b"")
        assert hasty.queue_declare(queue, passive=True).method.message_count == 1
        hasty.basic_publish("", queue, b"")
        assert hasty.queue_purge(queue).method.message_count == 2
    for body in numbered(0, 3000):
        hasty.basic_publish("", queue, body)
    assert hasty.queue_purge(queue).method.message_count == 3000
    assert take(channel, queue) == []
    assert channel.drops["purged"] == 3050


def test_a_remade_stream_hides_nothing(nodes, channel, stream, caplog):
    Route(channel, stream).send(channel, 0, 50)
    idle, consumed = Route(channel, stream), Route(channel, stream)
    consumer = Consumer(channel, consumed.queue, auto_ack=True)
    idle.send(channel, 0, 5)
    channel.queue_purge(idle.queue)
    idle.send(channel, 5, 10)
    streams.remake(nodes.nats, stream)
    for route in (idle, consumed):
        route.send(channel, 100, 130)
    assert idle.rest(channel) == consumer.bodies(30) == numbered(100, 130)

    def reported():
        return {
            each.queue for each in caplog.records if getattr(each, "cause", "") == "stream_replaced"
        }

    wait_until(lambda: idle.queue in reported(), "the gap to be logged")


def test_a_stream_remade_while_no_gateway_runs_hides_nothing(nodes, serving, stream):
    with serving() as channel:
        Route(channel, stream).send(channel, 0, 20)
        route = Route(channel, stream)
        route.send(channel, 0, 10)
        assert route.rest(channel) == numbered(0, 10)
    streams.remake(nodes.nats, stream)
    with serving() as channel:
        route.send(channel, 100, 140)
        assert route.rest(channel) == numbered(100, 140)


def test_acknowledging_a_message_of_the_old_stream_spares_the_new_one(nodes, channel, stream):
    streams.remake(nodes.nats, stream)
    route = Route(channel, stream)
    route.send(channel, 0, 1)
    old = channel.basic_get(route.queue)[0]
    streams.remake(nodes.nats, stream)
    route.send(channel, 1, 2)
    other = channel.connection.channel()
    assert other.basic_get(route.queue)[2] == b"1"
    channel.basic_ack(old.delivery_tag)
    other.close()
    assert route.rest(channel) == [b"1"]


@pytest.mark.parametrize("restart", [False, True], ids=["same-gateway", "new-gateway"])
@pytest.mark.parametrize(
    ("stream", "consumers"), [("AMQP", True), ("ORDERS", True), ("ORDERS", False)]
)
def test_a_restored_stream_neither_hides_nor_repeats(nodes, serving, stream, consumers, restart):
    with contextlib.ExitStack() as stack:
        channel = stack.enter_context(serving())
        behind, ahead = Route(channel, stream), Route(channel, stream)
        for route in (behind, ahead):
            route.send(channel, 0, 40)
        backup = streams.back_up(nodes.nats, stream, consumers)
        late = Route(channel, stream)
        ahead.send(channel, 40, 60)
        assert behind.get(channel, 25) == numbered(0, 25)
        assert ahead.rest(channel) == numbered(0, 60)
        if restart:
            stack.close()
        streams.restore(nodes.nats, backup)
        if restart:
            channel = stack.enter_context(serving())
        for route in (ahead, behind, late):
            route.send(channel, 100, 130)
        count_becomes(channel, ahead.queue, 30)
        assert ahead.rest(channel) == late.rest(channel) == numbered(100, 130)
        assert behind.rest(channel) == numbered(25, 40) + numbered(100, 130)


def test_no_consumer_is_made_that_the_restore_of_an_empty_stream_brings_back(nodes, channel):
    routes = [Route(channel, "AMQP") for _ in range(60)]
    readers = [Consumer(channel, route.queue) for route in routes]
    backup = streams.back_up(nodes.nats, "AMQP")
    assert backup[0]["state"]["messages"] == 0
    creations = nodes.nats.subscribe("$JS.API.CONSUMER.CREATE.AMQP.>")
    streams.restore(nodes.nats, backup)
    for route, reader in zip(routes, readers, strict=True):
        route.send(channel, 0, 1)
        assert reader.bodies(1) == [b"0"]
    assert [each.subject for each in creations.queue if ".mqgw_q_" in each.subject] == []


@pytest.mark.parametrize("nodes", streams.ONE_AND_THREE[1:], indirect=True)
@pytest.mark.parametrize("restart", [False, True], ids=["same-gateway", "new-gateway"])
def test_a_restored_backlog_is_read_only_from_the_streams_leader(nodes, serving, restart):
    """Its followers may have dropped what another queue had settled."""

    def leader(operation):
        return nodes.nats.api(operation)["cluster"]["leader"]

    with contextlib.ExitStack() as stack:
        channel = stack.enter_context(serving())
        routes = [Route(channel, "AMQP") for _ in range(12)]
        for route in routes:
            route.send(channel, 0, 5)
        backup = streams.back_up(nodes.nats, "AMQP")
        if restart:
            stack.close()
        requests = nodes.nats.subscribe("$JS.API.CONSUMER.*.*.AMQP.*")
        streams.restore(nodes.nats, backup)
        if restart:
            channel = stack.enter_context(serving())
        for route in routes:
            assert route.get(channel, 4) == numbered(0, 4)
        names = nodes.nats.api("CONSUMER.NAMES.AMQP")["consumers"]
        ours = [name for name in names for route in routes if route.queue in name]
        leaders = [leader(f"CONSUMER.INFO.AMQP.{name}") for name in ours]
        assert leaders == [leader("STREAM.INFO.AMQP")] * len(routes)
    kinds = [each.subject.split(".")[4] for each in requests.queue if "_q_" in each.subject]
    assert "STEPDOWN" not in kinds[kinds.index("NEXT") :]


@pytest.mark.broker("gateway")
def test_a_gateway_that_may_not_move_a_restored_consumer_says_so_and_serves(tmp_path, caplog):
    rights = """
        no_auth_user: guest
        authorization { users: [{
            user: guest, password: guest
            permissions: { publish: { deny: "$JS.API.CONSUMER.LEADER.>" } }
        }] }
    """
    with Cluster(tmp_path, config=rights) as cluster, Observer(cluster.url) as observer:
        settings = {
            "nats": {"url": cluster.url},
            "bindings": [{"subjects": ["amqp.>"], "stream": "AMQP"}],
            "amqp": {"listeners": [LOOPBACK]},
        }
        observer.provision(settings, replicas=3)
        with (
            gateway_thread(settings) as running,
            Endpoint(running.ports["amqp"][0]).connect() as connection,
        ):
            channel = connection.channel()
            channel.confirm_delivery()
            routes = [Route(channel, "AMQP") for _ in range(16)]
            for route in routes:
                route.send(channel, 0, 1)
            streams.restore(observer, streams.back_up(observer, "AMQP"))
            assert [route.rest(channel) for route in routes] == [[b"0"]] * len(routes)
    warnings = [each for each in caplog.records if "cannot move its consumer" in each.message]
    assert warnings
    assert all("CONSUMER.LEADER.STEPDOWN.AMQP" in each.error for each in warnings)


def test_a_gap_is_reported_once_though_no_gateway_saw_the_restore(nodes, serving, stream, caplog):
    def reports(route):
        gaps = [each for each in caplog.records if getattr(each, "cause", "") == "stream_replaced"]
        return sum(each.count for each in gaps if each.queue == route.queue)

    with serving() as channel:
        route = Route(channel, stream)
        route.send(channel, 0, 5)
        backup = streams.back_up(nodes.nats, stream)
        route.send(channel, 5, 10)
    streams.restore(nodes.nats, backup)
    with serving() as channel, serving():
        wait_until(lambda: reports(route), "the gap to be logged")
        late = Route(channel, stream)
    with serving() as channel:
        route.send(channel, 10, 11)
        assert route.rest(channel) == [*numbered(0, 5), b"10"]
    assert (reports(route), reports(late)) == (1, 0)


def test_a_bind_made_after_the_backup_is_in_force_after_the_restore(nodes, channel):
    queue = declare(channel)
    backup = streams.back_up(nodes.nats, "AMQP")
    channel.queue_bind(queue, "amq.direct", queue)
    streams.restore(nodes.nats, backup)
    channel.basic_publish("amq.direct", queue, b"routed")
    assert take(channel, queue) == [b"routed"]


@pytest.mark.parametrize(
    ("stream", "consumers"), [("AMQP", True), ("ORDERS", True), ("ORDERS", False)]
)
def test_a_restore_does_not_pass_a_repeat_off_as_a_first_delivery(
    nodes, serving, stream, consumers
):
    with serving() as channel:
        route = Route(channel, stream)
        route.send(channel, 0, 1)
        backup = streams.back_up(nodes.nats, stream, consumers)
        assert not channel.basic_get(route.queue)[0].redelivered
    with serving() as channel:
        streams.restore(nodes.nats, backup)
        route.send(channel, 1, 2)
        got = [channel.basic_get(route.queue, True) for _ in range(2)]
    assert [(body, how.redelivered) for how, _, body in got] == [(b"0", True), (b"1", False)]


def test_an_older_stream_restored_over_a_remade_one_hides_nothing(nodes, serving):
    streams.remake(nodes.nats, "AMQP")
    with serving() as channel:
        route = Route(channel, "AMQP")
        route.send(channel, 0, 10)
        backup = streams.back_up(nodes.nats, "AMQP")
        streams.remake(nodes.nats, "AMQP")
        route.send(channel, 100, 120)
        assert route.rest(channel) == numbered(100, 120)
    streams.restore(nodes.nats, backup)
    with serving() as channel:
        assert route.rest(channel) == numbered(0, 10)


def test_a_queue_of_the_first_release_is_served_whole_also_from_a_remade_stream(nodes, serving):
    queue, store = unique("queue"), streams.store
    key = f"orders.{queue}"
    store(nodes.nats, key, *[b"before the bind"] * 5)
    last = nodes.nats.api("STREAM.INFO.ORDERS")["state"]["last_seq"]
    bind = {"exchange": "amq.topic", "kind": "topic", "key": key, "since": {"ORDERS": last}}
    record = {"version": 1, "name": queue, "id": "1", "durable": True, "binds": [bind]}
    record["starts"] = {"AMQP": 1, "ORDERS": last + 1}
    store(nodes.nats, f"$KV.mqgw_sessions.a.q.{queue}", json.dumps(record).encode())
    config = {"durable_name": f"mqgw_q_{queue}_1", "filter_subjects": [key]}
    config |= {"deliver_policy": "by_start_sequence", "opt_start_seq": last + 1}
    body = {"stream_name": "ORDERS", "config": config | {"ack_policy": "explicit"}}
    assert "error" not in nodes.nats.api(f"CONSUMER.CREATE.ORDERS.{config['durable_name']}", body)
    store(nodes.nats, key, b"0", b"1")
    with serving() as channel:
        assert [channel.basic_get(queue, True)[2] for _ in range(3)] == [b"0", b"1", None]
    streams.remake(nodes.nats, "ORDERS")
    store(nodes.nats, f"$KV.mqgw_sessions.a.q.{queue}", json.dumps(record).encode())
    # That release made the consumer again at its old start, beyond the new stream's end.
    nodes.nats.api(f"CONSUMER.CREATE.ORDERS.{config['durable_name']}", body)
    store(nodes.nats, key, b"2")
    with serving() as channel:
        count_becomes(channel, queue, 1)
        assert channel.basic_get(queue, True)[2] == b"2"


def test_the_stored_format_of_version_2_is_read(nodes, channel):
    for key, record in json.loads(SAMPLE.read_text())["records"].items():
        streams.store(nodes.nats, f"$KV.mqgw_sessions.{key}", json.dumps(record).encode())
    channel.queue_declare("sample.audit", durable=True)
    channel.basic_publish("amq.topic", "orders.sample", b"new")
    assert channel.basic_get("sample.audit", True)[2] == b"new"


def test_messages_that_a_neighbour_pushes_out_are_counted(nodes, channel, caplog):
    caplog.set_level(logging.WARNING, "mqops")
    victim = Route(channel, "SHORT")
    victim.send(channel, 0, 100)
    assert victim.get(channel, 10) == numbered(0, 10)
    drops = channel.drops
    streams.store(nodes.nats, "short.neighbour", *[b""] * 111)
    # The first may go before any sample has seen it. The others have been seen by then.
    wait_until(lambda: drops["evicted"] + drops["overtaken"], "the first to be missed")
    assert drops["evicted"] + drops["overtaken"] == 1
    first = drops["evicted"]
    streams.store(nodes.nats, "short.neighbour", *[b""] * 100)
    wait_until(lambda: drops["evicted"] - first >= 89, "the count")
    assert (drops["evicted"] - first, victim.rest(channel)) == (89, [])
    logged = [each for each in caplog.records if getattr(each, "cause", "") == "evicted"]
    assert {each.queue for each in logged} == {victim.queue}


def test_arrivals_during_a_sample_hide_no_loss(nodes, channel, monkeypatch):
    """NATS cannot be made to answer between two arrivals, so one answer is made two short."""
    victim = Route(channel, "SHORT")
    may_sample, sampled = threading.Event(), threading.Event()
    real, sample = evictions.consumer_info, evictions.EvictionCounter.sample

    async def short(stream, queue):
        info = await real(stream, queue)
        if queue.name != victim.queue or info.num_pending != 100:
            return info
        sampled.set()
        return structs.replace(info, num_pending=98)

    async def pausing(self, *arguments):
        return await sample(self, *arguments) if may_sample.is_set() or not sampled.is_set() else 0

    monkeypatch.setattr(evictions, "consumer_info", short)
    monkeypatch.setattr(evictions.EvictionCounter, "sample", pausing)
    victim.send(channel, 0, 100)
    assert sampled.wait(DEADLINE)
    assert victim.get(channel, 10) == numbered(0, 10)
    streams.store(nodes.nats, "short.neighbour", *[b""] * 111)
    may_sample.set()
    drops = channel.drops
    assert wait_until(lambda: drops["evicted"] + drops["overtaken"], "the loss") == 1


def test_sampling_makes_no_consumer_for_a_queue_that_nothing_reaches(nodes, channel):
    idle = Route(channel, "SHORT")
    streams.store(nodes.nats, "short.neighbour", *[b""] * 201)  # it now begins past the consumer
    idle.send(channel, 0, 1)
    samples = nodes.nats.subscribe("$JS.API.CONSUMER.INFO.SHORT.*")
    made = nodes.nats.subscribe("$JS.API.CONSUMER.CREATE.SHORT.*")

    def sample(times):
        for _ in range(times):
            streams.store(nodes.nats, "short.neighbour", b"")
            while idle.queue not in samples.get(timeout=DEADLINE).subject:
                pass

    sample(4)
    earlier = made.qsize()
    sample(4)
    assert made.qsize() == earlier

"""Pulls, scans and marks, on one server and on three."""

import asyncio
import itertools
import json

import pytest

from mqops.gateway.common.scheduling import Scheduler
from mqops.gateway.config.loader import parse_config
from mqops.gateway.net.nats import stream_positions
from mqops.gateway.net.nats.dial import Dialer
from mqops.gateway.net.nats.jetstream import SECOND, JetStreamClient, nanoseconds
from mqops.gateway.net.nats.link import NatsLink
from mqops.gateway.net.nats.pull import Puller, reader_config
from mqops.gateway.net.nats.scan import LastMessageScan
from tests.gateway import streams
from tests.gateway.rig import nats_nodes
from tests.servers.processes import wait_until

_serial = itertools.count()


@pytest.fixture(scope="module", params=streams.ONE_AND_THREE)
def nodes(request, tmp_path_factory):
    with nats_nodes(tmp_path_factory.mktemp("nats"), request.param) as running:
        yield running


@pytest.fixture
def stream(nodes):
    name = f"s{next(_serial)}"
    config = {"name": name, "subjects": [f"{name}.>"], "num_replicas": nodes.replicas}
    streams.create(nodes.nats, config)
    return name


def run(nodes, work):
    """The result of `work(jetstream)`."""

    async def connected():
        config = parse_config(json.dumps({"nats": {"url": nodes.url}, "mqtt": {}}))
        link = NatsLink(Scheduler(), Dialer(config.nats), config.accounts[0].credentials, "test")
        await link.connect()
        try:
            return await work(JetStreamClient(link))
        finally:
            link.close()

    return asyncio.run(connected())


@pytest.mark.parametrize(
    ("size", "count", "expected"),
    [(10, 1, [1] * 20), (10, 8, [8, 8, 4]), (400_000, 8, [2] * 10)],
    ids=["by count", "by the end of the stream", "by bytes"],
)
def test_a_pull_ends_only_when_its_messages_have_come(nodes, stream, size, count, expected):
    config = {"durable_name": "c", "ack_policy": "explicit"}
    nodes.nats.api(f"CONSUMER.CREATE.{stream}.c", {"stream_name": stream, "config": config})
    streams.store(nodes.nats, f"{stream}.a", *[bytes(size)] * 20)
    wait_until(lambda: nodes.nats.api(f"CONSUMER.INFO.{stream}.c")["num_pending"] == 20, "all")

    async def pull_all(jetstream):
        arrived, ends, sizes = [], asyncio.Queue(), []
        puller = Puller(
            jetstream, stream, "c", arrived.extend, lambda ok: ends.put_nowait((ok, len(arrived)))
        )
        for _ in range(len(expected) + 1):
            puller.pull(count, 1, wait=False)
            healthy, total = await ends.get()
            assert healthy
            sizes.append(total - sum(sizes))
        return sizes

    assert run(nodes, pull_all) == [*expected, 0]


@pytest.mark.parametrize("after", [0, 25])
@pytest.mark.parametrize("sizes", [[10], [200_000], [10] * 17 + [900_000] * 2], ids=len)
def test_a_scan_brings_each_subjects_last_message_once(nodes, stream, sizes, after):
    last = {}
    for sequence, size in zip(range(1, 61), itertools.cycle(sizes), strict=False):
        subject = f"{stream}.{sequence % 40}"
        streams.store(nodes.nats, subject, bytes(size))
        last[subject] = (sequence, subject, size)

    async def scan(jetstream):
        reading = LastMessageScan(jetstream, stream, [f"{stream}.*"], after).read()
        return [(at, message.subject, len(message.payload)) async for message, at, _ in reading]

    assert run(nodes, scan) == sorted(each for each in last.values() if each[0] > after)


@pytest.mark.parametrize("subjects", [3, 50], ids=["in one pull", "in several"])
def test_a_scan_brings_no_value_that_was_replaced_before_it_began(nodes, stream, subjects):
    """Large writes leave the followers behind, and a consumer may be placed on any of them."""

    async def write_and_scan(jetstream):
        for turn in range(12):
            sizes = [10] * (subjects - 3) + [900_000] * 3
            payloads = [bytes([turn]) * size for size in sizes]
            writes = (
                jetstream.link.request(f"{stream}.{n}", each) for n, each in enumerate(payloads)
            )
            await asyncio.gather(*writes)
            reading = LastMessageScan(jetstream, stream, [f"{stream}.*"], 0).read()
            assert [found.message.payload[0] async for found in reading] == [turn] * subjects

    streams.store(nodes.nats, f"{stream}.0", b"once there is a leader")
    run(nodes, write_and_scan)


def test_a_consumer_that_is_made_after_its_reader_gave_up_is_deleted(nodes, stream):
    config = reader_config([f"{stream}.*"], 1) | {"inactive_threshold": 3600 * SECOND}

    async def give_up(jetstream):
        making = asyncio.create_task(jetstream.create_consumer(stream, "c", config, timeout=1))
        await asyncio.sleep(0)
        making.cancel()
        await asyncio.wait([making])
        # This blocks the loop, so the deletion cannot come before the consumer is seen.
        wait_until(lambda: nodes.nats.consumers(stream), "the consumer")
        await asyncio.to_thread(wait_until, lambda: not nodes.nats.consumers(stream), "its end")

    run(nodes, give_up)


def test_a_scan_outlives_its_consumer(nodes, stream):
    for number in range(100):
        streams.store(nodes.nats, f"{stream}.{number}", b"")

    async def scan(jetstream):
        sequences = []
        async for found in LastMessageScan(jetstream, stream, [f"{stream}.*"], 0).read():
            if not sequences:
                (consumer,) = nodes.nats.consumers(stream)
                await jetstream.delete_consumer(stream, consumer["name"])
            sequences.append(found.sequence)
        return sequences

    assert run(nodes, scan) == list(range(1, 101))


@pytest.mark.parametrize(
    ("change", "added", "holds", "place"),
    [
        ("none", 3, True, 10),
        ("remake", 3, False, 0),
        ("remake", 15, False, 0),
        ("restore", 0, False, 6),
        ("restore", 15, False, 6),
    ],
)
def test_a_mark_is_found_again_in_a_changed_stream(nodes, stream, change, added, holds, place):
    streams.store(nodes.nats, f"{stream}.a", *[b"old"] * 6)
    backup = streams.back_up(nodes.nats, stream)
    streams.store(nodes.nats, f"{stream}.a", *[b"lost"] * 4)

    async def take(jetstream):
        return stream_positions.end_of(await jetstream.leader_info(stream))

    mark = run(nodes, take)
    if change == "remake":
        streams.remake(nodes.nats, stream)
    elif change == "restore":
        streams.restore(nodes.nats, backup)
    streams.store(nodes.nats, f"{stream}.a", *[b"new"] * added)

    async def judge(jetstream):
        info = await jetstream.leader_info(stream)
        # As after a power cut, which leaves the time of creation as it was.
        alike = stream_positions.StreamPosition(info.created, mark.sequence, mark.time)
        verdicts = {
            await stream_positions.is_still_valid(jetstream, info, each) for each in (mark, alike)
        }
        return verdicts, (await stream_positions.locate(jetstream, info, mark.time)).sequence

    assert run(nodes, judge) == ({holds}, place)


def test_times_are_read_to_the_nanosecond():
    assert nanoseconds("1970-01-01T00:00:01.000000007Z") == 1_000_000_007
    assert nanoseconds("1970-01-01T01:00:01.5+01:00") == 1_500_000_000
    assert nanoseconds("0001-01-01T00:00:00Z") == 0

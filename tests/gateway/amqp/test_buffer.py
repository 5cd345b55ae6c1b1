"""The order in which a gateway hands out the messages that it holds of a queue."""

import asyncio

import pytest

from mqops.gateway.amqp.queues.buffer import Backlog
from mqops.gateway.amqp.queues.puller import Feed, Held
from mqops.gateway.amqp.queues.records import Queue
from mqops.gateway.common.scheduling import Turn
from mqops.gateway.config.loader import parse_config
from mqops.gateway.core.routing import Stream
from mqops.gateway.net.nats.codec import Message
from mqops.gateway.net.nats.dial import Dialer
from mqops.gateway.net.nats.jetstream import JetStream
from mqops.gateway.net.nats.link import Link

QUEUE = Queue(name="jobs", id="1")


async def feed_of(stream):
    """A real one, since the compiled build takes no stand-in. Its link never connects."""
    config = parse_config("mqtt: {}")
    link = Link(Turn(), Dialer(config.nats), config.accounts[0].credentials, "test")
    feed = Feed(Stream(JetStream(link), stream), QUEUE, 1024, pytest.fail, pytest.fail)
    feed.unsure_before = ""
    return feed


def pulled(feed, *sequences, again=False):
    arrivals = [Held(Message("amqp.q.jobs", "", b"", b""), feed, each, "1") for each in sequences]
    for held in arrivals:
        held.redelivered = again
    return arrivals


@pytest.mark.parametrize("purged", [False, True], ids=["as they came", "after a purge of others"])
def test_what_another_gateway_gives_back_takes_its_place_among_the_waiting(purged):
    ours, other = asyncio.run(feed_of("A")), asyncio.run(feed_of("B"))
    backlog = Backlog(QUEUE, pytest.fail)
    backlog.add_pulled(pulled(other, 100))
    backlog.add_pulled(pulled(ours, 2, 4, 6))
    backlog.add_pulled(pulled(ours, 1, 3, 5, again=True))
    if purged:
        backlog.purge({})
    order = [backlog.pop() for _ in iter(lambda: backlog.head(0), None)]
    got = [(held.sequence, held.redelivered) for held in order if held.feed is ours]
    assert got == [(sequence, sequence % 2 == 1) for sequence in range(1, 7)]
    assert len(order) == 7

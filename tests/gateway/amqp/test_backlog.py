"""The order in which a gateway hands out the messages that it holds of a queue."""

from types import SimpleNamespace

import pytest

from mqops.gateway.amqp.backlog import Backlog
from mqops.gateway.amqp.feed import Held
from mqops.gateway.amqp.records import Queue
from mqops.gateway.nats.codec import Message


class Feed:
    def __init__(self, stream):
        self.stream = SimpleNamespace(key=stream, created="")
        self.unsure_before = ""


def pulled(feed, *sequences, again=False):
    arrivals = [Held(Message("amqp.q.jobs", "", b"", b""), feed, each, "1") for each in sequences]
    for held in arrivals:
        held.redelivered = again
    return arrivals


@pytest.mark.parametrize("purged", [False, True], ids=["as they came", "after a purge of others"])
def test_what_another_gateway_gives_back_takes_its_place_among_the_waiting(purged):
    ours, other = Feed("A"), Feed("B")
    backlog = Backlog(Queue(name="jobs", id="1"), pytest.fail)
    backlog.add_pulled(pulled(other, 100))
    backlog.add_pulled(pulled(ours, 2, 4, 6))
    backlog.add_pulled(pulled(ours, 1, 3, 5, again=True))
    if purged:
        backlog.purge({})
    order = [backlog.pop() for _ in iter(lambda: backlog.head(0), None)]
    got = [(held.sequence, held.redelivered) for held in order if held.feed is ours]
    assert got == [(sequence, sequence % 2 == 1) for sequence in range(1, 7)]
    assert len(order) == 7

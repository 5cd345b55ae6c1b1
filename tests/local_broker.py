"""The `broker` fixture for tests of what is the same on every backend: a real NATS server."""

from contextlib import closing

import pytest

from tests.contract.drivers.nats import NatsDriver
from tests.contract.harness import Broker


@pytest.fixture
def broker(nats_server):
    with closing(NatsDriver(nats_server)) as driver:
        broker = Broker("nats", driver, frozenset())
        broker.add_context("test", "--reveal-policy", "on")
        yield broker

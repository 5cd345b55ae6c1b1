from contextlib import closing

import pytest

from mqops.brokers.backend import ConnectionSettings
from mqops.brokers.nats.backend import NatsBackend
from tests.brokers.parts import Parts
from tests.contract.driver import unique
from tests.contract.drivers.nats import NatsDriver
from tests.contract.harness import Broker
from tests.servers import nats


@pytest.fixture(scope="session")
def jetstream(tmp_path_factory):
    """A server of its own, since these tests leave sealed and odd streams behind."""
    with nats.start(tmp_path_factory.mktemp("jetstream")) as server:
        yield server


@pytest.fixture(scope="session")
def driver(jetstream):
    with closing(NatsDriver(jetstream)) as driver:
        yield driver


@pytest.fixture
def backend(jetstream):
    with closing(NatsBackend(ConnectionSettings({"natsServers": [jetstream.url]}, 60))) as backend:
        yield Parts(backend)


@pytest.fixture
def name():
    return unique("stream")


@pytest.fixture
def broker(driver):
    broker = Broker("nats", driver, ())
    broker.add_context("test")
    return broker

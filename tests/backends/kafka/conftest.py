import pytest

from mqops.brokers.backend import Connection
from mqops.brokers.kafka.spec import SPEC
from tests.backends.kafka.parts import Parts
from tests.commands import mqgov
from tests.contract.driver import unique
from tests.contract.drivers.kafka import KafkaDriver


@pytest.fixture(scope="session")
def kafka(kafka_server):
    """The independent client."""
    driver = KafkaDriver(kafka_server)
    yield driver
    driver.close()


@pytest.fixture
def connect():
    opened = []

    def build(brokers, timeout=60.0, pins=None, **settings):
        values = {"kafkaBrokers": brokers.split(","), **settings}
        opened.append(SPEC.build(Connection(values, timeout, pins)))
        return Parts(opened[-1])

    yield build
    for backend in opened:
        backend.close()


@pytest.fixture
def ours(connect, kafka_server):
    return connect(kafka_server.bootstrap)


@pytest.fixture
def new_topic(kafka):
    def create(partitions=1, settings=None):
        name = unique("topic")
        kafka.create_topic(name, partitions, settings)
        return name

    return create


@pytest.fixture
def context(kafka_server):
    """Makes `dev`, on the plain listener, the current context."""
    assert mqgov("ctx", "set", "dev", *kafka_server.context_flags).status == 0
    assert mqgov("ctx", "use", "dev").status == 0

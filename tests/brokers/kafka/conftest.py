import pytest

from mqops.brokers.backend import ConnectionSettings
from mqops.brokers.kafka.spec import SPEC
from tests.brokers.kafka.parts import Parts, acl_flags
from tests.commands import mqgov, mqgov_json
from tests.contract.driver import unique
from tests.contract.drivers.kafka import KafkaDriver
from tests.contract.harness import APPROVED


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
        opened.append(SPEC.build(ConnectionSettings(values, timeout, pins)))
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
    assert (
        mqgov("ctx", "set", "dev", *kafka_server.context_flags, "--reveal-policy", "on").status == 0
    )
    assert mqgov("ctx", "use", "dev").status == 0


@pytest.fixture
def grant():
    given = []

    def give(*words, **more):
        given.append(acl_flags(*words, **more))
        return mqgov_json("acl", "grant", *given[-1], *APPROVED).data

    yield give
    for each in given:
        assert mqgov_json("acl", "revoke", *each, *APPROVED).status == 0


@pytest.fixture
def guest(kafka_server, monkeypatch):
    place = ["--backend", "kafka", "--brokers", kafka_server.sasl, "--ca-cert", kafka_server.ca]
    login = ["--sasl-mechanism", "PLAIN", "--username", "guest"]
    assert mqgov("ctx", "set", "guest", *place, *login, "--reveal-policy", "on").status == 0

    def run(*words):
        with monkeypatch.context() as patch:
            patch.setenv("KAFKA_PASSWORD", kafka_server.passwords["guest"])
            return mqgov_json("--context", "guest", *words)

    return run

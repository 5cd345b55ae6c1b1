from contextlib import closing

import pytest

from tests.brokers.approving import Operator
from tests.contract.driver import unique
from tests.contract.drivers.pulsar import PulsarDriver


@pytest.fixture(scope="session")
def pulsar(pulsar_server):
    with closing(PulsarDriver(pulsar_server)) as driver:
        yield driver


@pytest.fixture
def mqgov(pulsar, monkeypatch):
    return Operator(pulsar, monkeypatch)


@pytest.fixture
def topic(pulsar):
    """With the subscription "billing", which keeps every message."""
    name = unique("orders")
    pulsar.create_topic(name)
    pulsar.create_group("billing", name)
    return name


@pytest.fixture
def namespace(pulsar):
    """A new one, whose policies touch no other test."""
    name = f"public/{unique('space')}"
    pulsar.rest("PUT", f"namespaces/{name}", {"bundles": {"numBundles": 1}})
    return name

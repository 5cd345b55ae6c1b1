from contextlib import closing

import pytest

from tests.backends.approving import Operator
from tests.contract.driver import unique
from tests.contract.drivers.rocketmq import RocketMqDriver


@pytest.fixture(scope="session")
def rocketmq(rocketmq_server):
    with closing(RocketMqDriver(rocketmq_server)) as driver:
        yield driver


@pytest.fixture
def mqgov(rocketmq, monkeypatch):
    return Operator(rocketmq, monkeypatch)


@pytest.fixture
def topic(rocketmq):
    name = unique("orders")
    rocketmq.create_topic(name)
    return name

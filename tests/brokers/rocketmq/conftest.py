from contextlib import closing

import pytest

from tests.brokers.approving import Operator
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


@pytest.fixture
def log_in_with(rocketmq, mqgov, monkeypatch):
    """Makes the context that of a new user with just these rights, each `TYPE NAME OPERATION`."""

    def log_in(*rights):
        user = rocketmq.create_user("user-secret")
        for kind, name, operation in map(str.split, rights):
            resource = f"--resource-type {kind} --resource-name {name} --operation {operation}"
            mqgov.apply(f"acl grant --principal {user} {resource} --permission allow")
        mqgov.set_context("dev", *rocketmq.context_flags[:-1], user)
        monkeypatch.setenv("ROCKETMQ_SECRET_KEY", "user-secret")

    return log_in

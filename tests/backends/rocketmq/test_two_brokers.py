from contextlib import closing

import pytest

from tests.backends.approving import Operator, bodies
from tests.brokers import rocketmq as servers
from tests.brokers.processes import wait_until
from tests.contract.driver import Record
from tests.contract.drivers.rocketmq import RocketMqDriver

pytestmark = pytest.mark.broker("rocketmq")
A, B = "broker-a", "broker-b"


@pytest.fixture
def cluster(tmp_path):
    with (
        servers.serve(tmp_path, (A, B)) as (reach, nodes),
        closing(RocketMqDriver(reach)) as driver,
    ):
        yield driver, nodes


def test_work_is_routed_and_a_broker_that_is_down_never_shrinks_a_count(cluster, monkeypatch):
    driver, nodes = cluster
    mqgov = Operator(driver, monkeypatch)
    mqgov.apply("topic create orders --partitions 3")
    assert [len(driver.queues("orders", broker)) for broker in (A, B)] == [2, 1]
    mqgov.apply("topic alter orders --partitions 4")
    assert [len(driver.queues("orders", broker)) for broker in (A, B)] == [2, 2]
    driver.send("orders", [Record(b"a")] * 3, broker=A)
    driver.send("orders", [Record(b"b")] * 4, broker=B)
    mqgov.apply(f"message produce orders --partition {B}:1 --body routed")
    assert bodies(driver.stored("orders", B)) == [*[b"b"] * 4, b"routed"]

    mqgov.apply("group create billing --topic orders")
    assert mqgov.read("group lag billing orders")["total"] == 8
    mqgov.apply(f"group reset-offset billing orders --to latest --partition {B}:0")
    assert driver.committed("billing", "orders", A) == {0: 0, 1: 0}
    assert driver.committed("billing", "orders", B) == {0: 4, 1: 0}
    mqgov.apply("acl grant", *driver.acl_flags[0])
    assert driver.ask("acls", A) == driver.ask("acls", B) != []
    mqgov.apply("topic create doomed --partitions 2")
    mqgov.apply("topic delete doomed")
    assert all("doomed" not in driver.ask("topics", broker) for broker in (A, B))

    nodes[B].stop()
    wait_until(lambda: B not in servers.registered(driver.server.name_server), "the name server")
    for line in (
        "topic list",
        "topic describe orders",
        "group lag billing orders",
        "message peek orders --count 9",
        "group reset-offset billing orders --to latest",
        "topic delete orders",
    ):
        error = mqgov.attempt(line).error
        assert (error["code"], B in error["message"]) == ("BACKEND_UNREACHABLE", True), line
    assert driver.committed("billing", "orders", A) == {0: 0, 1: 0}

    # A context that never met the broker knows of it only if it is told.
    both = ",".join(driver.server.brokers.values())
    mqgov.set_context("fresh", *driver.context_flags, "--broker-addr", both)
    assert mqgov.run("--context fresh topic list").error["code"] == "BACKEND_UNREACHABLE"
    mqgov.set_context("dev", "--forget-cluster")
    assert mqgov.read("topic describe orders")["partitions"] == 2

"""Many readers on the gateway's one connection to NATS."""

import pytest

from mqops.gateway.net.nats.budget import LEAST_SHARE, POOL, PullBudget
from tests.gateway.mqtt import site as layout
from tests.gateway.mqtt.site import consumers_of
from tests.gateway.rig import Observer, gateway_thread
from tests.servers import nats
from tests.servers.processes import wait_until

MIB = 1 << 20


def test_a_burst_to_many_subscribers_does_not_make_nats_drop_the_gateway(tmp_path, dial):
    config = layout.NATS_CONFIG + "max_pending: 40MB"
    with nats.serve(tmp_path, config) as server, Observer(server.url, **layout.ADMIN) as observer:
        settings = layout.settings(server.url)
        observer.provision(settings, **layout.STREAMS)
        with gateway_thread(settings) as running:
            devices = [dial(running.ports["mqtt"][0], v5=False) for _ in range(100)]
            for number, device in enumerate(devices):
                device.connect(f"c{number}")
                device.subscribe("demo/x")
            wait_until(
                lambda: sum(each["num_waiting"] for each in observer.consumers("DEMO")) == 100,
                "every pull",
            )
            burst = [bytes([number]) * 200_000 for number in range(8)]
            observer.publish("demo.x", *burst)
            assert all(device.payloads(8) == burst for device in devices)
        assert "Slow Consumer" not in server.output()


@pytest.mark.parametrize("template", ["demo/{}", "demo/{}/größe"])
def test_a_message_that_uses_up_a_pull_exactly_does_not_stall_its_reader(
    site, connect, name, template
):
    topic, client = template.format(name), connect()
    for _ in range(80):  # they leave only the least share
        connect().subscribe(f"demo/{name}/crowd/x/y")
    client.subscribe(topic)

    def readers():
        found = consumers_of(site.nats, "DEMO", name)
        return {each["name"] for each in found if each["num_waiting"]}

    wait_until(lambda: len(readers()) == 81, "every pull")
    before = readers()
    for size in range(LEAST_SHARE, LEAST_SHARE - 200, -1):
        for payload in (bytes(size), bytes(LEAST_SHARE)):  # the second ends any open pull
            site.nats.publish(topic.replace("/", "."), payload)
            assert client.receive().payload == payload
    assert {each["name"] for each in consumers_of(site.nats, "DEMO", name)} == before


def test_shares_shrink_with_the_crowd_and_come_back():
    budget, sizes = PullBudget(), []
    for number in range(1000):
        sizes.append(budget.offer(2 * MIB))
        budget.reserve(str(number), sizes[-1])
    assert (sizes[0], sizes[-1]) == (2 * MIB, LEAST_SHARE)
    assert sum(sizes) <= POOL + 1000 * LEAST_SHARE
    for number in range(1000):
        budget.release(str(number))
    assert budget.offer(2 * MIB) == 2 * MIB


def test_turns_come_in_order_and_none_is_too_large():
    budget, started = PullBudget(), []
    for key, size in {"a": POOL, "gone": 1, "b": 2 * POOL, "c": 1}.items():
        budget.reserve_when_free(key, size, lambda _, key=key: started.append(key))
    budget.release("gone")
    assert started == ["a"]
    budget.release("a")
    assert started == ["a", "b"]
    budget.release("b")
    assert started == ["a", "b", "c"]

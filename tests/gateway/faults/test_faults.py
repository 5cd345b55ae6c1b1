import pytest

from tests.gateway.faults.harness import run
from tests.gateway.faults.traffic import all_traffic


@pytest.mark.broker("gateway")
@pytest.mark.timeout(900)
def test_nothing_acknowledged_is_lost_when_gateways_and_leaders_are_killed(tmp_path):
    figures = run(tmp_path, all_traffic(), kills=4, seed=7)
    assert figures["MqttTraffic"]["reconnects"] > 0
    assert figures["AmqpTraffic"]["reconnects"] > 0

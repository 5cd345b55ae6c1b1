"""The policy that mqgov keeps on the broker for a queue's settings."""

from pathlib import Path

import msgspec
import pytest

from mqops.brokers.rabbitmq.policies import PolicyLayers, RabbitPolicy
from mqops.brokers.rabbitmq.queue_info import QueueInfo

SAMPLES = Path(__file__).parent / "samples"


@pytest.mark.parametrize("version", [1, 2])
def test_a_queues_own_settings_are_told_from_the_copied_ones(version):
    sample = (SAMPLES / f"mqgov-rabbitmq-policy-v{version}.json").read_bytes()
    ours = msgspec.json.decode(sample, type=RabbitPolicy)
    shared = RabbitPolicy("shop wide", ".*", "all", 0, {"message-ttl": 900000})
    layers = PolicyLayers.of(QueueInfo("orders", "classic", {}, policy=ours.name), [ours, shared])
    assert layers == PolicyLayers(shared, {"max-length": 50}, {"message-ttl": 900000})

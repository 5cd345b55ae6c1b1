"""Every kind of traffic that the fault test runs."""

from tests.gateway.faults.amqp_traffic import AmqpTraffic
from tests.gateway.faults.mqtt_traffic import MqttTraffic


def all_traffic():
    return [MqttTraffic(), AmqpTraffic()]

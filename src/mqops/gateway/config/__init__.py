"""The gateway's settings: their model, and the loader of the config file."""

from mqops.gateway.config.model import Amqp, AmqpLimits, Listener, Mqtt, MqttLimits

__all__ = ["Amqp", "AmqpLimits", "Listener", "Mqtt", "MqttLimits"]

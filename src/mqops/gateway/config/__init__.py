"""The gateway's settings: their model, and the loader of the config file."""

from mqops.gateway.config.model import (
    Account,
    Amqp,
    AmqpLimits,
    Auth,
    Binding,
    Bucket,
    Config,
    Credentials,
    Limits,
    Listener,
    ListenerTls,
    Log,
    Mqtt,
    MqttLimits,
    Nats,
    NatsTls,
)
from mqops.support.addresses import Address

__all__ = [
    "Account",
    "Address",
    "Amqp",
    "AmqpLimits",
    "Auth",
    "Binding",
    "Bucket",
    "Config",
    "Credentials",
    "Limits",
    "Listener",
    "ListenerTls",
    "Log",
    "Mqtt",
    "MqttLimits",
    "Nats",
    "NatsTls",
]

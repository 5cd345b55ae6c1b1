"""RocketMQ's settings."""

from mqops.brokers.backend import BackendSpec, Connection, Setting, tls_settings
from mqops.support.addresses import Address, parse_address
from mqops.support.errors import UsageError

NAME_SERVER_PORT = 9876
BROKER_PORT = 10911

_SETTINGS = (
    Setting(
        "rocketmqNameServers",
        "--nameservers",
        "Name servers, as host:port,host:port.",
        "list",
        "ROCKETMQ_NAMESRV_ADDR",
    ),
    Setting(
        "rocketmqBrokerAddr",
        "--broker-addr",
        "Brokers that must be up, and that new topics go to, as host:port,host:port.",
        variable="ROCKETMQ_BROKER_ADDR",
    ),
    Setting("rocketmqAccessKey", "--access-key", "The user.", variable="ROCKETMQ_ACCESS_KEY"),
    Setting("password", "--password", "The secret key.", "secret", "ROCKETMQ_SECRET_KEY"),
    *tls_settings("rocketmq", "ROCKETMQ"),
)


def _split(texts: list[str], default_port: int) -> list[Address]:
    """RocketMQ's own tools separate addresses with semicolons."""
    words = ",".join(texts).replace(";", ",").split(",")
    return list(dict.fromkeys(parse_address(word, default_port) for word in words if word.strip()))


def name_servers(connection: Connection) -> list[Address]:
    addresses = _split(connection.items("rocketmqNameServers"), NAME_SERVER_PORT)
    if not addresses:
        raise UsageError(
            "no RocketMQ name server is configured",
            suggestion="Give --nameservers HOST:PORT to `mqgov ctx set`, "
            "or set ROCKETMQ_NAMESRV_ADDR.",
        )
    return addresses


def named_brokers(connection: Connection) -> list[Address]:
    return _split([connection.text("rocketmqBrokerAddr")], BROKER_PORT)


def _addresses(connection: Connection) -> list[Address]:
    return name_servers(connection) + named_brokers(connection)


SPEC = BackendSpec(
    "rocketmq",
    _SETTINGS,
    _addresses,
    "mqops.brokers.rocketmq.backend:RocketMqBackend",
    example={"rocketmqNameServers": ["127.0.0.1:9876"]},
)

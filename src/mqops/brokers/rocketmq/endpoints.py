"""The addresses of a context's name servers and brokers."""

from mqops.brokers.backend import ConnectionSettings
from mqops.support.addresses import Address, parse_address
from mqops.support.errors import UsageError

NAME_SERVER_PORT = 9876
BROKER_PORT = 10911


def _split(texts: list[str], default_port: int) -> list[Address]:
    """Parses addresses between commas, or between semicolons as RocketMQ's own tools do."""
    words = ",".join(texts).replace(";", ",").split(",")
    return list(dict.fromkeys(parse_address(word, default_port) for word in words if word.strip()))


def name_servers(connection: ConnectionSettings) -> list[Address]:
    addresses = _split(connection.items("rocketmqNameServers"), NAME_SERVER_PORT)
    if not addresses:
        raise UsageError(
            "no RocketMQ name server is configured",
            suggestion="Give --nameservers HOST:PORT to `mqgov ctx set`, "
            "or set ROCKETMQ_NAMESRV_ADDR.",
        )
    return addresses


def named_brokers(connection: ConnectionSettings) -> list[Address]:
    return _split([connection.text("rocketmqBrokerAddr")], BROKER_PORT)

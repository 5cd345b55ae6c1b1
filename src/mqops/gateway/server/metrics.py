"""The gateway's figures in Prometheus's text format."""

from collections.abc import Iterable

from mqops import __version__
from mqops.gateway.server.runtime import Gateway

# Attributes of `Counters` that only grow. The metric is mqgw_<name>_total.
_COUNTERS = {
    "connections_accepted": "Client connections accepted.",
    "logins_refused": "Logins that were refused.",
    "protocol_errors": "Clients closed for breaking their protocol.",
    "bytes_received": "Bytes read from clients.",
    "bytes_sent": "Bytes written to clients.",
    "messages_received": "Messages that clients published.",
    "messages_stored": "Published messages that a stream acknowledged.",
    "messages_refused": "Published messages that were refused.",
    "messages_sent": "Messages sent to clients.",
    "messages_dropped": "Accepted messages that were not delivered.",
}
# Those that are kept by cause.
_BY_CAUSE = {
    "drops": "Accepted messages that were not delivered, by cause.",
    "refusals": "Logins, publishes and other requests that were refused, by cause.",
}
_Sample = tuple[dict[str, str], int]


def metrics(gateway: Gateway) -> str:
    counters = gateway.counters.items()

    def by_protocol(attribute: str) -> list[_Sample]:
        return [({"protocol": name}, getattr(each, attribute)) for name, each in counters]

    def by_cause(attribute: str) -> list[_Sample]:
        return [
            ({"protocol": name, "cause": cause}, count)
            for name, each in counters
            for cause, count in getattr(each, attribute).items()
        ]

    served = [({"account": name}, why is None) for name, why in gateway.account_errors().items()]
    families = [
        _family("info", "Always 1.", [({"id": gateway.config.id, "version": __version__}, 1)]),
        _family("ready", "1 while /readyz answers 200.", [({}, gateway.not_ready() is None)]),
        _family("lame_duck", "1 in lame duck mode.", [({}, gateway.lame_duck)]),
        _family("account_up", "1 while the account is served without an error.", served),
        _family("connections", "Client connections open.", by_protocol("connections")),
        *(_family(f"{name}_total", text, by_protocol(name)) for name, text in _COUNTERS.items()),
        *(_family(f"{name}_total", text, by_cause(name)) for name, text in _BY_CAUSE.items()),
    ]
    return "".join(families)


def _family(name: str, text: str, samples: Iterable[_Sample]) -> str:
    kind = "counter" if name.endswith("_total") else "gauge"
    lines = [f"# HELP mqgw_{name} {text}", f"# TYPE mqgw_{name} {kind}"]
    for labels, value in samples:
        pairs = ",".join(f'{label}="{_escaped(each)}"' for label, each in labels.items())
        lines.append(f"mqgw_{name}{f'{{{pairs}}}' if pairs else ''} {value:d}")
    return "\n".join(lines) + "\n"


def _escaped(value: str) -> str:
    return value.replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n")

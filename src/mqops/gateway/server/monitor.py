"""The health endpoints and Prometheus metrics on `monitor.addr`. They ask for no login."""

import contextlib
import logging
from collections.abc import AsyncIterator, Iterable
from functools import partial

from mqops import __version__
from mqops.gateway.net.httpd import Request, Response, json_response, serving_http
from mqops.gateway.server.runtime import Gateway

log = logging.getLogger("mqops.gateway")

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


@contextlib.asynccontextmanager
async def monitoring(gateway: Gateway) -> AsyncIterator[None]:
    """Serves `monitor.addr`, if it is set, from before the gateway starts until it has stopped."""
    if gateway.config.monitor is None:
        yield
        return
    fix = "Free the port, or change monitor.addr."
    handler = partial(_answer, gateway)
    async with serving_http(gateway.config.monitor, handler, "the monitor", fix) as address:
        log.info("listening", extra={"protocol": "monitor", "addr": str(address)})
        yield


async def _answer(gateway: Gateway, request: Request) -> Response:
    if request.method not in ("GET", "HEAD"):
        return Response(405, b"", headers={"Allow": "GET, HEAD"})
    match request.path:
        case "/livez":
            return _status(None)
        case "/readyz":
            return _status(gateway.not_ready())
        case "/healthz":
            return _health(gateway, request.query.get("account") or None)
        case "/metrics":
            return Response(200, metrics(gateway).encode(), "text/plain; version=0.0.4")
    return _not_found("the paths are /livez, /readyz, /healthz and /metrics")


def _health(gateway: Gateway, account: str | None) -> Response:
    accounts = gateway.account_errors()
    problem = gateway.not_ready()
    if account is not None:
        if account in accounts:
            accounts = {account: accounts[account]}
            problem = problem or accounts[account]
        elif "" not in accounts:  # the gateway's own account has no name until NATS gives it
            return _not_found("the gateway does not serve this account")
    errors = [{"account": name, "error": error} for name, error in accounts.items() if error]
    return _status(problem, errors=errors)


def _status(problem: str | None, **more: object) -> Response:
    if problem is None:
        return json_response(200, {"status": "ok", "status_code": 200, **more})
    return json_response(
        503, {"status": "unavailable", "status_code": 503, "error": problem, **more}
    )


def _not_found(problem: str) -> Response:
    return json_response(404, {"status": "not found", "status_code": 404, "error": problem})


def metrics(gateway: Gateway) -> str:
    def by_protocol(attribute: str) -> list[_Sample]:
        counters = gateway.counters.items()
        return [({"protocol": name}, getattr(each, attribute)) for name, each in counters]

    def by_cause(attribute: str) -> list[_Sample]:
        return [
            ({"protocol": name, "cause": cause}, count)
            for name, each in gateway.counters.items()
            for cause, count in getattr(each, attribute).items()
        ]

    errors = gateway.account_errors()
    gauges: list[tuple[str, str, list[_Sample]]] = [
        ("info", "Always 1.", [({"id": gateway.config.id, "version": __version__}, 1)]),
        ("ready", "1 while /readyz answers 200.", [({}, gateway.not_ready() is None)]),
        ("lame_duck", "1 in lame duck mode.", [({}, gateway.lame_duck)]),
        (
            "account_up",
            "1 while the account is served without an error.",
            [({"account": name}, error is None) for name, error in errors.items()],
        ),
        ("connections", "Client connections open.", by_protocol("connections")),
    ]
    families = [_family(name, "gauge", text, samples) for name, text, samples in gauges]
    families += [
        _family(f"{name}_total", "counter", text, by_protocol(name))
        for name, text in _COUNTERS.items()
    ]
    families += [
        _family(f"{name}_total", "counter", text, by_cause(name))
        for name, text in _BY_CAUSE.items()
    ]
    return "".join(families)


def _family(name: str, kind: str, text: str, samples: Iterable[_Sample]) -> str:
    lines = [f"# HELP mqgw_{name} {text}", f"# TYPE mqgw_{name} {kind}"]
    for labels, value in samples:
        pairs = ",".join(f'{label}="{_escaped(each)}"' for label, each in labels.items())
        lines.append(f"mqgw_{name}{f'{{{pairs}}}' if pairs else ''} {value:d}")
    return "\n".join(lines) + "\n"


def _escaped(value: str) -> str:
    return value.replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n")

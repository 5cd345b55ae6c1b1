"""Serves the playground's page and the requests that it makes.

Only the page itself may use them: a foreign Host header (DNS rebinding) or Origin is refused.
"""

import contextlib
from collections.abc import AsyncGenerator
from importlib.resources import files

import msgspec

from mqops.gateway.net.http_server import ServerRequest, ServerResponse, json_response
from mqops.gateway.server.runtime import Gateway
from mqops.gateway.tools.playground import welcome
from mqops.gateway.tools.playground.page_session import PageRequest, PageSession, PageStatus
from mqops.gateway.tools.playground.refusals import explain, explain_malformed
from mqops.gateway.tools.playground.storage_check import StorageCheck
from mqops.support.addresses import Address
from mqops.support.errors import MqopsError, UsageError

_SCRIPTS = ("page.js", "feed.js", "addresses.js", "parts.js")
_FILES = {
    "/": ("index.html", "text/html; charset=utf-8"),
    "/page.css": ("page.css", "text/css; charset=utf-8"),
    "/icon.svg": ("icon.svg", "image/svg+xml"),
    **{f"/{name}": (name, "text/javascript; charset=utf-8") for name in _SCRIPTS},
}
_POLICY = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Referrer-Policy": "same-origin",
}


class WebApp:
    def __init__(self, gateway: Gateway, nats: Address) -> None:
        self._gateway = gateway
        self._nats = nats
        self._sessions: dict[str, PageSession] = {}

    def endpoints(self) -> dict[str, Address]:
        """The first plain TCP listener of each protocol."""
        config, endpoints = self._gateway.config, {}
        for name, protocol in (("mqtt", config.mqtt), ("amqp", config.amqp)):
            listeners = protocol.listeners if protocol else ()
            bound = self._gateway.addresses.get(name, [])
            for listener, address in zip(listeners, bound, strict=False):
                if not listener.websocket and name not in endpoints:
                    endpoints[name] = welcome.connectable_address(address)
        return endpoints | {"nats": self._nats}

    async def answer(self, request: ServerRequest) -> ServerResponse:
        if not self._is_own(request):
            return _error(403, "this page serves only itself; open the address that was printed")
        if request.method in ("GET", "HEAD") and request.path in _FILES:
            name, content_type = _FILES[request.path]
            content = files(__package__).joinpath("page", name).read_bytes()
            return ServerResponse(200, content, content_type, _POLICY)
        if (request.method, request.path) == ("GET", "/api/events"):
            if not self._gateway.addresses:
                return _error(503, "The playground is starting.")
            return ServerResponse(200, self._events(), "text/event-stream")
        if request.method != "POST":
            return _error(404, "there is no such page")
        try:
            return await self._act(request)
        except (msgspec.DecodeError, UnicodeError) as error:
            return _error(400, explain_malformed(error))
        except UsageError as error:
            return _error(400, str(error))
        except MqopsError as error:
            return _error(502, explain(error))

    def _status(self) -> PageStatus:
        gateway = self._gateway
        if gateway.stopping or gateway.lame_duck:
            advice = "The playground is stopping. Start it again to go on."
            return PageStatus("Stopping", advice, False)
        if not gateway.tenants[0].link.up:
            advice = "NATS is down, so nothing is stored or delivered. Restart the playground."
            return PageStatus("NATS is down", advice, False)
        if gateway.not_ready():
            return PageStatus("Starting", "The playground is starting. Wait a moment.", False)
        if fault := next(filter(None, gateway.account_errors().values()), None):
            return PageStatus("Storage fault", f"NATS reports that {fault}.", True)
        return PageStatus("Live", "", True)

    def _is_own(self, request: ServerRequest) -> bool:
        host = request.headers.get("host", "").lower()
        name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
        ui = self._gateway.config.ui
        own = {"localhost", "127.0.0.1", "::1", request.local_host, ui.host.lower() if ui else ""}
        fetched_from = request.headers.get("sec-fetch-site", "none")
        return (
            name in own - {""}
            and request.headers.get("origin", f"http://{host}").lower() == f"http://{host}"
            and (request.path == "/" or fetched_from in ("none", "same-origin"))
        )

    async def _act(self, request: ServerRequest) -> ServerResponse:
        session = self._sessions.get(request.query.get("visit", ""))
        if session is None:
            return _error(409, "The page is not connected. Wait a moment, or reload it.")
        status = self._status()
        if not status.ready and request.path in ("/api/subscribe", "/api/publish"):
            return _error(503, status.advice)
        match request.path:
            case "/api/subscribe":
                asked = msgspec.json.decode(request.body, type=PageRequest)
                return json_response(200, await session.subscribe(asked))
            case "/api/unsubscribe":
                await session.unsubscribe(request.query.get("subscription", ""))
            case "/api/publish":
                await session.publish(msgspec.json.decode(request.body, type=PageRequest))
            case "/api/pause" | "/api/resume":
                await session.pause(request.path == "/api/pause")
            case _:
                return _error(404, "there is no such page")
        return json_response(200, {})

    async def _events(self) -> AsyncGenerator[bytes, None]:
        config, endpoints = self._gateway.config, self.endpoints()
        bindings = config.accounts[0].bindings
        session = PageSession(endpoints, StorageCheck(self._gateway), self._status)
        hello: dict[str, object] = {
            "instance": self._gateway.instance,
            "places": {name: str(address) for name, address in endpoints.items()},
            "bindings": [{"stream": each.stream, "subjects": each.subjects} for each in bindings],
            "subject": welcome.example_subject(config),
            "topic": welcome.example_topic(config),
        }
        self._sessions[session.key] = session
        try:
            async with contextlib.aclosing(session.events(hello)) as events:
                async for event in events:
                    yield event
        finally:
            del self._sessions[session.key]


def _error(status: int, message: str) -> ServerResponse:
    return json_response(status, {"error": message})

"""An HTTP server that plays what a real 1.3.0 broker cannot: later releases, the proxy, faults."""

import json
import ssl
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlsplit

HANG_UP = object()


def health(version, **more):
    body = {"status": "healthy", "database": "connected", "engine": "segments-rust"}
    return {"GET /health": body | {"version": version} | more}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def answer(self):
        url = urlsplit(self.path)
        request = SimpleNamespace(
            route=f"{self.command} {url.path.removeprefix('/api/v1')}",
            method=self.command,
            path=url.path,
            query=dict(parse_qsl(url.query)),
            headers=self.headers,
            body=self.rfile.read(int(self.headers.get("Content-Length", 0))),
        )
        self.server.requests.append(request)
        routes = self.server.routes
        reply = routes.get(request.route, routes.get("*", (404, {"code": "no_such_route"})))
        reply = reply(request) if callable(reply) else reply
        if reply is HANG_UP:
            self.close_connection = True
            return
        status, body, *headers = reply if isinstance(reply, tuple) else (200, reply)
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in [*headers, ("Content-Length", len(data))]:
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_POST = do_DELETE = answer  # noqa: N815

    def log_message(self, *_):
        pass


@contextmanager
def stand_in(routes, identity=None):
    """`routes` maps "POST /push" or "*" to a body, `(status, body, *headers)` or a function."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        if identity:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(identity.cert, identity.key)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        server.routes, server.requests = routes, []
        server.url = f"http{'s' if identity else ''}://127.0.0.1:{server.server_port}"
        server.sent = lambda route: [one for one in server.requests if one.route == route]
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def relay(outside):
    """A route that hands the request to the real broker."""
    return lambda request: outside.raw(
        request.method, request.path, request.body or None, **request.query
    )


def losing_first_answer(outside):
    """The broker does the work, and the first caller never hears of it."""
    answers = []

    def route(request):
        answers.append(relay(outside)(request))
        return HANG_UP if len(answers) == 1 else answers[-1]

    return route

"""One HTTP request and its response, on the server's side, by way of h11. No I/O."""

from collections.abc import Mapping
from http import HTTPStatus
from urllib.parse import parse_qsl

import h11

END_OF_HEAD = b"\r\n\r\n"


class HttpExchange:
    """Reads one request's head, and encodes the response. The connection is not kept alive.

    Header names are in lower case, and the values of a repeated header are joined by commas.
    """

    def __init__(self) -> None:
        self.method = self.path = ""
        self.query: dict[str, str] = {}
        self.headers: dict[str, str] = {}
        self._connection = h11.Connection(h11.SERVER)

    def read_head(self, head: bytes) -> None:
        """Take the request up to and including `END_OF_HEAD`. Raises `ValueError` if malformed."""
        # h11 demands a Host header of HTTP/1.1, and hand-written health probes send none.
        self._connection.receive_data(head.replace(b" HTTP/1.1\r\n", b" HTTP/1.0\r\n", 1))
        try:
            request = self._connection.next_event()
        except h11.RemoteProtocolError as error:
            raise ValueError("malformed request") from error
        if not isinstance(request, h11.Request) or not request.http_version.startswith(b"1."):
            raise ValueError("not an HTTP/1 request")
        self.method = request.method.decode()
        self.path, _, query = request.target.decode().partition("?")
        self.query = dict(parse_qsl(query, keep_blank_values=True))
        values: dict[str, list[str]] = {}
        for name, value in request.headers:
            values.setdefault(name.decode(), []).append(value.decode("latin-1"))
        self.headers = {name: ", ".join(each) for name, each in values.items()}

    def response_head(self, status: int, headers: Mapping[str, str]) -> bytes:
        """The status line and headers. A body follows as it is, up to its length or the close."""
        kind = h11.InformationalResponse if status < 200 else h11.Response
        reason = HTTPStatus(status).phrase
        response = kind(status_code=status, headers=list(headers.items()), reason=reason)
        return self._connection.send(response)

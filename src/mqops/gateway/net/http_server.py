"""A small HTTP server for the monitor and the playground's page: one request per connection.

A request's size and time are bounded, and so is the number of connections.
"""

import asyncio
import contextlib
import json
import logging
import os
from asyncio import StreamReader, StreamWriter
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, field

from mqops.gateway.net.http_exchange import END_OF_HEAD, HttpExchange
from mqops.support.addresses import Address
from mqops.support.errors import LocalIOError

log = logging.getLogger("mqops.gateway")

MAX_HEAD = 32 * 1024
MAX_BODY = 512 * 1024
MAX_CONNECTIONS = 128
TIMEOUT = 10.0
_COMMON_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}


class ServerRequest(HttpExchange):
    """A whole HTTP request. `local_host` is the IP address that the peer reached."""

    body = b""
    local_host = ""

    async def read(self, reader: StreamReader) -> None:
        self.read_head(await reader.readuntil(END_OF_HEAD))
        size = int(self.headers.get("content-length", "0"))
        if size > MAX_BODY or "transfer-encoding" in self.headers:
            raise ValueError("the body is too large, or of unknown size")
        self.body = await reader.readexactly(size)


@dataclass(frozen=True)
class ServerResponse:
    """An HTTP response. A generator's body is streamed until it ends or the peer leaves."""

    status: int
    body: bytes | AsyncGenerator[bytes, None]
    content_type: str = "application/json"
    headers: dict[str, str] = field(default_factory=dict)


Handler = Callable[[ServerRequest], Awaitable[ServerResponse]]


def json_response(status: int, document: object) -> ServerResponse:
    return ServerResponse(status, json.dumps(document, separators=(",", ":")).encode() + b"\n")


def listen_error(what: str, address: Address, error: OSError, fix: str) -> LocalIOError:
    cause = os.strerror(error.errno) if error.errno and error.errno > 0 else str(error)
    return LocalIOError(f"cannot listen for {what} on {address}", cause=cause, suggestion=fix)


@contextlib.asynccontextmanager
async def serving_http(
    address: Address, handler: Handler, what: str, fix: str
) -> AsyncIterator[Address]:
    """Serve HTTP, and yield the real address. `what` and `fix` word the error for a busy one."""
    host, port = address
    exchanges: dict[asyncio.Task[None], None] = {}

    def accept(reader: StreamReader, writer: StreamWriter) -> None:
        # The oldest goes, so that idle connections cannot lock out a health probe.
        if len(exchanges) >= MAX_CONNECTIONS:
            oldest = next(iter(exchanges))
            oldest.cancel()
            del exchanges[oldest]
        task = asyncio.create_task(_exchange(reader, writer, handler))
        exchanges[task] = None
        task.add_done_callback(lambda _: exchanges.pop(task, None))
        task.add_done_callback(lambda _: writer.close())

    try:
        server = await asyncio.start_server(accept, host or None, port, limit=MAX_HEAD)
    except OSError as error:
        raise listen_error(what, address, error, fix) from None
    try:
        yield Address(host, server.sockets[0].getsockname()[1])
    finally:
        server.close()
        for task in exchanges:
            task.cancel()
        await asyncio.gather(*exchanges, return_exceptions=True)


async def _exchange(reader: StreamReader, writer: StreamWriter, handler: Handler) -> None:
    request = ServerRequest()
    try:
        request.local_host = writer.get_extra_info("sockname")[0]
        try:
            async with asyncio.timeout(TIMEOUT):
                await request.read(reader)
        except (ValueError, asyncio.LimitOverrunError):
            response = json_response(400, {"error": "the request is malformed or too large"})
        else:
            response = await handler(request)
        await _respond(reader, writer, request, response)
    except (OSError, EOFError):
        writer.transport.abort()
    except Exception:
        log.exception("internal error")


async def _respond(
    reader: StreamReader, writer: StreamWriter, request: ServerRequest, response: ServerResponse
) -> None:
    headers = {"Content-Type": response.content_type, **_COMMON_HEADERS, **response.headers}
    if isinstance(response.body, bytes):
        headers["Content-Length"] = str(len(response.body))
        body = b"" if request.method == "HEAD" else response.body
        await _write(writer, request.response_head(response.status, headers) + body)
        return
    await _write(writer, request.response_head(response.status, headers))
    async with contextlib.aclosing(response.body) as pieces:
        async for piece in pieces:
            if reader.at_eof() or writer.is_closing():
                break
            await _write(writer, piece)


async def _write(writer: StreamWriter, data: bytes) -> None:
    if not writer.is_closing():
        writer.write(data)
        async with asyncio.timeout(TIMEOUT):
            await writer.drain()

"""A small HTTP server for the monitor and the playground's page: one request per connection.

A request's size and time are bounded, and so is the number of connections.
"""

import asyncio
import contextlib
import json
import logging
import os
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, field
from http import HTTPStatus
from urllib.parse import parse_qsl

from mqops.gateway.config import Address
from mqops.support.errors import LocalIOError

log = logging.getLogger("mqops.gateway")

MAX_HEAD = 32 * 1024
MAX_BODY = 512 * 1024
MAX_CONNECTIONS = 128
TIMEOUT = 10.0


@dataclass(frozen=True)
class Request:
    """Header names are in lower case. `local_host` is the IP address that the peer reached."""

    method: str
    path: str
    query: dict[str, str]
    headers: dict[str, str]
    body: bytes
    local_host: str


@dataclass(frozen=True)
class Response:
    """A body that is a generator is sent piece by piece, until it ends or the peer leaves."""

    status: int
    body: bytes | AsyncGenerator[bytes, None]
    content_type: str = "application/json"
    headers: dict[str, str] = field(default_factory=dict)


Handler = Callable[[Request], Awaitable[Response]]


def json_response(status: int, document: object) -> Response:
    return Response(status, json.dumps(document, separators=(",", ":")).encode() + b"\n")


def listen_error(what: str, address: Address, error: OSError, fix: str) -> LocalIOError:
    cause = os.strerror(error.errno) if error.errno and error.errno > 0 else str(error)
    return LocalIOError(f"cannot listen for {what} on {address}", cause=cause, suggestion=fix)


@contextlib.asynccontextmanager
async def serving_http(
    address: Address, handler: Handler, what: str, fix: str
) -> AsyncIterator[Address]:
    """Yields the address with its real port. `what` and `fix` word the error for a busy one."""
    exchanges: dict[asyncio.Task[None], None] = {}

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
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
        server = await asyncio.start_server(
            accept, address.host or None, address.port, limit=MAX_HEAD
        )
    except OSError as error:
        raise listen_error(what, address, error, fix) from None
    try:
        yield Address(address.host, server.sockets[0].getsockname()[1])
    finally:
        server.close()
        for task in exchanges:
            task.cancel()
        await asyncio.gather(*exchanges, return_exceptions=True)


async def _exchange(
    reader: asyncio.StreamReader, writer: asyncio.StreamWriter, handler: Handler
) -> None:
    try:
        try:
            async with asyncio.timeout(TIMEOUT):
                request = await _read_request(reader, writer.get_extra_info("sockname")[0])
        except (ValueError, asyncio.LimitOverrunError):
            refusal = json_response(400, {"error": "the request is malformed or too large"})
            await _respond(reader, writer, refusal, with_body=True)
        else:
            response = await handler(request)
            await _respond(reader, writer, response, with_body=request.method != "HEAD")
    except (OSError, EOFError):
        writer.transport.abort()
    except Exception:
        log.exception("internal error")


async def _read_request(reader: asyncio.StreamReader, local_host: str) -> Request:
    first, *lines = (await reader.readuntil(b"\r\n\r\n"))[:-4].decode("latin-1").split("\r\n")
    method, target, version = first.split(" ")
    headers = {}
    for line in lines:
        name, value = line.split(":", 1)
        headers[name.lower()] = value.strip()
    size = int(headers.get("content-length", "0"))
    if not version.startswith("HTTP/1.") or size > MAX_BODY or "transfer-encoding" in headers:
        raise ValueError
    path, _, query = target.partition("?")
    fields = dict(parse_qsl(query, keep_blank_values=True))
    return Request(method, path, fields, headers, await reader.readexactly(size), local_host)


async def _respond(
    reader: asyncio.StreamReader,
    writer: asyncio.StreamWriter,
    response: Response,
    *,
    with_body: bool,
) -> None:
    headers = {
        "Content-Type": response.content_type,
        "Cache-Control": "no-store",
        "X-Content-Type-Options": "nosniff",
        "Connection": "close",
        **response.headers,
    }
    if isinstance(response.body, bytes):
        headers["Content-Length"] = str(len(response.body))
    lines = [f"HTTP/1.1 {response.status} {HTTPStatus(response.status).phrase}"]
    lines += [f"{name}: {value}" for name, value in headers.items()]
    head = "\r\n".join([*lines, "", ""]).encode()
    if isinstance(response.body, bytes):
        await _write(writer, head + response.body if with_body else head)
        return
    await _write(writer, head)
    async with contextlib.aclosing(response.body) as pieces:
        async for piece in pieces:
            if reader.at_eof() or writer.is_closing():
                break
            await _write(writer, piece)


async def _write(writer: asyncio.StreamWriter, data: bytes) -> None:
    if not writer.is_closing():
        writer.write(data)
        async with asyncio.timeout(TIMEOUT):
            await writer.drain()

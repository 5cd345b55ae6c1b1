"""What the clients of every protocol share: one interface, and the socket beneath it.

A client never reconnects. When its connection ends, `ended` holds the reason, every wait on it
raises that reason, and each unanswered publish is reported as failed.
"""

import asyncio
import contextlib
import os
import ssl
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

from mqops.support.addresses import Address
from mqops.support.errors import BackendError, MqopsError, NetworkError, UnreachableError

# Called once per publish: with None when the server has taken it, or else with the reason.
AckCallback = Callable[[str | None], None]


@dataclass(frozen=True)
class Endpoint:
    address: Address
    user: str = ""
    password: str = field(default="", repr=False)
    tls: ssl.SSLContext | None = None
    timeout: float = 10.0


@dataclass(slots=True)
class ClientMessage:
    """A message in any protocol. `topic` is in that protocol's own spelling."""

    topic: str
    payload: bytes
    qos: int = 0
    retain: bool = False
    reply_to: str = ""
    correlation: bytes = b""
    content_type: str = ""
    properties: tuple[tuple[str, str], ...] = ()


class ProtocolClient(ABC):
    """The base of every client. It acknowledges a delivery once `on_message` has returned."""

    # What a codec raises on bytes that are not its protocol.
    decode_errors: tuple[type[Exception], ...] = ()

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self.on_message: Callable[[ClientMessage], None] = lambda message: None
        self._loop = asyncio.get_running_loop()
        self.ended: asyncio.Future[MqopsError] = self._loop.create_future()
        self.login_nanoseconds = 0
        self._unanswered: dict[int, AckCallback] = {}
        self._waiters: dict[Hashable, asyncio.Future[Any]] = {}
        self._out: list[bytes] = []
        self._silent = False
        self._writer: asyncio.StreamWriter | None = None
        self._tasks: list[asyncio.Task[None]] = []

    @abstractmethod
    async def subscribe(self, topic: str, qos: int = 0) -> int:
        """Subscribe, and return the QoS that was granted."""

    @abstractmethod
    async def listen_for_replies(self, topic: str) -> str:
        """Subscribes to a new address for answers to requests on `topic`, and returns it."""

    @abstractmethod
    def publish(self, message: ClientMessage, outcome: AckCallback | None = None) -> None:
        """Send a message, after `wait_for_credit`. `outcome` is for a QoS above 0."""

    @abstractmethod
    async def round_trip(self) -> None:
        """Returns once the server has read everything sent so far."""

    @abstractmethod
    async def _log_in(self) -> None: ...

    @abstractmethod
    async def _log_out(self) -> None: ...

    @abstractmethod
    def _feed(self, data: bytes) -> None: ...

    async def prepare_publish(self, topic: str) -> None:  # noqa: B027
        """Prepare to publish to `topic`, in the protocols that must. Call it once."""

    async def pause(self, paused: bool) -> None:  # noqa: B027
        """Ask the server to hold deliveries back, in the protocols that can."""

    def answer(self, request: ClientMessage, payload: bytes) -> None:
        self.publish(ClientMessage(request.reply_to, payload, correlation=request.correlation))

    async def connect(self) -> None:
        started = time.perf_counter_ns()
        try:
            async with asyncio.timeout(self.endpoint.timeout):
                reader, self._writer = await self._open()
        except OSError as error:
            refused = error.errno and error.errno > 0 and not isinstance(error, ssl.SSLError)
            raise UnreachableError(
                f"cannot connect to {self.endpoint.address}",
                cause=os.strerror(error.errno or 0) if refused else str(error) or "no answer",
            ) from None
        self._tasks.append(self._loop.create_task(self._read(reader)))
        try:
            await self._log_in()
        except BaseException:
            self._end(NetworkError("the login failed"))
            raise
        self.login_nanoseconds = time.perf_counter_ns() - started

    async def close(self) -> None:
        try:
            if self._writer and not self.ended.done():
                with contextlib.suppress(MqopsError):
                    await self._log_out()
        finally:
            self._end(NetworkError("the connection is closed"))

    async def wait_for_credit(self, acknowledged: bool = True) -> int:
        """Waits until publishes may be sent, and returns how many. Say if they are at QoS 0."""
        self._flush()
        self.raise_if_ended()
        assert self._writer
        if self._writer.transport.get_write_buffer_size():
            try:
                async with asyncio.timeout(self.endpoint.timeout):
                    await self._writer.drain()
            except OSError as error:
                self._lost(str(error) or "it stopped reading")
        while (credit := self._credit(acknowledged)) <= 0:
            await self._expect("credit")
        self.raise_if_ended()
        return credit

    def raise_if_ended(self) -> None:
        if self.ended.done():
            raise self.ended.result()

    def _credit(self, acknowledged: bool) -> int:
        """How many more publishes the server allows. Resolve "credit" when it grows."""
        return 1 << 30

    async def _open(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        return await asyncio.open_connection(*self.endpoint.address, ssl=self.endpoint.tls)

    async def _read(self, reader: asyncio.StreamReader) -> None:
        try:
            while not self.ended.done() and (data := await reader.read(1 << 18)):
                self._feed(data)
                self._flush()
        except OSError as error:
            self._lost(error.strerror or str(error))
        except MqopsError as error:
            self._end(error)
        except self.decode_errors as error:
            problem = f"{self.endpoint.address} does not speak this protocol"
            self._end(BackendError(problem, cause=str(error)))
        finally:
            self._lost("closed by the server")

    def _send(self, data: bytes) -> None:
        if not self._out:
            self._loop.call_soon(self._flush)
        self._out.append(data)

    def _flush(self) -> None:
        out, self._out = self._out, []
        if out and self._writer and not (self._silent or self._writer.is_closing()):
            self._writer.write(b"".join(out))

    def _keep_alive(self, every: float, send: Callable[[], None]) -> None:
        async def beat() -> None:
            while True:
                await asyncio.sleep(every)
                send()

        self._tasks.append(self._loop.create_task(beat()))

    def _expect(self, key: Hashable) -> "asyncio.Future[Any]":
        """What `_resolve` is next given for `key`. Call it before yielding to the loop."""
        self.raise_if_ended()
        if key not in self._waiters or self._waiters[key].done():
            self._waiters[key] = waiter = self._loop.create_future()
            limit = self.endpoint.timeout
            timer = self._loop.call_later(limit, self._lost, f"no answer within {limit:g}s")
            waiter.add_done_callback(lambda _: timer.cancel())
        return self._waiters[key]

    async def _closed_by_server(self) -> None:
        """Wait for the server to close: closing first, with input unread, resets the socket."""
        self._flush()
        self.on_message, self._silent = lambda message: None, True
        await asyncio.wait([self.ended], timeout=1)

    def _resolve(self, key: Hashable, value: object = None) -> None:
        waiter = self._waiters.pop(key, None)
        if waiter and not waiter.done():
            waiter.set_result(value)

    def _settle(self, number: int, refusal: str | None) -> None:
        if outcome := self._unanswered.pop(number, None):
            outcome(refusal)

    def _lost(self, reason: str) -> None:
        self._end(NetworkError(f"lost the connection to {self.endpoint.address}", cause=reason))

    def _end(self, reason: MqopsError) -> None:
        if self.ended.done():
            return
        self.ended.set_result(reason)
        self._flush()
        if self._writer:
            stuck = self._writer.transport.get_write_buffer_size()
            (self._writer.transport.abort if stuck else self._writer.close)()
        for task in self._tasks:
            task.cancel()
        for waiter in self._waiters.values():
            if not waiter.done():
                waiter.set_exception(reason)
                waiter.exception()  # its owner may have left already
        for number in list(self._unanswered):
            self._settle(number, str(reason))

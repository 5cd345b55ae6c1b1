"""One run of a bench mode: its options, its clients, and the steps that modes share."""

import asyncio
import ssl
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from dataclasses import dataclass, field
from functools import partial
from secrets import token_hex
from typing import TypeVar

from mqops.gateway.tools.bench.measurements import BenchReport, Stamper, StampSet, read_stamp
from mqops.gateway.tools.clients.amqp091 import Amqp091Client
from mqops.gateway.tools.clients.amqp10 import Amqp10Client
from mqops.gateway.tools.clients.base import ClientMessage, Endpoint, ProtocolClient
from mqops.gateway.tools.clients.mqtt import MqttClient
from mqops.gateway.tools.clients.nats import NatsClient
from mqops.support.addresses import Address
from mqops.support.errors import BackendError, MqopsError, NetworkError

_CONNECTING_AT_ONCE = 64
_BURST = 256  # publishes between two iterations of the loop

Mode = Callable[["BenchRun"], Awaitable[None]]
# Each is made only when it is about to be sent, so that its stamp has that time.
Messages = Iterable[Callable[[], ClientMessage]]
_T = TypeVar("_T")


@dataclass(frozen=True)
class BenchOptions:
    """A mode's flags. `protocol` is nats, 3.1.1 or 5 for MQTT, or 0-9-1 or 1.0 for AMQP."""

    protocol: str
    servers: tuple[Address, ...]
    topic: str = ""
    user: str = ""
    password: str = field(default="", repr=False)
    tls: ssl.SSLContext | None = None
    timeout: float = 10.0
    clients: int = 1
    msgs: int = 0
    size: int = 128
    qos: int = 0
    inflight: int = 100
    rate: int = 0
    latency: bool = False
    duration: float = 0.0
    wait: float = 60.0
    responders: int = 0


async def gather_or_cancel(jobs: Iterable[Coroutine[object, object, _T]]) -> list[_T]:
    """Like `asyncio.gather`, but the first failure also ends the others."""
    tasks = [asyncio.create_task(job) for job in jobs]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


class BenchRun:
    def __init__(self, mode: str, options: BenchOptions, notify: Callable[[str], None]) -> None:
        self.options = options
        self.notify = notify
        self.report = BenchReport(mode, options.clients)
        self.name = f"bench{token_hex(4)}"
        self.cleanups: list[Callable[[], Awaitable[object]]] = []
        self._open: set[ProtocolClient] = set()
        self._failure: MqopsError | None = None
        self._connecting = asyncio.Semaphore(_CONNECTING_AT_ONCE)

    async def perform(self, mode: Mode) -> BenchReport:
        """Run the mode and clean up. A failed or interrupted run still reports what it counted."""
        try:
            await mode(self)
        except MqopsError as error:
            self.report.failures.append(str(error))
        except asyncio.CancelledError:
            if self.report.expected:
                self.report.failures.append("interrupted")
        await gather_or_cancel(map(self.disconnect, list(self._open)))
        for cleanup in self.cleanups:
            try:
                await cleanup()
            except MqopsError as error:
                self.notify(f"could not clean up: {error}")
        return self.report

    def client(self, index: int, *, session: str = "", resume: bool = False) -> ProtocolClient:
        """Make an unconnected client, on the servers in turn. `session` is an MQTT client id."""
        options = self.options
        address = options.servers[index % len(options.servers)]
        endpoint = Endpoint(address, options.user, options.password, options.tls, options.timeout)
        match options.protocol:
            case "nats":
                return NatsClient(endpoint)
            case "0-9-1":
                return Amqp091Client(endpoint)
            case "1.0":
                return Amqp10Client(endpoint)
        client_id = session or f"bench{token_hex(8)}"
        return MqttClient(endpoint, client_id, version=options.protocol, persistent=resume)

    async def connect(self, client: ProtocolClient) -> ProtocolClient:
        """Connect a client. Losing it afterwards fails the run."""
        async with self._connecting:
            await client.connect()
        self._open.add(client)
        client.ended.add_done_callback(lambda _: self._on_end(client))
        return client

    async def connect_clients(self, count: int | None = None) -> list[ProtocolClient]:
        indexes = range(self.options.clients if count is None else count)
        return await gather_or_cancel(self.connect(self.client(index)) for index in indexes)

    async def disconnect(self, client: ProtocolClient) -> None:
        self._open.discard(client)
        await client.close()

    def _on_end(self, client: ProtocolClient) -> None:
        if client in self._open:
            self._failure = self._failure or client.ended.result()

    async def until(self, condition: Callable[[], bool], timeout: float | None = None) -> bool:
        """Wait for the condition. False if the time ran out; raises as soon as a client is lost."""
        deadline = None if timeout is None else time.monotonic() + timeout
        while not condition():
            if self._failure:
                raise self._failure
            if deadline and time.monotonic() > deadline:
                return False
            await asyncio.sleep(0.01)
        return True

    async def until_received(self, first_within: float) -> None:
        """Waits for the expected count, for as long as messages keep coming."""
        report, timeout = self.report, first_within
        while report.done < report.expected:
            if not await self.until(partial(lambda seen: report.done > seen, report.done), timeout):
                return
            timeout = self.options.timeout

    def message_count(self, index: int) -> int:
        """One client's part of -msgs."""
        each, extra = divmod(self.options.msgs, self.options.clients)
        return each + (index < extra)

    def receiver(self, seen: StampSet, retained: bool = False) -> Callable[[ClientMessage], None]:
        """Counts each stamped message once. Retained ones are leftovers, unless asked for."""
        report, timed = self.report, self.options.latency
        report.counts.setdefault("duplicates", 0)

        def receive(message: ClientMessage) -> None:
            if message.retain != retained:
                return
            stamp = read_stamp(message.payload)
            if stamp and not seen.add(stamp[0], stamp[1]):
                report.counts["duplicates"] += 1
                return
            if timed and stamp and stamp[2]:
                report.latencies.add(time.time_ns() - stamp[2])
            report.count(len(message.payload))
            report.started = report.started or report.finished

        return receive

    def stamped(self, count: int) -> Messages:
        """Messages for one publisher."""
        stamper = Stamper(self.options.size, timed=self.options.latency)

        def message(sequence: int) -> ClientMessage:
            return ClientMessage(self.options.topic, stamper.payload(sequence), self.options.qos)

        return (partial(message, sequence) for sequence in range(count))


class WindowedPublisher:
    """Publishes within a window and a rate, and counts only what the server has answered for."""

    def __init__(self, client: ProtocolClient, options: BenchOptions, report: BenchReport) -> None:
        self._client = client
        self._options = options
        self._report = report
        self._unanswered = 0
        self._refusal = ""
        self._answered = asyncio.Event()

    async def send(self, messages: Messages) -> None:
        options, started = self._options, time.perf_counter()
        interval = options.clients / options.rate if options.rate else 0.0
        room = unconfirmed = 0
        for number, make in enumerate(messages):
            if interval and (early := started + number * interval - time.perf_counter()) > 0:
                await asyncio.sleep(early)
            if room <= 0:
                await self._wait_for_window(options.inflight - 1)
                credit = await self._client.wait_for_credit(acknowledged=not unconfirmed)
                room = min(credit, options.inflight - self._unanswered, _BURST)
            room -= 1
            message = make()
            if message.qos:
                self._unanswered += 1
                answer = partial(self._on_answer, len(message.payload), time.perf_counter_ns())
                self._client.publish(message, answer)
            else:
                unconfirmed += 1
                self._client.publish(message)
        await self._wait_for_window(0)
        if unconfirmed:
            await self._client.round_trip()
            self._report.count(options.size, unconfirmed)

    async def _wait_for_window(self, most: int) -> None:
        await asyncio.sleep(0)
        while self._unanswered > most and not self._refusal:
            self._answered.clear()
            try:
                async with asyncio.timeout(self._options.timeout):
                    await self._answered.wait()
            except TimeoutError:
                problem = f"no publish was acknowledged within {self._options.timeout:g}s"
                raise NetworkError(problem) from None
        if self._refusal:
            raise BackendError("a publish failed", cause=self._refusal)

    def _on_answer(self, size: int, sent_at: int, refusal: str | None) -> None:
        self._unanswered -= 1
        self._answered.set()
        if refusal:
            self._refusal = self._refusal or refusal
        else:
            self._report.count(size)
            self._report.latencies.add(time.perf_counter_ns() - sent_at)

"""Measures what the death of a server costs: lost messages, duplicates, and the longest gap.

One publisher and one persistent subscriber each move to the next server when theirs goes away.
Only a message that was acknowledged can be lost; one that was not is published again.
"""

import asyncio
import contextlib
import itertools
import time
from collections import deque
from functools import partial

from mqops.gateway.tools.bench.measurements import Stamper, StampSet, read_stamp
from mqops.gateway.tools.bench.modes import end_session, subscribe_stored
from mqops.gateway.tools.bench.run import BenchRun
from mqops.gateway.tools.clients.base import ClientMessage, ProtocolClient
from mqops.support.errors import AuthError, MqopsError, NetworkError

_RETRY_PAUSE = 0.05


async def failover(run: BenchRun) -> None:
    await _Failover(run).perform()


class _Failover:
    def __init__(self, run: BenchRun) -> None:
        self._run = run
        self._stamper = Stamper(run.options.size, timed=True)
        self._acknowledged = StampSet()
        self._received = StampSet()
        self._to_send: deque[int] = deque()
        self._in_flight = 0
        self._last_arrival = 0.0
        self._live_server = 0
        self._counts = run.report.counts
        self._counts |= {"lost": 0, "duplicates": 0, "republished": 0, "reconnects": 0, "gap_ms": 0}

    async def perform(self) -> None:
        run, options = self._run, self._run.options
        subscriber = await self._connect(0, subscriber=True)
        run.cleanups.append(lambda: end_session(run, run.name, self._live_server))
        try:
            await subscribe_stored(run, subscriber)
        except MqopsError:
            await subscriber.close()
            raise
        listening = asyncio.create_task(self._listen(subscriber))
        run.notify(f"running for {options.duration:g}s; stop the server at {options.servers[0]}")
        run.report.start()
        try:
            await self._publish()
            await run.until(lambda: listening.done() or not self._lost(), options.wait)
        finally:
            self._counts["lost"] = self._lost()
            listening.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await listening
        if self._lost():
            run.report.failures.append(f"{self._lost()} acknowledged messages did not arrive")

    def _lost(self) -> int:
        return self._acknowledged.missing_from(self._received)

    async def _connect(self, first: int, *, subscriber: bool) -> ProtocolClient:
        run = self._run
        deadline = time.monotonic() + run.options.timeout
        for server in itertools.count(first):
            client = run.client(server, session=run.name if subscriber else "", resume=subscriber)
            client.on_message = self._on_message
            try:
                await client.connect()
            except MqopsError as error:
                if isinstance(error, AuthError) or time.monotonic() > deadline:
                    raise
                await asyncio.sleep(_RETRY_PAUSE)
            else:
                self._live_server = server
                break
        return client

    async def _move_on(self, client: ProtocolClient, *, subscriber: bool) -> ProtocolClient:
        await client.close()
        self._counts["reconnects"] += 1
        following = self._run.options.servers.index(client.endpoint.address) + 1
        return await self._connect(following, subscriber=subscriber)

    async def _listen(self, client: ProtocolClient) -> None:
        try:
            while True:
                await asyncio.shield(client.ended)
                client = await self._move_on(client, subscriber=True)
                # A server that has lost the session must show as loss, not as a dead run.
                with contextlib.suppress(NetworkError):
                    await subscribe_stored(self._run, client)
        finally:
            await client.close()

    def _on_message(self, message: ClientMessage) -> None:
        stamp = read_stamp(message.payload)
        if stamp is None or stamp[0] != self._stamper.publisher:
            return
        if not self._received.add(stamp[0], stamp[1]):
            self._counts["duplicates"] += 1
            return
        report = self._run.report
        report.count(len(message.payload))
        report.latencies.add(time.time_ns() - stamp[2])
        gap = round(1000 * (report.finished - (self._last_arrival or report.finished)))
        self._counts["gap_ms"] = max(self._counts["gap_ms"], gap)
        self._last_arrival = report.finished

    async def _publish(self) -> None:
        options, report = self._run.options, self._run.report
        total = max(round(options.rate * options.duration), 1)
        client = await self._connect(0, subscriber=False)
        deadline = time.monotonic() + options.duration + options.timeout
        try:
            while report.expected < total or self._to_send or self._in_flight:
                if time.monotonic() > deadline:
                    raise NetworkError("some publishes were never acknowledged")
                due = min(int((time.perf_counter() - report.started) * options.rate) + 1, total)
                self._to_send += range(report.expected, due)
                report.expected = due
                try:
                    self._send(client, await client.wait_for_credit())
                except MqopsError:
                    client = await self._move_on(client, subscriber=False)
                await asyncio.sleep(0.001)
        finally:
            await client.close()

    def _send(self, client: ProtocolClient, room: int) -> None:
        options = self._run.options
        for _ in range(min(room, options.inflight - self._in_flight, len(self._to_send))):
            sequence = self._to_send.popleft()
            self._in_flight += 1
            message = ClientMessage(options.topic, self._stamper.payload(sequence), options.qos)
            client.publish(message, partial(self._on_answer, sequence))

    def _on_answer(self, sequence: int, refusal: str | None) -> None:
        self._in_flight -= 1
        if refusal is None:
            self._acknowledged.add(self._stamper.publisher, sequence)
        else:
            self._counts["republished"] += 1
            self._to_send.append(sequence)

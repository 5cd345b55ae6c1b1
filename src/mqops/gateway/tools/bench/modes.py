"""The modes of `bench`. Each is written once, for whichever protocol the run speaks."""

import asyncio
import time
from collections.abc import Callable, Iterable
from functools import partial

from mqops.gateway.tools.bench.measurements import Ledger, Report, Stamper
from mqops.gateway.tools.bench.run import Run, together
from mqops.gateway.tools.clients.amqp091 import Amqp091Client
from mqops.gateway.tools.clients.base import Client, Letter
from mqops.support.errors import BackendError, NetworkError


async def publish(run: Run) -> None:
    options, report = run.options, run.report
    report.expected = options.msgs
    await _declare_queue(run)
    clients = await run.fleet()
    await together(client.advertise(options.topic) for client in clients)
    report.start()
    await together(
        run.send(client, run.stamped(run.share(index), options.qos), report)
        for index, client in enumerate(clients)
    )


async def subscribe(run: Run) -> None:
    options, report = run.options, run.report
    report.expected = options.msgs
    await _declare_queue(run)
    # The members of a group split the messages, so a copy at any of them is a duplicate.
    group = Ledger() if options.topic.startswith(("$share/", "/queues/")) else None
    clients = await run.fleet()
    for client in clients:
        client.on_letter = run.receiver(group or Ledger())
    granted = await together(client.subscribe(options.topic, options.qos) for client in clients)
    report.counts["qos"] = min(granted)
    run.notify(f"subscribed to {options.topic}")
    await run.until_received(first_within=options.wait)


async def request(run: Run) -> None:
    run.report.unit, run.report.expected = "requests", run.options.msgs
    await _declare_queue(run)
    await _start_responders(run, run.options.responders, Report("", 0))
    clients = await run.fleet()
    inboxes = await together(client.listen_for_replies(run.options.topic) for client in clients)
    await together(client.advertise(run.options.topic) for client in clients)
    run.report.start()
    await together(
        _ask(run, client, inbox, run.share(index))
        for index, (client, inbox) in enumerate(zip(clients, inboxes, strict=True))
    )


async def _ask(run: Run, client: Client, inbox: str, count: int) -> None:
    """One request at a time. Only the answer with its correlation counts."""
    options = run.options
    stamper = Stamper(options.size, timed=False)
    answers: asyncio.Queue[Letter] = asyncio.Queue()
    client.on_letter = answers.put_nowait
    for number in range(count):
        asked = Letter(options.topic, stamper.payload(number), reply_to=inbox)
        asked.correlation = str(number).encode()
        await client.room()
        sent_at = time.perf_counter_ns()
        client.publish(asked)
        try:
            async with asyncio.timeout(options.timeout):
                while (await answers.get()).correlation != asked.correlation:
                    pass
        except TimeoutError:
            client.raise_if_ended()
            raise NetworkError(
                f"nothing answered a request within {options.timeout:g}s",
                cause=None if options.responders else "start a responder, or add -responders 1",
            ) from None
        run.report.latencies.add(time.perf_counter_ns() - sent_at)
        run.report.count(options.size)


async def reply(run: Run) -> None:
    options, report = run.options, run.report
    report.unit, report.expected = "requests", options.msgs
    await _declare_queue(run)
    await _start_responders(run, options.clients, report)
    run.notify(f"subscribed to {options.topic}")
    await (run.until_received(options.wait) if options.msgs else run.until(lambda: False))


async def _start_responders(run: Run, count: int, report: Report) -> None:
    def respond(client: Client, letter: Letter) -> None:
        if letter.reply_to:
            client.answer(letter, letter.payload)
            report.count(len(letter.payload))
            report.started = report.started or report.finished

    topic = run.options.topic
    if count > 1 and run.options.protocol == "5":
        topic = f"$share/{run.name}/{topic}"
    for client in await run.fleet(count):
        client.on_letter = partial(respond, client)
        if run.options.protocol == "1.0":
            await client.advertise("")
            await client.room()
        await client.subscribe(topic)


async def churn(run: Run) -> None:
    report = run.report
    report.unit, report.expected = "connections", run.options.msgs

    async def cycle(index: int) -> None:
        for turn in range(run.share(index)):
            client = await _timed_join(run, index + turn)
            await run.leave(client)
            report.count()

    report.start()
    await together(map(cycle, range(run.options.clients)))


async def idle(run: Run) -> None:
    """The rate is that of connecting. A client counts only if it still answers at the end."""
    options, report = run.options, run.report
    report.unit, report.expected = "connections", options.clients
    report.start()
    clients = await together(_timed_join(run, index) for index in range(options.clients))
    report.finished = time.perf_counter()
    run.notify(f"holding {len(clients)} connections for {options.duration:g}s")
    try:
        await run.until(lambda: False, options.duration)
        await together(client.round_trip() for client in clients)
    finally:
        report.done = sum(not client.ended.done() for client in clients)


async def _timed_join(run: Run, index: int) -> Client:
    client = await run.join(run.client(index))
    run.report.latencies.add(client.login_nanoseconds)
    return client


async def retained(run: Run) -> None:
    """Times the retained messages that a new subscription gets, and deletes them afterwards."""
    options, report = run.options, run.report
    report.expected = options.msgs * options.clients
    prefix = f"{options.topic}/{run.name}"
    stamper = Stamper(options.size, timed=False)

    async def write(delete: bool) -> Report:
        def letter(number: int) -> Letter:
            payload = b"" if delete else stamper.payload(number)
            return Letter(f"{prefix}/{number}", payload, qos=1, retain=True)

        return await _fill(run, (partial(letter, number) for number in range(options.msgs)))

    run.cleanups.append(partial(write, delete=True))
    _note_fill(run, await write(delete=False))
    clients = await run.fleet()
    for client in clients:
        client.on_letter = run.receiver(Ledger(), retained=True)
    report.start()
    await together(client.subscribe(f"{prefix}/#", options.qos) for client in clients)
    await run.until_received(first_within=options.timeout)


async def resume(run: Run) -> None:
    """Times stored sessions from reconnecting until drained, and ends them afterwards."""
    options, report = run.options, run.report
    report.expected = options.msgs * options.clients
    indexes = range(options.clients)

    def session(index: int) -> Client:
        return run.client(index, session=f"{run.name}s{index}", resume=True)

    async def leave_offline(index: int) -> None:
        client = await run.join(session(index))
        await subscribe_stored(run, client)
        await run.leave(client)

    async def come_back(index: int) -> None:
        client = session(index)
        client.on_letter = run.receiver(Ledger())
        report.latencies.add((await run.join(client)).login_nanoseconds)

    run.cleanups.append(lambda: together(end_session(run, f"{run.name}s{i}") for i in indexes))
    await together(map(leave_offline, indexes))
    _note_fill(run, await _fill(run, run.stamped(options.msgs, options.qos)))
    report.start()
    await together(map(come_back, indexes))
    await run.until_received(first_within=options.timeout)


async def subscribe_stored(run: Run, client: Client) -> None:
    if not await client.subscribe(run.options.topic, run.options.qos):
        raise BackendError(
            f"{run.options.topic} was granted only QoS 0, so nothing is stored for a session",
            cause="on a gateway, use a topic that a binding covers",
        )


async def end_session(run: Run, client_id: str, server: int = 0) -> None:
    await run.leave(await run.join(run.client(server, session=client_id)))


async def _fill(run: Run, letters: Iterable[Callable[[], Letter]]) -> Report:
    report = Report("", 1)
    client = await run.join(run.client(0))
    await client.advertise(run.options.topic)
    report.start()
    await run.send(client, letters, report)
    await run.leave(client)
    return report


def _note_fill(run: Run, filled: Report) -> None:
    run.report.counts["published"] = filled.done
    run.report.counts["published_per_s"] = round(filled.done / filled.seconds)


async def _declare_queue(run: Run) -> None:
    if run.options.protocol in ("0-9-1", "1.0"):
        await Amqp091Client.declare(run.client(0).endpoint, run.options.topic)

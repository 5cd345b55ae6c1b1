"""The modes of `bench`. Each is written once, for whichever protocol the run speaks."""

import asyncio
import time
from functools import partial

from mqops.gateway.tools.bench.measurements import BenchReport, Stamper, StampSet
from mqops.gateway.tools.bench.run import BenchRun, Messages, WindowedPublisher, gather_or_cancel
from mqops.gateway.tools.clients.amqp091 import Amqp091Client
from mqops.gateway.tools.clients.base import ClientMessage, ProtocolClient
from mqops.support.errors import BackendError, NetworkError


async def publish(run: BenchRun) -> None:
    options, report = run.options, run.report
    report.expected = options.msgs
    await _declare_queue(run)
    clients = await run.connect_clients()
    await gather_or_cancel(client.prepare_publish(options.topic) for client in clients)
    publishers = [WindowedPublisher(client, options, report) for client in clients]
    report.start()
    await gather_or_cancel(
        publisher.send(run.stamped(run.message_count(index)))
        for index, publisher in enumerate(publishers)
    )


async def subscribe(run: BenchRun) -> None:
    options, report = run.options, run.report
    report.expected = options.msgs
    await _declare_queue(run)
    # The members of a group split the messages, so a copy at any of them is a duplicate.
    group = StampSet() if options.topic.startswith(("$share/", "/queues/")) else None
    clients = await run.connect_clients()
    for client in clients:
        client.on_message = run.receiver(group or StampSet())
    granted = await gather_or_cancel(each.subscribe(options.topic, options.qos) for each in clients)
    report.counts["qos"] = min(granted)
    run.notify(f"subscribed to {options.topic}")
    await run.until_received(first_within=options.wait)


async def request(run: BenchRun) -> None:
    options, report = run.options, run.report
    report.unit, report.expected = "requests", options.msgs
    await _declare_queue(run)
    await _start_responders(run, options.responders, BenchReport("", 0))
    clients = await run.connect_clients()
    inboxes = await gather_or_cancel(client.listen_for_replies(options.topic) for client in clients)
    await gather_or_cancel(client.prepare_publish(options.topic) for client in clients)
    report.start()
    await gather_or_cancel(
        _ask(run, client, inbox, run.message_count(index))
        for index, (client, inbox) in enumerate(zip(clients, inboxes, strict=True))
    )


async def _ask(run: BenchRun, client: ProtocolClient, inbox: str, count: int) -> None:
    """Send requests one at a time. Only the answer with a request's correlation counts."""
    options = run.options
    stamper = Stamper(options.size, timed=False)
    answers: asyncio.Queue[ClientMessage] = asyncio.Queue()
    client.on_message = answers.put_nowait
    for number in range(count):
        asked = ClientMessage(options.topic, stamper.payload(number), reply_to=inbox)
        asked.correlation = str(number).encode()
        await client.wait_for_credit()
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


async def reply(run: BenchRun) -> None:
    options, report = run.options, run.report
    report.unit, report.expected = "requests", options.msgs
    await _declare_queue(run)
    await _start_responders(run, options.clients, report)
    run.notify(f"subscribed to {options.topic}")
    await (run.until_received(options.wait) if options.msgs else run.until(lambda: False))


async def _start_responders(run: BenchRun, count: int, report: BenchReport) -> None:
    def respond(client: ProtocolClient, message: ClientMessage) -> None:
        if message.reply_to:
            client.answer(message, message.payload)
            report.count(len(message.payload))
            report.started = report.started or report.finished

    topic = run.options.topic
    if count > 1 and run.options.protocol == "5":
        topic = f"$share/{run.name}/{topic}"
    for client in await run.connect_clients(count):
        client.on_message = partial(respond, client)
        if run.options.protocol == "1.0":
            await client.prepare_publish("")
            await client.wait_for_credit()
        await client.subscribe(topic)


async def churn(run: BenchRun) -> None:
    report = run.report
    report.unit, report.expected = "connections", run.options.msgs

    async def cycle(index: int) -> None:
        for attempt in range(run.message_count(index)):
            client = await _timed_connect(run, index + attempt)
            await run.disconnect(client)
            report.count()

    report.start()
    await gather_or_cancel(map(cycle, range(run.options.clients)))


async def idle(run: BenchRun) -> None:
    """Hold connections open. The rate is that of connecting; only survivors count."""
    options, report = run.options, run.report
    report.unit, report.expected = "connections", options.clients
    report.start()
    clients = await gather_or_cancel(_timed_connect(run, index) for index in range(options.clients))
    report.finished = time.perf_counter()
    run.notify(f"holding {len(clients)} connections for {options.duration:g}s")
    try:
        await run.until(lambda: False, options.duration)
        await gather_or_cancel(client.round_trip() for client in clients)
    finally:
        report.done = sum(not client.ended.done() for client in clients)


async def _timed_connect(run: BenchRun, index: int) -> ProtocolClient:
    client = await run.connect(run.client(index))
    run.report.latencies.add(client.login_nanoseconds)
    return client


async def retained(run: BenchRun) -> None:
    """Times the retained messages that a new subscription gets, and deletes them afterwards."""
    options, report = run.options, run.report
    report.expected = options.msgs * options.clients
    prefix = f"{options.topic}/{run.name}"
    stamper = Stamper(options.size, timed=False)

    async def write(delete: bool) -> BenchReport:
        def message(number: int) -> ClientMessage:
            payload = b"" if delete else stamper.payload(number)
            return ClientMessage(f"{prefix}/{number}", payload, qos=1, retain=True)

        return await _fill(run, (partial(message, number) for number in range(options.msgs)))

    run.cleanups.append(partial(write, delete=True))
    _note_fill(run, await write(delete=False))
    clients = await run.connect_clients()
    for client in clients:
        client.on_message = run.receiver(StampSet(), retained=True)
    report.start()
    await gather_or_cancel(client.subscribe(f"{prefix}/#", options.qos) for client in clients)
    await run.until_received(first_within=options.timeout)


async def resume(run: BenchRun) -> None:
    """Times stored sessions from reconnecting until drained, and ends them afterwards."""
    options, report = run.options, run.report
    report.expected = options.msgs * options.clients
    indexes = range(options.clients)
    client_ids = [f"{run.name}s{index}" for index in indexes]

    def session(index: int) -> ProtocolClient:
        return run.client(index, session=client_ids[index], resume=True)

    async def leave_offline(index: int) -> None:
        client = await run.connect(session(index))
        await subscribe_stored(run, client)
        await run.disconnect(client)

    async def come_back(index: int) -> None:
        client = session(index)
        client.on_message = run.receiver(StampSet())
        report.latencies.add((await run.connect(client)).login_nanoseconds)

    run.cleanups.append(lambda: gather_or_cancel(end_session(run, name) for name in client_ids))
    await gather_or_cancel(map(leave_offline, indexes))
    _note_fill(run, await _fill(run, run.stamped(options.msgs)))
    report.start()
    await gather_or_cancel(map(come_back, indexes))
    await run.until_received(first_within=options.timeout)


async def subscribe_stored(run: BenchRun, client: ProtocolClient) -> None:
    if not await client.subscribe(run.options.topic, run.options.qos):
        raise BackendError(
            f"{run.options.topic} was granted only QoS 0, so nothing is stored for a session",
            cause="on a gateway, use a topic that a binding covers",
        )


async def end_session(run: BenchRun, client_id: str, server: int = 0) -> None:
    await run.disconnect(await run.connect(run.client(server, session=client_id)))


async def _fill(run: BenchRun, messages: Messages) -> BenchReport:
    report = BenchReport("", 1)
    client = await run.connect(run.client(0))
    await client.prepare_publish(run.options.topic)
    report.start()
    await WindowedPublisher(client, run.options, report).send(messages)
    await run.disconnect(client)
    return report


def _note_fill(run: BenchRun, filled: BenchReport) -> None:
    run.report.counts["published"] = filled.done
    run.report.counts["published_per_s"] = round(filled.done / filled.seconds)


async def _declare_queue(run: BenchRun) -> None:
    if run.options.protocol in ("0-9-1", "1.0"):
        await Amqp091Client.declare(run.client(0).endpoint, run.options.topic)

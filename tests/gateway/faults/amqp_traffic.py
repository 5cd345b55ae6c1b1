"""AMQP clients of both versions that resend what was not confirmed, and count what they settle.

A consumer always leaves its newest deliveries unsettled, and forgets them when its connection
ends. So the count is complete only if the gateway brings those back.
"""

import asyncio
import collections
import contextlib
import importlib
import logging
import random
import threading

import aio_pika
import pika.exceptions

from tests.brokers import toolchains
from tests.gateway.amqp.clients import Endpoint
from tests.gateway.faults.harness import RECOVERY_DEADLINE, wait_for_the_rest

WINDOW = 20
UNSETTLED = 5
PACE = 0.02
QUEUES = {"0-9-1": "faults-091", "1.0": "faults-10"}


def _proton():
    library = toolchains.library("proton")
    importlib.import_module("proton.utils")
    return library


@contextlib.contextmanager
def _connection10(port):
    connection = _proton().utils.BlockingConnection(f"127.0.0.1:{port}", 2 * RECOVERY_DEADLINE)
    try:
        yield connection
    finally:
        connection.close()


class Client(threading.Thread):
    """Reconnects, to any gateway, until it is stopped."""

    def __init__(self, ports, first):
        super().__init__(daemon=True)
        self.ports, self.port = ports, ports[first]
        self.stopped = threading.Event()
        self.finishing = False
        self.connections = self.count = 0
        self.failure = None

    def run(self):
        choose = random.Random(type(self).__name__)
        broken = (OSError, pika.exceptions.AMQPConnectionError, _proton().ConnectionException)
        try:
            while not self.stopped.wait(PACE):
                with contextlib.suppress(*broken):
                    self.talk()
                self.port = choose.choice(self.ports)
        except Exception as error:
            self.failure = error


class Publisher(Client):
    def __init__(self, ports, first, version):
        super().__init__(ports, first)
        self.version = version
        self.sent = 0
        self.unconfirmed = []

    def batches(self):
        while not self.stopped.wait(PACE):
            while not self.finishing and len(self.unconfirmed) < WINDOW:
                self.unconfirmed.append(f"{self.version} {self.sent}".encode())
                self.sent += 1
            yield list(self.unconfirmed)

    def confirmed(self, body):
        self.unconfirmed.remove(body)
        self.count += 1


class Publisher091(Publisher):
    def talk(self):
        asyncio.run(self._publish())

    async def _publish(self):
        errors = aio_pika.exceptions
        with contextlib.suppress(errors.AMQPError, errors.ChannelInvalidStateError, RuntimeError):
            async with await aio_pika.connect(Endpoint(self.port).url) as connection:
                channel = await connection.channel(on_return_raises=True)
                exchange = await channel.get_exchange("amq.fanout", ensure=False)
                self.connections += 1
                for batch in self.batches():
                    sends = [exchange.publish(aio_pika.Message(body), "") for body in batch]
                    results = await asyncio.gather(*sends, return_exceptions=True)
                    for body, result in zip(batch, results, strict=True):
                        assert not isinstance(result, errors.DeliveryError), result
                        if not isinstance(result, BaseException):
                            self.confirmed(body)
                    if self.unconfirmed:
                        return


class Publisher10(Publisher):
    def talk(self):
        proton = _proton()
        with _connection10(self.port) as connection:
            link = connection.create_sender("/exchanges/amq.fanout").link
            self.connections += 1
            for batch in self.batches():
                sent = [link.send(proton.Message(body, inferred=True)) for body in batch]
                for body, delivery in zip(batch, sent, strict=True):
                    connection.wait(lambda: delivery.settled)  # noqa: B023
                    assert delivery.remote_state == proton.Delivery.ACCEPTED
                    delivery.settle()
                    self.confirmed(body)


class Consumer(Client):
    def __init__(self, ports, first):
        super().__init__(ports, first)
        self.settled = collections.Counter()
        self.abandoned = 0
        self.out_of_order = []
        self._newest = {}  # publisher -> its highest number so far
        self._seen = set()

    def consume(self, deliveries, settle):
        """`deliveries` yields a body, a token and the redelivered flag, or None after a lull."""
        unsettled = collections.deque()
        self.connections += 1
        try:
            for delivery in deliveries:
                if self.stopped.is_set():
                    return
                if delivery is not None:
                    body, token, redelivered = delivery
                    self._note_order(body, redelivered)
                    unsettled.append((body, token))
                while len(unsettled) > (0 if self.finishing else UNSETTLED):
                    body, token = unsettled.popleft()
                    self.settled[body] += 1
                    self.count += 1
                    settle(token)
        finally:
            self.abandoned += len(unsettled)

    def _note_order(self, body, redelivered):
        """Only a repeat, or a message that says it was taken before, may follow a later one."""
        publisher, number = body.split()
        newest = self._newest.get(publisher, -1)
        if int(number) < newest and not redelivered and body not in self._seen:
            self.out_of_order.append((body, newest))
        self._newest[publisher] = max(newest, int(number))
        self._seen.add(body)


class Consumer091(Consumer):
    def talk(self):
        with Endpoint(self.port).connect() as connection:
            channel = connection.channel()
            channel.basic_qos(prefetch_count=100)
            events = channel.consume(QUEUES["0-9-1"], inactivity_timeout=0.2)
            deliveries = (
                how and (body, how.delivery_tag, how.redelivered) for how, _, body in events
            )
            self.consume(deliveries, channel.basic_ack)


class Consumer10(Consumer):
    def talk(self):
        with _connection10(self.port) as connection:
            receiver = connection.create_receiver(f"/queues/{QUEUES['1.0']}", credit=100)
            self.consume(self._deliveries(receiver), lambda _: receiver.accept())

    def _deliveries(self, receiver):
        while True:
            try:
                message = receiver.receive(0.2)
                yield bytes(message.body), None, not message.first_acquirer
            except _proton().Timeout:
                yield None


class AmqpTraffic:
    """A publisher and a consumer of each version. Every message goes to both consumers' queues."""

    protocol = "amqp"
    bindings = ({"subjects": ["amqp.>"], "stream": "AMQP"},)
    limits = {"ack_wait": "5s"}  # noqa: RUF012

    def __init__(self):
        self._publishers, self._consumers = [], []

    def start(self, ports):
        for library in ("aio_pika", "aiormq", "pika", "proton"):
            logging.getLogger(library).setLevel(logging.CRITICAL)
        with Endpoint(ports[0]).connect() as connection:
            channel = connection.channel()
            for queue in QUEUES.values():
                channel.queue_declare(queue, durable=True)
                channel.queue_bind(queue, "amq.fanout")
        self._consumers = [Consumer091(ports, 0), Consumer10(ports, 1)]
        self._publishers = [Publisher091(ports, 1, "0-9-1"), Publisher10(ports, 0, "1.0")]
        for client in self._consumers + self._publishers:
            client.start()

    def progress(self):
        clients = self._publishers + self._consumers
        for client in clients:
            if client.failure:
                raise client.failure
        return [client.count for client in clients]

    def finish(self):
        clients = self._publishers + self._consumers
        for client in clients:
            client.finishing = True

        def missing():
            # By counts: comparing whole sets at each poll would starve the consumers' threads.
            total = sum(publisher.sent for publisher in self._publishers)
            short = {type(each).__name__: total - len(each.settled) for each in self._consumers}
            short |= {each.version: len(each.unconfirmed) for each in self._publishers}
            return {name: count for name, count in short.items() if count}

        wait_for_the_rest(self, missing)
        self.stop()
        sent = {f"{p.version} {n}".encode() for p in self._publishers for n in range(p.sent)}
        confirmed = len(sent)
        for consumer in self._consumers:
            lost = sent - set(consumer.settled)
            assert not lost, f"{len(lost)} are lost, such as {sorted(lost)[:5]}"
            assert not consumer.out_of_order, consumer.out_of_order[:5]
        return {
            "confirmed": confirmed,
            "left_unsettled": sum(consumer.abandoned for consumer in self._consumers),
            "repeats": sum(consumer.count - confirmed for consumer in self._consumers),
            "reconnects": sum(client.connections - 1 for client in clients),
        }

    def stop(self):
        clients = self._publishers + self._consumers
        for client in clients:
            client.stopped.set()
        for client in clients:
            client.join(RECOVERY_DEADLINE)

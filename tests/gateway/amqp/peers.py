"""An independent client of each protocol behind one interface, for messages that cross over.

Each peer takes a NATS subject and writes it as its own users would.
"""

import queue
from dataclasses import dataclass, field

import paho.mqtt.client as mqtt
import pika
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from tests.gateway.amqp.clients import PATIENCE, Consumer, unique


@dataclass
class Letter:
    """`reply_to` is in the terms of the peer that sends or receives the letter."""

    body: bytes
    content_type: str | None = None
    correlation: str | bytes | None = None
    user: dict = field(default_factory=dict)
    reply_to: str | None = field(default=None, compare=False)


class NatsPeer:
    def __init__(self, observer):
        self._observer = observer

    def listen(self, subject):
        received = self._observer.subscribe(subject)
        return lambda: self._letter(received.get(timeout=PATIENCE))

    def inbox(self):
        subject = f"_INBOX.{unique('nats')}"
        return subject, self.listen(subject)

    def send(self, subject, letter):
        headers = {"Content-Type": letter.content_type, "Correlation-Id": letter.correlation}
        # On a stored subject the stream itself answers to a message's reply subject.
        stored = subject.startswith("orders.")
        headers |= {"Reply-To": letter.reply_to if stored else None, **letter.user}
        headers = {name: value for name, value in headers.items() if value is not None}
        reply = "" if stored else letter.reply_to or ""
        self._observer.publish(subject, letter.body, headers=headers, reply=reply)

    answer = send

    def _letter(self, message):
        user = {k: v for k, v in (message.headers or {}).items() if not k.startswith("Mqgw-")}
        reply_to = user.pop("Reply-To", None) or message.reply
        content_type, correlation = user.pop("Content-Type", None), user.pop("Correlation-Id", None)
        return Letter(message.data, content_type, correlation, user, reply_to)


class MqttPeer:
    def __init__(self, port):
        self._subscribed = queue.Queue()
        self._client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2, protocol=mqtt.MQTTv5)
        self._client.on_subscribe = lambda *arguments: self._subscribed.put(arguments)
        self._client.connect("127.0.0.1", port)
        self._client.loop_start()

    def close(self):
        self._client.disconnect()
        self._client.loop_stop()

    def listen(self, subject):
        received, topic = queue.Queue(), subject.replace(".", "/")
        self._client.message_callback_add(topic, lambda *arguments: received.put(arguments[2]))
        self._client.subscribe(topic, qos=1)
        self._subscribed.get(timeout=PATIENCE)
        return lambda: self._letter(received.get(timeout=PATIENCE))

    def inbox(self):
        name = unique("mqtt")
        return f"replies/{name}", self.listen(f"replies.{name}")

    def send(self, subject, letter):
        self.answer(subject.replace(".", "/"), letter)

    def answer(self, topic, letter):
        properties = Properties(PacketTypes.PUBLISH)
        correlation = letter.correlation
        for name, value in {
            "ContentType": letter.content_type,
            "CorrelationData": correlation.encode()
            if isinstance(correlation, str)
            else correlation,
            "ResponseTopic": letter.reply_to,
            "UserProperty": list(letter.user.items()),
        }.items():
            if value:
                setattr(properties, name, value)
        self._client.publish(topic, letter.body, 1, False, properties).wait_for_publish(PATIENCE)

    def _letter(self, message):
        found = vars(message.properties)
        correlation = found.get("CorrelationData")
        return Letter(
            message.payload,
            found.get("ContentType"),
            correlation.decode() if correlation and correlation.isascii() else correlation,
            dict(found.get("UserProperty", [])),
            found.get("ResponseTopic"),
        )


class PikaPeer:
    def __init__(self, connection):
        self._channel = connection.channel()
        self._channel.confirm_delivery()

    def listen(self, subject):
        name = self._channel.queue_declare("", exclusive=True).method.queue
        self._channel.queue_bind(name, "amq.topic", subject)
        return self._consume(name)

    def inbox(self):
        return "amq.rabbitmq.reply-to", self._consume("amq.rabbitmq.reply-to")

    def send(self, subject, letter):
        self.answer(subject, letter, "amq.topic")

    def answer(self, key, letter, exchange=""):
        properties = pika.BasicProperties(
            content_type=letter.content_type,
            correlation_id=letter.correlation,
            reply_to=letter.reply_to,
            headers=letter.user,
        )
        self._channel.basic_publish(exchange, key, letter.body, properties, mandatory=True)

    def _consume(self, name):
        consumer = Consumer(self._channel, name, auto_ack=True)

        def receive():
            consumer.bodies(1)
            _, got, body = consumer.got.pop(0)
            return Letter(
                body, got.content_type, got.correlation_id, got.headers or {}, got.reply_to
            )

        return receive


class ProtonPeer:
    def __init__(self, proton, connection):
        self._proton = proton
        self._connection = connection
        self._relay = connection.create_sender(None)

    def listen(self, subject):
        receiver = self._connection.create_receiver(subject, credit=10)
        return lambda: self._letter(receiver)

    def inbox(self):
        receiver = self._connection.create_receiver(None, dynamic=True, credit=10)
        return receiver.remote_source.address, lambda: self._letter(receiver)

    def send(self, address, letter):
        message = self._proton.Message(letter.body, inferred=True, address=address)
        message.correlation_id, message.reply_to = letter.correlation, letter.reply_to
        message.properties = letter.user
        if letter.content_type:
            message.content_type = letter.content_type
        self._relay.send(message)

    answer = send

    def _letter(self, receiver):
        got = receiver.receive(PATIENCE)
        receiver.accept()
        content_type = None if got.content_type == "None" else got.content_type
        correlation = got.correlation_id
        correlation = correlation if isinstance(correlation, str | None) else bytes(correlation)
        return Letter(
            bytes(got.body), content_type, correlation, got.properties or {}, got.reply_to
        )

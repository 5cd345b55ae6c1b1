"""A NATS client. A publish with a QoS above 0 waits for a stream's acknowledgement."""

import asyncio
import json
from secrets import token_hex

from mqops.gateway.core.envelope import CONTENT_TYPE, decode_envelope
from mqops.gateway.net.nats.jetstream import PubAck, decode_response
from mqops.gateway.tools.clients.base import Client, Endpoint, Letter, Outcome
from mqops.support.errors import AuthError, BackendError, MqopsError, UsageError
from mqops.support.nats_protocol import (
    Message,
    NatsProtocolError,
    Parser,
    encode_headers,
    publish_line,
)
from mqops.support.subjects import is_publishable, is_valid

_ACKS = "0"


class NatsClient(Client):
    garbled = (NatsProtocolError,)

    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__(endpoint)
        self._parser = Parser(self._on_messages, self._on_control)
        self._inbox = f"_INBOX.{token_hex(8)}"
        self._serial = 0
        self._pings = 0
        self._pongs = 0

    async def subscribe(self, topic: str, qos: int = 0) -> int:
        if not is_valid(topic):
            raise UsageError(f"{topic!r} is not a NATS subject")
        self._serial += 1
        self._send(f"SUB {topic} {self._serial}\r\n".encode())
        await self.round_trip()
        return 0

    async def listen_for_replies(self, topic: str) -> str:
        await self.subscribe(inbox := f"_INBOX.{token_hex(8)}")
        return inbox

    async def advertise(self, topic: str) -> None:
        if not is_publishable(topic):
            raise UsageError(f"{topic!r} is not a NATS subject that can be published to")
        self._send(f"SUB {self._inbox}.* {_ACKS}\r\n".encode())

    def publish(self, letter: Letter, outcome: Outcome | None = None) -> None:
        reply = letter.reply_to
        if outcome:
            self._serial += 1
            self._unanswered[self._serial] = outcome
            reply = f"{self._inbox}.{self._serial}"
        pairs = [(CONTENT_TYPE, letter.content_type)] if letter.content_type else []
        headers = encode_headers([*pairs, *letter.properties])
        line = publish_line(letter.topic, reply, len(headers), len(letter.payload))
        self._send(b"".join([line, headers, letter.payload, b"\r\n"]))

    async def round_trip(self) -> None:
        self._pings += 1
        self._send(b"PING\r\n")
        await self._expect(self._pings)

    async def _open(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        """NATS greets in the clear, and TLS starts after that."""
        reader, writer = await asyncio.open_connection(*self.endpoint.address)
        try:
            if await reader.read(5) != b"INFO ":
                raise ConnectionError("it is not a NATS server")
            await reader.readline()
            if self.endpoint.tls:
                await writer.start_tls(
                    self.endpoint.tls, server_hostname=self.endpoint.address.host
                )
        except BaseException:
            writer.close()
            raise
        return reader, writer

    async def _log_in(self) -> None:
        options: dict[str, object] = {"verbose": False, "headers": True, "no_responders": True}
        if self.endpoint.user:
            options |= {"user": self.endpoint.user, "pass": self.endpoint.password}
        elif self.endpoint.password:
            options["auth_token"] = self.endpoint.password
        self._send(f"CONNECT {json.dumps(options)}\r\n".encode())
        await self.round_trip()

    async def _log_out(self) -> None:
        """NATS has no farewell."""

    def _feed(self, data: bytes) -> None:
        self._parser.feed(data)

    def _on_control(self, line: str) -> None:
        if line == "PING":
            self._send(b"PONG\r\n")
        elif line == "PONG":
            self._pongs += 1
            self._resolve(self._pongs)
        elif line.startswith("-ERR"):
            kind = AuthError if "Violation" in line else BackendError
            raise kind(f"NATS at {self.endpoint.address} refused", cause=line[4:].strip(" '"))

    def _on_messages(self, sid: str, messages: list[Message]) -> None:
        for message in messages:
            if sid == _ACKS:
                self._on_ack(message)
                continue
            letter = Letter(message.subject, message.payload, reply_to=message.reply)
            if message.headers:
                envelope = decode_envelope(message.headers, message.reply)
                letter.reply_to = envelope.reply_to or ""
                letter.correlation = envelope.correlation or b""
                letter.content_type = envelope.content_type or ""
                letter.properties = tuple(envelope.user)
            self.on_letter(letter)

    def _on_ack(self, message: Message) -> None:
        number = int(message.subject.rpartition(".")[2])
        if message.status() == 503:
            self._settle(number, "no stream captures the subject")
            return
        try:
            ack = decode_response("the publish", message.payload, PubAck)
        except MqopsError as error:
            self._settle(number, str(error))
        else:
            self._settle(number, None if ack.stream else "the answer is not from a stream")

"""A NATS client. A publish with a QoS above 0 waits for a stream's acknowledgement."""

import asyncio
import json
from secrets import token_hex

from mqops.gateway.core.envelope import CONTENT_TYPE, decode_envelope
from mqops.gateway.net.nats.jetstream import PubAck, decode_response
from mqops.gateway.tools.clients.base import AckCallback, ClientMessage, Endpoint, ProtocolClient
from mqops.support import nats_protocol
from mqops.support.errors import AuthError, BackendError, MqopsError, UsageError
from mqops.support.subjects import is_publishable, is_valid

_ACKS = "0"


class NatsClient(ProtocolClient):
    """Speaks core NATS, on one connection that is never made again."""

    decode_errors = (nats_protocol.NatsProtocolError,)

    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__(endpoint)
        self._parser = nats_protocol.NatsParser(self._on_messages, self._on_control)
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

    async def prepare_publish(self, topic: str) -> None:
        if not is_publishable(topic):
            raise UsageError(f"{topic!r} is not a NATS subject that can be published to")
        self._send(f"SUB {self._inbox}.* {_ACKS}\r\n".encode())

    def publish(self, message: ClientMessage, outcome: AckCallback | None = None) -> None:
        reply = message.reply_to
        if outcome:
            self._serial += 1
            self._unanswered[self._serial] = outcome
            reply = f"{self._inbox}.{self._serial}"
        pairs = [(CONTENT_TYPE, message.content_type)] if message.content_type else []
        headers = nats_protocol.encode_headers([*pairs, *message.properties])
        line = nats_protocol.publish_line(message.topic, reply, len(headers), len(message.payload))
        self._send(b"".join([line, headers, message.payload, b"\r\n"]))

    async def round_trip(self) -> None:
        self._pings += 1
        self._send(b"PING\r\n")
        await self._expect(self._pings)

    async def _open(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        """Connect, and start TLS after the greeting, which NATS sends in the clear."""
        host, port = self.endpoint.address
        reader, writer = await asyncio.open_connection(host, port)
        try:
            if await reader.read(5) != b"INFO ":
                raise ConnectionError("it is not a NATS server")
            await reader.readline()
            if self.endpoint.tls:
                await writer.start_tls(self.endpoint.tls, server_hostname=host)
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
        """Does nothing: NATS has no logout."""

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

    def _on_messages(self, sid: str, arrived: list[nats_protocol.NatsMessage]) -> None:
        for got in arrived:
            if sid == _ACKS:
                self._on_ack(got)
                continue
            message = ClientMessage(got.subject, got.payload, reply_to=got.reply)
            if got.headers:
                envelope = decode_envelope(got.headers, got.reply)
                message.reply_to = envelope.reply_to or ""
                message.correlation = envelope.correlation or b""
                message.content_type = envelope.content_type or ""
                message.properties = tuple(envelope.user)
            self.on_message(message)

    def _on_ack(self, got: nats_protocol.NatsMessage) -> None:
        number = int(got.subject.rpartition(".")[2])
        if got.status() == 503:
            self._settle(number, "no stream captures the subject")
            return
        try:
            ack = decode_response("the publish", got.payload, PubAck)
        except MqopsError as error:
            self._settle(number, str(error))
        else:
            self._settle(number, None if ack.stream else "the answer is not from a stream")

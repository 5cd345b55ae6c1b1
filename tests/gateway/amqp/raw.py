"""Clients that send exactly the frames that a test asks for, which no real client would."""

import socket

from mqops.gateway.amqp.codec.inbound import ReceiveBuffer
from mqops.gateway.amqp.codec.v091 import encoding as codec091
from mqops.gateway.amqp.codec.v091 import frames as frames091
from mqops.gateway.amqp.codec.v091 import methods
from mqops.gateway.amqp.codec.v10 import encoding as codec10
from mqops.gateway.amqp.codec.v10 import frames as frames10
from mqops.gateway.amqp.codec.v10 import performatives as p
from tests.gateway.amqp.clients import PATIENCE


class Raw:
    def __init__(self, endpoint, frames):
        self.socket = socket.create_connection(("127.0.0.1", endpoint.port), PATIENCE)
        self.inbound = ReceiveBuffer()
        self.frames = frames.FrameReader(self.inbound, 1 << 20)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()

    def read(self, enough):
        while not (result := enough()):
            data = self.socket.recv(1 << 16)
            assert data, "the connection was closed"
            self.inbound.feed(data)
        return result

    def expect(self, kind):
        """Skip to the next frame of this kind."""
        while not isinstance(found := self.next(), kind):
            pass
        return found

    def is_closed(self):
        return not self.inbound.has(1) and self.socket.recv(1) == b""


class Raw091(Raw):
    """Logged in, with channel 1 open."""

    def __init__(self, endpoint, heartbeat=0):
        super().__init__(endpoint, frames091)
        self.socket.sendall(frames091.PROTOCOL_HEADER)
        login = f"\0{endpoint.user}\0{endpoint.password}".encode()
        self.send(methods.ConnectionStartOk({}, "PLAIN", login, "en_US"), channel=0)
        self.send(methods.ConnectionTuneOk(0, 0, heartbeat), methods.ConnectionOpen(), channel=0)
        self.send(methods.ChannelOpen())
        self.expect(methods.ChannelOpenOk)

    def send(self, *sent, channel=1):
        frames = [m if isinstance(m, bytes) else codec091.method_frame(channel, m) for m in sent]
        self.socket.sendall(b"".join(frames))

    def next(self):
        """A method, or the kind of any other frame."""
        self.read(self.frames.advance)
        if self.frames.kind != frames091.METHOD:
            return self.frames.kind
        return codec091.decode_method(self.frames.payload)


class Raw10(Raw):
    """Open without SASL, with a session begun on channel 0."""

    def __init__(self, endpoint, window=1000, **opening):
        super().__init__(endpoint, frames10)
        begin = p.Begin(next_outgoing_id=0, incoming_window=window, outgoing_window=1000)
        self.send(frames10.PROTOCOL_HEADER, p.Open("raw", **opening), begin)
        assert self.read(lambda: self.inbound.take(8)) == frames10.PROTOCOL_HEADER
        self.expect(p.Begin)

    def send(self, *sent):
        frames = [m if isinstance(m, bytes) else codec10.performative_frame(0, m) for m in sent]
        self.socket.sendall(b"".join(frames))

    def transfer(self, transfer, payload):
        self.send(frames10.frame(frames10.AMQP, 0, codec10.encode_composite(transfer) + payload))

    def next(self):
        """A performative, or None for an empty frame. What follows it is left in `payload`."""
        self.read(self.frames.advance)
        if not self.frames.body:
            return None
        performative, end = codec10.decode_performative(self.frames.body)
        self.payload = self.frames.body[end:]
        return performative

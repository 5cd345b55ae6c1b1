"""Adapts asyncio's protocol callbacks to our classes, which mypyc cannot compile as subclasses."""

import asyncio
from collections.abc import Callable
from typing import Protocol, cast


class SocketReceiver(Protocol):
    def data_received(self, data: bytes) -> None: ...

    def set_buffer_full(self, full: bool) -> None:
        """The socket's write buffer filled up, or drained."""

    def connection_lost(self, reason: str) -> None: ...


class ProtocolAdapter(asyncio.Protocol):
    """An asyncio protocol that passes each event on to a `SocketReceiver`."""

    __slots__ = ("_receiver",)

    def __init__(self, receiver: SocketReceiver) -> None:
        self._receiver = receiver

    def data_received(self, data: bytes) -> None:
        self._receiver.data_received(data)

    def pause_writing(self) -> None:
        self._receiver.set_buffer_full(True)

    def resume_writing(self) -> None:
        self._receiver.set_buffer_full(False)

    def connection_lost(self, exc: Exception | None) -> None:
        self._receiver.connection_lost(str(exc or "closed by the peer"))


class ServerProtocolAdapter(ProtocolAdapter):
    """The adapter for an accepted socket, whose receiver is made once the transport exists."""

    __slots__ = ("_accept",)

    def __init__(self, accept: Callable[[asyncio.Transport], SocketReceiver]) -> None:
        self._accept = accept

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._receiver = self._accept(cast("asyncio.Transport", transport))

"""The bridge from asyncio's protocol class to ours, which mypyc could not compile as subclasses."""

import asyncio
from collections.abc import Callable
from typing import Protocol, cast


class Receiver(Protocol):
    def data_received(self, data: bytes) -> None: ...

    def pressure(self, full: bool) -> None:
        """The socket's write buffer filled up, or drained."""

    def connection_lost(self, reason: str) -> None: ...


class Relay(asyncio.Protocol):
    __slots__ = ("_receiver",)

    def __init__(self, receiver: Receiver) -> None:
        self._receiver = receiver

    def data_received(self, data: bytes) -> None:
        self._receiver.data_received(data)

    def pause_writing(self) -> None:
        self._receiver.pressure(True)

    def resume_writing(self) -> None:
        self._receiver.pressure(False)

    def connection_lost(self, exc: Exception | None) -> None:
        self._receiver.connection_lost(str(exc or "closed by the peer"))


class AcceptingRelay(Relay):
    """For a server, whose receiver cannot be made before the transport exists."""

    __slots__ = ("_accept",)

    def __init__(self, accept: Callable[[asyncio.Transport], Receiver]) -> None:
        self._accept = accept

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._receiver = self._accept(cast("asyncio.Transport", transport))

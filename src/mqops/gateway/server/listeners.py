"""The sockets that clients connect to, and the connections that they have accepted."""

import asyncio
import functools
import logging

from mqops.gateway.common.counters import Counters
from mqops.gateway.common.scheduling import Turn
from mqops.gateway.config.model import GatewayConfig, Listener
from mqops.gateway.core.service import Service
from mqops.gateway.net.asyncio_adapter import ServerProtocolAdapter
from mqops.gateway.net.client_socket import TICK, Wire
from mqops.gateway.net.http_server import listen_error
from mqops.gateway.net.tls import server_context
from mqops.support.addresses import Address

log = logging.getLogger("mqops.gateway")

_BACKLOG = 4096
# Past the limit, this many connections are still told why they are refused.
_POLITE_REFUSALS = 64


class Listeners:
    """Binds each protocol's addresses, accepts clients, and runs their timeouts."""

    def __init__(self, turn: Turn, config: GatewayConfig) -> None:
        self.wires: set[Wire] = set()
        self.addresses: dict[str, list[Address]] = {}
        self._turn = turn
        self._config = config
        self._servers: list[asyncio.Server] = []
        self._open = True
        self._on_gone = self._forget  # bound once, for all wires
        self._tls = server_context(config.tls) if config.tls else None

    async def bind(self, protocol: str, service: Service, counters: Counters) -> None:
        for listener in service.listeners:
            accept = functools.partial(self._accept, service, listener, counters)
            try:
                server = await self._turn.loop.create_server(
                    functools.partial(ServerProtocolAdapter, accept),
                    listener.addr.host or None,
                    listener.addr.port,
                    backlog=_BACKLOG,
                    ssl=self._tls if listener.tls else None,
                    ssl_handshake_timeout=(
                        self._config.limits.connect_timeout if listener.tls else None
                    ),
                )
            except OSError as error:
                fix = f"Free the port, or change addr under {protocol}.listeners"
                raise listen_error(protocol.upper(), listener.addr, error, fix) from error
            self._servers.append(server)
            address = Address(listener.addr.host, server.sockets[0].getsockname()[1])
            self.addresses.setdefault(protocol, []).append(address)
            kind = {"tls": listener.tls, "websocket": listener.websocket}
            log.info("listening", extra={"protocol": protocol, "addr": str(address), **kind})

    def close(self) -> None:
        """Accept no more. Connections stay."""
        self._open = False
        while self._servers:
            self._servers.pop().close()

    async def run_timeouts(self) -> None:
        while True:
            await asyncio.sleep(TICK)
            for wire in list(self.wires):
                wire.tick()

    def _accept(
        self, service: Service, listener: Listener, counters: Counters, transport: asyncio.Transport
    ) -> Wire:
        limits = self._config.limits
        wire = Wire(self._turn, transport, listener, limits, counters, self._on_gone)
        excess = len(self.wires) - limits.max_connections
        self.wires.add(wire)
        counters.connections += 1
        counters.connections_accepted += 1
        wire.over_limit = excess >= 0
        if excess >= _POLITE_REFUSALS or not self._open:
            wire.abort()
        else:
            wire.client = service.accept(wire)
        return wire

    def _forget(self, wire: Wire) -> None:
        self.wires.discard(wire)
        wire.counters.connections -= 1

"""The MQTT service: accepts connections, and keeps a session registry for each account."""

import asyncio

from mqops.gateway.config import Mqtt
from mqops.gateway.core.service import Core, Service
from mqops.gateway.core.tenant import Tenant
from mqops.gateway.mqtt.connection import MqttConnection
from mqops.gateway.mqtt.host import MqttHost
from mqops.gateway.mqtt.session.registry import Registry
from mqops.gateway.net.client_socket import Client, Wire


class MqttService:
    """The gateway's `Service` for MQTT 3.1.1 and 5."""

    def __init__(self, core: Core, settings: Mqtt) -> None:
        self.listeners = settings.listeners
        self._host = MqttHost(core, settings)
        core.turn.spawn(self._host.pulse.keep())

    async def start(self, tenant: Tenant) -> None:
        host = self._host
        if tenant not in host.registries:
            registry = Registry(tenant, host.limits, host.core.counters, host.pulse)
            host.registries[tenant] = registry
            host.core.turn.spawn(registry.usage.recount_periodically())

    def accept(self, wire: Wire) -> Client:
        return MqttConnection(self._host, wire)

    async def sweep(self, tenant: Tenant) -> None:
        await self._host.registries[tenant].undertaker.sweep()

    async def stop(self) -> None:
        while self._host.ending:
            await asyncio.wait(self._host.ending)


def create_service(core: Core) -> Service:
    return MqttService(core, core.config.mqtt or Mqtt())

"""What all MQTT connections of a gateway share."""

import asyncio

from mqops.gateway.config import Mqtt
from mqops.gateway.mqtt.matching import RunEncoder
from mqops.gateway.mqtt.registry import Registry
from mqops.gateway.pulse import Pulse
from mqops.gateway.service import Core
from mqops.gateway.tenant import Tenant


class Host:
    def __init__(self, core: Core, settings: Mqtt) -> None:
        self.core = core
        self.limits = settings.limits
        self.pulse = Pulse()
        self.encoder = RunEncoder()
        self.registries: dict[Tenant, Registry] = {}
        self.ending: set[asyncio.Task[object]] = set()  # sessions that are making their last writes

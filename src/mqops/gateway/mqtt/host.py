"""What all MQTT connections of a gateway share."""

import asyncio

from mqops.gateway.common.stalls import Pulse
from mqops.gateway.config import Mqtt
from mqops.gateway.core.service import Core
from mqops.gateway.core.tenant import Tenant
from mqops.gateway.mqtt.delivery.subscriptions import FanOutEncoder
from mqops.gateway.mqtt.session.registry import Registry


class MqttHost:
    """The limits, session registries and message encoder that every connection uses."""

    def __init__(self, core: Core, settings: Mqtt) -> None:
        self.core = core
        self.limits = settings.limits
        self.pulse = Pulse()
        self.encoder = FanOutEncoder()
        self.registries: dict[Tenant, Registry] = {}
        self.ending: set[asyncio.Task[object]] = set()  # sessions that are making their last writes

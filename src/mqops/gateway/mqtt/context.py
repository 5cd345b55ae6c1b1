"""What the parts of one connected session share."""

from collections.abc import Callable

from mqops.gateway.config import MqttLimits
from mqops.gateway.identity import Identity
from mqops.gateway.mqtt import properties
from mqops.gateway.mqtt.framing import MAX_PACKET
from mqops.gateway.mqtt.packets import Connect
from mqops.gateway.mqtt.store import Store
from mqops.gateway.wire import Wire


class Context:
    """`window`, `max_packet` and `max_alias` bound what we send. `refuse(code, reason)` closes."""

    __slots__ = (
        "bridge",
        "counters",
        "identity",
        "limits",
        "max_alias",
        "max_packet",
        "origin",
        "refuse",
        "routes",
        "store",
        "v5",
        "window",
        "wire",
    )

    def __init__(
        self,
        wire: Wire,
        identity: Identity,
        store: Store,
        connect: Connect,
        limits: MqttLimits,
        refuse: Callable[[int, str], None],
    ) -> None:
        asked = connect.properties.numbers
        self.wire = wire
        self.counters = wire.counters
        self.identity = identity
        self.routes = identity.tenant.mqtt_routes
        self.store = store
        self.limits = limits
        self.refuse = refuse
        self.v5 = connect.v5
        self.bridge = connect.bridge
        self.window = min(asked.get(properties.RECEIVE_MAXIMUM, 65535), limits.max_inflight)
        self.max_packet = min(asked.get(properties.MAXIMUM_PACKET_SIZE, MAX_PACKET), MAX_PACKET)
        self.max_alias = min(asked.get(properties.TOPIC_ALIAS_MAXIMUM, 0), limits.topic_aliases)
        self.origin = ""  # marks our publishes, while we hold a No Local subscription

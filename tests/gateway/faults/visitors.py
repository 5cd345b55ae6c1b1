"""MQTT clients that connect before a fault and never return, so no takeover settles their wills."""

import contextlib
import time

from tests.gateway.faults.clients import RECOVERY_DEADLINE
from tests.gateway.faults.mqtt_traffic import dial
from tests.gateway.faults.records import Connection, Ending
from tests.gateway.mqtt import device as mqtt
from tests.gateway.mqtt.site import PERSISTENT
from tests.servers.processes import wait_until


class Visitor:
    def __init__(self, record, port, choose):
        self._record = record
        v5, options = choose.random() < 0.5, choose.choice([{}, PERSISTENT])
        wait_until(lambda: self._connect(port, v5, options), "a visitor's CONNACK")
        self._device.socket.settimeout(RECOVERY_DEADLINE)

    def _connect(self, port, v5, options):
        self.connection = Connection(f"visitor-{time.time_ns()}", 0)
        self._record.connections.append(self.connection)
        self._device, accepted = dial(port, v5, self.connection, **options)
        if not accepted:
            self.vanish()
        return accepted

    def vanish(self):
        self._device.cut()

    def leave(self, ending=Ending.CLEAN):
        self._device.send(mqtt.frame(mqtt.DISCONNECT << 4))
        self.connection.ending = ending
        self.vanish()

    def leave_if_served(self):
        """Returns whether the gateway still took a publish."""
        sent, answer = time.time(), None
        with contextlib.suppress(ConnectionError):
            self._device.post("live/visitor", qos=1)
            answer = self._device.read()
        served = answer is not None and (answer.kind, answer.code) == (mqtt.PUBACK, 0)
        if served:
            self.connection.served = sent
            self.leave()
        self.vanish()
        return served

"""MQTT clients that keep their half of the protocol through every failure, and count."""

import contextlib
import random
import socket
import threading

from tests.gateway.faults.harness import RECOVERY_DEADLINE, wait_for_the_rest
from tests.gateway.mqtt import device as mqtt
from tests.gateway.mqtt.site import PERSISTENT

WINDOW = 20
PACE = 0.002


class Client(threading.Thread):
    """Reconnects, to any gateway, until it is stopped."""

    def __init__(self, client_id, ports, v5):
        super().__init__(daemon=True)
        self.client_id, self.ports, self.v5 = client_id, ports, v5
        self.stopped = threading.Event()
        self.sessions = []  # Session Present, of each connection
        self.device = None
        self.failure = None

    def run(self):
        choose = random.Random(self.client_id)
        port = self.ports[self.v5]
        try:
            while not self.stopped.wait(0.02):
                with contextlib.suppress(OSError):
                    self._serve(port)
                port = choose.choice(self.ports)
        except Exception as error:
            self.failure = error

    def _serve(self, port):
        device = self.device = mqtt.Device(port, self.v5)
        try:
            device.socket.settimeout(2 * RECOVERY_DEADLINE)  # no stall is cured by reconnecting
            device.send(mqtt.connect_packet(self.client_id, self.v5, **PERSISTENT))
            connack = device.read()
            if connack is not None and connack.code == 0:
                self.sessions.append(connack.present)
                self.talk(device)
        finally:
            device.cut()

    def stop(self):
        self.stopped.set()
        with contextlib.suppress(OSError, AttributeError):
            self.device.socket.shutdown(socket.SHUT_RDWR)
        self.join(RECOVERY_DEADLINE)


class Publisher(Client):
    def __init__(self, stream, qos, ports, v5):
        super().__init__(f"{stream}-qos{qos}-v{5 if v5 else 3}", ports, v5)
        self.topic, self.qos = f"{stream}/{self.client_id}", qos
        self.sent = self.count = 0
        self.publishing = True
        self.unfinished = {}  # packet id -> number, or None once PUBREC has come

    def talk(self, device):
        for packet_id, number in self.unfinished.items():
            if number is None:
                device.ack(mqtt.PUBREL, packet_id)
            else:
                device.post(self.topic, b"%d" % number, self.qos, packet_id, dup=True)
        while not self.stopped.wait(PACE):
            while self.publishing and len(self.unfinished) < WINDOW:
                # Few ids, so that each is soon used again.
                packet_id = min(set(range(1, WINDOW + 1)) - set(self.unfinished))
                self.unfinished[packet_id] = self.sent
                self.sent += 1
                device.post(self.topic, b"%d" % (self.sent - 1), self.qos, packet_id)
            for _ in range(min(len(self.unfinished), WINDOW // 4)):
                if not self._take_answer(device):
                    return

    def _take_answer(self, device):
        packet = device.read()
        if packet is None or packet.kind == mqtt.DISCONNECT:
            return False
        if packet.kind == mqtt.PUBREC:
            self.unfinished[packet.packet_id] = None
            device.ack(mqtt.PUBREL, packet.packet_id)
        else:
            del self.unfinished[packet.packet_id]
        if packet.kind != mqtt.PUBCOMP:
            assert packet.code == 0, packet
            self.count += 1
        return True


class Subscriber(Client):
    def __init__(self, stream, ports, v5):
        super().__init__(f"{stream}-subscriber-v{5 if v5 else 3}", ports, v5)
        self.stream = stream
        self.subscribed = threading.Event()
        self.received = {}  # topic -> numbers
        self.newest = {}  # topic -> the highest of them
        self.count = 0
        self._unreleased = set()

    def talk(self, device):
        if not self.subscribed.is_set():
            assert device.subscribe(f"{self.stream}/#", 2) == 2
            self.subscribed.set()
        while (packet := device.read()) is not None:
            if packet.kind == mqtt.PUBREL:
                self._unreleased.discard(packet.packet_id)
                device.ack(mqtt.PUBCOMP, packet.packet_id)
            elif packet.kind == mqtt.PUBLISH:
                if packet.qos == 1 or packet.packet_id not in self._unreleased:
                    number = int(packet.payload)
                    self.received.setdefault(packet.topic, []).append(number)
                    self.newest[packet.topic] = max(number, self.newest.get(packet.topic, 0))
                    self.count += 1
                if packet.qos == 2:
                    self._unreleased.add(packet.packet_id)
                device.ack(mqtt.PUBREC if packet.qos == 2 else mqtt.PUBACK, packet.packet_id)


class MqttTraffic:
    """Publishers at QoS 1 and 2, and two subscribers, in both versions of MQTT."""

    protocol = "mqtt"
    bindings = ({"subjects": ["faults.>"], "stream": "FAULTS"},)

    def __init__(self):
        self._subscribers, self._publishers = [], []

    def start(self, ports):
        self._subscribers = [Subscriber("faults", ports, v5) for v5 in (False, True)]
        for subscriber in self._subscribers:
            subscriber.start()
            assert subscriber.subscribed.wait(RECOVERY_DEADLINE)
        self._publishers = [
            Publisher("faults", qos, ports, v5) for qos in (1, 2) for v5 in (False, True)
        ]
        for publisher in self._publishers:
            publisher.start()

    def progress(self):
        clients = self._publishers + self._subscribers
        for client in clients:
            if client.failure:
                raise client.failure
        return [client.count for client in clients]

    def finish(self):
        for publisher in self._publishers:
            publisher.publishing = False

        def missing():
            return [
                f"{each.client_id} is at {newest} of {publisher.sent} from {publisher.client_id}, "
                f"which awaits {publisher.unfinished}"
                for publisher in self._publishers
                for each in self._subscribers
                if (newest := each.newest[publisher.topic]) < publisher.sent - 1
                or publisher.unfinished
            ]

        wait_for_the_rest(self, missing)
        self.stop()
        figures = dict.fromkeys(["qos1_acknowledged", "qos2_acknowledged", "qos1_repeats"], 0)
        for publisher in self._publishers:
            figures[f"qos{publisher.qos}_acknowledged"] += publisher.sent
            for subscriber in self._subscribers:
                numbers = subscriber.received[publisher.topic]
                first_deliveries = list(dict.fromkeys(numbers))
                complete_and_in_order = first_deliveries == list(range(publisher.sent))
                assert complete_and_in_order, _first_break(publisher, first_deliveries)
                repeats = len(numbers) - len(first_deliveries)
                assert publisher.qos == 1 or not repeats, f"{publisher.topic}: {repeats} repeats"
                figures["qos1_repeats"] += repeats
        clients = self._publishers + self._subscribers
        assert all(all(client.sessions[1:]) for client in clients), "a session was forgotten"
        return figures | {"reconnects": sum(len(client.sessions) - 1 for client in clients)}

    def stop(self):
        for client in self._publishers + self._subscribers:
            client.stop()


def _first_break(publisher, numbers):
    at = next((index for index, number in enumerate(numbers) if index != number), len(numbers))
    return f"{publisher.topic}: expected {at}, and got {numbers[at : at + 30]}"

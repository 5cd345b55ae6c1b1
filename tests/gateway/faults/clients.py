"""What the test's MQTT and AMQP clients have in common."""

import contextlib
import math
import random
import threading
import time

from tests.gateway.faults.proxy import Proxy
from tests.gateway.faults.records import Sent

RECOVERY_DEADLINE = 120
LONGEST_BURST = 8
LONGEST_PAUSE = 0.2
# How long a client waits for a gateway that is frozen or cut off. Some wait it out.
PATIENCES = (0.2, 0.4, 0.8, 1.2, math.inf)


class Client(threading.Thread):
    """Reconnects, to either gateway, until it is stopped.

    It has no timeouts, so that reconnecting cures no stall. Only `lose_patience` moves it.
    """

    broken = (OSError,)  # what the end of a connection raises

    def __init__(self, name, ports, seed):
        super().__init__(name=name, daemon=True)
        self.choose = random.Random(f"{seed} {name}")
        self.line = Proxy(None)
        self.gateway = None
        self.count = 0  # grows while the client is served
        self.connections = 0
        self.failure = None
        self.away = False  # it is to leave, and to stay away
        self.gone = threading.Event()
        self.stopped = threading.Event()
        self._ports = ports
        self._dialled = self._patience = 0.0

    def run(self):
        try:
            while not self.stopped.wait(0.05):
                if self.away:
                    self.gone.set()
                    continue
                self.gone.clear()
                self.gateway = self.choose.randrange(len(self._ports))
                self.line.target = self._ports[self.gateway]
                self._dialled, self._patience = time.time(), self.choose.choice(PATIENCES)
                with contextlib.suppress(*self.broken):
                    self.talk(self.line.port)
        except Exception as error:
            self.failure = error

    def talk(self, port):
        """Make one connection, and use it until it ends."""
        raise NotImplementedError

    def lose_patience(self, gateway, since):
        """Give up a gateway that has been silent for too long. Returns whether it did."""
        if self.gateway != gateway or time.time() < max(since, self._dialled) + self._patience:
            return False
        self._patience = math.inf
        self.hang_up()
        return True

    def hang_up(self):
        self.line.drop()

    def stop(self):
        self.stopped.set()
        self.line.close()
        if self.ident:
            self.join(RECOVERY_DEADLINE)


class Reader(Client):
    def __init__(self, receiver, ports, seed):
        super().__init__(receiver.name, ports, seed)
        self.receiver = receiver
        self.subscribed = False
        self.finishing = False  # no more is coming, so it is to settle all that it has


class Publisher(Client):
    """Sends short bursts, each when the last is acknowledged, so that no backlog builds."""

    def __init__(self, source, ports, seed):
        super().__init__(source.name, ports, seed)
        self.source = source
        self.unacknowledged = []

    def bursts(self):
        """Yields lists of numbers to send, beginning with those that must be sent again."""
        messages = self.source.messages
        for number in self.unacknowledged:
            messages[number].last_sent = time.time()
            messages[number].attempts += 1
        yield list(self.unacknowledged)
        while not self.stopped.wait(self.choose.uniform(0, LONGEST_PAUSE)):
            if self.away:
                return
            for _ in range(self.choose.randint(1, LONGEST_BURST)):
                self.unacknowledged.append(len(messages))
                messages.append(Sent(time.time(), time.time()))
            yield list(self.unacknowledged)

    def acknowledged(self, number):
        self.source.messages[number].acknowledged = time.time()
        self.unacknowledged.remove(number)
        self.count += 1

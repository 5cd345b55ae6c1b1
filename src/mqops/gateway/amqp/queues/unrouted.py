"""Counts the confirmed messages that no queue took."""

import contextlib
from typing import Final

from mqops.gateway.amqp.codec import addresses
from mqops.gateway.amqp.codec.fields import Table
from mqops.gateway.amqp.queues.catalog import Catalog
from mqops.gateway.common.causes import Drop
from mqops.gateway.core.service import Core
from mqops.support.errors import MqopsError

MAX_SUSPECTS: Final = 10_000


class Unrouted:
    """Counts messages that matched no queue.

    Another gateway may just have bound one, so each is checked again against fresh records.
    """

    def __init__(self, core: Core, catalog: Catalog) -> None:
        self._core = core
        self._catalog = catalog
        self._suspects: list[tuple[str, str, Table, str]] = []
        self._judging = False

    def add(self, exchange: str, subject: str, headers: Table, died_in: str = "") -> None:
        """`died_in` is the queue that a dead letter has left."""
        if next(self._catalog.takers(exchange, subject, headers), None) is not None:
            return
        self._suspects.append((exchange, subject, headers, died_in))
        if len(self._suspects) >= MAX_SUSPECTS:
            suspects, self._suspects = self._suspects, []
            self._count(suspects)
        elif not self._judging:
            self._judging = True
            self._core.turn.spawn(self._judge())

    async def _judge(self) -> None:
        try:
            while self._suspects:
                suspects, self._suspects = self._suspects, []
                with contextlib.suppress(MqopsError):  # what we know will have to do
                    await self._catalog.sync()
                self._count(suspects)
        finally:
            self._judging = False

    def _count(self, suspects: list[tuple[str, str, Table, str]]) -> None:
        for exchange, subject, headers, died_in in suspects:
            if next(self._catalog.takers(exchange, subject, headers), None) is None:
                key = addresses.origin(subject)[1]
                kind, name = ("exchange", exchange) if exchange else ("queue", key)
                why = f"no queue takes the key '{key}'"
                if died_in:
                    kind, name, why = "queue", died_in, f"a dead letter, and {why}"
                self._core.counters.dropped(Drop.UNROUTABLE, kind, name, 1, why)

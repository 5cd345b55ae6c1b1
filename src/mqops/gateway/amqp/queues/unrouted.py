"""Counts the confirmed messages that no queue took."""

import contextlib
from typing import Final

from mqops.gateway.amqp.codec import addresses
from mqops.gateway.amqp.codec.fields import Table
from mqops.gateway.amqp.queues.catalog import QueueCatalog
from mqops.gateway.common.causes import Drop
from mqops.gateway.core.service import GatewayCore
from mqops.support.errors import MqopsError

MAX_UNCHECKED: Final = 10_000


class UnroutedCounter:
    """Counts messages that matched no queue.

    Another gateway may just have bound one, so each is checked again against fresh records.
    """

    def __init__(self, core: GatewayCore, catalog: QueueCatalog) -> None:
        self._core = core
        self._catalog = catalog
        self._unchecked: list[tuple[str, str, Table, str]] = []
        self._checking = False

    def add(self, exchange: str, subject: str, headers: Table, died_in: str = "") -> None:
        """Count a message if no queue takes it. `died_in` is the queue that a dead letter left."""
        if next(self._catalog.routed_queues(exchange, subject, headers), None) is not None:
            return
        self._unchecked.append((exchange, subject, headers, died_in))
        if len(self._unchecked) >= MAX_UNCHECKED:
            unchecked, self._unchecked = self._unchecked, []
            self._count(unchecked)
        elif not self._checking:
            self._checking = True
            self._core.scheduler.spawn(self._check_again())

    async def _check_again(self) -> None:
        try:
            while self._unchecked:
                unchecked, self._unchecked = self._unchecked, []
                with contextlib.suppress(MqopsError):  # what we know will have to do
                    await self._catalog.sync()
                self._count(unchecked)
        finally:
            self._checking = False

    def _count(self, unchecked: list[tuple[str, str, Table, str]]) -> None:
        for exchange, subject, headers, died_in in unchecked:
            if next(self._catalog.routed_queues(exchange, subject, headers), None) is None:
                key = addresses.origin(subject)[1]
                kind, name = ("exchange", exchange) if exchange else ("queue", key)
                why = f"no queue takes the key '{key}'"
                if died_in:
                    kind, name, why = "queue", died_in, f"a dead letter, and {why}"
                self._core.counters.dropped(Drop.UNROUTABLE, kind, name, 1, why)

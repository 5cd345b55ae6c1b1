"""A moment that a real server cannot be held at: a new filter while a holder is being moved."""

import asyncio
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

from mqops.gateway.mqtt.session.record import FORMAT, Record
from mqops.gateway.mqtt.session.retention_consumers import Holders


def test_a_stream_that_is_added_during_a_move_is_held_too():
    record = Record(FORMAT, "client", "gateway", 1, 1)
    first, second = (
        Mock(key=key, jetstream=Mock(create_consumer=AsyncMock())) for key in ("A", "B")
    )

    async def scenario():
        context = SimpleNamespace(
            store=SimpleNamespace(record=record, commit=lambda: asyncio.sleep(0)),
            wire=SimpleNamespace(turn=SimpleNamespace(spawn=asyncio.create_task)),
            routes=SimpleNamespace(streams={}),
        )
        holders = Holders(context)
        await asyncio.gather(
            holders.hold({first: ["a"]}), holders.hold({first: ["a"], second: ["b"]})
        )
        await holders.close()

    asyncio.run(scenario())
    assert set(record.holders) == {"A", "B"}

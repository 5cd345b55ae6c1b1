"""A moment that a real server cannot be held at: a new filter while a holder is being moved."""

import asyncio
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

from mqops.gateway.mqtt.session.record import FORMAT, SessionRecord
from mqops.gateway.mqtt.session.retention_consumers import RetentionConsumers


def test_a_stream_that_is_added_during_a_move_is_held_too():
    record = SessionRecord(FORMAT, "client", "gateway", 1, 1)
    first, second = (
        Mock(key=key, jetstream=Mock(create_consumer=AsyncMock())) for key in ("A", "B")
    )

    async def scenario():
        context = SimpleNamespace(
            store=SimpleNamespace(record=record, commit=lambda: asyncio.sleep(0)),
            client_socket=SimpleNamespace(scheduler=SimpleNamespace(spawn=asyncio.create_task)),
            routes=SimpleNamespace(streams={}),
        )
        retention_consumers = RetentionConsumers(context)
        await asyncio.gather(
            retention_consumers.hold({first: ["a"]}),
            retention_consumers.hold({first: ["a"], second: ["b"]}),
        )
        await retention_consumers.close()

    asyncio.run(scenario())
    assert set(record.retention_consumers) == {"A", "B"}

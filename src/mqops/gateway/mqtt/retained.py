"""Retained messages: one key of the retained bucket for each topic."""

import contextlib
from collections.abc import AsyncGenerator

from mqops.gateway.mqtt.topics import filter_to_keys, key_to_topic, topic_to_key, topic_to_subject
from mqops.gateway.nats.bucket import Entry
from mqops.gateway.nats.codec import Message
from mqops.gateway.nats.jetstream import ApiError, ApiFault
from mqops.gateway.tenant import Tenant
from mqops.support.subjects import is_literal, is_valid


async def write_retained(tenant: Tenant, topic: str, headers: bytes, payload: bytes) -> None:
    """One attempt, which is on the wire before this first waits. An empty payload deletes."""
    key = topic_to_key(topic)
    if not is_valid(key):
        raise ApiError(tenant.retained.stream, ApiFault(400, 0, "the topic is too long to retain"))
    await tenant.retained.put(key, payload or None, headers)


def retained_message(entry: Entry | None) -> Message | None:
    topic = key_to_topic(entry.key) if entry is not None else None
    if entry is None or topic is None or not entry.value:
        return None
    return Message(topic_to_subject(topic), "", entry.headers, entry.value)


async def read_retained(
    tenant: Tenant, topic_filter: str
) -> AsyncGenerator[tuple[Message, int], None]:
    """The filter's retained messages with their revisions, read as fast as they are taken."""
    patterns = [pattern for pattern in filter_to_keys(topic_filter) if is_valid(pattern)]
    if len(patterns) == 1 and is_literal(patterns[0]):
        entry = await tenant.retained.get(patterns[0])
        if (message := retained_message(entry)) is not None:
            yield message, entry.revision
    elif patterns:
        async with contextlib.aclosing(tenant.retained.scan(patterns)) as entries:
            async for entry in entries:
                if (message := retained_message(entry)) is not None:
                    yield message, entry.revision

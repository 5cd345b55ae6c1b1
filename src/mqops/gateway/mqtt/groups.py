"""Who belongs to each shared subscription, so that the last to leave deletes its consumers.

A group without members is being taken down. Whoever finds one finishes that, and a new group of
the same name gets consumers of a new name, so a slow deleter cannot harm it.
"""

import asyncio
import contextlib
import weakref

import msgspec

from mqops.gateway.mqtt.record import FORMAT, Group, decode
from mqops.gateway.nats.bucket import Entry
from mqops.gateway.nats.jetstream import SECOND, patiently
from mqops.gateway.nats.keys import digest
from mqops.gateway.routing import Stream
from mqops.gateway.tenant import Tenant
from mqops.support.errors import ConflictError

ACK_WAIT = 30


def group_key(name: str, topic_filter: str) -> str:
    return f"g.{digest(name, topic_filter)}"


class Groups:
    def __init__(self, tenant: Tenant) -> None:
        self._tenant = tenant
        self._bucket = tenant.sessions
        # Members that join together on this gateway queue up, instead of conflicting.
        self._locks: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()

    async def join(self, key: str, member: str, parts: dict[Stream, list[str]]) -> str:
        """Returns the name of the group's consumer, which then exists on each stream."""
        async with self._locks.setdefault(key, asyncio.Lock()):
            while True:
                with contextlib.suppress(ConflictError):
                    consumer = await self._enlist(key, member, [stream.key for stream in parts])
                    break
        for stream, filters in parts.items():
            await _ensure_consumer(stream, consumer, filters)
        return consumer

    async def leave(self, key: str, member: str) -> None:
        async with self._locks.setdefault(key, asyncio.Lock()):
            while True:
                with contextlib.suppress(ConflictError):
                    entry = await self._bucket.get(key)
                    group = decode(entry, Group)
                    if group is not None and member in group.members:
                        group.members.remove(member)
                        entry = await self._write(entry, group)
                    await self.take_down_if_empty(entry)
                    return

    async def take_down_if_empty(self, entry: Entry) -> None:
        group = decode(entry, Group)
        if group is not None and not group.members:
            for stream in self._tenant.mqtt_routes.streams.values():
                if stream.key in group.streams:
                    await stream.delete_consumer(group.consumer)
            await self._bucket.swap(entry.key, None, entry.revision)

    async def _enlist(self, key: str, member: str, streams: list[str]) -> str:
        entry = await self._bucket.get(key)
        group = decode(entry, Group)
        if group is not None and not group.members:
            await self.take_down_if_empty(entry)
            raise ConflictError("the group was being taken down")
        if group is None:
            group = Group(FORMAT, f"mqgw_g_{key[2:18]}_{self._tenant.link.token()}", [], [])
        if member not in group.members or not set(streams) <= set(group.streams):
            group.members = sorted({*group.members, member})
            group.streams = sorted({*group.streams, *streams})
            await self._write(entry, group)
        return group.consumer

    async def _write(self, entry: Entry, group: Group) -> Entry:
        value = msgspec.json.encode(group)
        return Entry(entry.key, value, await self._bucket.swap(entry.key, value, entry.revision))


async def _ensure_consumer(stream: Stream, name: str, filters: list[str]) -> None:
    config = {
        "durable_name": name,
        "ack_policy": "explicit",
        "ack_wait": ACK_WAIT * SECOND,
        "deliver_policy": "all" if stream.retention == "workqueue" else "new",
        "filter_subjects": sorted(filters),
        "max_ack_pending": -1,  # each member's window is the bound
        "max_waiting": 65536,
    }
    await patiently(lambda: stream.jetstream.create_consumer(stream.name, name, config))

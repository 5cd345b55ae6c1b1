"""Changes one subscription on one partition, and reads the cursor back."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial

from mqops.brokers.pulsar import commands, positions
from mqops.brokers.pulsar.admin import refusal
from mqops.brokers.pulsar.catalog import Catalog
from mqops.brokers.pulsar.commands import Kind
from mqops.brokers.pulsar.connection import Link, Links
from mqops.brokers.pulsar.partitions import Shard
from mqops.support.errors import AuthError, BackendError, ConflictError

_IDS_PER_ACK = 10_000


def _message_id(offset: int) -> dict[str, object]:
    ledger, entry, _ = positions.unpack(offset)
    return {"ledgerId": ledger, "entryId": entry}


def acknowledge(link: Link, entries: Iterable[int], doing: str) -> None:
    remaining = iter(entries)
    while some := list(itertools.islice(remaining, _IDS_PER_ACK)):
        link.call(partial(commands.acknowledge, some), Kind.ACK_RESPONSE, doing)


class Cursors:
    """Creates, moves and deletes cursors, and waits until the broker shows the change."""

    def __init__(self, catalog: Catalog, links: Links) -> None:
        self._catalog = catalog
        self._admin = catalog.admin
        self._links = links

    def create(
        self,
        shard: Shard,
        group: str,
        offset: int,
        replicated: bool = False,
        properties: Mapping[str, str] | None = None,
    ) -> None:
        start = _message_id(shard.cursor_target(offset)) | {"properties": dict(properties or {})}
        query = {"replicated": str(replicated).lower()}
        path = shard.name.subscription_path(group)
        self._admin.change("PUT", path, f"create {group} on {shard.name}", start, query)
        self._confirm(shard, group, offset)

    def move(self, shard: Shard, group: str, offset: int) -> None:
        path = f"{shard.name.subscription_path(group)}/resetcursor"
        target = _message_id(shard.cursor_target(offset))
        self._admin.change("POST", path, f"reset {group} on {shard.name}", target)
        self._confirm(shard, group, offset)

    def skip(self, shard: Shard, group: str, end: int) -> None:
        """Moves a cursor forward to `end`, keeping what was acknowledged beyond it.

        Pulsar's expiry stops short, even after one entry, where later ones are acknowledged.
        """
        last = positions.entry_start(positions.clip(shard.stored, 0, end)[-1][1] - 1)
        self._expire(shard, group, last)
        shard = self._advanced(shard, group, last)
        if (shard.position(group) or 0) <= last:
            # If we may not join, expiring again gets there too, only slowly.
            with suppress(AuthError, BackendError, ConflictError):
                self._acknowledge_up_to(shard, group, last)
        while (shard.position(group) or 0) <= last:
            shard = self._advanced(shard, group, last)

    def _expire(self, shard: Shard, group: str, last: int) -> None:
        path = f"{shard.name.subscription_path(group)}/expireMessages"
        index = shard.name.partition_index
        target = _message_id(last) | {"partitionIndex": -1 if index is None else index}
        reply = self._admin.request("POST", path, target)
        # 409 also means that a consumer got there first, so the cursor decides.
        if not reply.ok and reply.status != 409:
            raise refusal(reply, f"skip {group} on {shard.name}")

    def _acknowledge_up_to(self, shard: Shard, group: str, last: int) -> None:
        """Joins the subscription to acknowledge entries, unless that disturbs its consumers."""
        subscription = shard.stats.groups[group]
        # Of its own type, so that a consumer that comes meanwhile is not turned away.
        kind = next((k for k in commands.SUBSCRIPTION_TYPES if k == subscription.type), "Shared")
        if subscription.consumers and subscription.type != "Shared":
            return
        unread = positions.clip(shard.unread(group), 0, last + positions.ENTRY_STEP)
        with self.attached(shard, group, kind) as link:
            acknowledge(link, shard.entries_in(unread), f"skip {group} on {shard.name}")

    def _advanced(self, before: Shard, group: str, last: int) -> Shard:
        now = before

        def has_advanced() -> bool:
            nonlocal now
            now = self._catalog.refreshed(before)
            if (now.position(group) or 0) > (before.position(group) or 0):
                return True
            self._expire(now, group, last)
            return False

        self._admin.wait_for(has_advanced, f"{group} past {positions.show(last)}")
        return now

    def delete(self, shard: Shard, group: str) -> None:
        path = shard.name.subscription_path(group)
        self._admin.change("DELETE", path, f"delete {group} on {shard.name}")

        def is_gone() -> bool:
            return self._catalog.refreshed(shard).position(group) is None

        self._admin.wait_for(is_gone, f"{group} gone from {shard.name}")

    def set_properties(self, shard: Shard, group: str, properties: Mapping[str, str]) -> None:
        path = f"{shard.name.subscription_path(group)}/properties"
        self._admin.change("PUT", path, f"update {group} on {shard.name}", dict(properties))

    @contextmanager
    def attached(self, shard: Shard, group: str, kind: str = "Exclusive") -> Iterator[Link]:
        """Joins the subscription as a consumer that asks for no message, only to acknowledge."""
        doing = f"attach to {group} on {shard.name}"
        with self._links.to_owner(str(shard.name)) as link:
            subscribe = partial(commands.subscribe, str(shard.name), group, None, kind=kind)
            link.call(subscribe, Kind.SUCCESS, doing)
            yield link
            link.call(commands.close_consumer, Kind.SUCCESS, doing)

    def _confirm(self, before: Shard, group: str, offset: int) -> None:
        """Waits to see the cursor at `offset`. Pulsar answers 204 even when it has clamped it."""
        reads_on = before.has_consumers(group)

        def is_there() -> bool:
            shard = self._catalog.refreshed(before)
            position, wanted = shard.position(group), shard.settle(offset)
            return position is not None and (position >= wanted if reads_on else position == wanted)

        self._admin.wait_for(is_there, f"{group} at {positions.show(offset)}")

"""Changes one subscription on one partition, and reads the cursor back."""

import itertools
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from msgspec import Struct

from mqops.brokers.pulsar import commands, positions
from mqops.brokers.pulsar.admin import refusal
from mqops.brokers.pulsar.catalog import TopicCatalog
from mqops.brokers.pulsar.connection import PulsarConnection, PulsarConnectionPool
from mqops.brokers.pulsar.partitions import PartitionStats
from mqops.support.errors import AuthError, BackendError, ConflictError

_IDS_PER_ACK = 10_000


class CursorOptions(Struct):
    replicated: bool = False
    properties: dict[str, str] = {}


def _message_id(offset: int) -> dict[str, object]:
    ledger, entry, _ = positions.unpack(offset)
    return {"ledgerId": ledger, "entryId": entry}


def acknowledge(conn: PulsarConnection, entries: Iterable[int], doing: str) -> None:
    remaining = iter(entries)
    while some := list(itertools.islice(remaining, _IDS_PER_ACK)):
        conn.call(partial(commands.acknowledge, some), commands.CommandType.ACK_RESPONSE, doing)


class CursorEditor:
    """Creates, moves and deletes cursors, and waits until the broker shows the change."""

    def __init__(self, catalog: TopicCatalog, pool: PulsarConnectionPool) -> None:
        self._catalog = catalog
        self._admin = catalog.admin
        self._pool = pool

    def create(self, state: PartitionStats, group: str, start: int, options: CursorOptions) -> None:
        body = _message_id(state.cursor_target(start)) | {"properties": options.properties}
        query = {"replicated": str(options.replicated).lower()}
        path = state.name.subscription_path(group)
        self._admin.change("PUT", path, f"create {group} on {state.name}", body, query)
        self._confirm(state, group, start)

    def move(self, state: PartitionStats, group: str, offset: int) -> None:
        path = f"{state.name.subscription_path(group)}/resetcursor"
        target = _message_id(state.cursor_target(offset))
        self._admin.change("POST", path, f"reset {group} on {state.name}", target)
        self._confirm(state, group, offset)

    def skip(self, state: PartitionStats, group: str, end: int) -> None:
        """Moves a cursor forward to `end`, keeping what was acknowledged beyond it.

        Pulsar's expiry stops short, even after one entry, where later ones are acknowledged.
        """
        last = positions.entry_start(positions.clip(state.stored, 0, end)[-1][1] - 1)
        self._expire(state, group, last)
        state = self._advanced(state, group, last)
        if (state.position(group) or 0) <= last:
            # If we may not join, expiring again gets there too, only slowly.
            with suppress(AuthError, BackendError, ConflictError):
                self._acknowledge_up_to(state, group, last)
        while (state.position(group) or 0) <= last:
            state = self._advanced(state, group, last)

    def _expire(self, state: PartitionStats, group: str, last: int) -> None:
        path = f"{state.name.subscription_path(group)}/expireMessages"
        index = state.name.partition_index
        target = _message_id(last) | {"partitionIndex": -1 if index is None else index}
        reply = self._admin.request("POST", path, target)
        # 409 also means that a consumer got there first, so the cursor decides.
        if not reply.ok and reply.status != 409:
            raise refusal(reply, f"skip {group} on {state.name}")

    def _acknowledge_up_to(self, state: PartitionStats, group: str, last: int) -> None:
        """Joins the subscription to acknowledge entries, unless that disturbs its consumers."""
        subscription = state.stats.groups[group]
        # Of its own type, so that a consumer that comes meanwhile is not turned away.
        kind = next((k for k in commands.SUBSCRIPTION_TYPES if k == subscription.type), "Shared")
        if subscription.consumers and subscription.type != "Shared":
            return
        unread = positions.clip(state.unread(group), 0, last + positions.ENTRY_STEP)
        with self.attached(state, group, kind) as conn:
            acknowledge(conn, state.entries_in(unread), f"skip {group} on {state.name}")

    def _advanced(self, before: PartitionStats, group: str, last: int) -> PartitionStats:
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

    def delete(self, state: PartitionStats, group: str) -> None:
        path = state.name.subscription_path(group)
        self._admin.change("DELETE", path, f"delete {group} on {state.name}")
        gone = f"{group} gone from {state.name}"
        self._admin.wait_for(lambda: self._catalog.refreshed(state).position(group) is None, gone)

    def set_properties(self, state: PartitionStats, group: str, properties: dict[str, str]) -> None:
        path = f"{state.name.subscription_path(group)}/properties"
        self._admin.change("PUT", path, f"update {group} on {state.name}", properties)

    @contextmanager
    def attached(
        self, state: PartitionStats, group: str, kind: str = "Exclusive"
    ) -> Iterator[PulsarConnection]:
        """Joins the subscription as a consumer that asks for no message, only to acknowledge."""
        doing = f"attach to {group} on {state.name}"
        with self._pool.to_owner(str(state.name)) as conn:
            subscribe = partial(commands.subscribe, str(state.name), group, None, kind=kind)
            conn.call(subscribe, commands.CommandType.SUCCESS, doing)
            yield conn
            conn.call(commands.close_consumer, commands.CommandType.SUCCESS, doing)

    def _confirm(self, before: PartitionStats, group: str, offset: int) -> None:
        """Waits to see the cursor at `offset`. Pulsar answers 204 even when it has clamped it."""
        has_consumers = before.has_consumers(group)

        def is_there() -> bool:
            state = self._catalog.refreshed(before)
            position, wanted = state.position(group), state.next_stored(offset)
            return position == wanted or (has_consumers and (position or 0) > wanted)

        self._admin.wait_for(is_there, f"{group} at {positions.show(offset)}")

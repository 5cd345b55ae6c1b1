"""A key-value bucket, read from its leader and written by compare-and-set.

A deleted key reads as an entry without a value, whose revision the next write must name.
"""

import asyncio
import contextlib
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable
from dataclasses import dataclass
from datetime import datetime
from typing import TypeVar

from mqops.gateway.nats.codec import Message, Position, decode_headers, encode_headers
from mqops.gateway.nats.jetstream import (
    SECOND,
    WRONG_LAST_SEQUENCE,
    ApiError,
    JetStream,
    PubAck,
    Stored,
    decode_response,
    is_transient,
)
from mqops.gateway.nats.pull import OrderedReader
from mqops.support.errors import ConflictError, MqopsError, NetworkError

PATIENCE = 20.0  # outlasts the election of a leader
WRITE_TIMEOUT = 2.0
_READ_AHEAD = 1024
_READ_BYTES = 1 << 20
_DELETE = [("KV-Operation", "DEL")]

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Entry:
    """`value` is None for a key that is deleted, or, at revision 0, was never written."""

    key: str
    value: bytes | None
    revision: int
    headers: bytes = b""
    written: float = 0.0


async def patiently(call: Callable[[], Awaitable[T]]) -> T:
    """Repeat a call that is safe to repeat, while its failure looks like a passing one."""
    clock = asyncio.get_running_loop().time
    deadline = clock() + PATIENCE
    while True:
        try:
            return await call()
        except MqopsError as error:
            if not is_transient(error) or clock() > deadline:
                raise
        await asyncio.sleep(0.2)


class KeyValue:
    def __init__(self, jetstream: JetStream, name: str) -> None:
        self.jetstream = jetstream
        self.stream = f"KV_{name}"
        self._stored_prefix = f"$KV.{name}."
        self._write_prefix = f"{jetstream.prefix}." * bool(jetstream.domain) + self._stored_prefix

    async def get(self, key: str) -> Entry:
        stored = await self._get({"last_by_subj": self._stored_prefix + key})
        return Entry(key, None, 0) if stored is None else self._from_stored(stored)

    async def get_revision(self, revision: int) -> Entry | None:
        stored = await self._get({"seq": revision})
        return None if stored is None else self._from_stored(stored)

    async def next_after(self, pattern: str, revision: int) -> Entry | None:
        """The oldest matching entry that was written after `revision`."""
        query = {"seq": revision + 1, "next_by_subj": self._stored_prefix + pattern}
        stored = await self._get(query)
        return None if stored is None else self._from_stored(stored)

    async def get_few(self, pattern: str) -> dict[str, Entry]:
        """Every key that matches, deleted ones too, at one request each. `scan` suits many."""
        entries: dict[str, Entry] = {}
        query: dict[str, object] = {"seq": 1, "next_by_subj": self._stored_prefix + pattern}
        while (stored := await self._get(query)) is not None:
            entry = self._from_stored(stored)
            entries[entry.key] = entry
            query["seq"] = stored.seq + 1
        return entries

    async def holds_any(self, patterns: list[str]) -> bool:
        """Far cheaper than a scan that finds nothing, which makes and deletes a consumer."""
        for pattern in patterns:
            if await self.next_after(pattern, 0) is not None:
                return True
        return False

    async def put(self, key: str, value: bytes | None, headers: bytes = b"") -> int:
        """Write, or with None delete, whatever is there. One attempt; returns the revision."""
        if value is None:
            value, headers = b"", encode_headers(_DELETE)
        return await self._write(key, value, headers, 5.0)

    async def swap(self, key: str, value: bytes | None, revision: int) -> int:
        """Write, or with None delete, if the key is still at `revision`. Returns the new one.

        Raises `ConflictError` if someone else wrote first. A write that gets no answer is looked
        up and, if it did not land, repeated.
        """
        expected = [("Nats-Expected-Last-Subject-Sequence", str(revision))]
        headers = encode_headers(expected + _DELETE if value is None else expected)
        in_doubt = False

        async def attempt() -> int:
            nonlocal in_doubt
            try:
                return await self._write(key, value or b"", headers, WRITE_TIMEOUT)
            except ApiError as error:
                if error.err_code not in WRONG_LAST_SEQUENCE:
                    raise
                if in_doubt:
                    entry = await self.get(key)
                    if entry.revision == revision:
                        raise NetworkError(f'a write to "{key}" is still under way') from error
                    if entry.value == value:
                        return entry.revision
                raise ConflictError(f'"{key}" was changed by someone else') from error
            except NetworkError:
                in_doubt = True
                raise

        return await patiently(attempt)

    async def update(self, key: str, change: Callable[[bytes | None], bytes | None]) -> Entry:
        """Apply `change` to the value, starting over on a conflict. None is no value."""
        while True:
            entry = await self.get(key)
            value = change(entry.value)
            if value == entry.value:
                return entry
            with contextlib.suppress(ConflictError):
                return Entry(key, value, await self.swap(key, value, entry.revision))

    async def forget(self, marker: Entry) -> None:
        """Remove a deleted key's last trace. A value written since is kept."""
        subject = self._stored_prefix + marker.key
        await self.jetstream.purge(self.stream, subject, marker.revision + 1)

    def watch(
        self,
        patterns: list[str],
        on_entry: Callable[[Entry, int], None],
        room: Callable[[], int] = lambda: _READ_AHEAD,
    ) -> OrderedReader:
        """A reader, yet to be opened, of each matching key's last entry and every later one.

        `on_entry` also gets the number of entries known to follow.
        """

        def deliver(message: Message, position: Position) -> None:
            written = int(position.timestamp) / SECOND
            on_entry(self._entry(message, position.sequence, written), position.pending)

        filters = [self._stored_prefix + pattern for pattern in patterns]
        reader = OrderedReader(self.jetstream, self.stream, filters, 1, room, deliver, _READ_BYTES)
        reader.last_per_subject = True
        return reader

    async def scan(self, patterns: list[str]) -> AsyncGenerator[Entry, None]:
        """Each matching key's last entry, deleted ones too, read no faster than it is taken.

        A key that changes meanwhile may come twice. Use `contextlib.aclosing` to leave early.
        """
        ready: deque[Entry] = deque()
        wake = asyncio.Event()
        failures: list[MqopsError] = []
        left = -1  # counted down, so that a busy bucket cannot keep a scan going for ever

        def on_start(pending: int) -> None:
            nonlocal left
            left = pending
            wake.set()

        def on_entry(entry: Entry, pending: int) -> None:
            nonlocal left
            if left:
                ready.append(entry)
                left = min(left - 1, pending)
                wake.set()

        def on_error(error: MqopsError) -> None:
            failures.append(error)
            wake.set()

        reader = self.watch(patterns, on_entry, lambda: 0 if ready or not left else _READ_AHEAD)
        reader.on_start, reader.on_error = on_start, on_error
        reader.open()
        silences = 0
        try:
            while ready or left:
                if ready:
                    yield ready.popleft()
                    continue
                if failures or silences * 5 > PATIENCE:
                    raise failures[0] if failures else NetworkError(f"cannot read {self.stream}")
                reader.pump()
                wake.clear()
                try:
                    async with asyncio.timeout(5):  # 3.11's wait_for can swallow a cancellation
                        await wake.wait()
                    silences = 0
                except TimeoutError:
                    silences += 1
                    if left > 0:
                        reader.open()  # what was counted may have been removed since
        finally:
            reader.close()

    async def _get(self, query: dict[str, object]) -> Stored | None:
        return await patiently(lambda: self.jetstream.get(self.stream, query))

    async def _write(self, key: str, value: bytes, headers: bytes, timeout: float) -> int:
        subject = self._write_prefix + key
        reply = await self.jetstream.link.request(subject, value, headers, timeout)
        return decode_response(subject, reply.payload, PubAck).seq

    def _from_stored(self, stored: Stored) -> Entry:
        return self._entry(
            stored.message(), stored.seq, datetime.fromisoformat(stored.time).timestamp()
        )

    def _entry(self, message: Message, revision: int, written: float) -> Entry:
        headers = message.headers
        deleted = not message.payload and any(
            name in ("KV-Operation", "Nats-Marker-Reason") for name, _ in decode_headers(headers)
        )
        key = message.subject[len(self._stored_prefix) :]
        return Entry(key, None if deleted else message.payload, revision, headers, written)

"""Streams entries through a subscription that ends with its connection, so no cursor moves.

Compaction copies each key's last message into a ledger of its own, under its old position. So
before `PartitionStats.start`, where the original ledgers are gone, entries are read from there.
"""

import time
import uuid
from collections.abc import Generator
from contextlib import closing
from functools import partial

from mqops.brokers.framed import HangUpError
from mqops.brokers.pulsar import commands, connection, positions
from mqops.brokers.pulsar.commands import CommandType, PulsarCommand
from mqops.brokers.pulsar.connection import PulsarConnection, PulsarConnectionPool
from mqops.brokers.pulsar.entries import Entry
from mqops.brokers.pulsar.names import TopicName
from mqops.brokers.pulsar.partitions import PartitionStats
from mqops.support.errors import AuthError, BackendError, ConflictError, MqopsError, NetworkError

_FIRST_PERMITS, _MOST_PERMITS = 32, 4096
_PAUSES_BEFORE_RETRY = (0.1, 0.4, 1.5)


class UnreadableError(MqopsError):
    """The broker answers, but lets no reader have this topic's entries, or not in time."""


class _NoReaderError(BackendError, UnreadableError):
    """The topic's policies leave no place for a reader."""


class _NoRightError(AuthError, UnreadableError):
    """The role may not consume from the topic."""


class TooSlowError(NetworkError, UnreadableError):
    """The next entry did not arrive before the deadline."""


class EntryReader:
    def __init__(self, pool: PulsarConnectionPool) -> None:
        self._pool = pool

    def entries(
        self, state: PartitionStats, start: int, end: int, deadline: float | None = None
    ) -> Generator[Entry, None, None]:
        start = positions.entry_start(start)
        if state.compacted_entries and start < state.start:
            yield from self._compacted(state, start, min(end, state.start), deadline)
        first = state.next_stored(start)
        yield from self._resuming(state.name, first, min(end, state.end), False, deadline)

    def first_entry(
        self, state: PartitionStats, start: int, deadline: float | None = None
    ) -> Entry | None:
        with closing(self.entries(state, start, state.end, deadline)) as stream:
            return next(stream, None)

    def stable_end(self, state: PartitionStats) -> int:
        """The offset where readers stop, which is before the end while a transaction is open."""
        if state.stats.ongoing_txn_count == 0:
            return state.end
        try:
            with self._pool.to_owner(str(state.name)) as conn:
                last = _subscribe(conn, state.name, state.end, compacted=False)
                _unsubscribe(conn, state.name)
        except UnreadableError:
            return state.start
        return state.next_stored(last + positions.ENTRY_STEP if last >= 0 else 0)

    def _compacted(
        self, state: PartitionStats, start: int, end: int, deadline: float | None
    ) -> Generator[Entry, None, None]:
        seen = 0
        with closing(self._resuming(state.name, start, end, True, deadline)) as stream:
            for entry in stream:
                seen += 1
                yield entry
        if (start, end) == (0, state.end) and seen < state.compacted_entries:
            raise UnreadableError(
                f"{state.name} has {state.compacted_entries:,} compacted entries, "
                f"but Pulsar delivered {seen:,}",
                suggestion="It may have just been compacted again. Try once more.",
            )

    def _resuming(
        self, name: TopicName, start: int, end: int, compacted: bool, deadline: float | None
    ) -> Generator[Entry, None, None]:
        """Streams entries, and resumes if the topic moves or the broker drops a slow reader."""
        pauses = list(_PAUSES_BEFORE_RETRY)
        while start < end:
            try:
                with closing(self._stream(name, start, end, compacted, deadline)) as stream:
                    for entry in stream:
                        yield entry
                        start = entry.offset + positions.ENTRY_STEP
                        pauses = list(_PAUSES_BEFORE_RETRY)
                return
            except HangUpError:
                if not pauses:
                    raise
                time.sleep(pauses.pop(0))

    def _stream(
        self, name: TopicName, start: int, end: int, compacted: bool, deadline: float | None
    ) -> Generator[Entry, None, None]:
        with self._pool.to_owner(str(name)) as conn:
            last = _subscribe(conn, name, start, compacted)
            window, permits, offset = _FIRST_PERMITS, 0, start - positions.ENTRY_STEP
            # Waiting for anything past `last` would never end.
            while last >= 0 and offset < last and offset + positions.ENTRY_STEP < end:
                if permits <= window // 2:
                    conn.send([commands.flow(window - permits)])
                    permits, window = window, min(window * 2, _MOST_PERMITS)
                message = _next_message(conn, name, deadline)
                entry = Entry(*commands.decode_message(message), compacted)
                permits -= max(entry.size, 1)
                if offset < entry.offset < end:
                    try:
                        yield entry
                    except GeneratorExit:
                        _abandon(conn, name)
                        return
                offset = max(offset, entry.offset)
            _unsubscribe(conn, name)


def _next_message(conn: PulsarConnection, name: TopicName, deadline: float | None) -> PulsarCommand:
    try:
        return conn.expect(CommandType.MESSAGE, f"read {name}", deadline)
    except HangUpError:
        raise
    except NetworkError as error:
        raise TooSlowError(
            f"Pulsar did not deliver the next entry of {name} in time",
            cause=None if deadline else str(error),
            suggestion="If the topic has a dispatch rate, raise --timeout above its period.",
        ) from error


def _subscribe(conn: PulsarConnection, name: TopicName, start: int, compacted: bool) -> int:
    """Returns the offset of the last entry that a reader can get; negative if there is none."""
    reader, doing = f"mqgov-reader-{uuid.uuid4().hex[:12]}", f"read {name}"
    subscribe = partial(commands.subscribe, str(name), reader, start, compacted=compacted)
    try:
        try:
            conn.call(subscribe, CommandType.SUCCESS, doing)
        except connection.CommandRefusedError as error:
            if "sub type" not in (error.cause or ""):
                raise
            # The only other type that delivers in order, and holds back no delayed message.
            conn.call(partial(subscribe, kind="Failover"), CommandType.SUCCESS, doing)
    except AuthError as error:
        raise _NoRightError(error.message, cause=error.cause, suggestion=error.suggestion) from None
    except (connection.CommandRefusedError, ConflictError) as error:
        raise _NoReaderError(
            error.message,
            cause=error.cause,
            suggestion="Reading needs room for one more consumer, and for one more subscription "
            "of the type Exclusive or Failover. See the topic's policies.",
        ) from None
    reply = conn.call(commands.last_message_id, CommandType.GET_LAST_MESSAGE_ID_RESPONSE, doing)
    return commands.message_offset(reply.nested(1))


def _abandon(conn: PulsarConnection, name: TopicName) -> None:
    """Ends a read whose caller has what it wanted, and so cannot fail."""
    try:
        _unsubscribe(conn, name)
    except MqopsError:
        conn.close()


def _unsubscribe(conn: PulsarConnection, name: TopicName) -> None:
    """Closes the reader and waits for the broker, since one that lingers blocks a deletion."""
    conn.call(commands.close_consumer, CommandType.SUCCESS, f"stop reading {name}")

"""`push`: lines in, batches out, in order.

A payload is checked but never re-encoded. Whatever ends a push early, its error says how many
messages were stored and from which line to go on.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

import msgspec

from mqops.brokers.queen import data_plane, payloads
from mqops.brokers.queen.client import QueenClient
from mqops.queenctl import values
from mqops.queenctl.lines import Line, at_line, parse_line
from mqops.support import errors
from mqops.support.errors import MqopsError
from mqops.support.text import plural

MAX_BATCH = 10_000
_BATCH_BYTES = 16 * 1024 * 1024


class _Wrapped(msgspec.Struct, rename="camel"):
    data: msgspec.Raw
    partition: str | None = None
    transaction_id: str | None = None
    trace_id: str | None = None


_PAYLOAD = msgspec.json.Decoder(msgspec.Raw)
_WRAPPED = msgspec.json.Decoder(_Wrapped)
_OBJECT = msgspec.json.Decoder(dict[str, msgspec.Raw])


@dataclass(frozen=True)
class PushRequest:
    queue: str
    batch: int = 100
    partition: str | None = None
    partition_key: str | None = None
    wrapped: bool = False
    first_transaction_id: str | None = None
    trace_id: str | None = None


@dataclass
class PushCounts:
    queued: int = 0
    duplicate: int = 0
    failed: int = 0
    # Those of `queued` that wait on the broker's disk for maintenance to end.
    spooled: int = 0
    # Lines in which --partition-key found nothing.
    keyless: int = 0
    first_failed_line: int | None = None
    last_line: int = 0

    @property
    def total(self) -> int:
        return self.queued + self.duplicate + self.failed


@dataclass
class _Batch:
    items: list[data_plane.PushItem] = field(default_factory=list)
    lines: list[int] = field(default_factory=list)
    # Places of the items whose id came from the user.
    named: set[int] = field(default_factory=set)
    keyless: int = 0
    size: int = 0


def count_by_partition(request: PushRequest, lines: Iterable[Line]) -> Counter[str]:
    """Checks every line, and counts the messages for each partition."""
    items = (item for batch in _batches(request, lines) for item in batch.items)
    return Counter(item.partition or data_plane.DEFAULT_PARTITION for item in items)


def push(client: QueenClient, request: PushRequest, lines: Iterable[Line]) -> PushCounts:
    counts = PushCounts()
    in_flight = None
    try:
        for in_flight in _batches(request, lines):
            _count(counts, in_flight, data_plane.push(client, in_flight.items))
            in_flight = None
    except KeyboardInterrupt:
        raise _with_progress(errors.InterruptError("interrupted"), counts, in_flight) from None
    except (errors.AuthError, errors.UnreachableError) as error:
        raise _with_progress(error, counts, None) from None
    except MqopsError as error:
        raise _with_progress(error, counts, in_flight) from None
    return counts


def _batches(request: PushRequest, lines: Iterable[Line]) -> Iterator[_Batch]:
    ids = data_plane.transaction_ids()
    first_id = None if request.wrapped else request.first_transaction_id
    size = min(request.batch, MAX_BATCH)
    batch = _Batch()
    for line in lines:
        if line is not None:
            try:
                item = _item(request, line[1])
                if request.partition_key:
                    key = _scalar_at(item.payload, request.partition_key)
                    item.partition = values.name(key) if key else item.partition
                    batch.keyless += not key
            except (errors.UsageError, errors.ValidationError) as error:
                raise at_line(line[0], error) from None
            if first_id:
                item.transaction_id, first_id = first_id, None
            if item.transaction_id:
                batch.named.add(len(batch.items))
            else:
                item.transaction_id = next(ids)
            batch.items.append(item)
            batch.lines.append(line[0])
            batch.size += len(line[1])
        if batch.items and (line is None or len(batch.items) >= size or batch.size > _BATCH_BYTES):
            yield batch
            batch = _Batch()
    if batch.items:
        yield batch


def _item(request: PushRequest, text: bytes) -> data_plane.PushItem:
    """The message of one line. Its transaction id is empty unless the line gives one."""
    if request.wrapped:
        line = parse_line(text, _WRAPPED)
        given_id = values.name(line.transaction_id) if line.transaction_id else ""
        partition = values.name(line.partition) if line.partition else request.partition
        trace_id = line.trace_id or request.trace_id
        return data_plane.PushItem(request.queue, line.data, given_id, partition, trace_id)
    payload = parse_line(text, _PAYLOAD)
    return data_plane.PushItem(request.queue, payload, "", request.partition, request.trace_id)


def _scalar_at(value: msgspec.Raw, path: str) -> str | None:
    """A string's text, or a number or boolean as it was written."""
    with suppress(msgspec.DecodeError, KeyError):
        for key in path.removeprefix(".").split("."):
            value = payloads.decode(_OBJECT, value)[key]
        text = bytes(value)
        if text.startswith(b'"'):
            return msgspec.json.decode(text, type=str)
        if not text.startswith((b"{", b"[", b"null")):
            return text.decode()
    return None


def _count(counts: PushCounts, batch: _Batch, pushed: data_plane.PushResult) -> None:
    for place, status in enumerate(pushed.statuses):
        # An id of ours can be a duplicate only of our own first try.
        ours_again = status == "duplicate" and pushed.resent and place not in batch.named
        if status in ("queued", "buffered") or ours_again:
            counts.queued += 1
            counts.spooled += status == "buffered"
        elif status == "duplicate":
            counts.duplicate += 1
        else:
            counts.failed += 1
            counts.first_failed_line = counts.first_failed_line or batch.lines[place]
    counts.keyless += batch.keyless
    counts.last_line = batch.lines[-1]


def _with_progress(error: MqopsError, counts: PushCounts, in_flight: _Batch | None) -> MqopsError:
    progress = f"{plural(counts.queued, 'message')} already stored"
    if counts.total:
        progress += f" (duplicate={counts.duplicate} failed={counts.failed}, through line "
        progress += f"{counts.last_line})"
    if in_flight:
        progress += f"; lines {in_flight.lines[0]} to {in_flight.lines[-1]} may have been too"
    error.message, error.cause = f"{error}; {progress}", None
    if counts.total:
        command = f"tail -n +{counts.last_line + 1}"
        resume = f"To go on without repeats, pipe the input through: {command}"
        error.suggestion = f"{error.suggestion}\n{resume}" if error.suggestion else resume
    return error

"""Turns stored entries into messages, and messages into entries. No I/O.

An entry holds one message, a batch of them, or one chunk of a large one. A chunked message has the
offset of its first chunk, which is where a consumer must start in order to receive it.
"""

import base64
import binascii
import zlib
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import cramjam
from msgspec import Struct

from mqops.brokers.framed import MalformedError
from mqops.brokers.model import Headers, Message, PartitionId
from mqops.brokers.pulsar import positions
from mqops.brokers.pulsar.commands import split_sized
from mqops.brokers.pulsar.protobuf import Fields, encode
from mqops.support.errors import NotSupportedError
from mqops.support.times import from_millis

MAX_MESSAGE_BYTES = 256 * 1024 * 1024

# Fields of MessageMetadata.
_PRODUCER, _SEQUENCE, _PUBLISH_TIME, _COMPRESSION, _PLAIN_SIZE, _BATCH_SIZE = 1, 2, 3, 8, 9, 11
_ENCRYPTION_KEYS, _SCHEMA_VERSION = 13, 16
_UUID, _CHUNKS, _CHUNKED_SIZE, _CHUNK_INDEX = 26, 27, 28, 29
# Of SingleMessageMetadata.
_PAYLOAD_SIZE = 3


class _Layout(NamedTuple):
    properties: int
    key: int
    key_is_base64: int
    key_is_null: int
    body_is_null: int
    ordering_key: int
    event_time: int


_ALONE = _Layout(4, 6, 17, 30, 25, 18, 12)
_IN_BATCH = _Layout(1, 2, 6, 10, 9, 7, 5)


class Entry(NamedTuple):
    offset: int
    metadata: Fields
    payload: bytes

    @property
    def is_chunk(self) -> bool:
        return self.metadata.number(_CHUNKS) > 1

    @property
    def published(self) -> int:
        return self.metadata.number(_PUBLISH_TIME)

    @property
    def messages(self) -> int:
        """How many messages begin here."""
        if self.is_chunk:
            return int(self.metadata.number(_CHUNK_INDEX) == 0)
        size = self.metadata.number(_BATCH_SIZE, 1)
        if not 0 <= size <= positions.MAX_BATCH:
            raise MalformedError(f"the entry {positions.show(self.offset)} claims {size} messages")
        return size


class Record(Struct, frozen=True, gc=False):
    """A message, with what only Pulsar has. `entries` are the offsets of those that hold it."""

    message: Message
    ordering_key: bytes | None = None
    event_time: int | None = None
    # The key was bytes to its producer, even if they happen to be UTF-8.
    binary_key: bool = False
    entries: tuple[int, ...] = ()
    batch_size: int = 1


@dataclass
class Whole:
    """An entry, or all the chunks of one message."""

    first: Entry
    offsets: list[int]
    parts: list[bytes]

    @property
    def complete(self) -> bool:
        return not self.first.is_chunk or len(self.parts) == self.first.metadata.number(_CHUNKS)


@dataclass
class Assembler:
    """Joins chunks and keeps the order. Later entries wait behind a message that lacks chunks."""

    abandoned: int = 0
    _queue: deque[Whole] = field(default_factory=deque)
    _open: dict[bytes | None, Whole] = field(default_factory=dict)
    _held: int = 0

    @property
    def waiting(self) -> bool:
        return bool(self._queue)

    def add(self, entry: Entry, may_begin: bool) -> Iterator[Whole]:
        uuid = entry.metadata.blob(_UUID)
        if entry.messages and may_begin:
            self._queue.append(Whole(entry, [entry.offset], [entry.payload]))
            self._held += len(entry.payload)
            if entry.is_chunk:
                self._open[uuid] = self._queue[-1]
        elif entry.is_chunk and (whole := self._open.get(uuid)):
            if entry.metadata.number(_CHUNK_INDEX) == len(whole.parts):
                whole.offsets.append(entry.offset)
                whole.parts.append(entry.payload)
                self._held += len(entry.payload)
            if whole.complete:
                del self._open[uuid]
        return self.release(MAX_MESSAGE_BYTES)

    def release(self, hold_bytes: int) -> Iterator[Whole]:
        while self._queue and (self._queue[0].complete or self._held > hold_bytes):
            whole = self._queue.popleft()
            self._held -= sum(map(len, whole.parts))
            uuid = whole.first.metadata.blob(_UUID)
            if whole.complete:
                yield whole
            else:
                self.abandoned += 1
                if self._open.get(uuid) is whole:
                    del self._open[uuid]


def records(whole: Whole, partition: PartitionId) -> Iterator[Record]:
    offset, metadata, _ = whole.first
    if _ENCRYPTION_KEYS in metadata:
        raise NotSupportedError(
            f"the entry {positions.show(offset)} is encrypted end to end, and mqgov has no key",
            suggestion="Counts, resets and purges still work. Read it with your own consumer.",
        )
    payload = _decompress(b"".join(whole.parts), metadata, offset)
    version = metadata.blob(_SCHEMA_VERSION) or b""
    schema_id = int.from_bytes(version) if len(version) == 8 else None
    timestamp = from_millis(whole.first.published)
    size = whole.first.messages
    for index, (fields, layout, body) in enumerate(_pieces(metadata, payload, size)):
        message = Message(
            key=_key(fields, layout),
            body=None if fields.number(layout.body_is_null) else body,
            headers=_headers(fields, layout),
            partition=partition,
            offset=offset + index,
            timestamp=timestamp,
            schema_id=schema_id,
        )
        yield Record(
            message,
            fields.blob(layout.ordering_key),
            fields.number(layout.event_time) or None,
            bool(fields.number(layout.key_is_base64)),
            tuple(whole.offsets),
            size,
        )


def _pieces(metadata: Fields, payload: bytes, size: int) -> Iterator[tuple[Fields, _Layout, bytes]]:
    if _BATCH_SIZE not in metadata or metadata.number(_CHUNKS) > 1:
        yield metadata, _ALONE, payload
        return
    at = 0
    for _ in range(size):
        head, start = split_sized(payload, at)
        fields = Fields(head)
        at = start + fields.number(_PAYLOAD_SIZE)
        if not start <= at <= len(payload):
            raise MalformedError("a message runs past the end of its batch")
        yield fields, _IN_BATCH, payload[start:at]


def _key(fields: Fields, layout: _Layout) -> bytes | None:
    key = None if fields.number(layout.key_is_null) else fields.blob(layout.key)
    if key and fields.number(layout.key_is_base64):
        try:
            return base64.b64decode(key, validate=True)
        except binascii.Error:
            return key
    return key


def _headers(fields: Fields, layout: _Layout) -> Headers:
    pairs = map(Fields, fields.blobs(layout.properties))
    return tuple((pair.text(1), pair.blob(2) or b"") for pair in pairs)


def _decompress(payload: bytes, metadata: Fields, offset: int) -> bytes:
    codec, size = metadata.number(_COMPRESSION), metadata.number(_PLAIN_SIZE)
    if codec == 0:
        return payload
    where = f"the entry {positions.show(offset)}"
    if not 0 <= size <= MAX_MESSAGE_BYTES:
        raise MalformedError(f"{where} unpacks to over {MAX_MESSAGE_BYTES:,} bytes")
    if size == 0:
        return b""
    # A buffer of the stated size bounds what a lying entry can cost.
    plain = bytearray(size)
    try:
        if codec == 1:
            written = cramjam.lz4.decompress_block_into(payload, plain, size)
        elif codec == 2:
            plain = bytearray(zlib.decompressobj().decompress(payload, size + 1))
            written = len(plain)
        elif codec == 3:
            written = cramjam.zstd.decompress_into(payload, plain)
        elif codec == 4:
            written = cramjam.snappy.decompress_raw_into(payload, plain)
        else:
            raise MalformedError(f"{where} has the unknown compression {codec}")
    except (cramjam.DecompressionError, zlib.error, OSError) as error:
        raise MalformedError(f"{where} cannot be decompressed: {error}") from None
    if written != size:
        raise MalformedError(f"{where} does not unpack to the {size:,} bytes that it states")
    return bytes(plain)


def is_text(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return True


def wire_key(record: Record) -> tuple[bytes | None, bool]:
    """The key as Pulsar stores and hashes it, and whether that is base64."""
    key = record.message.key
    if key is not None and (record.binary_key or not is_text(key)):
        return base64.b64encode(key), True
    return key, False


def encode_entries(
    record: Record, producer: str, sequence: int, published: int, max_bytes: int
) -> list[tuple[bytes, bytes]]:
    """The metadata and payload of each entry: several, if the body needs chunks."""
    message = record.message
    body = message.body or b""
    key, is_base64 = wire_key(record)
    pairs = [encode({1: name, 2: value or b""}) for name, value in message.headers]
    metadata = encode(
        {
            _PRODUCER: producer,
            _SEQUENCE: sequence,
            _PUBLISH_TIME: published,
            _PLAIN_SIZE: len(body),
            _SCHEMA_VERSION: None if message.schema_id is None else message.schema_id.to_bytes(8),
            _ALONE.properties: pairs,
            _ALONE.key: key,
            _ALONE.key_is_base64: is_base64 or None,
            _ALONE.body_is_null: message.body is None or None,
            _ALONE.ordering_key: record.ordering_key,
            _ALONE.event_time: record.event_time,
        }
    )
    if len(metadata) + len(body) <= max_bytes or len(metadata) > max_bytes // 2:
        return [(metadata, body)]
    uuid = f"{producer}-{sequence}"
    room = max_bytes - len(metadata) - len(uuid.encode()) - 64
    parts = [body[at : at + room] for at in range(0, len(body), room)]
    chunked = encode({_UUID: uuid, _CHUNKS: len(parts), _CHUNKED_SIZE: len(body)})
    return [
        (metadata + chunked + encode({_CHUNK_INDEX: index}), part)
        for index, part in enumerate(parts)
    ]

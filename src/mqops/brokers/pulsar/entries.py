"""The fields of a stored entry, and how entries turn into messages. No I/O.

An entry holds one message, a batch of them, or one chunk of a large one. A chunked message has the
offset of its first chunk, which is where a consumer must start in order to receive it.
"""

import base64
import binascii
import zlib
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import cramjam
from msgspec import Struct

from mqops.brokers.framed import MalformedError
from mqops.brokers.model import Attributes, Message, PartitionId
from mqops.brokers.pulsar import positions
from mqops.brokers.pulsar.commands import split_sized
from mqops.brokers.pulsar.protobuf import ProtoFields
from mqops.support.errors import NotSupportedError
from mqops.support.times import from_millis

MAX_MESSAGE_BYTES = 256 * 1024 * 1024

# Fields of MessageMetadata.
PRODUCER, SEQUENCE, PUBLISH_TIME, COMPRESSION, PLAIN_SIZE, BATCH_SIZE = 1, 2, 3, 8, 9, 11
REPLICATE_TO, ENCRYPTION_KEYS, SCHEMA_VERSION, DELIVERY_TIME = 7, 13, 16, 19
UUID, CHUNKS, CHUNKED_SIZE, CHUNK_INDEX = 26, 27, 28, 29
# Of SingleMessageMetadata.
PAYLOAD_SIZE, COMPACTED_OUT = 3, 4
ZSTD = 3

# The keys of `Attributes.native`, which message files hold. A key-value schema needs both marks.
BINARY_KEY = "Pulsar's mark of a binary key"
NULL_KEY = "Pulsar's mark of a null key"
CLUSTERS = "Pulsar's replication clusters"
SCHEMA = "Pulsar's schema"
KEPT = ("delivery time", "event time", "ordering key", BINARY_KEY, NULL_KEY, CLUSTERS, SCHEMA)
NO_ATTRIBUTES = Attributes()


class MetadataLayout(NamedTuple):
    """The field numbers of a message's metadata, which differ inside a batch."""

    properties: int
    key: int
    key_is_base64: int
    key_is_null: int
    body_is_null: int
    ordering_key: int
    event_time: int


ALONE = MetadataLayout(4, 6, 17, 30, 25, 18, 12)
IN_BATCH = MetadataLayout(1, 2, 6, 10, 9, 7, 5)


def is_text(data: bytes) -> bool:
    return data.decode("utf-8", "replace").encode() == data


class Entry(NamedTuple):
    """One stored entry, as the broker delivers it."""

    offset: int
    metadata: ProtoFields
    payload: bytes
    # Whether it comes from the compacted ledger, where a batch has lost some of its messages.
    compacted: bool = False

    @property
    def is_chunk(self) -> bool:
        return self.metadata.number(CHUNKS) > 1

    @property
    def is_last_chunk(self) -> bool:
        last = self.metadata.number(CHUNKS) - 1
        return self.is_chunk and self.metadata.number(CHUNK_INDEX) == last

    @property
    def chunked_id(self) -> bytes | None:
        return self.metadata.blob(UUID)

    @property
    def delivery_time(self) -> int | None:
        return self.metadata.number(DELIVERY_TIME) or None

    @property
    def published(self) -> int:
        return self.metadata.number(PUBLISH_TIME)

    @property
    def size(self) -> int:
        """How many messages begin in this entry."""
        if self.is_chunk:
            return int(self.metadata.number(CHUNK_INDEX) == 0)
        size = self.metadata.number(BATCH_SIZE, 1)
        if not 0 <= size <= positions.MAX_BATCH:
            raise MalformedError(f"the entry {positions.show(self.offset)} claims {size} messages")
        return size


class EntryMessage(Struct, frozen=True, gc=False):
    """A message that was read. `entries` are the offsets of those that hold it."""

    message: Message
    entries: tuple[int, ...]
    batch_size: int


@dataclass
class JoinedEntry:
    """An entry, or all the chunks of one message."""

    first: Entry
    offsets: list[int]
    parts: list[bytes]

    @property
    def complete(self) -> bool:
        return not self.first.is_chunk or len(self.parts) == self.first.metadata.number(CHUNKS)


@dataclass
class ChunkAssembler:
    """Joins chunks and keeps the order. Later entries wait behind a message that lacks chunks."""

    abandoned: set[bytes | None] = field(default_factory=set)
    _queue: deque[JoinedEntry] = field(default_factory=deque)
    _open: dict[bytes | None, JoinedEntry] = field(default_factory=dict)
    _held: int = 0

    @property
    def waiting(self) -> bool:
        return bool(self._queue)

    def add(self, entry: Entry, may_begin: bool) -> Iterator[JoinedEntry]:
        uuid = entry.chunked_id
        if entry.is_last_chunk and uuid in self.abandoned:
            raise NotSupportedError(
                f"the chunks that end at {positions.show(entry.offset)} span more than "
                f"{MAX_MESSAGE_BYTES >> 20} MiB, which mqgov does not join",
                suggestion="Counts, resets and purges still work. Read it with your own consumer.",
            )
        if entry.size and may_begin:
            self._queue.append(JoinedEntry(entry, [entry.offset], [entry.payload]))
            self._held += len(entry.payload)
            if entry.is_chunk:
                self._open[uuid] = self._queue[-1]
        elif entry.is_chunk and (joined := self._open.get(uuid)):
            if entry.metadata.number(CHUNK_INDEX) == len(joined.parts):
                joined.offsets.append(entry.offset)
                joined.parts.append(entry.payload)
                self._held += len(entry.payload)
            if joined.complete:
                del self._open[uuid]
        return self.release(MAX_MESSAGE_BYTES)

    def release(self, hold_bytes: int) -> Iterator[JoinedEntry]:
        while self._queue and (self._queue[0].complete or self._held > hold_bytes):
            joined = self._queue.popleft()
            self._held -= sum(map(len, joined.parts))
            uuid = joined.first.chunked_id
            if joined.complete:
                yield joined
            elif self._open.get(uuid) is joined:  # or else its producer began it again
                self.abandoned.add(uuid)
                del self._open[uuid]


def surviving(entry: Entry) -> list[int]:
    """The offsets of the messages that compaction has left in an entry."""
    offset, metadata, size = entry.offset, entry.metadata, entry.size
    if size < 2 or ENCRYPTION_KEYS in metadata:  # it keeps an encrypted batch whole
        return list(range(offset, offset + size))
    pieces = _split_batch(metadata, _decompress(entry.payload, metadata, offset), size)
    return [offset + at for at, piece in enumerate(pieces) if not _is_compacted_out(*piece[:2])]


def _is_compacted_out(fields: ProtoFields, layout: MetadataLayout) -> bool:
    return layout is IN_BATCH and bool(fields.number(COMPACTED_OUT))


def records(
    joined: JoinedEntry, partition: PartitionId, digest_of: Callable[[int], bytes | None]
) -> Iterator[EntryMessage]:
    """The messages of an entry. `digest_of` gives the digest of a schema version."""
    offset, metadata = joined.first.offset, joined.first.metadata
    if ENCRYPTION_KEYS in metadata:
        raise NotSupportedError(
            f"the entry {positions.show(offset)} is encrypted end to end, and mqgov has no key",
            suggestion="Counts, resets and purges still work. Read it with your own consumer.",
        )
    payload = _decompress(b"".join(joined.parts), metadata, offset)
    version = metadata.blob(SCHEMA_VERSION) or b""
    schema_id = int.from_bytes(version) if len(version) == 8 else None
    timestamp = from_millis(joined.first.published)
    size = joined.first.size
    shared = {}
    if clusters := metadata.blobs(REPLICATE_TO):
        shared[CLUSTERS] = b"\n".join(clusters)
    if schema_id is not None and (digest := digest_of(schema_id)):
        shared[SCHEMA] = digest
    for index, (fields, layout, body) in enumerate(_split_batch(metadata, payload, size)):
        if _is_compacted_out(fields, layout):
            continue
        key, marks = _key(fields, layout)
        pairs = map(ProtoFields, fields.blobs(layout.properties))
        attributes = Attributes(
            delivery_time=joined.first.delivery_time,
            event_time=fields.number(layout.event_time) or None,
            ordering_key=fields.blob(layout.ordering_key),
            native=shared | marks,
        )
        message = Message(
            key=key,
            body=None if fields.number(layout.body_is_null) else body,
            headers=tuple((pair.text(1), pair.blob(2) or b"") for pair in pairs),
            partition=partition,
            offset=offset + index,
            timestamp=timestamp,
            schema_id=schema_id,
            attributes=None if attributes == NO_ATTRIBUTES else attributes,
        )
        yield EntryMessage(message, tuple(joined.offsets), size)


def _split_batch(
    metadata: ProtoFields, payload: bytes, size: int
) -> Iterator[tuple[ProtoFields, MetadataLayout, bytes]]:
    if BATCH_SIZE not in metadata or metadata.number(CHUNKS) > 1:
        yield metadata, ALONE, payload
        return
    at = 0
    for _ in range(size):
        head, start = split_sized(payload, at)
        fields = ProtoFields(head)
        at = start + fields.number(PAYLOAD_SIZE)
        if not start <= at <= len(payload):
            raise MalformedError("a message runs past the end of its batch")
        yield fields, IN_BATCH, payload[start:at]


def _key(fields: ProtoFields, layout: MetadataLayout) -> tuple[bytes | None, dict[str, bytes]]:
    """The key, and what its bytes alone do not tell."""
    if fields.number(layout.key_is_null):
        return None, {NULL_KEY: b""}
    key = fields.blob(layout.key)
    if key is None or not fields.number(layout.key_is_base64):
        return key, {}
    try:
        key = base64.b64decode(key, validate=True)
    except binascii.Error:
        return key, {}
    return key, {BINARY_KEY: b""} if is_text(key) else {}


def _decompress(payload: bytes, metadata: ProtoFields, offset: int) -> bytes:
    codec = metadata.number(COMPRESSION)
    size = metadata.number(PLAIN_SIZE)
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
        elif codec == ZSTD:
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

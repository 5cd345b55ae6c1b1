"""Messages as RocketMQ stores them, and as it takes them in. No I/O."""

import contextlib
import struct
import zlib
from collections.abc import Mapping

import cramjam
from msgspec import Struct

from mqops.brokers.framed import MalformedError
from mqops.brokers.model import Attributes, Message, PartitionId
from mqops.brokers.unpacking import unpack_within
from mqops.support.errors import NotSupportedError
from mqops.support.times import from_millis

MAX_BODY_BYTES = 256 * 1024 * 1024
MAX_PROPERTY_BYTES = 32_000
DLQ_PREFIX, RETRY_PREFIX = "%DLQ%", "%RETRY%"
KEYS = "KEYS"
ID = "UNIQ_KEY"
ORIGIN, ORIGIN_ID = "RETRY_TOPIC", "ORIGIN_MESSAGE_ID"
ORDERING_KEY, PRIORITY, DELIVERY_TIME = "__SHARDINGKEY", "_SYS_MSG_PRIORITY_", "TIMER_DELIVER_MS"
# Names in `Attributes.native`.
NATIVE_FLAG, NATIVE_ID = "RocketMQ's flag", "RocketMQ's message id"
# In `sysFlag`: the body is compressed with zlib.
ZLIB_FLAGS = 0x301

# What brokers and clients keep for themselves. Some, such as DELAY, would divert a copy.
_BOOKKEEPING = frozenset(
    """
    CHECK_IMMUNITY_TIME_IN_SECONDS CLUSTER CONSUME_START_TIME DELAY DUP_INFO INNER_BASE
    INNER_MULTI_DISPATCH INNER_MULTI_QUEUE_OFFSET INNER_NUM MAX_OFFSET MAX_RECONSUME_TIMES
    MIN_OFFSET MSG_REGION PGROUP POP_CK 1ST_POP_TIME REAL_QID REAL_TOPIC RECONSUME_TIME TRACE_ON
    TRAN_MSG TRAN_PREPARED_QUEUE_OFFSET TRANSACTION_CHECK_TIMES UNIQ_KEY WAIT __BORNHOST __CRC32#
    __STARTDELIVERTIME __transactionId__ ORIGIN_GROUP POP_CK_OFFSET TRANS_OFFSET
    """.split()  # noqa: SIM905
)
# Worth seeing on a dead letter, and wrong on its copy.
PROVENANCE = (ORIGIN, ORIGIN_ID, "DLQ_ORIGIN_TOPIC", "DLQ_ORIGIN_MESSAGE_ID")
_TOPIC_LENGTH_BYTES = {0xDAA320A7: 1, 0xDAA320AB: 2}
_COMPRESSED, _BORN_ON_IPV6, _STORED_ON_IPV6, _INNER_BATCH = 0x01, 0x10, 0x20, 0x80
_LZ4, _ZSTD = 1, 2


def is_bookkeeping(name: str) -> bool:
    return name in _BOOKKEEPING or name.startswith(("TIMER_", "__RMQ.TRANSIENT."))


def to_number(text: str | bytes | None) -> int | None:
    """Parses a plain number of 64 bits that is not negative; None for anything else."""
    return int(text) if text and text.isascii() and text.isdigit() and len(text) < 19 else None


class LogRecord(Struct, frozen=True, gc=False):
    """A message as a broker's commit log holds it."""

    topic: str
    queue: int
    offset: int
    # The application's own number, beside the properties.
    flag: int
    stored_at: int
    properties: dict[str, bytes]
    body: bytes
    # By the producer's clock.
    born_at: int

    def text(self, name: str) -> str:
        return self.properties.get(name, b"").decode("utf-8", "replace")

    def number(self, name: str) -> int | None:
        return to_number(self.properties.get(name))

    def message(self, partition: PartitionId) -> Message:
        native = {NATIVE_FLAG: b"%d" % self.flag} if self.flag else {}
        if ID in self.properties:
            native[NATIVE_ID] = self.properties[ID]
        attributes = Attributes(
            delivery_time=self.number(DELIVERY_TIME),
            event_time=self.born_at if self.born_at > 0 else None,
            ordering_key=self.properties.get(ORDERING_KEY),
            priority=self.number(PRIORITY),
            native=native,
        )
        headers = tuple(
            (name, value)
            for name, value in self.properties.items()
            if name != KEYS and not is_bookkeeping(name)
        )
        key, timestamp = self.properties.get(KEYS), from_millis(self.stored_at)
        return Message(
            key, self.body, headers, partition, self.offset, timestamp, attributes=attributes
        )


class _RecordReader:
    def __init__(self, data: bytes) -> None:
        self._data = data
        self._at = 0

    def take(self, size: int) -> bytes:
        self._at += size
        if self._at > len(self._data):
            raise MalformedError("a stored RocketMQ message is cut short")
        return self._data[self._at - size : self._at]

    def sized(self, length_bytes: int) -> bytes:
        return self.take(int.from_bytes(self.take(length_bytes)))


def decode(data: bytes) -> LogRecord:
    reader = _RecordReader(data)
    head = reader.take(48)
    magic, checksum, queue, flag, offset, system, born_at = struct.unpack(">4xIIiiq8xiq", head)
    if magic not in _TOPIC_LENGTH_BYTES:
        raise MalformedError(f"a stored RocketMQ message starts with {magic:#x}")
    reader.take(20 if system & _BORN_ON_IPV6 else 8)
    stored_at = int.from_bytes(reader.take(8))
    reader.take((20 if system & _STORED_ON_IPV6 else 8) + 12)
    body = reader.sized(4)
    topic = reader.sized(_TOPIC_LENGTH_BYTES[magic]).decode("utf-8", "replace")
    pairs = (pair.partition(b"\x01") for pair in reader.sized(2).split(b"\x02"))
    properties = {
        name.decode("utf-8", "surrogateescape"): value for name, _, value in pairs if value
    }
    # A message that came in a batch can be stored without a checksum.
    if checksum and checksum != zlib.crc32(body) & 0x7FFFFFFF:
        raise MalformedError(f"the message at offset {offset} of {topic} fails its checksum")
    if system & _INNER_BATCH:
        raise NotSupportedError(f"{topic} is a batch queue, which mqgov cannot read")
    if system & _COMPRESSED:
        body = _decompress(body, system >> 8 & 7)
    return LogRecord(topic, queue, offset, flag, stored_at, properties, body, born_at)


def _decompress(body: bytes, codec: int) -> bytes:
    plain = None
    with contextlib.suppress(cramjam.DecompressionError, zlib.error):
        if codec in (_LZ4, _ZSTD):
            library = cramjam.lz4 if codec == _LZ4 else cramjam.zstd
            plain = unpack_within(library.decompress_into, body, MAX_BODY_BYTES)
        else:
            inflater = zlib.decompressobj()
            inflated = inflater.decompress(body, MAX_BODY_BYTES)
            plain = inflated if inflater.eof else None
    if plain is None:
        raise MalformedError(f"a compressed body is damaged, or over {MAX_BODY_BYTES:,} bytes")
    return plain


def encode_properties(properties: Mapping[str, str]) -> str:
    return "".join(f"{name}\x01{value}\x02" for name, value in properties.items())


def encode_for_batch(flag: int, body: bytes, properties: Mapping[str, str]) -> bytes:
    tail = encode_properties(properties).encode()
    head = struct.pack(">i8xii", 22 + len(body) + len(tail), flag, len(body))
    return head + body + len(tail).to_bytes(2) + tail

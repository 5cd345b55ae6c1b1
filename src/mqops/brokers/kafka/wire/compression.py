"""The codecs of record batches, with a bound on what one batch may unpack to."""

import struct
import zlib
from collections.abc import Iterator

from mqops.brokers.kafka.wire.codec import KafkaDecodeError
from mqops.brokers.unpacking import unpack_within

NONE, GZIP, SNAPPY, LZ4, ZSTD = range(5)
MAX_UNPACKED_BYTES = 256 << 20
_TOO_LARGE = f"it unpacks to over {MAX_UNPACKED_BYTES >> 20} MiB"
_GZIP_FRAMING = 31
# Java wraps Snappy in blocks behind this header; other clients send one bare block.
_JAVA_SNAPPY = b"\x82SNAPPY\x00"
_JAVA_SNAPPY_HEADER_BYTES = 16


def compress(data: bytes, codec: int) -> bytes:
    if codec == NONE:
        return data
    if codec == GZIP:
        return zlib.compress(data, 1, _GZIP_FRAMING)
    import cramjam

    if codec == SNAPPY:
        return bytes(cramjam.snappy.compress_raw(data))
    return bytes(cramjam.zstd.compress(data, 1))


def compression_candidates(data: bytes) -> Iterator[tuple[int, bytes]]:
    """Yields `data` in each codec: first the one that all consumers read, last the slowest."""
    yield GZIP, zlib.compress(data, 9, _GZIP_FRAMING)
    import cramjam

    for level in (3, 19):
        yield ZSTD, bytes(cramjam.zstd.compress(data, level))


def size_in_broker(data: bytes, codec: int) -> int:
    """About what `data` takes once a broker has packed it anew, at the codec's usual level."""
    import cramjam

    if codec == GZIP:
        return len(zlib.compress(data, 6, _GZIP_FRAMING))
    if codec == ZSTD:
        return len(cramjam.zstd.compress(data, 3))
    if codec == NONE:
        return len(data)
    # Java packs these two in blocks, each with a few bytes of framing.
    size = 32 << 10 if codec == SNAPPY else 64 << 10
    pack = cramjam.snappy.compress_raw if codec == SNAPPY else cramjam.lz4.compress_block
    blocks = (data[at : at + size] for at in range(0, len(data), size))
    return _JAVA_SNAPPY_HEADER_BYTES + sum(4 + len(pack(block)) for block in blocks)


def decompress(data: memoryview, codec: int) -> bytes:
    if codec == NONE:
        return bytes(data)
    if codec == GZIP:
        return _gunzip(data)
    import cramjam

    try:
        if codec == SNAPPY:
            return _unsnap(data)
        if codec in (LZ4, ZSTD):
            library = cramjam.lz4 if codec == LZ4 else cramjam.zstd
            unpacked = unpack_within(library.decompress_into, bytes(data), MAX_UNPACKED_BYTES)
            if unpacked is None:
                raise KafkaDecodeError(_TOO_LARGE)
            return unpacked
    except (cramjam.DecompressionError, struct.error) as error:
        raise KafkaDecodeError(f"it cannot be unpacked: {error}") from None
    raise KafkaDecodeError(f"its codec {codec} is unknown")


def _gunzip(data: memoryview) -> bytes:
    stream = zlib.decompressobj(_GZIP_FRAMING)
    try:
        unpacked = stream.decompress(data, MAX_UNPACKED_BYTES)
    except zlib.error as error:
        raise KafkaDecodeError(f"it cannot be unpacked: {error}") from None
    if not stream.eof:
        raise KafkaDecodeError(_TOO_LARGE if stream.unconsumed_tail else "its gzip stream is cut")
    return unpacked


def _unsnap(data: memoryview) -> bytes:
    import cramjam

    blocks = [bytes(data)]
    if data[: len(_JAVA_SNAPPY)] == _JAVA_SNAPPY:
        blocks, at = [], _JAVA_SNAPPY_HEADER_BYTES
        while at < len(data):
            (size,) = struct.unpack_from(">I", data, at)
            blocks.append(bytes(data[at + 4 : at + 4 + size]))
            at += 4 + size
    if sum(map(cramjam.snappy.decompress_raw_len, blocks)) > MAX_UNPACKED_BYTES:
        raise KafkaDecodeError(_TOO_LARGE)
    return b"".join(bytes(cramjam.snappy.decompress_raw(block)) for block in blocks)

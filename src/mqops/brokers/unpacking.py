"""Unpacks LZ4 and Zstandard frames within a bound."""

from collections.abc import Callable


def unpack_within(
    unpack: Callable[[bytes, bytearray], int], data: bytes, limit: int
) -> bytes | None:
    """The decompressed data, or None if it is over `limit`. Damage raises `DecompressionError`.

    These frames need not state their size, and only a full buffer stops the library.
    """
    import cramjam

    size = max(1 << 16, 8 * len(data))
    while True:
        buffer = bytearray(min(size, limit))
        try:
            return bytes(memoryview(buffer)[: unpack(data, buffer)])
        except cramjam.DecompressionError as error:
            if "whole buffer" not in str(error):
                raise
            if size >= limit:
                return None
        size *= 4

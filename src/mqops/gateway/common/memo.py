"""Caches for the data path, keyed by what clients send, and so bounded in count and key size."""

from typing import Final, TypeVar

MAX_ENTRIES: Final = 16384
MAX_KEY_SIZE: Final = 256

K = TypeVar("K", str, bytes)
V = TypeVar("V")


def remember(cache: dict[K, V], key: K, value: V, limit: int = MAX_ENTRIES) -> V:
    """Store the value unless its key is too long, and return it. A full cache is emptied."""
    if len(key) <= MAX_KEY_SIZE:
        if len(cache) >= limit:
            cache.clear()
        cache[key] = value
    return value

"""Bounds the bytes that all pulls on one link may ask for together.

NATS drops a connection that has 64 MB waiting for it, and one stored message can answer every open
pull at once. A pull that waits for messages may stay open for long, so it never queues: it gets a
part of what is left, down to `LEAST_SHARE`. A pull that does not wait ends soon, so it can queue
and then have all that it needs. So does a request for a single message.
"""

from collections import OrderedDict
from collections.abc import Callable
from typing import Final

POOL: Final = 16 << 20  # for each of the two kinds
LEAST_SHARE: Final = 2048


class PullBudget:
    """Reserves bytes for pulls. A pull's key holds its bytes or queue slot until `release`."""

    def __init__(self) -> None:
        self._shares: dict[str, int] = {}
        self._shared = 0
        self._admitted: dict[str, int] = {}
        self._admitted_bytes = 0
        self._queue: OrderedDict[str, tuple[int, Callable[[int], None]]] = OrderedDict()

    def offer(self, wanted: int) -> int:
        """How much of `wanted` a pull that waits may have now."""
        return min(wanted, max(LEAST_SHARE, (POOL - self._shared) // 8))

    def reserve(self, key: str, size: int) -> None:
        self._shares[key] = size
        self._shared += size

    def reserve_when_free(self, key: str, size: int, start: Callable[[int], None]) -> None:
        """Calls `start(size)` when there is room, which may be at once."""
        self._queue[key] = (size, start)
        self._admit()

    def release(self, key: str) -> None:
        self._shared -= self._shares.pop(key, 0)
        self._admitted_bytes -= self._admitted.pop(key, 0)
        if self._queue:
            self._queue.pop(key, None)
            self._admit()

    def _admit(self) -> None:
        while self._queue:
            key = next(iter(self._queue))
            size, start = self._queue[key]
            if self._admitted and self._admitted_bytes + size > POOL:
                return
            del self._queue[key]
            self._admitted[key] = size
            self._admitted_bytes += size
            start(size)

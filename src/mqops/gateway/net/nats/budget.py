"""Bounds the bytes that all pulls on one link may ask for together.

NATS drops a connection that has 64 MB waiting for it, and one stored message can answer every open
pull at once. A pull that waits for messages may stay open for long, so it never queues: it gets a
part of what is left, down to `LEAST_SHARE`. A pull that does not wait ends soon, so it can queue
for its turn and then have all that it needs. So does a request for a single message.
"""

from collections import OrderedDict
from collections.abc import Callable
from typing import Final

POOL: Final = 16 << 20  # for each of the two kinds
LEAST_SHARE: Final = 2048


class PullBudget:
    """Each pull is known by a key, which holds its bytes or its place in line until `release`."""

    def __init__(self) -> None:
        self._shares: dict[str, int] = {}
        self._shared = 0
        self._turns: dict[str, int] = {}
        self._in_turns = 0
        self._line: OrderedDict[str, tuple[int, Callable[[int], None]]] = OrderedDict()

    def offer(self, wanted: int) -> int:
        """How much of `wanted` a pull that waits may have now."""
        return min(wanted, max(LEAST_SHARE, (POOL - self._shared) // 8))

    def take_share(self, key: str, size: int) -> None:
        self._shares[key] = size
        self._shared += size

    def take_turn(self, key: str, size: int, start: Callable[[int], None]) -> None:
        """Calls `start(size)` when there is room, which may be at once."""
        self._line[key] = (size, start)
        self._admit()

    def release(self, key: str) -> None:
        self._shared -= self._shares.pop(key, 0)
        self._in_turns -= self._turns.pop(key, 0)
        if self._line:
            self._line.pop(key, None)
            self._admit()

    def _admit(self) -> None:
        while self._line:
            key = next(iter(self._line))
            size, start = self._line[key]
            if self._turns and self._in_turns + size > POOL:
                return
            del self._line[key]
            self._turns[key] = size
            self._in_turns += size
            start(size)

"""Detects that this process has stalled, so that its peers may have acted in its place."""

import asyncio
import time
from typing import Final

STALL_CHECK_INTERVAL: Final = 0.25
STALL_THRESHOLD: Final = 1.0  # shorter than any peer waits for an answer


class StallDetector:
    """Detects stalls by how late a periodic timer fires."""

    def __init__(self) -> None:
        self._stalls = 0
        self._beat_at = time.time()  # unlike the loop's clock, this one counts a machine's sleep
        self._stall_began = 0.0
        self._stall_ended = 0.0

    async def run(self) -> None:
        """Run the timer until cancelled."""
        while True:
            self.stalls()
            self._beat_at = time.time()
            await asyncio.sleep(STALL_CHECK_INTERVAL)

    def stalls(self) -> int:
        """The number of stalls so far. One that has just ended counts, whatever runs first."""
        now = time.time()
        if now - self._beat_at > STALL_THRESHOLD:
            self._stalls += 1
            self._stall_began, self._stall_ended, self._beat_at = self._beat_at, now, now
        return self._stalls

    def longest_wait(self) -> float:
        """How long input that is read now may have lain in its socket because of a stall."""
        self.stalls()
        now = time.time()
        return now - self._stall_began if now - self._stall_ended < STALL_CHECK_INTERVAL else 0.0

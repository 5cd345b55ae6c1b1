"""How far a shared group has come in one stream.

Its consumer knows that too, but is deleted with the stream, and goes back in time with a restore.
So the group's record has a mark, and this gateway remembers what it has acknowledged since.
"""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Final

from mqops.gateway.common.scheduling import Scheduler
from mqops.gateway.core.stream_puller import RecentAcks
from mqops.gateway.net.nats.jetstream import nanoseconds
from mqops.gateway.net.nats.stream_positions import StreamPosition

SAVE_AFTER: Final = 0.5


class GroupProgress(RecentAcks):
    """A group's mark and later acknowledgements. `save(progress)` brings the mark up to date."""

    def __init__(
        self,
        scheduler: Scheduler,
        save: "Callable[[GroupProgress], Coroutine[object, object, None]]",
    ) -> None:
        super().__init__()
        self.members = 0  # those that are connected here
        self.fell_behind = False  # a member had no room, so the stream may have overtaken the group
        self._scheduler = scheduler
        self._save = save
        self._sequence = 0
        self._time = 0
        self._timer: asyncio.TimerHandle | None = None

    def has(self, sequence: int, stored_at: str) -> bool:
        if sequence <= self._sequence and int(stored_at) <= self._time:
            return True
        return super().has(sequence, stored_at)

    def add(self, sequence: int, stored_at: str) -> None:
        # A repeat starts no save, which could move the mark back to where a restored consumer is.
        if not self.has(sequence, stored_at):
            super().add(sequence, stored_at)
            self.save_soon()

    def is_idle(self) -> bool:
        return not self.members and self._timer is None

    def save_soon(self) -> None:
        if self._timer is None:
            self._timer = self._scheduler.loop.call_later(SAVE_AFTER, self._begin_saving)

    def save_now(self) -> None:
        self._scheduler.spawn(self._save(self))

    def follow(self, mark: StreamPosition) -> None:
        """Take up the stored mark, and forget the acknowledgements that it covers."""
        # A place that was found while a backup was still being restored has too low a sequence.
        self._sequence = 1 << 61 if mark.time < nanoseconds(mark.created) else mark.sequence
        self._time = mark.time
        latest = str(mark.time)  # of one length until the year 2286
        self._current = {at: time for at, time in self._current.items() if time > latest}
        self._earlier = {at: time for at, time in self._earlier.items() if time > latest}

    def _begin_saving(self) -> None:
        self._timer = None
        self.save_now()

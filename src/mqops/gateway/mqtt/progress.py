"""How far a shared group has come in one stream.

Its consumer knows that too, but is deleted with the stream, and goes back in time with a restore.
So the group's record has a mark, and this gateway remembers what it has acknowledged since.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Final

from mqops.gateway.nats.codec import Position
from mqops.gateway.nats.marks import Mark
from mqops.gateway.turn import Turn

SAVE_AFTER: Final = 0.5
_REMEMBERED: Final = 100_000


class Progress:
    """`save(progress)` brings the group's mark up to date."""

    def __init__(self, turn: Turn, save: "Callable[[Progress], Awaitable[None]]") -> None:
        self.members = 0  # those that are connected here
        self.fell_behind = False  # a member had no room, so the stream may have overtaken the group
        self._turn = turn
        self._save = save
        self._sequence = 0
        self._time = 0
        self._acknowledged: dict[int, str] = {}  # sequence -> time, of those beyond the mark
        self._timer: asyncio.TimerHandle | None = None

    def is_done(self, position: Position) -> bool:
        """Whether the group has had this very message."""
        if position.sequence <= self._sequence and int(position.timestamp) <= self._time:
            return True
        return self._acknowledged.get(position.sequence) == position.timestamp

    def acknowledge(self, position: Position) -> None:
        if len(self._acknowledged) < _REMEMBERED:
            self._acknowledged[position.sequence] = position.timestamp
        if self._timer is None:
            self.save_soon()

    def save_soon(self) -> None:
        if self._timer is None:
            self._timer = self._turn.loop.call_later(SAVE_AFTER, self._begin_saving)

    def follow(self, mark: Mark) -> None:
        self._sequence, self._time = mark.sequence, mark.time
        latest = str(mark.time)  # of one length until the year 2286
        self._acknowledged = {at: time for at, time in self._acknowledged.items() if time > latest}

    def _begin_saving(self) -> None:
        self._turn.spawn(self._save_now())

    async def _save_now(self) -> None:
        self._timer = None
        await self._save(self)

"""A rate-limited log for events that come by the thousand, which still counts every one.

An event's first occurrence is written at once. Its repeats are summed, and written as one line when
it has been quiet for long enough. When many different events come together, they wait their turn,
so each session or queue is named in the end.
"""

import asyncio
import logging
from typing import Final

log = logging.getLogger("mqops.gateway")

TICK: Final = 1.0
QUIET_TICKS: Final = 5  # between two lines about one event
LINES_PER_TICK: Final = 20
MAX_WAITING: Final = 20_000
OTHERS: Final = "(others)"  # stands for the names that do not fit
_MAX_TEXT: Final = 256

_Event = tuple[str, str]  # the kind of thing that it befell, and that thing's name


class _Tally:
    def __init__(self) -> None:
        self.count = 0
        self.detail = ""


class ThrottledLog:
    """Logs one kind of event. Use it on the gateway's loop, and `flush` it before exit."""

    def __init__(self, level: int, message: str, protocol: str, cause: str) -> None:
        self._level = level
        self._message = message
        self._labels: dict[str, object] = {"protocol": protocol, "cause": cause}
        self._waiting: dict[_Event, _Tally] = {}
        self._quiet_until: dict[_Event, int] = {}
        self._ticks = 0
        self._lines_left = LINES_PER_TICK
        self._timer: asyncio.TimerHandle | None = None

    def add(self, kind: str, name: str, count: int, detail: str) -> None:
        event = (kind, name[:_MAX_TEXT])
        if len(self._waiting) >= MAX_WAITING and event not in self._waiting:
            event = (kind, OTHERS)
        tally = self._waiting.get(event)
        if tally is None:
            tally = self._waiting[event] = _Tally()
        tally.count += count
        tally.detail = detail[:_MAX_TEXT]
        if self._lines_left > 0 and event not in self._quiet_until:
            self._write(event)
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(TICK, self._tick)

    def flush(self) -> None:
        for event in list(self._waiting):
            self._write(event)
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None

    def _tick(self) -> None:
        self._timer = None
        self._ticks += 1
        self._lines_left = LINES_PER_TICK
        self._quiet_until = {
            event: until for event, until in self._quiet_until.items() if until > self._ticks
        }
        due = [event for event in self._waiting if event not in self._quiet_until]
        for event in due[:LINES_PER_TICK]:
            self._write(event)
        if self._quiet_until:
            self._timer = asyncio.get_running_loop().call_later(TICK, self._tick)

    def _write(self, event: _Event) -> None:
        kind, name = event
        tally = self._waiting.pop(event)
        self._lines_left -= 1
        self._quiet_until[event] = self._ticks + QUIET_TICKS
        fields = self._labels | {kind: name, "count": tally.count}
        if tally.detail:
            fields["why"] = tally.detail
        log.log(self._level, self._message, extra=fields)

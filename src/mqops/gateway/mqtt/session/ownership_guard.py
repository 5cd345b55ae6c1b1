"""Keeps a gateway that was frozen or cut off from publishing for a session that it has lost.

A stream cannot make a publish depend on a session's record. So after each lapse the record is read
before anything more is sent.
"""

from collections.abc import Awaitable, Callable

from mqops.gateway.core.writer import OrderedWriter
from mqops.gateway.net.nats.jetstream import is_transient
from mqops.support.errors import MqopsError

Confirm = Callable[[], Awaitable[object]]


class OwnershipGuard:
    """Holds a writer back after each lapse, until the session is confirmed to be ours.

    `known` is what `lapses()` gave when that was last sure. `confirm()` raises if it is not, which
    breaks the writer.
    """

    def __init__(
        self, writer: OrderedWriter, lapses: Callable[[], int], known: int, confirm: Confirm
    ) -> None:
        self._writer = writer
        self._lapses = lapses
        self._known = known
        self._confirm = confirm
        self._checking = False

    def is_open(self) -> bool:
        if self._lapses() == self._known:
            return True
        if not self._checking:
            self._checking = True
            self._writer.link.scheduler.spawn(self._check())
        return False

    async def _check(self) -> None:
        lapses = self._lapses()
        try:
            await self._confirm()
            self._known = lapses
        except MqopsError as error:
            if not is_transient(error):
                self._writer.fail(str(error))
        self._checking = False
        self._writer.resume()

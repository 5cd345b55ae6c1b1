"""One request shared by many callers, each of whom needs an answer newer than its own call."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

from mqops.support.errors import MqopsError

T = TypeVar("T")


class SharedRequest(Generic[T]):
    """Coalesces concurrent calls of `ask`, and never returns an answer from before the call."""

    def __init__(self, ask: Callable[[], Awaitable[T]]) -> None:
        self._ask = ask
        self._asking: asyncio.Event | None = None  # set when the request under way has ended
        self._questions = 0
        self._answer: tuple[int, T | MqopsError] | None = None  # with the number of its question

    async def get(self) -> T:
        """The result of a request that began after this call."""
        asked_before = self._questions
        while self._answer is None or self._answer[0] <= asked_before:
            await (self._ask_now() if self._asking is None else self._asking.wait())
        answer = self._answer[1]
        if isinstance(answer, MqopsError):
            raise answer.with_traceback(None)
        return answer

    async def _ask_now(self) -> None:
        asking = self._asking = asyncio.Event()
        self._questions += 1
        try:
            self._answer = (self._questions, await self._ask())
        except MqopsError as error:
            self._answer = (self._questions, error)
        finally:
            self._asking = None
            asking.set()

"""One request for many callers, each of whom needs an answer that is newer than its question."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

T = TypeVar("T")


class Fresh(Generic[T]):
    def __init__(self, ask: Callable[[], Awaitable[T]]) -> None:
        self._ask = ask
        self._asking = asyncio.Lock()
        self._questions = 0
        self._answer: tuple[int, T] | None = None  # with the number of its question

    async def get(self) -> T:
        """As of some moment after this call. Callers that wait together share one request."""
        asked_before = self._questions
        async with self._asking:
            if self._answer is None or self._answer[0] <= asked_before:
                self._questions += 1
                self._answer = (self._questions, await self._ask())
            return self._answer[1]

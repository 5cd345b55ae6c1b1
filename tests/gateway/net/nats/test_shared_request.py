import asyncio

import pytest

from mqops.gateway.net.nats.shared_request import SharedRequest
from mqops.support.errors import NetworkError


class Server:
    """Answers each question with its number, when it is let."""

    def __init__(self):
        self.questions, self.fails, self.answering = 0, False, asyncio.Event()

    async def ask(self):
        self.questions += 1
        number = self.questions
        await self.answering.wait()
        await asyncio.sleep(0)
        if self.fails:
            raise NetworkError("no answer")
        return number


async def crowd(fresh):
    callers = [asyncio.create_task(fresh.get()) for _ in range(100)]
    await asyncio.sleep(0)
    return callers


@pytest.mark.parametrize("cancelled", [False, True])
def test_callers_share_a_request_that_is_newer_than_their_call(cancelled):
    async def scenario():
        server = Server()
        first, *later = await crowd(SharedRequest(server.ask))
        if cancelled:
            first.cancel()
        server.answering.set()
        assert await asyncio.gather(*later) == [2] * 99
        assert first.cancelled() if cancelled else first.result() == 1

    asyncio.run(scenario())


def test_a_failure_is_shared_but_not_kept():
    async def scenario():
        server = Server()
        fresh, server.fails = SharedRequest(server.ask), True
        callers = await crowd(fresh)
        server.answering.set()
        failures = await asyncio.gather(*callers, return_exceptions=True)
        assert {type(each) for each in failures} == {NetworkError}
        server.fails = False
        assert await fresh.get() == 3

    asyncio.run(scenario())

import asyncio
import logging

import pytest

from mqops.gateway.common import throttled_log
from mqops.gateway.common.causes import Drop, Refusal
from mqops.gateway.common.counters import Counters


@pytest.fixture
def lines(caplog):
    caplog.set_level(logging.INFO, "mqops")
    return lambda: [each for each in caplog.records if each.name.startswith("mqops")]


def test_repeats_are_summed_into_one_later_line(lines):
    async def scenario():
        counters = Counters("amqp")
        for _ in range(1000):
            counters.dropped(Drop.EXPIRED, "queue", "jobs")
        counters.refused(Refusal.DENIED, "user", "ann", "no right")
        assert [(each.cause, each.count) for each in lines()] == [("expired", 1), ("denied", 1)]
        async with asyncio.timeout(60):
            while len(lines()) < 3:
                await asyncio.sleep(0.05)
        return counters

    counters = asyncio.run(scenario())
    assert (lines()[2].queue, lines()[2].count) == ("jobs", 999)
    assert (counters.messages_dropped, counters.drops["expired"]) == (1000, 1000)
    assert counters.refusals["denied"] == 1


def test_a_crowd_is_logged_slowly_and_in_full(lines):
    crowd = throttled_log.MAX_WAITING + 100

    async def scenario():
        counters = Counters("mqtt")
        for number in range(crowd):
            counters.dropped(Drop.EVICTED, "session", f"dev{number}", 2)
        assert len(lines()) == throttled_log.LINES_PER_TICK
        counters.flush_logs()

    asyncio.run(scenario())
    assert sum(each.count for each in lines()) == 2 * crowd
    assert [each.session for each in lines()[-2:]] == [f"dev{crowd - 81}", "(others)"]

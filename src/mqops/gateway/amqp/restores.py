"""Waits for a cluster to finish restoring a stream, before any queue's consumer is made anew.

A restored stream answers before its followers have its messages, and before its consumers are
back. A consumer that is made in between collides with the restored one of its name. Nothing tells
such a stream from one that was made again: it may be empty, and its upload may have taken long.
"""

import asyncio
from typing import Final

from mqops.gateway.amqp.records import Queue
from mqops.gateway.nats.jetstream import StreamInfo
from mqops.gateway.routing import Stream

GRACE: Final = 2.0
STANDSTILL: Final = 1.0  # without another consumer coming back


def predates(queue: Queue, stream: str, created: int) -> bool:
    """Whether the queue knows only an earlier stream than the one created then."""
    start = queue.starts.get(stream)
    return start is not None and max(start.time, queue.gaps.get(stream, 0)) < created


async def wait_out_restore(stream: Stream, info: StreamInfo) -> None:
    """Return once no more consumers come back. Only the first callers after a loss wait."""
    if info.cluster is None or stream.awaited == info.created:
        return
    await asyncio.sleep(GRACE)
    counted = -1
    while (count := (await stream.info()).state.consumer_count) > counted:
        counted = count
        await asyncio.sleep(STANDSTILL)
    stream.awaited = info.created

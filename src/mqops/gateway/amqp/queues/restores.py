"""Repairs queues' consumers after a cluster has restored their stream.

A restored stream answers before its followers have its messages, and before its consumers are
back. A consumer that is made in between collides with the restored one of its name. Nothing tells
such a stream from one that was made again: it may be empty, and its upload may have taken long.
"""

import asyncio
import logging
from typing import Final

from mqops.gateway.amqp.queues.consumers import consumer_info, consumer_name
from mqops.gateway.amqp.queues.records import QueueRecord
from mqops.gateway.core.routing import BoundStream
from mqops.gateway.net.nats.jetstream import RETRY_TIMEOUT, ApiError, StreamInfo
from mqops.support.errors import AuthError, NetworkError

log = logging.getLogger("mqops.gateway.amqp")

GRACE: Final = 2.0
STANDSTILL: Final = 1.0  # without another consumer coming back
_ELECTION_PAUSE: Final = 0.2


def predates(queue: QueueRecord, stream: str, created: int) -> bool:
    """Whether the queue knows only an earlier stream than the one created then."""
    start = queue.starts.get(stream)
    return start is not None and max(start.time, queue.gaps.get(stream, 0)) < created


async def wait_out_restore(stream: BoundStream, info: StreamInfo) -> None:
    """Return once no more consumers come back. Only the first callers after a loss wait."""
    if not (info.cluster and info.cluster.name) or stream.awaited == info.created:
        return
    await asyncio.sleep(GRACE)
    counted = -1
    while (count := (await stream.info()).state.consumer_count) > counted:
        counted = count
        await asyncio.sleep(STANDSTILL)
    stream.awaited = info.created


async def move_to_leader(stream: BoundStream, queue: QueueRecord) -> None:
    """Have the stream's leader lead the queue's consumer too, if a backup has brought messages.

    A follower of an interest stream gets the restored consumers one by one, and meanwhile removes
    the messages that none of those so far wants. A consumer that it leads would skip them.
    """
    clock = asyncio.get_running_loop().time
    deadline, why = clock() + RETRY_TIMEOUT, "another server won each election"
    while server := await _better_server(stream, queue):
        if clock() > deadline:
            _warn(queue, why)
            return
        try:
            await stream.jetstream.move_consumer(stream.name, consumer_name(queue), server)
        except AuthError as error:
            _warn(queue, str(error))
            return
        except (ApiError, NetworkError) as error:  # as when another gateway has just moved it
            why = str(error)
        await asyncio.sleep(_ELECTION_PAUSE)


async def _better_server(stream: BoundStream, queue: QueueRecord) -> str:
    info = await stream.info()
    replicated = info.config.retention == "interest" and info.config.num_replicas > 1
    if not (replicated and info.cluster and info.state.messages):
        return ""
    found = await consumer_info(stream, queue)
    elsewhere = found and found.cluster and found.cluster.leader != info.cluster.leader
    return info.cluster.leader if elsewhere else ""


def _warn(queue: QueueRecord, why: str) -> None:
    about = {"queue": queue.name, "error": why}
    log.warning("a queue may skip restored messages: cannot move its consumer", extra=about)

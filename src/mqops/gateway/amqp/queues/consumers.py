"""A queue's JetStream consumer on one stream: its name, its state and its next message."""

import asyncio
from typing import cast

from mqops.gateway.amqp.queues.records import QueueRecord
from mqops.gateway.common.keys import escape_token
from mqops.gateway.core.routing import BoundStream
from mqops.gateway.net.nats.jetstream import ConsumerInfo, with_retries
from mqops.support.nats_types import StoredMessage


def consumer_name(queue: QueueRecord) -> str:
    return f"mqgw_q_{escape_token(queue.name)[:48].replace('=', '_')}_{queue.id}"


async def consumer_info(stream: BoundStream, queue: QueueRecord) -> ConsumerInfo | None:
    name = consumer_name(queue)
    return await with_retries(lambda: stream.jetstream.consumer_info(stream.name, name))


def start_of(consumer: ConsumerInfo) -> int:
    start = consumer.config.get("opt_start_seq")
    return start if isinstance(start, int) else 1


async def next_stored(
    stream: BoundStream, consumer: ConsumerInfo, after: int
) -> StoredMessage | None:
    """The consumer's first message after this sequence, asked of the stream's leader."""
    filters = consumer.config.get("filter_subjects") or [consumer.config.get("filter_subject")]
    start = max(after + 1, start_of(consumer))
    queries = [{"seq": start, "next_by_subj": each} for each in cast("list[str]", filters)]
    found = await asyncio.gather(*[stream.jetstream.find(stream.name, each) for each in queries])
    return min([each for each in found if each], key=lambda each: each.seq, default=None)


async def is_stranded(stream: BoundStream, consumer: ConsumerInfo) -> bool:
    """Whether a consumer begins beyond its stream's end, and so would skip the next messages."""
    start = start_of(consumer)
    unused = start > 1 and not (consumer.delivered.consumer_seq or consumer.num_pending)
    return unused and start > (await stream.info()).state.last_seq + 1

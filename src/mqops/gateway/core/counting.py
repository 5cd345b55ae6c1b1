"""Counts a stream's messages by subject, which JetStream does only for a consumer."""

from mqops.gateway.core.routing import BoundStream
from mqops.gateway.net.nats.pull import create_reader, reader_config

_FILTERS_ASKED = 8


async def count_after(stream: BoundStream, filters: list[str], after: int) -> int:
    """How many messages after this sequence match the filters, which must not overlap."""
    jetstream = stream.jetstream
    few = len(filters) <= _FILTERS_ASKED
    if few and not await jetstream.has_after(stream.name, filters, after):
        return 0
    config = reader_config(filters, 1 if stream.retention == "limits" else 0)
    config |= {"deliver_policy": "by_start_sequence", "opt_start_seq": after + 1}
    consumer = await create_reader(jetstream, stream.name, config)
    jetstream.discard_consumer(stream.name, consumer.name)
    return consumer.num_pending

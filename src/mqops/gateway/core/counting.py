"""Counts a stream's messages by subject, which JetStream does only for a consumer."""

from mqops.gateway.core.routing import Stream
from mqops.gateway.net.nats.jetstream import patiently
from mqops.gateway.net.nats.pull import CREATE_TIMEOUT, reader_config

_FILTERS_ASKED = 8


async def count_after(stream: Stream, filters: list[str], after: int) -> int:
    """How many messages after this sequence match the filters, which must not overlap."""
    jetstream = stream.jetstream
    if len(filters) <= _FILTERS_ASKED:  # far cheaper than a consumer that finds nothing
        queries = [{"seq": after + 1, "next_by_subj": pattern} for pattern in filters]
        if not any([await jetstream.find(stream.name, query) for query in queries]):
            return 0
    config = reader_config(filters, 1 if stream.retention == "limits" else 0)
    config |= {"deliver_policy": "by_start_sequence", "opt_start_seq": after + 1}

    async def attempt() -> int:
        name = f"mqgw_r_{jetstream.link.token()}"
        try:
            made = await jetstream.create_consumer(stream.name, name, config, 2 * CREATE_TIMEOUT)
        finally:
            jetstream.discard_consumer(stream.name, name)
        return made.num_pending

    return await patiently(attempt)

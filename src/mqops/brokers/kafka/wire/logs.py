"""Messages that read, write and trim partitions. Their `topics` map a name to its partitions."""

from typing import Annotated

from msgspec import Struct, field

from mqops.brokers.kafka.wire import codec

CLIENT = -1  # as a replica id
EARLIEST, LATEST = -2, -1  # as a time


class FoundOffset(Struct):
    error: codec.Int16
    timestamp: codec.Int64
    offset: codec.Int64


class ListOffsets(codec.KafkaRequest[codec.Results[dict[str, dict[codec.Int32, FoundOffset]]]]):
    api = codec.Api(2, 2, 2)
    replica: codec.Int32
    committed_only: bool
    topics: dict[str, dict[codec.Int32, codec.Int64]]


class AbortedTransaction(Struct):
    producer: codec.Int64
    first_offset: codec.Int64


class Fetched(Struct):
    error: codec.Int16
    end: codec.Int64
    stable_end: codec.Int64
    start: Annotated[codec.Int64 | None, codec.Since(5)]
    aborted: list[AbortedTransaction]
    records: memoryview


class FetchReply(Struct):
    throttle: codec.Int32
    error: Annotated[codec.Int16 | None, codec.Since(7)]
    session: Annotated[codec.Int32 | None, codec.Since(7)]
    topics: dict[str, dict[codec.Int32, Fetched]]


class FetchFrom(Struct, kw_only=True):
    leader_epoch: Annotated[codec.Int32, codec.Since(9)] = -1
    offset: codec.Int64
    follower_start: Annotated[codec.Int64, codec.Since(5)] = -1
    max_bytes: codec.Int32


class Fetch(codec.KafkaRequest[FetchReply], kw_only=True):
    """Reads batches, with no fetch session and without waiting for new messages.

    `max_wait_millis` still matters: Kafka 3.6 and 3.7 give remote storage only that long.
    """

    api = codec.Api(1, 4, 10)
    replica: codec.Int32 = CLIENT
    max_wait_millis: codec.Int32
    min_bytes: codec.Int32 = 0
    max_bytes: codec.Int32
    isolation: codec.Int8 = 1
    session: Annotated[codec.Int32, codec.Since(7)] = 0
    session_epoch: Annotated[codec.Int32, codec.Since(7)] = -1
    topics: dict[str, dict[codec.Int32, FetchFrom]]
    forgotten: Annotated[dict[str, list[codec.Int32]], codec.Since(7)] = field(default_factory=dict)


class Appended(Struct):
    error: codec.Int16
    offset: codec.Int64
    append_time: codec.Int64
    start: Annotated[codec.Int64 | None, codec.Since(5)]
    record_errors: Annotated[dict[codec.Int32, str] | None, codec.Since(8)]
    message: Annotated[str | None, codec.Since(8)]


class ProduceReply(Struct):
    topics: dict[str, dict[codec.Int32, Appended]]
    throttle: codec.Int32


class Produce(codec.KafkaRequest[ProduceReply], kw_only=True):
    """Appends one batch to each partition."""

    api = codec.Api(0, 3, 8)
    transaction: str | None = None
    acks: codec.Int16 = -1
    timeout_millis: codec.Int32
    topics: dict[str, dict[codec.Int32, bytes]]


class Trimmed(Struct):
    start: codec.Int64
    error: codec.Int16


class DeleteRecords(codec.KafkaRequest[codec.Results[dict[str, dict[codec.Int32, Trimmed]]]]):
    api = codec.Api(21, 0, 1)
    topics: dict[str, dict[codec.Int32, codec.Int64]]
    timeout_millis: codec.Int32

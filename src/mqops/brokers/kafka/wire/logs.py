"""Messages that read, write and trim partitions. Their `topics` map a name to its partitions."""

from typing import Annotated

from msgspec import Struct, field

from mqops.brokers.kafka.wire import codec
from mqops.brokers.kafka.wire.codec import Api, Int8, Int16, Int32, Int64, KafkaRequest, Since

CLIENT = -1  # as a replica id
EARLIEST, LATEST = -2, -1  # as a time


class FoundOffset(Struct):
    error: Int16
    timestamp: Int64
    offset: Int64


class ListOffsets(KafkaRequest[codec.Results[dict[str, dict[Int32, FoundOffset]]]]):
    api = Api(2, 2, 2)
    replica: Int32
    committed_only: bool
    topics: dict[str, dict[Int32, Int64]]


class AbortedTransaction(Struct):
    producer: Int64
    first_offset: Int64


class Fetched(Struct):
    error: Int16
    end: Int64
    stable_end: Int64
    start: Annotated[Int64 | None, Since(5)]
    aborted: list[AbortedTransaction]
    records: memoryview


class FetchReply(Struct):
    throttle: Int32
    error: Annotated[Int16 | None, Since(7)]
    session: Annotated[Int32 | None, Since(7)]
    topics: dict[str, dict[Int32, Fetched]]


class FetchFrom(Struct, kw_only=True):
    leader_epoch: Annotated[Int32, Since(9)] = -1
    offset: Int64
    follower_start: Annotated[Int64, Since(5)] = -1
    max_bytes: Int32


class Fetch(KafkaRequest[FetchReply], kw_only=True):
    """Reads batches, with no fetch session and without waiting for new messages.

    `max_wait_millis` still matters: Kafka 3.6 and 3.7 give remote storage only that long.
    """

    api = Api(1, 4, 10)
    replica: Int32 = CLIENT
    max_wait_millis: Int32
    min_bytes: Int32 = 0
    max_bytes: Int32
    isolation: Int8 = 1
    session: Annotated[Int32, Since(7)] = 0
    session_epoch: Annotated[Int32, Since(7)] = -1
    topics: dict[str, dict[Int32, FetchFrom]]
    forgotten: Annotated[dict[str, list[Int32]], Since(7)] = field(default_factory=dict)


class Appended(Struct):
    error: Int16
    offset: Int64
    append_time: Int64
    start: Annotated[Int64 | None, Since(5)]
    record_errors: Annotated[dict[Int32, str] | None, Since(8)]
    message: Annotated[str | None, Since(8)]


class ProduceReply(Struct):
    topics: dict[str, dict[Int32, Appended]]
    throttle: Int32


class Produce(KafkaRequest[ProduceReply], kw_only=True):
    """Appends one batch to each partition."""

    api = Api(0, 3, 8)
    transaction: str | None = None
    acks: Int16 = -1
    timeout_millis: Int32
    topics: dict[str, dict[Int32, bytes]]


class Trimmed(Struct):
    start: Int64
    error: Int16


class DeleteRecords(KafkaRequest[codec.Results[dict[str, dict[Int32, Trimmed]]]]):
    api = Api(21, 0, 1)
    topics: dict[str, dict[Int32, Int64]]
    timeout_millis: Int32

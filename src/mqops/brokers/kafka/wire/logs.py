"""Messages that read, write and trim partitions. Their `topics` map a name to its partitions."""

from typing import Annotated

from msgspec import Struct, field

from mqops.brokers.kafka.wire.codec import Api, Int8, Int16, Int32, Int64, Request, Since

CLIENT = -1  # as a replica id
EARLIEST, LATEST = -2, -1  # as a time


class FoundOffset(Struct):
    error: Int16
    timestamp: Int64
    offset: Int64


class ListOffsetsReply(Struct):
    throttle: Int32
    topics: dict[str, dict[Int32, FoundOffset]]


class ListOffsets(Request[ListOffsetsReply]):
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
    start: Int64
    aborted: list[AbortedTransaction]
    records: memoryview


class FetchReply(Struct):
    throttle: Int32
    error: Int16
    session: Int32
    topics: dict[str, dict[Int32, Fetched]]


class FetchFrom(Struct, kw_only=True):
    leader_epoch: Int32 = -1
    offset: Int64
    follower_start: Int64 = -1
    max_bytes: Int32


class Fetch(Request[FetchReply], kw_only=True):
    """Answered at once, with committed messages only, and without opening a fetch session."""

    api = Api(1, 10, 10)
    replica: Int32 = CLIENT
    max_wait_millis: Int32 = 0
    min_bytes: Int32 = 0
    max_bytes: Int32
    isolation: Int8 = 1
    session: Int32 = 0
    session_epoch: Int32 = -1
    topics: dict[str, dict[Int32, FetchFrom]]
    forgotten: dict[str, list[Int32]] = field(default_factory=dict)


class Appended(Struct):
    error: Int16
    offset: Int64
    append_time: Int64
    start: Int64
    record_errors: Annotated[dict[Int32, str] | None, Since(8)]
    message: Annotated[str | None, Since(8)]


class ProduceReply(Struct):
    topics: dict[str, dict[Int32, Appended]]
    throttle: Int32


class Produce(Request[ProduceReply], kw_only=True):
    """Carries one batch for each partition."""

    api = Api(0, 7, 8)
    transaction: str | None = None
    acks: Int16 = -1
    timeout_millis: Int32
    topics: dict[str, dict[Int32, bytes]]


class Trimmed(Struct):
    start: Int64
    error: Int16


class DeleteRecordsReply(Struct):
    throttle: Int32
    topics: dict[str, dict[Int32, Trimmed]]


class DeleteRecords(Request[DeleteRecordsReply]):
    api = Api(21, 0, 1)
    topics: dict[str, dict[Int32, Int64]]
    timeout_millis: Int32

"""Messages about share groups, whose positions are kept apart from committed offsets."""

from typing import Annotated, Generic

from msgspec import Struct

from mqops.brokers.kafka.wire import codec
from mqops.brokers.kafka.wire.codec import Api, Int8, Int16, Int32, Int64, KafkaRequest, Since, Uuid
from mqops.brokers.kafka.wire.groups import MemberAssignment, NewerGroup

NO_POSITION = -1


class ShareMember(Struct):
    id: str
    rack: str
    epoch: Int32
    client: str
    host: str
    subscribed_topics: list[str]
    assignment: MemberAssignment


class ShareGroupDescribe(KafkaRequest[codec.Results[list[NewerGroup[ShareMember]]]]):
    api = Api(77, 1, 1, flexible_from=0)
    groups: list[str]
    with_rights: bool = True


class SharePosition(Struct):
    """A share group's start offset. `lag` is the offsets from there not done with, or -1."""

    partition: Int32
    start: Int64
    leader_epoch: Int32
    lag: Annotated[Int64 | None, Since(1)]
    error: Int16
    message: str


class ShareGroupTopic(Struct, Generic[codec.T]):
    name: str
    id: Uuid
    partitions: list[codec.T]


class SharePositions(Struct):
    group: str
    topics: list[ShareGroupTopic[SharePosition]]
    error: Int16
    message: str


class DescribeShareOffsets(KafkaRequest[codec.Results[list[SharePositions]]]):
    """Reads positions. A group maps to its topics, or to None for all that may be seen."""

    api = Api(90, 0, 1, flexible_from=0)
    groups: dict[str, dict[str, list[Int32]] | None]


class AlteredPartition(Struct):
    partition: Int32
    error: Int16
    message: str


class ShareWriteReply(Struct, Generic[codec.T]):
    throttle: Int32
    error: Int16
    message: str
    topics: list[codec.T]


class AlterShareOffsets(KafkaRequest[ShareWriteReply[ShareGroupTopic[AlteredPartition]]]):
    """Sets start offsets. It creates the group if need be, and forgets acknowledgements."""

    api = Api(91, 0, 0, flexible_from=0)
    group: str
    topics: dict[str, dict[Int32, Int64]]


class DeletedShareOffsets(Struct):
    name: str
    id: Uuid
    error: Int16
    message: str


class ShareTopicName(Struct):
    name: str


class DeleteShareOffsets(KafkaRequest[ShareWriteReply[DeletedShareOffsets]]):
    api = Api(92, 0, 0, flexible_from=0)
    group: str
    topics: list[ShareTopicName]


class StateBatch(Struct):
    first: Int64
    last: Int64
    state: Int8
    deliveries: Int16

    @property
    def is_done(self) -> bool:
        """Whether its offsets were acknowledged, or given up on."""
        return self.state in (2, 4)


class PartitionState(Struct):
    partition: Int32
    error: Int16
    message: str
    epoch: Int32
    start: Int64
    batches: list[StateBatch]


class ReadShareStateReply(Struct):
    topics: dict[Uuid, list[PartitionState]]


class ReadShareState(KafkaRequest[ReadShareStateReply]):
    """Reads which offsets are acknowledged, and needs cluster-action.

    Each partition maps to its stored leader epoch; a higher one would write.
    """

    api = Api(84, 0, 0, flexible_from=0)
    group: str
    topics: dict[Uuid, dict[Int32, Int32]]

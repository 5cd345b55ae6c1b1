"""Messages about share groups, whose positions are kept apart from committed offsets."""

from typing import Annotated, Generic

from msgspec import Struct

from mqops.brokers.kafka.wire import codec
from mqops.brokers.kafka.wire.groups import MemberAssignment, NewerGroup

NO_POSITION = -1


class ShareMember(Struct):
    id: str
    rack: str
    epoch: codec.Int32
    client: str
    host: str
    subscribed_topics: list[str]
    assignment: MemberAssignment


class ShareGroupDescribe(codec.KafkaRequest[codec.Results[list[NewerGroup[ShareMember]]]]):
    api = codec.Api(77, 1, 1, flexible_from=0)
    groups: list[str]
    with_rights: bool = True


class SharePosition(Struct):
    """A share group's start offset. `lag` is the offsets from there not done with, or -1."""

    partition: codec.Int32
    start: codec.Int64
    leader_epoch: codec.Int32
    lag: Annotated[codec.Int64 | None, codec.Since(1)]
    error: codec.Int16
    message: str


class ShareGroupTopic(Struct, Generic[codec.T]):
    name: str
    id: codec.Uuid
    partitions: list[codec.T]


class SharePositions(Struct):
    group: str
    topics: list[ShareGroupTopic[SharePosition]]
    error: codec.Int16
    message: str


class DescribeShareOffsets(codec.KafkaRequest[codec.Results[list[SharePositions]]]):
    """Reads positions. A group maps to its topics, or to None for all that may be seen."""

    api = codec.Api(90, 0, 1, flexible_from=0)
    groups: dict[str, dict[str, list[codec.Int32]] | None]


class AlteredPartition(Struct):
    partition: codec.Int32
    error: codec.Int16
    message: str


class ShareWriteReply(Struct, Generic[codec.T]):
    throttle: codec.Int32
    error: codec.Int16
    message: str
    topics: list[codec.T]


class AlterShareOffsets(codec.KafkaRequest[ShareWriteReply[ShareGroupTopic[AlteredPartition]]]):
    """Sets start offsets. It creates the group if need be, and forgets acknowledgements."""

    api = codec.Api(91, 0, 0, flexible_from=0)
    group: str
    topics: dict[str, dict[codec.Int32, codec.Int64]]


class DeletedShareOffsets(Struct):
    name: str
    id: codec.Uuid
    error: codec.Int16
    message: str


class ShareTopicName(Struct):
    name: str


class DeleteShareOffsets(codec.KafkaRequest[ShareWriteReply[DeletedShareOffsets]]):
    api = codec.Api(92, 0, 0, flexible_from=0)
    group: str
    topics: list[ShareTopicName]


class StateBatch(Struct):
    first: codec.Int64
    last: codec.Int64
    state: codec.Int8
    deliveries: codec.Int16

    @property
    def is_done(self) -> bool:
        """Whether its offsets were acknowledged, or given up on."""
        return self.state in (2, 4)


class PartitionState(Struct):
    partition: codec.Int32
    error: codec.Int16
    message: str
    epoch: codec.Int32
    start: codec.Int64
    batches: list[StateBatch]


class ReadShareStateReply(Struct):
    topics: dict[codec.Uuid, list[PartitionState]]


class ReadShareState(codec.KafkaRequest[ReadShareStateReply]):
    """Reads which offsets are acknowledged, and needs cluster-action.

    Each partition maps to its stored leader epoch; a higher one would write.
    """

    api = codec.Api(84, 0, 0, flexible_from=0)
    group: str
    topics: dict[codec.Uuid, dict[codec.Int32, codec.Int32]]

"""Messages about share groups, whose positions are kept apart from committed offsets."""

from typing import Annotated

from msgspec import Struct

from mqops.brokers.kafka.wire.codec import Api, Int8, Int16, Int32, Int64, KafkaRequest, Since, Uuid
from mqops.brokers.kafka.wire.groups import MemberAssignment

NO_POSITION = -1


class ShareMember(Struct):
    id: str
    rack: str
    epoch: Int32
    client: str
    host: str
    subscribed_topics: list[str]
    assignment: MemberAssignment


class ShareGroup(Struct):
    error: Int16
    message: str
    name: str
    state: str
    epoch: Int32
    assignment_epoch: Int32
    assignor: str
    members: list[ShareMember]
    rights: Int32


class ShareGroupDescribeReply(Struct):
    throttle: Int32
    groups: list[ShareGroup]


class ShareGroupDescribe(KafkaRequest[ShareGroupDescribeReply]):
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


class SharedTopic(Struct):
    name: str
    id: Uuid
    partitions: list[SharePosition]


class SharePositions(Struct):
    group: str
    topics: list[SharedTopic]
    error: Int16
    message: str


class DescribeShareOffsetsReply(Struct):
    throttle: Int32
    groups: list[SharePositions]


class DescribeShareOffsets(KafkaRequest[DescribeShareOffsetsReply]):
    """Reads positions. A group maps to its topics, or to None for all that may be seen."""

    api = Api(90, 0, 1, flexible_from=0)
    groups: dict[str, dict[str, list[Int32]] | None]


class AlteredPartition(Struct):
    partition: Int32
    error: Int16
    message: str


class AlteredTopic(Struct):
    name: str
    id: Uuid
    partitions: list[AlteredPartition]


class AlterShareOffsetsReply(Struct):
    throttle: Int32
    error: Int16
    message: str
    topics: list[AlteredTopic]


class AlterShareOffsets(KafkaRequest[AlterShareOffsetsReply]):
    """Sets start offsets. It creates the group if need be, and forgets acknowledgements."""

    api = Api(91, 0, 0, flexible_from=0)
    group: str
    topics: dict[str, dict[Int32, Int64]]


class ForgottenTopic(Struct):
    name: str
    id: Uuid
    error: Int16
    message: str


class DeleteShareOffsetsReply(Struct):
    throttle: Int32
    error: Int16
    message: str
    topics: list[ForgottenTopic]


class ShareTopicName(Struct):
    name: str


class DeleteShareOffsets(KafkaRequest[DeleteShareOffsetsReply]):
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

"""Messages that open a connection and describe the cluster."""

from typing import Annotated, Generic

from msgspec import Struct

from mqops.brokers.kafka.wire import codec
from mqops.brokers.kafka.wire.codec import Api, Int16, Int32, Int64, KafkaRequest, Since, Tag, Uuid


class VersionRange(Struct):
    oldest: Int16
    newest: Int16


class ApiVersionsReply(Struct):
    error: Int16
    ranges: dict[Int16, VersionRange]


class ApiVersions(KafkaRequest[ApiVersionsReply]):
    api = Api(18, 0, 0)


class NamedRange(Struct, Generic[codec.T]):
    name: codec.T
    oldest: Int16
    newest: Int16


class FeatureLevelsReply(Struct):
    error: Int16
    ranges: list[NamedRange[Int16]]
    throttle: Int32
    supported: Annotated[list[NamedRange[str]] | None, Tag(0)]


class FeatureLevels(KafkaRequest[FeatureLevelsReply]):
    """A later version of `ApiVersions`, which also says what features the broker could run."""

    api = Api(18, 3, 3, flexible_from=3)
    software: str = "mqgov"
    software_version: str = "1"


class SaslHandshakeReply(Struct):
    error: Int16
    mechanisms: list[str]


class SaslHandshake(KafkaRequest[SaslHandshakeReply]):
    api = Api(17, 1, 1)
    mechanism: str


class SaslAuthenticateReply(Struct):
    error: Int16
    message: str
    data: bytes
    session_millis: Annotated[Int64 | None, Since(1)]


class SaslAuthenticate(KafkaRequest[SaslAuthenticateReply]):
    api = Api(36, 0, 1)
    data: bytes


class BrokerInfo(Struct):
    id: Int32
    host: str
    port: Int32
    rack: str


class PartitionInfo(Struct):
    error: Int16
    id: Int32
    leader: Int32
    leader_epoch: Annotated[Int32 | None, Since(7)]
    replicas: list[Int32]
    in_sync: list[Int32]
    offline: list[Int32]


class TopicInfo(Struct):
    error: Int16
    name: str
    id: Annotated[Uuid | None, Since(10)]
    internal: bool
    partitions: list[PartitionInfo]
    rights: Annotated[Int32 | None, Since(8)]


class MetadataReply(Struct):
    throttle: Int32
    brokers: list[BrokerInfo]
    cluster_id: str
    controller: Int32
    topics: list[TopicInfo]
    rights: Annotated[Int32 | None, Since(8)]


class NamedTopic(Struct):
    id: Annotated[Uuid | None, Since(10)]
    name: str


class Metadata(KafkaRequest[MetadataReply]):
    """Describes the brokers and `topics`, which is None for all of them."""

    api = Api(3, 5, 10, flexible_from=9)
    topics: list[NamedTopic] | None
    auto_create: bool = False
    with_cluster_rights: Annotated[bool, Since(8)] = False
    with_topic_rights: Annotated[bool, Since(8)] = False

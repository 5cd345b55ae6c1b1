"""Messages that open a connection and describe the cluster."""

from typing import Annotated, Generic

from msgspec import Struct

from mqops.brokers.kafka.wire import codec


class VersionRange(Struct):
    oldest: codec.Int16
    newest: codec.Int16


class ApiVersionsReply(Struct):
    error: codec.Int16
    ranges: dict[codec.Int16, VersionRange]


class ApiVersions(codec.KafkaRequest[ApiVersionsReply]):
    api = codec.Api(18, 0, 0)


class NamedRange(Struct, Generic[codec.T]):
    name: codec.T
    oldest: codec.Int16
    newest: codec.Int16


class FeatureLevelsReply(Struct):
    error: codec.Int16
    ranges: list[NamedRange[codec.Int16]]
    throttle: codec.Int32
    supported: Annotated[list[NamedRange[str]] | None, codec.Tag(0)]


class FeatureLevels(codec.KafkaRequest[FeatureLevelsReply]):
    """A later version of `ApiVersions`, which also says what features the broker could run."""

    api = codec.Api(18, 3, 3, flexible_from=3)
    software: str = "mqgov"
    software_version: str = "1"


class SaslHandshakeReply(Struct):
    error: codec.Int16
    mechanisms: list[str]


class SaslHandshake(codec.KafkaRequest[SaslHandshakeReply]):
    api = codec.Api(17, 1, 1)
    mechanism: str


class SaslAuthenticateReply(Struct):
    error: codec.Int16
    message: str
    data: bytes
    session_millis: Annotated[codec.Int64 | None, codec.Since(1)]


class SaslAuthenticate(codec.KafkaRequest[SaslAuthenticateReply]):
    api = codec.Api(36, 0, 1)
    data: bytes


class BrokerInfo(Struct):
    id: codec.Int32
    host: str
    port: codec.Int32
    rack: str


class PartitionInfo(Struct):
    error: codec.Int16
    id: codec.Int32
    leader: codec.Int32
    leader_epoch: Annotated[codec.Int32 | None, codec.Since(7)]
    replicas: list[codec.Int32]
    in_sync: list[codec.Int32]
    offline: list[codec.Int32]


class TopicInfo(Struct):
    error: codec.Int16
    name: str
    id: Annotated[codec.Uuid | None, codec.Since(10)]
    internal: bool
    partitions: list[PartitionInfo]
    rights: Annotated[codec.Int32 | None, codec.Since(8)]


class MetadataReply(Struct):
    throttle: codec.Int32
    brokers: list[BrokerInfo]
    cluster_id: str
    controller: codec.Int32
    topics: list[TopicInfo]
    rights: Annotated[codec.Int32 | None, codec.Since(8)]


class NamedTopic(Struct):
    id: Annotated[codec.Uuid | None, codec.Since(10)]
    name: str


class Metadata(codec.KafkaRequest[MetadataReply]):
    """Describes the brokers and `topics`, which is None for all of them."""

    api = codec.Api(3, 5, 10, flexible_from=9)
    topics: list[NamedTopic] | None
    auto_create: bool = False
    with_cluster_rights: Annotated[bool, codec.Since(8)] = False
    with_topic_rights: Annotated[bool, codec.Since(8)] = False

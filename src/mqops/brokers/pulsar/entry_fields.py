"""The field numbers of a stored entry, and the names under which a copy carries its own."""

from typing import NamedTuple

from mqops.brokers.model import Attributes

# Fields of MessageMetadata.
PRODUCER, SEQUENCE, PUBLISH_TIME, COMPRESSION, PLAIN_SIZE, BATCH_SIZE = 1, 2, 3, 8, 9, 11
REPLICATE_TO, ENCRYPTION_KEYS, SCHEMA_VERSION, DELIVERY_TIME = 7, 13, 16, 19
UUID, CHUNKS, CHUNKED_SIZE, CHUNK_INDEX = 26, 27, 28, 29
# Of SingleMessageMetadata.
PAYLOAD_SIZE, COMPACTED_OUT = 3, 4
ZSTD = 3

# The keys of `Attributes.native`, which message files hold. A key-value schema needs both marks.
BINARY_KEY = "Pulsar's mark of a binary key"
NULL_KEY = "Pulsar's mark of a null key"
CLUSTERS = "Pulsar's replication clusters"
SCHEMA = "Pulsar's schema"
KEPT = ("delivery time", "event time", "ordering key", BINARY_KEY, NULL_KEY, CLUSTERS, SCHEMA)
NO_ATTRIBUTES = Attributes()


class MetadataLayout(NamedTuple):
    """The field numbers of a message's metadata, which differ inside a batch."""

    properties: int
    key: int
    key_is_base64: int
    key_is_null: int
    body_is_null: int
    ordering_key: int
    event_time: int


ALONE = MetadataLayout(4, 6, 17, 30, 25, 18, 12)
IN_BATCH = MetadataLayout(1, 2, 6, 10, 9, 7, 5)


def is_text(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return True

"""What MQTT keeps in the sessions bucket, as JSON. These are stored formats: only add to them."""

import logging
from typing import TypeVar

import msgspec

from mqops.gateway.common.keys import digest
from mqops.gateway.net.nats.bucket import BucketEntry
from mqops.gateway.net.nats.jetstream import SECOND
from mqops.gateway.net.nats.stream_positions import StreamPosition
from mqops.support.errors import UnsupportedFormatError

log = logging.getLogger("mqops.gateway.mqtt")

FORMAT = 2
_LAST_WRITE_LAG = 30  # a dead gateway's sessions are closed this long after it, at most
RETAINED_SOURCE = "*retained"  # no stream's name can hold a star


class VersionedRecord(msgspec.Struct, omit_defaults=True):
    """The field that every stored record has, and that is read before the rest."""

    format: int


class Will(msgspec.Struct, omit_defaults=True):
    """A stored will.

    `properties` are MQTT 5's encoding. `firing` means that it may be published already.
    """

    topic: str
    payload: bytes
    qos: int = 0
    retain: bool = False
    properties: bytes = b""
    message_expiry: int | None = None
    delay: int = 0
    firing: bool = False


class RetainedDue(msgspec.Struct, array_like=True, gc=False):
    """Revisions of the retained bucket: its last at SUBSCRIBE, and the last that has been sent."""

    subscribed: int
    sent: int


class SubscriptionRecord(msgspec.Struct, omit_defaults=True):
    """A stored subscription.

    `since` is each stream's last sequence when the filter was granted QoS 1 or 2, and `since_times`
    are the times of those places. `retained` is set until all retained messages are sent.
    """

    qos: int = 0
    no_local: bool = False
    retain_as_published: bool = False
    identifier: int = 0
    since: dict[str, int] = {}
    since_times: dict[str, int] = {}
    retained: RetainedDue | None = None


class UnfinishedDelivery(msgspec.Struct, array_like=True, gc=False):
    """A delivery that the client has not acknowledged. `released`: QoS 2, and PUBREL is due."""

    source: str
    sequence: int
    qos: int
    released: bool


class UnreleasedPublish(msgspec.Struct, array_like=True, gc=False):
    """A client's QoS 2 publish before its PUBREL. `token` is its `Nats-Msg-Id`.

    `at` is when it was tried, in seconds since 1970. Format 1 lacks it.
    """

    token: str
    stored: bool
    at: int = 0


class SessionRecord(VersionedRecord, omit_defaults=True, gc=False):
    """A session. While `closed_at` is None, the gateway instance `owner` holds its connection.

    `epoch` tells each connection from all others, and `born` is the epoch of the session's first.
    `crashed` says that the last owner never wrote its final state. `arrived` is when its CONNECT
    reached a gateway. `user` is None in format 1. By stream, `cursor`, `times` and `created` make
    up a `StreamPosition`, and no gap is left to report up to `settled`. `restored` is how far, in
    time, the session had read a stream that was then replaced.
    """

    client_id: str
    owner: str
    epoch: int
    born: int
    expiry: int = 0
    closed_at: float | None = None
    crashed: bool = False
    will: Will | None = None
    subs: dict[str, SubscriptionRecord] = {}
    cursor: dict[str, int] = {}
    out: dict[int, UnfinishedDelivery] = {}
    inbound: dict[int, UnreleasedPublish] = msgspec.field(default_factory=dict, name="in")
    groups: list[str] = []
    retention_consumers: dict[str, list[str]] = msgspec.field(default_factory=dict, name="holders")
    user: str | None = None
    arrived: float = 0.0
    times: dict[str, int] = {}
    created: dict[str, str] = {}
    settled: dict[str, int] = {}
    restored: dict[str, int] = {}

    @property
    def member(self) -> str:
        """This session's name in shared groups and in the names of its consumers."""
        return digest(self.client_id, str(self.born))[:20]

    def upgrade(self, written: float) -> None:
        """Bring a record of format 1 up to date.

        Its last write stands in for the times it lacks.
        """
        if self.format < FORMAT:
            self.format = FORMAT
            self.times = dict.fromkeys(self.cursor, int((self.closed_at or written) * SECOND))
            for unreleased_publish in self.inbound.values():
                unreleased_publish.at = int(self.closed_at or written) - _LAST_WRITE_LAG

    def ends_at(self) -> float:
        return float("inf") if self.closed_at is None else self.closed_at + self.expiry

    def will_due_at(self) -> float:
        if self.will is None or self.closed_at is None:
            return float("inf")
        return 0.0 if self.will.firing else self.closed_at + min(self.will.delay, self.expiry)

    def leaves_nothing(self) -> bool:
        return not (self.expiry or self.will or self.groups or self.retention_consumers)


class GroupRecord(VersionedRecord, omit_defaults=True):
    """A shared subscription: its durable consumer on each of `streams`, and who keeps it alive.

    `epochs` has each member's last connection. All up to `marks` has been acknowledged.
    """

    consumer: str
    streams: list[str]
    members: list[str]
    name: str = ""
    epochs: dict[str, int] = {}
    marks: dict[str, StreamPosition] = {}


def session_key(client_id: str) -> str:
    return f"s.{digest(client_id)}"


def encode_record(record: SessionRecord) -> bytes:
    if not record.expiry:  # nobody can resume it
        record = SessionRecord(
            record.format,
            record.client_id,
            record.owner,
            record.epoch,
            record.born,
            closed_at=record.closed_at,
            crashed=record.crashed,
            will=record.will,
            groups=record.groups,
            retention_consumers=record.retention_consumers,
            user=record.user,
            arrived=record.arrived,
        )
    return msgspec.json.encode(record)


V = TypeVar("V", bound=VersionedRecord)


def decode(entry: BucketEntry, kind: type[V]) -> V | None:
    """Decode a stored record. None for no value or a damaged one; raises for a newer format."""
    if entry.value is None:
        return None
    try:
        found = msgspec.json.decode(entry.value, type=VersionedRecord).format
        if found <= FORMAT:
            return msgspec.json.decode(entry.value, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        log.warning("ignoring a damaged record", extra={"key": entry.key, "error": str(error)})
        return None
    raise UnsupportedFormatError(
        f'record "{entry.key}" has format {found}, and this gateway reads up to {FORMAT}',
        suggestion="Upgrade this gateway",
    )

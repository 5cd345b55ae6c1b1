"""Producing one message."""

from msgspec import structs

from mqops.brokers.model import Advice, Headers, Message, PartitionId, Topic
from mqops.engine.cluster import ClusterHandle
from mqops.engine.invocation import Invocation
from mqops.engine.plan import Applied, Plan, Request, WriteTarget
from mqops.engine.results import Coordinate, Fingerprint, JsonResult
from mqops.governance.plans import Effect
from mqops.operations.shared.delivery import producer_of
from mqops.operations.shared.message_views import sha256
from mqops.operations.shared.positions import Positions, identity_of, label, shown
from mqops.operations.shared.safe_copy import Forecast, room_for
from mqops.support import files
from mqops.support.text import plural

MAX_BODY_BYTES = 64 * 1024 * 1024


class MessageProduceResult(JsonResult, frozen=True):
    coordinate: Coordinate
    fingerprint: Fingerprint
    # Whether the broker confirmed the message, and kept nothing.
    dropped: bool = False


class ProduceMessage(Request, frozen=True, tag="message produce"):
    """The body is `body_file`'s content if that is named. A `body` of None is a tombstone."""

    topic: str
    key: bytes | None = None
    body: bytes | None = b""
    body_file: str | None = None
    headers: Headers = ()
    partition: str | None = None
    nats_subject: str | None = None

    def subject(self) -> tuple[str, str]:
        return "message produce", self.topic

    def plan(self, invocation: Invocation) -> Plan:
        cluster, pinned, body = invocation.cluster, self, self.body
        if self.body_file is not None:
            path = invocation.user_file(self.body_file)
            body = files.read_bytes(path, limit=MAX_BODY_BYTES)
            pinned = structs.replace(self, body_file=str(path))
        producer = producer_of(cluster, self.nats_subject)
        topic = cluster.topic(self.topic)
        partition = self._partition(cluster, topic)
        message = Message(self.key, body, self.headers, partition, subject=self.nats_subject)
        fingerprint = Fingerprint(sha256(self.key), sha256(body), 1, len(body or b""))
        what = "a tombstone" if body is None else f"1 message of {plural(len(body), 'byte')}"
        facts = {
            "key sha256": fingerprint.key_sha256,
            "body sha256": fingerprint.body_sha256,
            "headers sha256": sha256(repr(self.headers).encode()) if self.headers else None,
            "partition": self.partition,
            "subject": self.nats_subject,
        }

        forecast = Forecast(cluster, topic)
        forecast.add(message)
        # One message is sent even to be dropped: NATS's own subscribers, for one, still hear it.
        room = forecast.for_copy()
        room = Advice((), room.blockers + room.warnings, room.loses_unread)

        def apply() -> Applied:
            drops = room_for(cluster, topic, [message]).drops
            receipt = producer.produce(topic, [message])[0]
            offset, position = shown(cluster, receipt.offset)
            place = {"partition": receipt.partition, "offset": offset, "position": position}
            coordinate = structs.replace(cluster.coordinate(topic.name), **place)
            sentence = f"Stored {what} in {topic.name}"
            if drops:
                sentence = f"Sent {what} to {topic.name}, which dropped it: {'; '.join(drops)}"
            elif receipt.offset is not None:
                sentence += f", partition {receipt.partition}, at {label(cluster, receipt.offset)}"
            return Applied(
                sentence,
                "MessageProduceResult",
                MessageProduceResult(coordinate, fingerprint, bool(drops)),
                f"produce count=1 size={fingerprint.size} bodySha256={fingerprint.body_sha256}",
            )

        return Plan(
            pinned,
            Effect(
                f"{topic.name} will get {what}",
                facts=identity_of(topic) | {name: v for name, v in facts.items() if v is not None},
            ),
            [WriteTarget.on(cluster, "message produce", [topic])],
            apply,
            producer.check_message(topic, message)
            + room
            + Advice(warnings=("the body is empty",) * (body == b"")),
        )

    def _partition(self, cluster: ClusterHandle, topic: Topic) -> PartitionId | None:
        if self.partition is None or topic.partitions_are_named:
            return self.partition
        return Positions(cluster, topic, [self.partition]).partitions[0].id

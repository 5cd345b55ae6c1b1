"""The changes that an agent can describe. None has a field for an approval or for a file."""

from typing import Annotated

from msgspec import Meta, Struct

from mqops import api
from mqops.operations.shared.message_views import sha256

Position = Annotated[
    str, Meta(description="earliest, latest, offset:N, shift:±N, datetime:<RFC 3339> or ago:2h")
]
Positive = Annotated[int, Meta(ge=1)]


class _Change(Struct, frozen=True, tag_field="action", forbid_unknown_fields=True):
    def request(self) -> api.Request:
        raise NotImplementedError


class ResetOffset(_Change, frozen=True, tag="group reset-offset"):
    group: str
    topic: str
    to: Position
    partitions: tuple[str, ...] = ()

    def request(self) -> api.Request:
        return api.ResetOffsets(self.group, self.topic, self.to, self.partitions)


class GroupCreate(_Change, frozen=True, tag="group create"):
    group: str
    topic: str | None = None
    start: Position = "earliest"

    def request(self) -> api.Request:
        return api.CreateGroup(self.group, self.topic, self.start)


class GroupDelete(_Change, frozen=True, tag="group delete"):
    group: str
    topic: str | None = None

    def request(self) -> api.Request:
        return api.DeleteGroup(self.group, self.topic)


class TopicCreate(_Change, frozen=True, tag="topic create"):
    topic: str
    partitions: Positive = 1
    replicas: Positive | None = None

    def request(self) -> api.Request:
        return api.CreateTopic(self.topic, self.partitions, self.replicas)


class TopicAlter(_Change, frozen=True, tag="topic alter"):
    topic: str
    partitions: Positive

    def request(self) -> api.Request:
        return api.GrowTopic(self.topic, self.partitions)


class TopicConfig(_Change, frozen=True, tag="topic config"):
    """A null value unsets that setting."""

    topic: str
    changes: dict[str, str | None]

    def request(self) -> api.Request:
        return api.ConfigureTopic(self.topic, self.changes)


class TopicPurge(_Change, frozen=True, tag="topic purge"):
    topic: str
    before: Position = "latest"
    partitions: tuple[str, ...] = ()

    def request(self) -> api.Request:
        return api.PurgeTopic(self.topic, partitions=self.partitions, before=self.before)


class TopicDelete(_Change, frozen=True, tag="topic delete"):
    topic: str

    def request(self) -> api.Request:
        return api.DeleteTopic(self.topic)


class MessageProduce(_Change, frozen=True, tag="message produce"):
    topic: str
    body: str
    key: str | None = None

    def request(self) -> api.Request:
        key = None if self.key is None else self.key.encode()
        return api.ProduceMessage(self.topic, key, self.body.encode())


class MessageMirror(_Change, frozen=True, tag="message mirror"):
    topic: str
    to_context: str
    to_topic: str
    limit: Positive = 100
    start: Position = "earliest"

    def request(self) -> api.Request:
        return api.MirrorMessages(
            self.topic, self.to_context, self.to_topic, self.limit, self.start
        )


def _digest(key: str | None) -> str | None:
    return None if key is None else sha256(key.encode())


class DlqRedrive(_Change, frozen=True, tag="dlq redrive"):
    """A null target sends each letter to its origin."""

    dlq: str
    target: str | None
    count: Positive = 100
    key: str | None = None
    dead_reason: str | None = None

    def request(self) -> api.Request:
        key = _digest(self.key)
        return api.RedriveDlq(
            self.dlq, self.target, count=self.count, key_sha256=key, reason=self.dead_reason
        )


class DlqPurge(_Change, frozen=True, tag="dlq purge"):
    dlq: str
    key: str | None = None
    dead_reason: str | None = None

    def request(self) -> api.Request:
        return api.PurgeDlq(self.dlq, reason=self.dead_reason, key_sha256=_digest(self.key))


class AclGrant(_Change, frozen=True, tag="acl grant"):
    binding: api.AclBinding

    def request(self) -> api.Request:
        return api.ChangeAcls(grant=(self.binding,))


class AclRevoke(_Change, frozen=True, tag="acl revoke"):
    binding: api.AclBinding

    def request(self) -> api.Request:
        return api.ChangeAcls(revoke=(self.binding,))


class SchemaRegister(_Change, frozen=True, tag="schema register"):
    subject: str
    schema: str
    schema_type: str = "AVRO"

    def request(self) -> api.Request:
        return api.RegisterSchema(self.subject, api.Candidate(self.schema, type=self.schema_type))


class SchemaDelete(_Change, frozen=True, tag="schema delete"):
    subject: str
    version: int | None = None
    permanent: bool = False

    def request(self) -> api.Request:
        return api.DeleteSchema(self.subject, self.version, self.permanent)


class Undo(_Change, frozen=True, tag="undo"):
    """Puts back what the write with this audit id changed."""

    id: str

    def request(self) -> api.Request:
        return api.UndoWrite(self.id)


Change = (
    ResetOffset
    | GroupCreate
    | GroupDelete
    | TopicCreate
    | TopicAlter
    | TopicConfig
    | TopicPurge
    | TopicDelete
    | MessageProduce
    | MessageMirror
    | DlqRedrive
    | DlqPurge
    | AclGrant
    | AclRevoke
    | SchemaRegister
    | SchemaDelete
    | Undo
)

"""The MCP tools. Each is a class: its fields are its arguments, and its `run` types its result."""

import shlex
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar

import msgspec
from msgspec import Meta, Struct

from mqops import api
from mqops.agent.changes import Change, Position
from mqops.engine.results import JsonResult, Listing
from mqops.governance.plans import Identifier, new_identifier
from mqops.operations.acls import change as acls
from mqops.operations.dlq import peek
from mqops.operations.groups import describe, lag
from mqops.operations.messages import search
from mqops.operations.schemas import register
from mqops.operations.shared import reading
from mqops.operations.topics import describe as topics
from mqops.support import files

Batch = Annotated[int, Meta(ge=1, le=1000)]


@dataclass(frozen=True)
class Desk:
    """What the server was started with."""

    client: Callable[[str], api.Client]
    plan_directory: Path

    def plan_file(self, name: str) -> Path:
        return self.plan_directory / f"{name}.plan"


class Tool(Struct, frozen=True, forbid_unknown_fields=True):
    context: str

    read_only: ClassVar[bool] = True
    destructive: ClassVar[bool] = False

    def run(self, desk: Desk) -> object:
        raise NotImplementedError


class ListTopics(Tool, frozen=True):
    """List topics, or those that match a glob."""

    pattern: str = ""

    def run(self, desk: Desk) -> Listing[topics.TopicDescription]:
        return desk.client(self.context).topics(self.pattern)


class DescribeTopic(Tool, frozen=True):
    """Show a topic's retained ranges, replicas and readers."""

    topic: str

    def run(self, desk: Desk) -> topics.TopicDescription:
        return desk.client(self.context).topic(self.topic)


class GetTopicConfig(Tool, frozen=True):
    """Show a topic's settings."""

    topic: str

    def run(self, desk: Desk) -> topics.TopicConfig:
        return desk.client(self.context).topic_config(self.topic)


class ListGroups(Tool, frozen=True):
    """List consumer groups, or those that match a glob."""

    pattern: str = ""

    def run(self, desk: Desk) -> Listing[lag.GroupDescription]:
        return desk.client(self.context).groups(self.pattern)


class ListLags(Tool, frozen=True):
    """Find which groups are behind: measure each, or those that match a glob, largest lag first."""

    pattern: str = ""

    def run(self, desk: Desk) -> Listing[lag.GroupLag]:
        return desk.client(self.context).lags(self.pattern)


class DescribeGroup(Tool, frozen=True):
    """Show a group's members and lag, and diagnose why it is behind. May watch it for 6 seconds."""

    group: str
    topic: str | None = None

    def run(self, desk: Desk) -> describe.GroupDiagnosis:
        return desk.client(self.context).group(self.group, self.topic)


class GroupLag(Tool, frozen=True):
    """Count the messages that a group has yet to read, on one topic or on all."""

    group: str
    topic: str | None = None

    def run(self, desk: Desk) -> lag.LagResult:
        return desk.client(self.context).lag(self.group, self.topic)


class PeekMessages(Tool, frozen=True):
    """Show positions and fingerprints of the first, or the newest, messages. Never content."""

    topic: str
    count: Batch = 10
    start: Position = "earliest"
    partitions: tuple[str, ...] = ()
    newest: bool = False

    def run(self, desk: Desk) -> reading.MessagePeekResult:
        window = api.Window(self.partitions, self.start)
        return desk.client(self.context).peek(self.topic, self.count, window, newest=self.newest)


class SearchMessages(Tool, frozen=True):
    """Find messages by key, by headers or by body hash. Gives positions and fingerprints."""

    topic: str
    key: str | None = None
    headers: dict[str, str] = msgspec.field(default_factory=dict)
    body_sha256: str | None = None
    start: Position = "earliest"
    until: Position = "latest"

    def run(self, desk: Desk) -> search.MessageSearchResult:
        key = None if self.key is None else self.key.encode()
        headers = tuple((name, value.encode()) for name, value in self.headers.items())
        criteria = api.Criteria(key, headers, self.body_sha256 and self.body_sha256.lower())
        window = api.Window((), self.start, self.until)
        return desk.client(self.context).search(self.topic, criteria, window)


class ListDlqs(Tool, frozen=True):
    """List dead-letter queues."""

    def run(self, desk: Desk) -> Listing[peek.DlqDescription]:
        return desk.client(self.context).dlqs()


class PeekDlq(Tool, frozen=True):
    """Show fingerprints of dead letters, summed up by reason and origin."""

    name: str
    count: Batch = 10

    def run(self, desk: Desk) -> peek.DlqPeekResult:
        return desk.client(self.context).peek_dlq(self.name, self.count)


class ListAcls(Tool, frozen=True):
    """List access rights, of all principals or of one."""

    principal: str = ""

    def run(self, desk: Desk) -> Listing[acls.AclView]:
        return desk.client(self.context).acls(self.principal)


class ListSchemas(Tool, frozen=True):
    """List schema subjects, or those that match a glob."""

    pattern: str = ""

    def run(self, desk: Desk) -> Listing[register.SubjectName]:
        return desk.client(self.context).schemas(self.pattern)


class DescribeSchema(Tool, frozen=True):
    """Show one version of a schema, by default the latest."""

    subject: str
    version: int | None = None

    def run(self, desk: Desk) -> register.SchemaDescription:
        return desk.client(self.context).schema(self.subject, self.version)


class CheckSchema(Tool, frozen=True):
    """Ask whether a schema is compatible with a subject, and if not, why."""

    subject: str
    schema: str
    schema_type: str = "AVRO"

    def run(self, desk: Desk) -> register.SchemaCheckResult:
        candidate = api.Candidate(self.schema, type=self.schema_type)
        return desk.client(self.context).check_schema(self.subject, candidate)


class Previewed(JsonResult, frozen=True):
    preview: api.Preview
    details: dict[str, Any]


class Proposed(JsonResult, frozen=True):
    plan: str
    preview: api.Preview
    next_step: str


class Applied(JsonResult, frozen=True):
    summary: str
    audit_id: str
    can_be_undone: bool
    warnings: list[str]
    details: dict[str, Any]


class PreviewChange(Tool, frozen=True):
    """Work out from the live broker just what a change would do, and its tier. Changes nothing."""

    change: Change

    def run(self, desk: Desk) -> Previewed:
        outcome = desk.client(self.context).preview(self.change.request())
        return Previewed(outcome.preview, msgspec.to_builtins(outcome.result))


class ProposePlan(Tool, frozen=True):
    """Save a change as a plan for a person to sign. Changes nothing on the broker."""

    change: Change

    read_only: ClassVar[bool] = False

    def run(self, desk: Desk) -> Proposed:
        name = new_identifier()
        path = desk.plan_file(name)
        files.make_private_directory(desk.plan_directory)
        outcome = desk.client(self.context).save_plan(self.change.request(), path)
        path.chmod(0o640)  # the approver is another account, in the directory's group
        command = f"mqgov plan approve {shlex.quote(str(path))} --key <their key> --ticket <ticket>"
        step = f"Show a person the summary, and ask them to run: {command}. Then call apply_plan."
        return Proposed(name, outcome.preview, step)


class ApplyPlan(Tool, frozen=True):
    """Run a proposed plan once an approver has signed it, if its effect is still the same."""

    plan: Identifier

    read_only: ClassVar[bool] = False
    destructive: ClassVar[bool] = True

    def run(self, desk: Desk) -> Applied:
        done = desk.client(self.context).apply_plan(desk.plan_file(self.plan))
        return Applied(
            done.sentence or "",
            done.id or "",
            done.undo_command is not None,
            list(done.warnings),
            msgspec.to_builtins(done.result),
        )

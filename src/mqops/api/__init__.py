"""The public Python API: mqgov's reads, previews and governed writes. Nothing else is public.

Every call obeys the same policy, and leaves the same audit records, as the command.
"""

from collections.abc import Callable, Sequence
from pathlib import Path

from mqops.brokers.model import AclBinding
from mqops.engine import saved_plans, writing
from mqops.engine.approval import Consent
from mqops.engine.invocation import Invocation, Options
from mqops.engine.names import check_list
from mqops.engine.plan import Outcome, Preview, Request
from mqops.engine.results import Listing
from mqops.governance.policy import Approvals
from mqops.operations.acls import change as acls
from mqops.operations.acls.change import ChangeAcls
from mqops.operations.dlq import peek as dlq
from mqops.operations.dlq.redrive import RedriveDlq
from mqops.operations.groups import describe
from mqops.operations.groups import lag as groups
from mqops.operations.groups.delete import CreateGroup, DeleteGroup
from mqops.operations.groups.lag import GroupLag, LagResult
from mqops.operations.groups.reset_offset import ResetOffsets
from mqops.operations.messages import search
from mqops.operations.messages.import_ import ImportMessages
from mqops.operations.messages.mirror import MirrorMessages
from mqops.operations.messages.produce import ProduceMessage
from mqops.operations.messages.search import Criteria, SearchBounds
from mqops.operations.schemas import register
from mqops.operations.schemas.register import (
    Candidate,
    DeleteSchema,
    RegisterSchema,
    SchemaCheckResult,
    SchemaDescription,
)
from mqops.operations.shared import reading
from mqops.operations.shared.reading import Window
from mqops.operations.topics import describe as topics
from mqops.operations.topics.config import ConfigureTopic, CreateTopic, DeleteTopic, GrowTopic
from mqops.operations.topics.describe import TopicConfig, TopicDescription
from mqops.operations.topics.purge import PurgeDlq, PurgeTopic
from mqops.operations.undo.undo import UndoWrite
from mqops.support.errors import MqopsError

__all__ = [
    "AclBinding",
    "Approvals",
    "Candidate",
    "ChangeAcls",
    "Client",
    "ConfigureTopic",
    "CreateGroup",
    "CreateTopic",
    "Criteria",
    "DeleteGroup",
    "DeleteSchema",
    "DeleteTopic",
    "GrowTopic",
    "ImportMessages",
    "MirrorMessages",
    "MqopsError",
    "Outcome",
    "Preview",
    "ProduceMessage",
    "PurgeDlq",
    "PurgeTopic",
    "RedriveDlq",
    "RegisterSchema",
    "Request",
    "ResetOffsets",
    "SearchBounds",
    "UndoWrite",
    "Window",
]

_WHOLE = Window()
_NO_APPROVALS = Approvals()
_USUAL_BOUNDS = SearchBounds()


class Client:
    """One context, or the current one. Each call reads the policy afresh, and connects anew.

    `reachable` names all the contexts that a mirror, an undo or a plan may lead it to.
    """

    def __init__(
        self,
        context: str | None = None,
        *,
        config: str | Path | None = None,
        timeout: float = 30.0,
        exact: bool = False,
        reason: str = "",
        reachable: Sequence[str] | None = None,
        notify: Callable[[str], None] = lambda line: None,
    ) -> None:
        check_list("reachable", reachable)
        self._notify = notify
        self._options = Options(
            config=None if config is None else Path(config).expanduser().absolute(),
            context=context,
            timeout=timeout,
            exact=exact,
            reason=reason,
            reachable=None if reachable is None else frozenset(reachable),
        )

    def _invocation(self) -> Invocation:
        return Invocation(self._options, self._notify)

    def topics(self, pattern: str = "") -> Listing[TopicDescription]:
        with self._invocation() as invocation:
            return topics.list_topics(invocation, pattern)

    def topic(self, name: str) -> TopicDescription:
        with self._invocation() as invocation:
            return topics.describe_topic(invocation, name)

    def topic_config(self, name: str) -> TopicConfig:
        with self._invocation() as invocation:
            return topics.topic_config(invocation, name)

    def groups(self, pattern: str = "") -> Listing[groups.GroupDescription]:
        with self._invocation() as invocation:
            return groups.list_groups(invocation, pattern)

    def lags(self, pattern: str = "") -> Listing[GroupLag]:
        with self._invocation() as invocation:
            return groups.list_lags(invocation, pattern)

    def group(self, name: str, topic: str | None = None) -> describe.GroupDiagnosis:
        with self._invocation() as invocation:
            return describe.describe_group(invocation, name, topic)

    def lag(self, group: str, topic: str | None = None) -> LagResult:
        with self._invocation() as invocation:
            return groups.group_lag(invocation, group, topic)

    def peek(
        self,
        topic: str,
        count: int = 1,
        window: Window = _WHOLE,
        *,
        newest: bool = False,
        reveal: Approvals | None = None,
    ) -> reading.MessagePeekResult:
        consent = None if reveal is None else Consent(reveal)
        with self._invocation() as invocation:
            return reading.peek(invocation, topic, window, count, newest=newest, reveal=consent)

    def search(
        self,
        topic: str,
        criteria: Criteria,
        window: Window = _WHOLE,
        bounds: SearchBounds = _USUAL_BOUNDS,
        *,
        reveal: Approvals | None = None,
    ) -> search.MessageSearchResult:
        consent, shown = Consent(reveal or _NO_APPROVALS), reveal is not None
        with self._invocation() as invocation:
            return search.search(invocation, topic, criteria, window, bounds, consent, reveal=shown)

    def dlqs(self, pattern: str = "") -> Listing[dlq.DlqDescription]:
        with self._invocation() as invocation:
            return dlq.list_dlqs(invocation, pattern=pattern)

    def peek_dlq(
        self, name: str, count: int = 1, *, reveal: Approvals | None = None
    ) -> dlq.DlqPeekResult:
        consent = None if reveal is None else Consent(reveal)
        with self._invocation() as invocation:
            return dlq.peek_dlq(invocation, name, window=_WHOLE, count=count, reveal=consent)

    def acls(self, principal: str = "") -> Listing[acls.AclView]:
        with self._invocation() as invocation:
            return acls.list_acls(invocation, AclBinding(principal, "", "", "", "", ""))

    def schemas(self, pattern: str = "") -> Listing[register.SubjectName]:
        with self._invocation() as invocation:
            return register.list_schemas(invocation, pattern)

    def schema(self, subject: str, version: int | None = None) -> SchemaDescription:
        with self._invocation() as invocation:
            return register.describe_schema(invocation, subject, version)

    def check_schema(self, subject: str, candidate: Candidate) -> SchemaCheckResult:
        with self._invocation() as invocation:
            return register.check_schema(invocation, subject, candidate, None)

    def preview(self, change: Request) -> Outcome:
        with self._invocation() as invocation:
            return writing.preview(invocation, change)

    def apply(self, change: Request, approvals: Approvals) -> Outcome:
        with self._invocation() as invocation:
            return writing.execute(invocation, change, Consent(approvals))

    def save_plan(self, change: Request, path: str | Path, seconds: float | None = None) -> Outcome:
        with self._invocation() as invocation:
            return saved_plans.save_plan(invocation, change, path, seconds)

    def apply_plan(self, path: str | Path, approvals: Approvals | None = None) -> Outcome:
        """Without `approvals`, only a plan that an approver has signed will run."""
        consent = Consent(approvals or _NO_APPROVALS, signed_only=approvals is None)
        with self._invocation() as invocation:
            return saved_plans.apply_plan(invocation, path, consent)

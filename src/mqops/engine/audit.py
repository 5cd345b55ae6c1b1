"""The audit records of one operation. They hold names, counts and fingerprints, never content."""

import contextlib
import re
from collections.abc import Callable, Iterator

from mqops.contexts.model import Context
from mqops.engine.invocation import Invocation
from mqops.governance.plans import new_identifier
from mqops.governance.risk import action_named
from mqops.support.errors import AuthorizationError, InterruptError, MqopsError
from mqops.support.redaction import redact, redact_patterns, redact_url, remember_name

_MAX_TEXT = 4096
# How each field of free text is redacted. A diff is our own words about names, and holds no secret.
_FREE_TEXT = {
    "claimedOperator": redact,
    "reason": redact,
    "ticket": redact,
    "diff": redact_patterns,
}
_RESOURCE_TYPES = {"ctx": "context", "tls": "pin"}


def resource_type(action: str) -> str:
    family, _, noun = action_named(action).event.partition(".")
    return noun if family == "mq" else _RESOURCE_TYPES.get(family, family)


def _safe(text: str, hide: Callable[[str], str] = redact) -> str:
    return hide(text)[:_MAX_TEXT].encode("utf-8", "backslashreplace").decode()


def _describe(error: BaseException) -> dict[str, object]:
    if isinstance(error, MqopsError):
        pieces = {
            outcome: [_safe(str(piece)) for piece in listed[:50]]
            for outcome, listed in error.details.items()
            if isinstance(listed, list)
        }
        return {"code": error.code, "message": _safe(str(error)), **pieces}
    if isinstance(error, KeyboardInterrupt | GeneratorExit):
        return {"code": InterruptError.code, "message": "interrupted"}
    code = "LOCAL_IO_ERROR" if isinstance(error, OSError) else MqopsError.code
    return {"code": code, "message": type(error).__name__}


class AuditRecorder:
    """Set `diff`, `context` and `fields` as they become known; each record takes them along."""

    def __init__(self, invocation: Invocation, action: str, resource: str = "") -> None:
        self.id = new_identifier()
        self.action = action
        self.resource = resource
        self.diff = ""
        self.context: Context | None = None
        self.fields: dict[str, object] = {}
        self._invocation = invocation
        self._begun = False

    def begin(self) -> None:
        self._invocation.audit_log.append(self._event("intent", "started"))
        self._begun = True

    def end(self, error: BaseException | None = None) -> None:
        denied = isinstance(error, AuthorizationError)
        status = "success" if error is None else "denied" if denied else "failed"
        event = self._event("outcome" if self._begun else None, status)
        if error is not None:
            event["error"] = _describe(error)
        if denied:
            event["eventType"] = "authorization.denied"
        try:
            self._invocation.audit_log.append(event)
        except MqopsError:
            if self._begun:
                self._invocation.audit_log.spool(event)
            raise

    @contextlib.contextmanager
    def recording_failure(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            try:
                self.end(error)
            except MqopsError as unrecorded:
                # The first failure is the one to report, unless it is this very one.
                if str(unrecorded) != str(error):
                    self._invocation.notify(f"Warning: this failure is not audited: {unrecorded}")
            raise

    def _event(self, phase: str | None, status: str) -> dict[str, object]:
        invocation = self._invocation
        context = self.context or invocation.chosen_context
        place: dict[str, object] = {}
        if context is not None:
            place = {
                "name": context.name,
                "env": context.env,
                "protected": context.policy.protected,
            }
        event: dict[str, object] = {
            "id": self.id,
            "phase": phase,
            "eventType": action_named(self.action).event,
            "action": self.action,
            "operator": invocation.operator,
            "claimedOperator": invocation.options.claimed_operator,
            "reason": invocation.options.reason,
            "status": status,
            "diff": self.diff,
            **self.fields,
        }
        resource = _safe(self.resource, redact_url)
        for name in re.split("->|/", resource):
            remember_name(name)
        target = {"resourceType": resource_type(self.action), "resource": resource}
        return {
            **{
                k: _safe(v, _FREE_TEXT[k]) if k in _FREE_TEXT and isinstance(v, str) else v
                for k, v in event.items()
                if v
            },
            "context": {key: value for key, value in place.items() if value},
            "target": {key: value for key, value in target.items() if value},
        }


@contextlib.contextmanager
def audited_read(
    invocation: Invocation, action: str, resource: str = ""
) -> Iterator[AuditRecorder]:
    """Records the read before its result can be shown. A read that streams calls `begin` too."""
    audit = AuditRecorder(invocation, action, resource)
    with audit.recording_failure():
        yield audit
    audit.end()

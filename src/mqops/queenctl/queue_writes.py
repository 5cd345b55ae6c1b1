"""Creating, changing and deleting a queue.

Before release 1.6 every configure call replaces all options, and ten of them cannot be read.
There a change carries over what can be read, and needs consent for the rest.
"""

from collections.abc import Collection

from mqops.brokers.queen import groups, options, queues
from mqops.brokers.queen.client import QueenClient
from mqops.brokers.queen.options import DEFAULTS, OTHER_DEFAULTS, RETENTION, Options
from mqops.engine.invocation import Invocation
from mqops.engine.plan import Plan, Request, Undo
from mqops.governance.risk import Action
from mqops.operations.topics.config import TOPIC_CONFIG_SET
from mqops.operations.topics.create import TOPIC_CREATE
from mqops.operations.topics.delete import TOPIC_DELETE
from mqops.queenctl.output import CommandOutput, Row
from mqops.queenctl.planning import NO_UNDO, PlanDraft, WriteResult
from mqops.queenctl.server import QueenServer, server_of
from mqops.support.errors import ConflictError, PartialFailureError, UsageError
from mqops.support.text import plural
from mqops.support.times import format_duration


class ConfigureQueue(Request, frozen=True, tag="queenctl queue configure"):
    """Creates a queue, or changes what is named and keeps the rest. An empty label is removed.

    With `replace` it is the whole configuration, but for options that a manifest cannot name.
    """

    name: str
    namespace: str | None = None
    task: str | None = None
    options: Options = {}
    replace: bool = False
    # For an undo, which must not reach another queue of that name.
    queue_id: str | None = None
    only_if_new: bool = False

    def subject(self) -> tuple[Action, str]:
        return TOPIC_CONFIG_SET, self.name

    def plan(self, invocation: Invocation) -> Plan:
        server = server_of(invocation)
        client = server.client
        if not self.replace and None in self.options.values():  # its effect would not show that
            raise UsageError("only a whole configuration can leave an option empty")
        queue = queues.find(client, self.name)
        if self.queue_id not in (None, queue and queue.id):
            raise ConflictError(f"queue {self.name!r} has been deleted since that write")
        if queue is None or self.only_if_new:
            return _plan_settings(server, self, self, None, None)
        now, merges = queues.settings(client, queue), client.release.merges_options
        if self.replace or (merges and "" not in (self.namespace, self.task)):
            return _plan_settings(server, self, self, queue, now)
        whole = ConfigureQueue(
            self.name,
            now.namespace if self.namespace is None else self.namespace,
            now.task if self.task is None else self.task,
            now.options | self.options,
            replace=merges,
        )
        if not _differences(whole, now):
            echo = {"configured": True, "queue": queue.name, "queueId": queue.id, **_labels(now)}
            report = CommandOutput({**echo, "options": now.options})
            draft = PlanDraft(server, self, f'leave "{self.name}" as it is', [self.name])
            return draft.plan(lambda: WriteResult(f'configured "{self.name}"', report))
        lost: Row = {name: DEFAULTS[name] for name in now.hidden if name not in self.options}
        confirmation = (
            f"Queen {client.release.label} cannot show or keep these options of {queue.name!r}, "
            f"so they go back to their defaults: {_assignments(lost)}"
        )
        return _plan_settings(server, self, whole, queue, now, confirmation if lost else "")


class DeleteQueue(Request, frozen=True, tag="queenctl queue delete"):
    """Deletes a queue with its messages, dead letters and cursors."""

    name: str

    def subject(self) -> tuple[Action, str]:
        return TOPIC_DELETE, self.name

    def plan(self, invocation: Invocation) -> Plan:
        server, name = server_of(invocation), self.name
        queue = queues.describe(server.client, name)
        totals, readers = queue.totals, groups.readers_of(server.client, name)
        draft = PlanDraft(server, self, f'delete "{name}"', [name], counts_messages=True)
        draft.state = queue.id
        draft.impact = {
            "messages": totals.total,
            "deadLetters": totals.dead_letter,
            "groups": readers,
        }
        draft.confirmation = (
            f"this deletes queue {name!r} with its {plural(totals.total, 'message')}, "
            f"{plural(totals.dead_letter or 0, 'dead letter')} and the cursors of "
            f"{plural(len(readers), 'group')}"
        )
        return draft.plan_call(lambda: queues.delete(server.client, name), f'deleted "{name}"')


def check_still_absent(client: QueenClient, name: str) -> None:
    if queues.find(client, name):
        raise ConflictError(
            f"somebody created queue {name!r} meanwhile", suggestion="Run this again."
        )


def from_flags(typed: Options, dead_letter: bool | None) -> Options:
    """The options that typed flags stand for. A 0 is left out, and a retention time enables it."""
    wanted: Options = {name: value for name, value in typed.items() if value or value is False}
    if any(wanted.get(name) for name in RETENTION):
        wanted["retentionEnabled"] = True
    if dead_letter is not None:
        wanted |= {"deadLetterQueue": dead_letter, "dlqAfterMaxRetries": dead_letter}
    return wanted


def _plan_settings(
    server: QueenServer,
    request: ConfigureQueue,
    wanted: ConfigureQueue,
    queue: queues.QueueDescription | None,
    now: queues.QueenSettings | None,
    confirmation: str = "",
) -> Plan:
    """The plan that sends `wanted`, which is `request` and whatever it has to carry over."""
    client, name, replace = server.client, wanted.name, wanted.replace
    after = options.with_defaults(
        wanted.options if replace or not now else now.options | wanted.options
    )
    full = ConfigureQueue(name, wanted.namespace or "", wanted.task or "", after)
    changed = _differences(full if replace and now else wanted, now)
    expiry = options.shorter_expiry(now.options, after) if now else None
    drops = now is not None and options.starts_dropping(now.options, after)
    kept = now.others if now and (replace or not client.release.merges_options) else {}
    sent = {**kept, **wanted.options}

    def apply() -> WriteResult:
        if queue is None:  # approval takes time, and this would reset a queue that exists
            check_still_absent(client, name)
        reply = queues.configure(
            client, name, sent, namespace=wanted.namespace, task=wanted.task, replace=replace
        )
        echo = reply.parse(dict[str, object]).get("options")
        if isinstance(echo, dict) and (ignored := _ignored(sent, echo)):
            message = f"the broker configured {name!r}, but with {_assignments(ignored)}"
            raise PartialFailureError(message)
        return WriteResult(f'configured "{name}"', CommandOutput.of(reply))

    draft = PlanDraft(server, request, f'{"configure" if queue else "create"} "{name}"', [name])
    draft.action = TOPIC_CONFIG_SET if queue else TOPIC_CREATE
    draft.impact = {"changes": {key: {"from": a, "to": b} for key, (a, b) in changed.items()}}
    draft.confirmation = confirmation
    draft.aggravated = expiry is not None or drops
    draft.state = queue and (queue.id, now)  # all that a replacement writes back as it was read
    draft.undo = _undo(queue, now, changed.keys()) if queue and now else NO_UNDO
    details, warnings = draft.details, draft.warnings
    for key, (before, value) in changed.items():
        details.append(f"{key}: {_word(before) if now else 'new'} -> {_word(value)}")
    if queue and expiry:
        stored, age = plural(queue.totals.total, "message"), format_duration(expiry)
        details.append(f"of its {stored}, those older than {age} may be deleted")
    if drops:
        details.append("a message that runs out of retries will be dropped")
    if notable := {k: v for k, v in kept.items() if v and v != OTHER_DEFAULTS.get(k)}:
        details.append(f"kept as it is: {_assignments(notable)}")
    if not after["deadLetterQueue"] and after["dlqAfterMaxRetries"]:
        warnings.append("the queue still dead-letters, until dlqAfterMaxRetries is false as well")
    if any(after[key] for key in RETENTION) and not after["retentionEnabled"]:
        warnings.append("retention does nothing until retentionEnabled is true")
    return draft.plan(apply)


def _undo(
    queue: queues.QueueDescription, now: queues.QueenSettings, changed: Collection[str]
) -> Undo:
    """Puts back the changed settings, as far as the broker shows them."""
    request = ConfigureQueue(
        queue.name,
        now.namespace if "namespace" in changed else None,
        now.task if "task" in changed else None,
        {name: value for name, value in now.options.items() if name in changed},
        queue_id=queue.id,
    )
    if not request.options and request.namespace is request.task is None:
        return NO_UNDO
    if now.hidden:
        return Undo("approximate", "options that the broker does not show stay reset", request)
    return Undo("exact", "messages that the new settings remove do not come back", request)


def _labels(settings: ConfigureQueue | queues.QueenSettings) -> Row:
    return {"namespace": settings.namespace, "task": settings.task}


def _differences(
    wanted: ConfigureQueue, now: queues.QueenSettings | None
) -> dict[str, tuple[object, object]]:
    """Each setting that differs, before and after. One that the broker cannot show was None."""
    before: Row = {**_labels(now), **now.options} if now else {}
    after = {**_labels(wanted), **wanted.options}
    return {
        key: (before.get(key), value)
        for key, value in after.items()
        if value is not None and value != before.get(key)
    }


def _ignored(sent: Row, echo: Row) -> Row:
    return {key: echo[key] for key in sent if key in echo and sent[key] not in (None, echo[key])}


def _word(value: object) -> str:
    return "unknown" if value is None else options.value_text(value) or '""'


def _assignments(settings: Row) -> str:
    return ", ".join(f"{name}={_word(value)}" for name, value in settings.items())

"""Creating, changing and deleting a queue.

Before release 1.6 every configure call replaces all options, and ten of them cannot be read.
There a change carries over what can be read, and needs consent for the rest.
"""

from dataclasses import dataclass, field, replace

from mqops.brokers.queen import groups, queues
from mqops.brokers.queen.client import Client
from mqops.brokers.queen.options import (
    DEFAULTS,
    OTHER_DEFAULTS,
    RETENTION,
    Options,
    shorter_expiry,
    spelled,
    starts_dropping,
    with_defaults,
)
from mqops.queenctl.changes import Change
from mqops.queenctl.reports import Report, Row
from mqops.queenctl.rules import Rules
from mqops.support.errors import BackendError, ConflictError
from mqops.support.text import plural
from mqops.support.times import format_duration


@dataclass(frozen=True)
class QueueSettings:
    name: str
    namespace: str | None = None
    task: str | None = None
    options: Options = field(default_factory=dict)


def from_flags(typed: Options, dead_letter: bool | None) -> Options:
    """A number left at 0 is not sent. The broker sweeps only where retention is enabled."""
    options: Options = {name: value for name, value in typed.items() if value or value is False}
    if any(options.get(name) for name in RETENTION):
        options["retentionEnabled"] = True
    if dead_letter is not None:
        options |= {"deadLetterQueue": dead_letter, "dlqAfterMaxRetries": dead_letter}
    return options


def plan_create(client: Client, wanted: QueueSettings) -> Change[Report]:
    """Looks again before it writes: approval takes time, and this would reset an existing queue."""
    change = _change(client, wanted, None, None, replace=False)

    def apply() -> Report:
        if queues.find(client, wanted.name):
            raise ConflictError(
                f"somebody created queue {wanted.name!r} meanwhile", suggestion="Run this again."
            )
        return change.apply()

    return replace(change, apply=apply)


def plan_merge(client: Client, wanted: QueueSettings) -> Change[Report]:
    """Change what is named, and keep the rest."""
    return replace(_merge(client, wanted), again=lambda: _merge(client, wanted))


def _merge(client: Client, wanted: QueueSettings) -> Change[Report]:
    queue = queues.find(client, wanted.name)
    if queue is None:
        return plan_create(client, wanted)
    now = queues.settings(client, queue)
    if client.release.merges_options:
        return _change(client, wanted, queue, now, replace=False)
    whole = QueueSettings(
        wanted.name,
        wanted.namespace or now.namespace,
        wanted.task or now.task,
        now.options | wanted.options,
    )
    if not _differences(whole, now):
        echo = {"configured": True, "queue": queue.name, "queueId": queue.id, **_labels(now)}
        report = Report({**echo, "options": now.options})
        return Change(
            "topic config set", f'leave "{queue.name}" as it is', lambda: report, (queue.name,)
        )
    lost: Row = {name: DEFAULTS[name] for name in now.hidden if name not in wanted.options}
    consent = (
        f"Queen {client.release.label} cannot show or keep these options of {queue.name!r}, "
        f"so they go back to their defaults: {_assignments(lost)}"
    )
    return _change(client, whole, queue, now, replace=False, consent=consent if lost else None)


def plan_replace(client: Client, wanted: QueueSettings) -> Change[Report]:
    """Make `wanted` the whole configuration, but for options that a manifest cannot name."""
    queue = queues.find(client, wanted.name)
    now = queues.settings(client, queue) if queue else None
    change = _change(client, wanted, queue, now, replace=True)
    return replace(change, again=lambda: plan_replace(client, wanted))


def plan_delete(client: Client, name: str) -> Change[None]:
    queue = queues.describe(client, name)
    totals = queue.totals
    readers = [row.name for row in groups.memberships(client) if row.queue_name == name]
    change = Change(
        "topic delete",
        f'delete "{name}"',
        lambda: queues.delete(client, name),
        queues=(name,),
        impact={"messages": totals.total, "deadLetters": totals.dead_letter, "groups": readers},
        consent=f"this deletes queue {name!r} with its {plural(totals.total, 'message')}, "
        f"{plural(totals.dead_letter or 0, 'dead letter')} and the cursors of "
        f"{plural(len(readers), 'group')}",
        identity=(queue.id,),
        again=lambda: plan_delete(client, name),
    )
    return Rules(client).doubted(change)


def _change(
    client: Client,
    wanted: QueueSettings,
    queue: queues.Queue | None,
    now: queues.Settings | None,
    *,
    replace: bool,
    consent: str | None = None,
) -> Change[Report]:
    name = wanted.name
    after = with_defaults(wanted.options if replace or not now else now.options | wanted.options)
    full = QueueSettings(name, wanted.namespace or "", wanted.task or "", after)
    changed = _differences(full if replace and now else wanted, now)
    expiry = shorter_expiry(now.options, after) if now else None
    drops = now is not None and starts_dropping(now.options, after)
    kept = now.others if now and (replace or not client.release.merges_options) else {}
    sent = {**kept, **wanted.options}

    def apply() -> Report:
        reply = queues.configure(
            client,
            name,
            sent,
            namespace=wanted.namespace,
            task=wanted.task,
            replace=replace,
        )
        echo = reply.parse(dict[str, object]).get("options")
        if isinstance(echo, dict) and (ignored := _ignored(sent, echo)):
            raise BackendError(f"the broker configured {name!r}, but with {_assignments(ignored)}")
        return Report.of(reply)

    details = [
        f"{key}: {_word(before) if now else 'new'} -> {_word(value)}"
        for key, (before, value) in changed.items()
    ]
    if queue and expiry:
        details.append(
            f"of its {plural(queue.totals.total, 'message')}, those older than "
            f"{format_duration(expiry)} may be deleted"
        )
    if drops:
        details.append("a message that runs out of retries will be dropped")
    if notable := {k: v for k, v in kept.items() if v and v != OTHER_DEFAULTS.get(k)}:
        details.append(f"kept as it is: {_assignments(notable)}")
    return Change(
        "topic config set" if queue else "topic create",
        f'{"configure" if queue else "create"} "{name}"',
        apply,
        queues=(name,),
        impact={"changes": {key: {"from": a, "to": b} for key, (a, b) in changed.items()}},
        details=tuple(details),
        warnings=_surprises(after),
        consent=consent,
        aggravated=expiry is not None or drops,
        # All that a replacement writes back as it was read.
        identity=(queue.id, repr(now)) if queue else (),
    )


def _labels(settings: QueueSettings | queues.Settings) -> Row:
    return {"namespace": settings.namespace, "task": settings.task}


def _differences(
    wanted: QueueSettings, now: queues.Settings | None
) -> dict[str, tuple[object, object]]:
    """Before and after. An option that the broker cannot show was None before."""
    before: Row = {**_labels(now), **now.options} if now else {}
    after = {**_labels(wanted), **wanted.options}
    return {
        key: (before.get(key), value)
        for key, value in after.items()
        if value is not None and value != before.get(key)
    }


def _ignored(sent: Row, echo: Row) -> Row:
    return {
        k: echo[k] for k, value in sent.items() if value is not None and echo.get(k, value) != value
    }


def _surprises(options: Options) -> tuple[str, ...]:
    found = []
    if not options["deadLetterQueue"] and options["dlqAfterMaxRetries"]:
        found.append("the queue still dead-letters, until dlqAfterMaxRetries is false as well")
    if any(options[name] for name in RETENTION) and not options["retentionEnabled"]:
        found.append("retention does nothing until retentionEnabled is true")
    return tuple(found)


def _word(value: object) -> str:
    return "unknown" if value is None else spelled(value) or '""'


def _assignments(options: Row) -> str:
    return ", ".join(f"{name}={_word(value)}" for name, value in options.items())

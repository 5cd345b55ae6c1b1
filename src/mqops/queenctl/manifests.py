"""`apply`: Queue and ConsumerGroup documents, all checked before any is applied."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from mqops.brokers.queen import queues
from mqops.brokers.queen.client import Client
from mqops.brokers.queen.options import DEFAULTS, checked_option
from mqops.queenctl import configuring, seeking, values
from mqops.queenctl.changes import Change
from mqops.queenctl.configuring import QueueSettings
from mqops.support import documents
from mqops.support.errors import NotFoundError, UsageError, ValidationError
from mqops.support.spelling import fold, known_keys, text_value

_QUEUE_KEYS = ("kind", "name", "namespace", "task", "config")
_GROUP_KEYS = ("kind", "name", "queue", "seek-to")
_KINDS = {"": "Queue", "queue": "Queue", "consumergroup": "ConsumerGroup", "cg": "ConsumerGroup"}


@dataclass(frozen=True)
class GroupPosition:
    name: str
    queue: str
    to: datetime | None


@dataclass(frozen=True)
class Manifest:
    entries: list[QueueSettings | GroupPosition]
    # A sentence for each document that has nothing to apply.
    skipped: list[str]


def parse_manifest(text: str, source: str) -> Manifest:
    manifest = Manifest([], [])
    for number, document in enumerate(_documents(text, source), 1):
        where = f"{source}, document {number}"
        try:
            entry = _entry(document, where)
        except UsageError as error:
            raise ValidationError(f"{where}: {error}", suggestion=error.suggestion) from None
        if isinstance(entry, str):
            manifest.skipped.append(entry)
        else:
            manifest.entries.append(entry)
    return manifest


def plan(client: Client, manifest: Manifest) -> list[tuple[str, Change[object]]]:
    """Each entry's label and change, in order."""
    declared = set()
    steps: list[tuple[str, Change[object]]] = []
    for entry in manifest.entries:
        if isinstance(entry, QueueSettings):
            declared.add(entry.name)
            steps.append((f'Queue "{entry.name}"', configuring.plan_replace(client, entry)))
            continue
        if queues.find(client, entry.queue):
            seek = seeking.plan_seek(client, entry.name, entry.queue, entry.to)
        elif entry.queue in declared:
            seek = seeking.plan_first_position(client, entry.name, entry.queue, entry.to)
        else:
            raise NotFoundError(
                f"nothing was applied: group {entry.name!r} names a missing queue, {entry.queue!r}",
                suggestion="Declare the queue in a document before the group's.",
            )
        steps.append((f'ConsumerGroup "{entry.name}"', seek))
    return steps


def _documents(text: str, source: str) -> Iterator[object]:
    for document in documents.parse_all(text, source):
        yield from document if isinstance(document, list) else [document]


def _entry(document: object, where: str) -> QueueSettings | GroupPosition | str:
    """What to apply, or why there is nothing."""
    if not isinstance(document, dict):
        raise UsageError("it has no keys", suggestion="Start it with 'kind: Queue' and a 'name:'.")
    written = next((value for key, value in document.items() if fold(key) == "kind"), None)
    kind = _KINDS.get(fold(written or ""))
    if kind is None:
        raise UsageError(f"unknown kind {written!r}", suggestion="Use Queue or ConsumerGroup.")
    keys = known_keys(document, _QUEUE_KEYS if kind == "Queue" else _GROUP_KEYS, where)
    name = _name(keys, "name", where)
    if name is None:
        return f"skipped {where}: it has no name"
    if kind == "Queue":
        return _queue(name, keys, where)
    queue = _name(keys, "queue", where)
    if queue is None:
        raise UsageError(f"ConsumerGroup {name!r} needs a queue")
    position = keys.get("seek-to")
    if position is None or position == "":
        return f'skipped ConsumerGroup "{name}": it has no seek-to'
    return GroupPosition(name, queue, values.seek_time(str(position)))


def _queue(name: str, keys: dict[str, object], where: str) -> QueueSettings:
    config = keys.get("config")
    if not isinstance(config, dict | None):
        raise UsageError("config must hold keys, such as 'leaseTime: 60'")
    given = known_keys(config or {}, DEFAULTS, f"{where}, config")
    options = {key: checked_option(key, value) for key, value in given.items()}
    return QueueSettings(name, _name(keys, "namespace", where), _name(keys, "task", where), options)


def _name(keys: dict[str, object], key: str, where: str) -> str | None:
    text = text_value(keys, key, where)
    return values.name(text) if text else None

"""`apply`: Queue and ConsumerGroup documents, all checked before any is applied."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta, structs

from mqops.brokers.queen import queues
from mqops.brokers.queen.options import DEFAULTS, checked_option
from mqops.engine.invocation import Invocation
from mqops.engine.plan import Request
from mqops.governance.risk import Action
from mqops.queenctl import values
from mqops.queenctl.group_writes import SeekGroup
from mqops.queenctl.queue_writes import ConfigureQueue
from mqops.queenctl.server import server_of
from mqops.support import documents
from mqops.support.config_keys import fold_key, known_keys, text_value
from mqops.support.errors import NotFoundError, UsageError, ValidationError

_QUEUE_KEYS = ("kind", "name", "namespace", "task", "config")
_GROUP_KEYS = ("kind", "name", "queue", "seek-to")
_KINDS = {"": "Queue", "queue": "Queue", "consumergroup": "ConsumerGroup", "cg": "ConsumerGroup"}


class ApplyManifest(Request, frozen=True, tag="queenctl apply"):
    """Applies a manifest's documents in order, once all of them are authorized."""

    entries: Annotated[tuple[ConfigureQueue | SeekGroup, ...], Meta(min_length=1)]

    def subject(self) -> tuple[Action, str]:
        return self.entries[0].subject()

    @property
    def labels(self) -> list[str]:
        kinds = {ConfigureQueue: "Queue", SeekGroup: "ConsumerGroup"}
        return [f'{kinds[type(entry)]} "{entry.name}"' for entry in self.entries]

    def steps(self, invocation: Invocation) -> Iterator[Request]:
        declared = set()
        for entry in self.entries:
            if isinstance(entry, ConfigureQueue):
                declared.add(entry.name)
                yield entry
            elif entry.queue in declared or queues.find(server_of(invocation).client, entry.queue):
                yield structs.replace(entry, queue_is_declared=entry.queue in declared)
            else:
                raise NotFoundError(
                    f"nothing was applied: group {entry.name!r} names a missing queue, "
                    f"{entry.queue!r}",
                    suggestion="Declare the queue in a document before the group's.",
                )


@dataclass(frozen=True)
class Manifest:
    entries: list[ConfigureQueue | SeekGroup]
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


def _documents(text: str, source: str) -> Iterator[object]:
    for document in documents.parse_all(text, source):
        yield from document if isinstance(document, list) else [document]


def _entry(document: object, where: str) -> ConfigureQueue | SeekGroup | str:
    """What to apply, or why there is nothing."""
    if not isinstance(document, dict):
        raise UsageError("it has no keys", suggestion="Start it with 'kind: Queue' and a 'name:'.")
    written = next((value for key, value in document.items() if fold_key(key) == "kind"), None)
    kind = _KINDS.get(fold_key(written or ""))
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
    return SeekGroup(name, queue, values.seek_time(str(position)))


def _queue(name: str, keys: dict[str, object], where: str) -> ConfigureQueue:
    config = keys.get("config")
    if not isinstance(config, dict | None):
        raise UsageError("config must hold keys, such as 'leaseTime: 60'")
    given = known_keys(config or {}, DEFAULTS, f"{where}, config")
    options = {key: checked_option(key, value) for key, value in given.items()}
    namespace, task = _name(keys, "namespace", where), _name(keys, "task", where)
    return ConfigureQueue(name, namespace, task, options, replace=True)


def _name(keys: dict[str, object], key: str, where: str) -> str | None:
    text = text_value(keys, key, where)
    return values.name(text) if text else None

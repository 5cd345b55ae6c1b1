"""The binds in force, arranged to answer which queues take a message without trying them all."""

from collections.abc import Iterator
from itertools import accumulate, takewhile

from mqops.gateway.amqp.codec.fields import Table
from mqops.gateway.amqp.queues import matching
from mqops.gateway.amqp.queues.records import QueueBinding
from mqops.support import subjects

_BindsByKey = dict[str, dict[str, list[QueueBinding]]]


class BindIndex:
    """Finds the queues that a message goes to, by its subject."""

    def __init__(self) -> None:
        self._by_exchange: _BindsByKey = {}
        self._by_subject: _BindsByKey = {}  # binds that take one subject alone
        self._wide: _BindsByKey = {}  # the others, by what precedes their first wildcard

    def queues_of(self, exchange: str) -> list[str]:
        return list(self._by_exchange.get(exchange, ()))

    def routed_queues(self, exchange: str, subject: str, headers: Table) -> Iterator[str]:
        yield from self._by_subject.get(subject, ())
        # With the whole subject too, since `a.#` takes the key `a`.
        for prefix in accumulate([f"{token}." for token in subject.split(".")], initial=""):
            for queue, binds in self._wide.get(prefix, {}).items():
                ours = (bind for bind in binds if bind.exchange == exchange)
                if any(matching.routes(bind, subject, headers) for bind in ours):
                    yield queue

    def replace(self, queue: str, old: list[QueueBinding], new: list[QueueBinding]) -> None:
        for bind in old:
            for index, key in self._slots(bind):
                index.get(key, {}).pop(queue, None)
                if not index.get(key):
                    index.pop(key, None)
        for bind in new:
            for index, key in self._slots(bind):
                index.setdefault(key, {}).setdefault(queue, []).append(bind)

    def _slots(self, bind: QueueBinding) -> list[tuple[_BindsByKey, str]]:
        if bind.until is not None or not bind.exchange or matching.reaches_private_subjects(bind):
            return []
        pattern = matching.patterns(bind)[-1]
        narrow = subjects.is_literal(pattern)
        return [
            (self._by_exchange, bind.exchange),
            (self._by_subject, pattern) if narrow else (self._wide, _fixed_prefix(pattern)),
        ]


def _fixed_prefix(pattern: str) -> str:
    fixed = takewhile(lambda token: token not in ("*", ">"), pattern.split("."))
    return "".join(f"{token}." for token in fixed)

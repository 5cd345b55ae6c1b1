"""A topic's policies, shown and changed as settings.

Each policy has its own endpoint, so a change disturbs no other.
"""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Literal

from mqops.brokers.model import Accuracy, ConfigEntry, ConfigPreview, Count, Preflight, Topic
from mqops.brokers.pulsar.catalog import TopicCatalog, concurrently
from mqops.brokers.pulsar.counting import MessageCounter
from mqops.brokers.pulsar.log import PulsarLog
from mqops.brokers.pulsar.names import TopicName
from mqops.brokers.pulsar.partitions import PartitionStats
from mqops.brokers.pulsar.policies import INHERITED, PolicyReader, Retention
from mqops.brokers.steps import run_steps
from mqops.support.errors import UsageError
from mqops.support.times import now_millis

_Changes = Mapping[str, str | None]
_Kind = Literal["number", "switch", "retention"]
_KINDS: dict[str, _Kind] = {
    "compactionThreshold": "number",
    "deduplicationEnabled": "switch",
    "maxConsumers": "number",
    "maxConsumersPerSubscription": "number",
    "maxMessageSize": "number",
    "maxProducers": "number",
    "maxSubscriptionsPerTopic": "number",
    "maxUnackedMessagesOnConsumer": "number",
    "maxUnackedMessagesOnSubscription": "number",
    "messageTTL": "number",
    "retention": "retention",
}
_FORMS: dict[_Kind, tuple[str, str]] = {
    "number": (r"0|[1-9][0-9]{0,17}", "a whole number"),
    "switch": (r"true|false", "true or false"),
    "retention": (
        r"0:0|(-1|[1-9][0-9]{0,8}):(-1|[1-9][0-9]{0,11})",
        "MINUTES:MEGABYTES, where -1 is no limit and 0:0 keeps nothing",
    ),
}
_Value = int | bool | Retention
_SHAPES: dict[_Kind, type[_Value]] = {"number": int, "switch": bool, "retention": Retention}


def parse_settings(changes: _Changes) -> dict[str, _Value | None]:
    values: dict[str, _Value | None] = {}
    for key, text in changes.items():
        if key not in _KINDS:
            raise UsageError(
                f"mqgov knows no Pulsar topic setting {key!r}",
                suggestion=f"Use one of: {', '.join(_KINDS)}.",
            )
        pattern, form = _FORMS[_KINDS[key]]
        if text is None:
            values[key] = None
        elif not re.fullmatch(pattern, text):
            raise UsageError(f"{text!r} is not a value of {key}", suggestion=f"Give {form}.")
        elif _KINDS[key] == "retention":
            values[key] = Retention(*map(int, text.split(":")))
        else:
            values[key] = text == "true" if _KINDS[key] == "switch" else int(text)
    return values


def _limit(number: int, unlimited: int) -> float:
    return math.inf if number == unlimited else number


@dataclass
class PulsarTopicConfig:
    _catalog: TopicCatalog
    _log: PulsarLog
    _counter: MessageCounter
    _policies: PolicyReader

    def topic_config(self, topic: Topic) -> list[ConfigEntry]:
        name = self._catalog.name(topic).base

        def entry(key: str) -> ConfigEntry:
            own = self._get(name, key)
            value = self._get(name, key, inherited=True) if own is None else own
            return ConfigEntry(key, None if value is None else str(value).lower(), own is not None)

        return list(concurrently(entry, _KINDS).values())

    def preview_config(self, topic: Topic, changes: _Changes, exact: bool) -> ConfigPreview:
        name = self._catalog.name(topic)
        if name != name.base:
            raise UsageError(
                f"{name.local} is a partition, and settings belong to its whole topic",
                suggestion=f"Name {name.base.local}.",
            )
        values = parse_settings(changes)
        risks = [
            (key, value)
            for key, value in values.items()
            if _can_delete(key, self._in_force(name, key), value)
            and (value is not None or self._get(name, key) is not None)
        ]
        if not risks:
            return ConfigPreview()
        counts = []
        for state in self._catalog.partitions(topic).values():
            end = max(self._deletable_end(state, key, value) for key, value in risks)
            counts.append(self._counter.count(state, [(state.start, end)], exact))
        total = Count.total(counts)
        warnings = tuple(
            f"Once {key} is unset the namespace's value applies, which may keep less."
            for key, value in risks
            if value is None
        )
        # Pulsar deletes whole ledgers, and only when it next checks.
        accuracy: Accuracy = "upper-bound" if total.accuracy == "exact" else "unknown"
        return ConfigPreview(Preflight(warnings=warnings), Count(total.value, accuracy))

    def _deletable_end(self, state: PartitionStats, key: str, value: _Value | None) -> int:
        """The offset before which the new value could delete messages."""

        def older_than(seconds: int) -> int:
            return self._log.offset_at(state, max(now_millis() - seconds * 1000, 0))

        if key == "messageTTL" and isinstance(value, int):
            return older_than(value)
        if key != "retention":
            return state.end
        unread = state.backlog(state.end)
        acknowledged_end = unread[0][0] if unread else state.end
        if isinstance(value, Retention) and value.minutes:
            fits = state.internal.total_size <= _limit(value.megabytes, -1) * 1024 * 1024
            if fits:
                aged = state.start if value.minutes < 0 else older_than(value.minutes * 60)
                return min(aged, acknowledged_end)
        return acknowledged_end

    def alter_config(self, topic: Topic, changes: _Changes) -> None:
        name = self._catalog.name(topic)
        steps = {
            f"{'unset' if value is None else 'set'} {key}": partial(self._set, name, key, value)
            for key, value in parse_settings(changes).items()
        }
        self._policies.forget()
        run_steps(f"change the settings of {name}", steps)

    def _in_force(self, name: TopicName, key: str) -> _Value | None:
        own = self._get(name, key)
        return self._get(name, key, inherited=True) if own is None else own

    def _get(self, name: TopicName, key: str, inherited: bool = False) -> _Value | None:
        shape, query = _SHAPES[_KINDS[key]], INHERITED if inherited else None
        return self._catalog.admin.find(f"{name.path}/{key}", shape, f"read {key} of {name}", query)

    def _set(self, name: TopicName, key: str, value: _Value | None) -> None:
        admin = self._catalog.admin
        path, doing = f"{name.path}/{key}", f"change {key} of {name}"
        if value is None:
            admin.change("DELETE", path, doing)
        elif key == "messageTTL":
            admin.change("POST", path, doing, query={key: str(value)})
        else:
            admin.change("POST", path, doing, value)
        # Policies reach the brokers through a system topic, a moment later.
        admin.wait_for(lambda: self._get(name, key) == value, f"the new {key} of {name}")


def _can_delete(key: str, old: _Value | None, new: _Value | None) -> bool:
    if key not in ("retention", "messageTTL", "compactionThreshold"):
        return False
    if new is None:
        return True
    if isinstance(new, Retention):
        kept = old if isinstance(old, Retention) else Retention(0, 0)
        pairs = (new.minutes, kept.minutes), (new.megabytes, kept.megabytes)
        return any(_limit(after, -1) < _limit(before, -1) for after, before in pairs)
    return _limit(new, 0) < _limit(old if isinstance(old, int) else 0, 0)

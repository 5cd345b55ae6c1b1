"""A queue's settings, under the names that policies use. As arguments they have `x-` in front."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from mqops.brokers.model import TopicSpec
from mqops.brokers.rabbitmq.queue_info import QueueInfo, Release
from mqops.support.errors import UsageError
from mqops.support.text import one_of

Value = str | int | bool


class _SettingRule(NamedTuple):
    parse: Callable[[str], Value]
    types: tuple[str, ...]


def _number(least: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not re.fullmatch(r"-?[0-9]{1,18}", text) or int(text) < least:
            raise ValueError(f"a whole number, {least} or more")
        return int(text)

    return parse


def _choice(*words: str) -> Callable[[str], str]:
    return lambda text: one_of(text, *words)


def _age(text: str) -> str:
    if not re.fullmatch(r"[1-9][0-9]{0,9}[YMDhms]", text):
        raise ValueError("a number and one of Y, M, D, h, m and s, such as 7D")
    return text


def max_age_seconds(age: str) -> int:
    """A `max-age`, with RabbitMQ's month and year. One that cannot be read counts as 0."""
    units = {"s": 1, "m": 60, "h": 3600, "D": 86400, "M": 30 * 86400, "Y": 365 * 86400}
    found = re.fullmatch(r"([0-9]{1,18})([YMDhms])", age)
    return int(found[1]) * units[found[2]] if found else 0


_QUEUES = ("classic", "quorum")
_TYPES = (*_QUEUES, "stream")
CHANGEABLE = {
    "dead-letter-exchange": _SettingRule(str, _QUEUES),
    "dead-letter-routing-key": _SettingRule(str, _QUEUES),
    "delivery-limit": _SettingRule(_number(-1), ("quorum",)),
    "expires": _SettingRule(_number(1), _QUEUES),
    "max-age": _SettingRule(_age, ("stream",)),
    "max-length": _SettingRule(_number(0), _QUEUES),
    "max-length-bytes": _SettingRule(_number(0), _TYPES),
    "message-ttl": _SettingRule(_number(0), _QUEUES),
    "overflow": _SettingRule(_choice("drop-head", "reject-publish"), _QUEUES),
    "queue-leader-locator": _SettingRule(_choice("client-local", "balanced"), _TYPES),
}
_AT_CREATION = CHANGEABLE | {
    "consumer-timeout": _SettingRule(_number(1), _QUEUES),
    "dead-letter-strategy": _SettingRule(_choice("at-most-once", "at-least-once"), ("quorum",)),
    "max-in-memory-bytes": _SettingRule(_number(0), ("quorum",)),
    "max-in-memory-length": _SettingRule(_number(0), ("quorum",)),
    "max-priority": _SettingRule(_number(1), ("classic",)),
    "overflow": _SettingRule(_choice("drop-head", "reject-publish", "reject-publish-dlx"), _QUEUES),
    "queue-mode": _SettingRule(_choice("default", "lazy"), ("classic",)),
    "queue-version": _SettingRule(_number(1), ("classic",)),
    "single-active-consumer": _SettingRule(lambda t: one_of(t, "true", "false") == "true", _QUEUES),
    "stream-filter-size-bytes": _SettingRule(_number(16), ("stream",)),
    "queue-type": _SettingRule(_choice(*_TYPES), _TYPES),
    "stream-max-segment-size-bytes": _SettingRule(_number(1), ("stream",)),
}
_GROUP_SIZE = {"quorum": "x-quorum-initial-group-size", "stream": "x-initial-cluster-size"}


def as_text(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def spec_of(queue: QueueInfo, own: Mapping[str, Any]) -> TopicSpec:
    """What creates the queue again: its arguments, and the settings of its own policy."""
    given = {"type": queue.type}
    for name, value in queue.arguments.items():
        if name.startswith("x-") and name != "x-queue-type":
            with suppress(UsageError):
                _parse(_AT_CREATION, name[2:], as_text(value), queue.type)
                given[name] = as_text(value)
    if queue.type == "quorum" and given.get("x-overflow") == "reject-publish-dlx":
        given["x-overflow"] = "drop-head"
    given |= {name: as_text(value) for name, value in own.items() if name in CHANGEABLE}
    replicas = queue.arguments.get(_GROUP_SIZE.get(queue.type, ""))
    return TopicSpec(queue.name, None, replicas if isinstance(replicas, int) else None, given)


def summary(queue: QueueInfo) -> dict[str, str]:
    facts = {"type": queue.type, "durable": str(queue.durable).lower()}
    facts |= {"auto-delete": "true"} if queue.auto_delete else {}
    facts |= {"exclusive": "true"} if queue.exclusive else {}
    facts |= {"policy": queue.policy} if queue.policy else {}
    names = {name.removeprefix("x-") for name in (*queue.arguments, *queue.from_policy)}
    for name in sorted(names - {"queue-type"}):
        if queue.setting(name) is not None:
            facts[name] = as_text(queue.setting(name))
    if queue.type == "quorum":
        limit = queue.delivery_limit
        facts["delivery-limit"] = "-1" if limit is None else str(limit)
    return facts


def queue_arguments(given: Mapping[str, str], replicas: int | None) -> dict[str, object]:
    """The arguments of a new queue."""
    named = {_bare(name): text for name, text in given.items()}
    if "queue-type" not in named and (replicas or 1) > 1:
        named["queue-type"] = "quorum"
    kind = str(_parse(_AT_CREATION, "queue-type", named.get("queue-type", "classic"), "classic"))
    arguments: dict[str, object] = {
        f"x-{name}": _parse(_AT_CREATION, name, text, kind) for name, text in named.items()
    }
    if kind == "quorum" and arguments.get("x-overflow") == "reject-publish-dlx":
        raise UsageError(
            "a quorum queue takes reject-publish-dlx for drop-head",
            suggestion="Give drop-head or reject-publish.",
        )
    if "dead-letter-routing-key" in named:
        arguments.setdefault("x-dead-letter-exchange", "")
    if replicas and kind in _GROUP_SIZE:
        arguments[_GROUP_SIZE[kind]] = replicas
    elif (replicas or 1) > 1:
        raise UsageError(
            "a classic queue has only one replica", suggestion="Ask for queue-type=quorum."
        )
    return arguments


def parse_changes(changes: Mapping[str, str | None], kind: str) -> dict[str, Value | None]:
    parsed: dict[str, Value | None] = {}
    for name, text in changes.items():
        _setting(CHANGEABLE, name, kind)
        parsed[name] = None if text is None else _parse(CHANGEABLE, name, text, kind)
    return parsed


def check_release(given: Mapping[str, object], kind: str, release: Release) -> None:
    """Refuses what RabbitMQ 3 would ignore, or take to mean something else."""
    if release >= (4,):
        return
    named = {_bare(name): value for name, value in given.items() if value is not None}
    if named.get("delivery-limit") == -1:
        raise UsageError(
            "before RabbitMQ 4.0, delivery-limit=-1 does not lift the limit",
            suggestion="A quorum queue has none there unless one is set: unset it.",
        )
    if kind == "classic" and "queue-leader-locator" in named:
        raise UsageError(
            "before RabbitMQ 4.0, a classic queue has no queue-leader-locator",
            suggestion="Leave it out.",
        )


def _bare(name: str) -> str:
    return "queue-type" if name == "type" else name.removeprefix("x-")


def _setting(table: Mapping[str, _SettingRule], name: str, kind: str) -> _SettingRule:
    if name not in table or kind not in table[name].types:
        known = [each for each, setting in table.items() if kind in setting.types]
        raise UsageError(
            f"a {kind} queue has no setting {name!r} that mqgov can change",
            suggestion=f"Choose from: {', '.join(known)}.",
        )
    return table[name]


def _parse(table: Mapping[str, _SettingRule], name: str, text: str, kind: str) -> Value:
    setting = _setting(table, name, kind)
    try:
        return setting.parse(text.strip())
    except ValueError as error:
        raise UsageError(f"{name} cannot be {text!r}", suggestion=f"Give {error}.") from None

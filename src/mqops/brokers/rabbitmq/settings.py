"""A queue's settings, under the names that policies use. As arguments they have `x-` in front."""

import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

from mqops.brokers.rabbitmq.management import Queue
from mqops.support.errors import UsageError
from mqops.support.text import join_words

Value = str | int


class _Setting(NamedTuple):
    parse: Callable[[str], Value]
    types: tuple[str, ...]


def _number(least: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not re.fullmatch(r"-?[0-9]{1,18}", text) or int(text) < least:
            raise ValueError(f"a whole number, {least} or more")
        return int(text)

    return parse


def _choice(*words: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text.lower() not in words:
            raise ValueError(join_words(list(words), "or"))
        return text.lower()

    return parse


def _age(text: str) -> str:
    if not re.fullmatch(r"[1-9][0-9]{0,9}[YMDhms]", text):
        raise ValueError("a number and one of Y, M, D, h, m and s, such as 7D")
    return text


def seconds(age: str) -> int:
    """A `max-age`, with RabbitMQ's month and year."""
    units = {"s": 1, "m": 60, "h": 3600, "D": 86400, "M": 30 * 86400, "Y": 365 * 86400}
    return int(age[:-1]) * units[age[-1]]


_QUEUES = ("classic", "quorum")
_TYPES = (*_QUEUES, "stream")
CHANGEABLE = {
    "dead-letter-exchange": _Setting(str, _QUEUES),
    "dead-letter-routing-key": _Setting(str, _QUEUES),
    "delivery-limit": _Setting(_number(-1), ("quorum",)),
    "expires": _Setting(_number(1), _QUEUES),
    "max-age": _Setting(_age, ("stream",)),
    "max-length": _Setting(_number(0), _QUEUES),
    "max-length-bytes": _Setting(_number(0), _TYPES),
    "message-ttl": _Setting(_number(0), _QUEUES),
    "overflow": _Setting(_choice("drop-head", "reject-publish"), _QUEUES),
    "queue-leader-locator": _Setting(_choice("client-local", "balanced"), _TYPES),
}
_AT_CREATION = CHANGEABLE | {
    "max-priority": _Setting(_number(1), ("classic",)),
    "queue-type": _Setting(_choice(*_TYPES), _TYPES),
    "stream-max-segment-size-bytes": _Setting(_number(1), ("stream",)),
}
_GROUP_SIZE = {"quorum": "x-quorum-initial-group-size", "stream": "x-initial-cluster-size"}


def own_policy(queue: str) -> str:
    return f"mqgov:{queue}"


def summary(queue: Queue) -> dict[str, str]:
    facts = {"type": queue.type, "durable": str(queue.durable).lower()}
    facts |= {"auto-delete": "true"} if queue.auto_delete else {}
    facts |= {"exclusive": "true"} if queue.exclusive else {}
    facts |= {"policy": queue.policy} if queue.policy else {}
    names = {name.removeprefix("x-") for name in (*queue.arguments, *queue.from_policy)}
    for name in sorted(names - {"queue-type"}):
        if queue.setting(name) is not None:
            facts[name] = str(queue.setting(name))
    if queue.delivery_limit is not None:
        facts["delivery-limit"] = str(queue.delivery_limit)
    return facts


def declared(given: Mapping[str, str], replicas: int | None) -> dict[str, object]:
    """The arguments of a new queue."""
    named = {_spelled(name): text for name, text in given.items()}
    if "queue-type" not in named and (replicas or 1) > 1:
        named["queue-type"] = "quorum"
    kind = str(_parse(_AT_CREATION, "queue-type", named.get("queue-type", "classic"), "classic"))
    arguments: dict[str, object] = {
        f"x-{name}": _parse(_AT_CREATION, name, text, kind) for name, text in named.items()
    }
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


def _spelled(name: str) -> str:
    return "queue-type" if name == "type" else name.removeprefix("x-")


def _setting(table: Mapping[str, _Setting], name: str, kind: str) -> _Setting:
    if name not in table or kind not in table[name].types:
        known = [each for each, setting in table.items() if kind in setting.types]
        raise UsageError(
            f"a {kind} queue has no setting {name!r} that mqgov can change",
            suggestion=f"Choose from: {', '.join(known)}.",
        )
    return table[name]


def _parse(table: Mapping[str, _Setting], name: str, text: str, kind: str) -> Value:
    setting = _setting(table, name, kind)
    try:
        return setting.parse(text.strip())
    except ValueError as error:
        raise UsageError(f"{name} cannot be {text!r}", suggestion=f"Give {error}.") from None

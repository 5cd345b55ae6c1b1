"""A stream's settings as text, under JetStream's own names, and what it would refuse of them."""

import itertools
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from mqops.brokers.model import ConfigEntry, Preflight
from mqops.brokers.nats.api import JetStreamApi
from mqops.brokers.nats.api_types import Config
from mqops.support.errors import UsageError
from mqops.support.subjects import intersects, is_valid
from mqops.support.text import one_of
from mqops.support.times import parse_duration

SECOND = 10**9
_UNITS = {"d": 86400 * SECOND, "h": 3600 * SECOND, "m": 60 * SECOND, "s": SECOND, "ms": 10**6}


@dataclass(frozen=True)
class _StreamSetting:
    default: object
    parse: Callable[[str], object]
    show: Callable[[Any], str] = str


def checked_subjects(subjects: Sequence[str]) -> list[str]:
    for subject in subjects:
        if not is_valid(subject):
            raise UsageError(
                f"{subject!r} is not a subject",
                suggestion="Join words with dots, such as orders.created, orders.* or orders.>",
            )
    return list(dict.fromkeys(subjects))


def _limit(text: str) -> int:
    if not re.fullmatch(r"-1|[1-9][0-9]{0,17}", text):
        raise ValueError("a whole number above 0, or -1 for no limit")
    return int(text)


def _choice(*words: str) -> _StreamSetting:
    return _StreamSetting(words[0], lambda text: one_of(text, *words))


def _nanoseconds(text: str) -> int:
    return round(parse_duration(text) * 10**6) * 1000


def show_duration(nanoseconds: int) -> str:
    """A duration as exact text, so that an undo can set it again."""
    for unit, size in _UNITS.items():
        if nanoseconds % size == 0:
            return f"{nanoseconds // size}{unit}" if nanoseconds else "0"
    return f"{nanoseconds}ns"


def _transform(text: str) -> dict[str, str]:
    source, _, destination = text.partition(" to ")
    if not (is_valid(source) and destination):
        raise ValueError("a subject and what it becomes, such as 'orders.* to shop.orders.$1'")
    return {"src": source, "dest": destination}


def _show_transform(transform: dict[str, str] | None) -> str:
    return f"{transform.get('src') or '>'} to {transform.get('dest')}" if transform else ""


_SINCE = {"allow_msg_ttl": (2, 11), "allow_msg_schedules": (2, 12)}
_LIMIT = _StreamSetting(-1, _limit)
_SWITCH = _StreamSetting(
    False, lambda text: one_of(text, "true", "false") == "true", lambda on: str(on).lower()
)
_SETTINGS = {
    "allow_direct": _SWITCH,
    "allow_msg_schedules": _SWITCH,
    "allow_msg_ttl": _SWITCH,
    "allow_rollup_hdrs": _SWITCH,
    "compression": _choice("none", "s2"),
    "deny_delete": _SWITCH,
    "deny_purge": _SWITCH,
    "description": _StreamSetting("", str),
    "discard": _choice("old", "new"),
    "duplicate_window": _StreamSetting(120 * SECOND, _nanoseconds, show_duration),
    "max_age": _StreamSetting(0, _nanoseconds, show_duration),
    "max_bytes": _LIMIT,
    "max_consumers": _LIMIT,
    "max_msg_size": _LIMIT,
    "max_msgs": _LIMIT,
    "max_msgs_per_subject": _LIMIT,
    "num_replicas": _StreamSetting(1, lambda text: int(one_of(text, *"12345"))),
    "retention": _choice("limits", "interest", "workqueue"),
    "storage": _choice("file", "memory"),
    "subject_transform": _StreamSetting(None, _transform, _show_transform),
    "subjects": _StreamSetting(
        [], lambda text: checked_subjects(re.split(r",\s*", text)), ",".join
    ),
}


def value_of(config: Config, name: str) -> Any:
    return config.get(name, _SETTINGS[name].default)


def entries(config: Config) -> list[ConfigEntry]:
    values = {name: value_of(config, name) for name in _SETTINGS}
    return [
        ConfigEntry(name, setting.show(values[name]), values[name] != setting.default)
        for name, setting in _SETTINGS.items()
    ]


def summary(config: Config) -> dict[str, str]:
    shown = {
        entry.name: entry.value or ""
        for entry in entries(config)
        if entry.overridden or entry.name in ("retention", "storage")
    }
    if config.get("sealed"):
        shown["sealed"] = "true"
    if mirror := config.get("mirror"):
        shown["mirror"] = mirror["name"]
    if sources := config.get("sources"):
        shown["sources"] = ",".join(source["name"] for source in sources)
    return shown


def parse_changes(changes: Mapping[str, str | None]) -> Config:
    parsed: Config = {}
    for name, text in changes.items():
        if name not in _SETTINGS:
            raise UsageError(
                f"a stream has no setting {name!r} that mqgov can change",
                suggestion=f"Choose from: {', '.join(_SETTINGS)}.",
            )
        setting = _SETTINGS[name]
        try:
            parsed[name] = setting.default if text is None else setting.parse(text.strip())
        except ValueError as error:
            raise UsageError(f"{name} cannot be {text!r}", suggestion=f"Give {error}.") from None
    return parsed


def check_stream(api: JetStreamApi, config: Config) -> Preflight:
    """What JetStream would refuse in any stream, new or changed."""
    subjects = value_of(config, "subjects")
    blockers = [
        f"The subjects {first} and {second} overlap."
        for first, second in itertools.combinations(subjects, 2)
        if intersects(first, second)
    ]
    blockers += [
        f"The subject {subject} overlaps one of the stream {other}."
        for subject in subjects
        for other in api.streams_on(subject)
        if other != config["name"]
    ]
    if not config.get("no_ack") and any(intersects(ours, "$JS.API.>") for ours in subjects):
        blockers.append("The subjects overlap JetStream's own API, $JS.API.>")
    if value_of(config, "num_replicas") > 1 and not (api.domain or api.wire.greeting.cluster):
        blockers.append("This server is not in a cluster, so a stream has only one replica.")
    blockers += [
        f"NATS {api.wire.greeting.version} has no {name}."
        for name, since in _SINCE.items()
        if config.get(name) and not api.is_at_least(*since)
    ]
    max_age = value_of(config, "max_age")
    if 0 < max_age < SECOND // 10:
        blockers.append("max_age must be 100ms or more.")
    elif 0 < max_age < config.get("duplicate_window", 0):
        blockers.append(
            "max_age cannot be below duplicate_window: "
            f"set duplicate_window={show_duration(max_age)} with it."
        )
    if config.get("allow_rollup_hdrs") and config.get("deny_purge"):
        blockers.append("allow_rollup_hdrs cannot go with deny_purge.")
    return Preflight(tuple(blockers))

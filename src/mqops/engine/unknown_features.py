"""Fails closed on a setting, an argument or a kind of topic that mqgov cannot allow for.

Such a thing is named in the result, takes the accuracy from each count that it could bend, and
blocks a removal that rests on a copy. `ClusterHandle` applies the first two to every count.
"""

import contextlib
from collections.abc import Iterable
from typing import Any

from msgspec import Struct, structs

from mqops.brokers.backend import Backend
from mqops.brokers.capabilities import FeatureReader
from mqops.brokers.features import Affects, UnknownFeature
from mqops.brokers.model import Count, Preflight
from mqops.support.errors import NotFoundError


class UnknownFeatures:
    """Finds the features in use that mqgov does not know. It asks once for each topic or group."""

    def __init__(self, backend: Backend) -> None:
        self._reader = backend.require(FeatureReader, "say which features are in use")
        self._found: dict[tuple[str, str | None], list[UnknownFeature]] = {}

    def why_inexact(self, topic: str, group: str | None = None) -> list[str]:
        """Why counts on the topic, or of the group on it, cannot be trusted."""
        return [
            f"{name} {unknown.clause}, so its counts are not exact"
            for name, unknown in self._of(topic, group)
            if Affects.COUNTING in unknown.affects
        ]

    def warnings(self, topic: str) -> list[str]:
        return self.why_inexact(topic) + [
            f"{name} {unknown.clause}"
            for name, unknown in self._of(topic)
            if Affects.COUNTING not in unknown.affects
        ]

    def block_removal(self, topics: Iterable[str]) -> Preflight:
        """Blocks a removal that trusts a copy, if its source or a target has an unknown feature."""
        blockers = (
            f"{name} {unknown.clause}, so no message may be removed on the strength of a copy"
            for topic in topics
            for name, unknown in self._of(topic)
        )
        return Preflight(tuple(blockers))

    def version_warnings(self, version: str | None) -> list[str]:
        if version is None or self._reader.features.is_tested(version):
            return []
        table = self._reader.features
        tested = " to ".join(dict.fromkeys(table.tested_versions))
        return [f"this is {table.broker} {version}, and mqgov has been tested on {tested}"]

    def _of(self, topic: str, group: str | None = None) -> list[tuple[str, UnknownFeature]]:
        found = [(topic, unknown) for unknown in self._look_up(topic, None)]
        if group is not None:
            found += [(group, unknown) for unknown in self._look_up(topic, group)]
        return found

    def _look_up(self, topic: str, group: str | None) -> list[UnknownFeature]:
        reader, key = self._reader, (topic, group)
        if key not in self._found:
            with contextlib.suppress(NotFoundError):  # what does not exist has no settings
                in_use = (
                    reader.topic_features(topic)
                    if group is None
                    else reader.group_features(group, topic)
                )
                self._found[key] = list(reader.features.unknowns(in_use, of_group=bool(group)))
        return self._found.get(key, [])


def without_accuracy(value: Any) -> Any:
    """A backend's result, with the accuracy of every count in it set to `unknown`."""
    if isinstance(value, Count):
        return Count(value.value, "unknown")
    if isinstance(value, Struct):
        return structs.replace(value, **without_accuracy(structs.asdict(value)))
    if isinstance(value, dict):
        return {key: without_accuracy(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(without_accuracy, value))
    return value

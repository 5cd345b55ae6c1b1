"""A backend's table of the settings, arguments and kinds that mqgov has reasoned about.

A backend reports which features a topic or a group uses, and looks no further. Whatever its table
lacks is unknown, and `engine/unknown_features.py` then fails closed for every verb.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import Flag, auto
from typing import NamedTuple


class Affects(Flag):
    """What a feature can change, of the things that mqgov does with messages."""

    NOTHING = 0
    COUNTING = auto()
    READING = auto()
    COPYING = auto()
    REMOVING = auto()
    EVERYTHING = COUNTING | READING | COPYING | REMOVING


class Feature(NamedTuple):
    """One row of a table. `effect` says what it does, as a clause that follows "which"."""

    affects: Affects = Affects.NOTHING
    effect: str = ""
    # False where the effect is understood, but the backend cannot allow for it.
    handled: bool = True


HARMLESS = Feature()


def feature_rows(names: str, feature: Feature = HARMLESS) -> dict[str, Feature]:
    """The same row for each of the names, which spaces separate."""
    return dict.fromkeys(names.split(), feature)


class FeaturesInUse(NamedTuple):
    """The names of what one topic or group has that is not at its default.

    `hidden` are rows of the table whose value cannot be seen: the login lacks a right, or the reply
    lacks the field, on a version where that does not mean "not set".
    """

    used: tuple[str, ...] = ()
    hidden: tuple[str, ...] = ()


class UnknownFeature(NamedTuple):
    """A feature that mqgov cannot allow for. `clause` follows the name of the topic or group."""

    clause: str
    affects: Affects


@dataclass(frozen=True)
class FeatureTable:
    """The features that a backend knows.

    Rows go by the broker's own names; a kind of topic or group by a name like `type=quorum`.
    """

    broker: str
    # The oldest and the newest release line that the contract suite has run on, such as "3.9".
    tested_versions: tuple[str, str]
    topics: Mapping[str, Feature]
    groups: Mapping[str, Feature]

    def unknowns(self, in_use: FeaturesInUse, *, of_group: bool) -> Iterator[UnknownFeature]:
        rows = self.groups if of_group else self.topics
        for name in in_use.used:
            if name not in rows:
                yield UnknownFeature(f"has {name}, which mqgov does not know", Affects.EVERYTHING)
            elif not rows[name].handled:
                yield UnknownFeature(f"has {name}, which {rows[name].effect}", rows[name].affects)
        for name in in_use.hidden:
            if affects := rows[name].affects if name in rows else Affects.EVERYTHING:
                yield UnknownFeature(f"may have {name}, which the broker does not show", affects)

    def is_tested(self, version: str) -> bool:
        oldest, newest = map(_release_line, self.tested_versions)
        return oldest <= _release_line(version) <= newest


def _release_line(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d{1,9}", version)[:2]]

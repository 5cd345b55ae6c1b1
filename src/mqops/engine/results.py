"""The parts that several results share. Their fields are JSON keys, and so are promises."""

from typing import Generic, TypedDict, TypeVar

from msgspec import Struct, field

from mqops.brokers.model import Accuracy, Count, PartitionId
from mqops.support.text import plural

Item = TypeVar("Item")


class JsonResult(Struct, frozen=True, rename="camel", omit_defaults=True):
    """The base of what a verb returns. A field that holds its default is left out of the JSON."""


class Target(JsonResult, frozen=True):
    """Which cluster a result is about, and through which context."""

    context: str
    backend: str
    cluster: str
    namespace: str


class Coordinate(JsonResult, frozen=True):
    """Names a topic in a result, and optionally a partition and an offset in it."""

    topic: str
    cluster: str = ""
    namespace: str = ""
    partition: PartitionId | None = None
    offset: int | None = None
    position: str | None = None


class GroupCoordinate(JsonResult, frozen=True):
    """Names a consumer group in a result, with its cluster and namespace."""

    group: str
    cluster: str = ""
    namespace: str = ""


class Impact(JsonResult, frozen=True, kw_only=True):
    """One partition's part in a change. `count` is null where it is unknown."""

    topic: str | None = None
    partition: PartitionId
    start: int | None = field(default=None, name="from")
    to: int | None = None
    count: int | None
    accuracy: Accuracy
    skipped: int | None = None
    replayed: int | None = None
    expired: int | None = None
    lag_seconds: float | None = None
    # The broker's own notation, where an offset alone does not name a position.
    from_position: str | None = None
    to_position: str | None = None


class Fingerprint(JsonResult, frozen=True):
    """Hashes and sizes that stand for messages, whose content is not shown."""

    key_sha256: str | None = None
    body_sha256: str | None = None
    count: int | None = None
    size: int | None = None


class ClusterResult(JsonResult, frozen=True, kw_only=True):
    """What a read of one cluster returns."""

    target: Target
    warnings: list[str]


class TargetAndWarnings(TypedDict):
    target: Target
    warnings: list[str]


class Listing(JsonResult, Generic[Item], frozen=True):
    """What a list verb returns."""

    items: list[Item]
    total: int
    page: int
    page_size: int
    truncated: bool
    target: Target | None = None
    warnings: list[str] = []


def listing(
    items: list[Item],
    target: Target | None = None,
    warnings: list[str] | None = None,
    limit: int = 0,
) -> Listing[Item]:
    """The first `limit` items as a result, or with a `limit` of 0, all."""
    kept = items[: limit or None]
    left = len(items) - len(kept)
    notes = [f"--limit {limit} leaves {left:,} remaining; --limit 0 covers all"] * bool(left)
    return Listing(kept, len(kept), 1, len(kept), bool(left), target, [*notes, *(warnings or ())])


_HEDGES = {"exact": "", "upper-bound": "up to ", "lower-bound": "at least ", "unknown": "about "}


def count_text(count: Count) -> str:
    """A count in words: `1,204`, `up to 1,204` or `unknown`."""
    return "unknown" if count.value is None else f"{_HEDGES[count.accuracy]}{count.value:,}"


def amount(count: Count, noun: str = "message") -> str:
    """A count with its noun: `up to 1,204 messages`, or `an unknown number of messages`."""
    if count.value is None:
        return f"an unknown number of {noun}s"
    return _HEDGES[count.accuracy] + plural(count.value, noun)


def may_be_some(count: Count) -> bool:
    return count.value != 0 or count.accuracy in ("lower-bound", "unknown")


class DeleteResult(JsonResult, frozen=True):
    status: str
    topic: str | None = None
    group: str | None = None
    backup: str | None = None

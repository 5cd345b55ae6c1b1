"""Says how much a bound such as `--limit` has left undone, and how to take all of it."""

from collections.abc import Iterable, Sequence

from mqops.brokers.capabilities import LogReader
from mqops.brokers.model import Accuracy, Count, Span, Topic
from mqops.engine.cluster import ClusterHandle
from mqops.engine.results import JsonResult, amount, may_be_some
from mqops.operations.shared.positions import non_empty


class Remaining(JsonResult, frozen=True):
    """What matched too, but lies beyond the bound. `note` says so in words."""

    count: int | None
    accuracy: Accuracy
    note: str


def remaining(left: Count, taken: int, flag: str, noun: str = "message") -> Remaining | None:
    if not may_be_some(left):
        return None
    is_enough = left.value is not None and left.accuracy in ("exact", "upper-bound")
    more = f"{flag} {taken + (left.value or 0)}" + ("" if is_enough else " or more")
    note = f"{flag} {taken} leaves {amount(left, noun)} remaining; {more} covers all"
    return Remaining(left.value, left.accuracy, note)


def remaining_notes(left: Remaining | None) -> tuple[str, ...]:
    return (left.note,) if left else ()


def with_remaining(sentence: str, left: Remaining | None) -> str:
    return f"{sentence}; {left.note}" if left else sentence


def count_beyond(
    cluster: ClusterHandle, topic: Topic, wanted: Sequence[Span], taken: Iterable[Span]
) -> Count:
    """The messages of `wanted` that follow what was taken from the front of each span."""
    reached = {span.partition: span.end for span in taken}
    rest = [Span(s.partition, max(s.start, reached.get(s.partition, 0)), s.end) for s in wanted]
    rest = non_empty(rest)
    log = cluster.use(LogReader, "count messages")
    return Count.total(log.count(topic, rest, False) if rest else ())


def count_minus(held: Count, taken: int) -> Count:
    return Count(None if held.value is None else max(0, held.value - taken), held.accuracy)

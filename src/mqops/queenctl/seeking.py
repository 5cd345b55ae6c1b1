"""Moving and deleting a consumer group's cursors."""

from datetime import datetime

from mqops.brokers.queen import groups, queues
from mqops.brokers.queen.backlog import NOTHING, Bounds, backlog_after, backlog_now
from mqops.brokers.queen.client import Client
from mqops.brokers.queen.messages import stored_since
from mqops.brokers.steps import reading_back
from mqops.queenctl.changes import Change
from mqops.queenctl.reports import Row
from mqops.queenctl.rules import Rules
from mqops.support.errors import BackendError
from mqops.support.text import plural
from mqops.support.times import format_instant, refuse_future

_LISTED_PARTITIONS = 50


def plan_seek(
    client: Client, group: str, queue_name: str, to: datetime | None, partition: str | None = None
) -> Change[str | None]:
    """`to` is a time, or None for the end. Applying it returns the broker's warning, if any."""
    if to:
        refuse_future(to)
    queue = queues.describe(client, queue_name)
    names = [queue.partition(partition).name] if partition else [p.name for p in queue.partitions]
    if not names:
        return plan_first_position(client, group, queue_name, to)
    cursors = groups.cursors(client, group).get(queue_name, {})
    before = backlog_now(client, queue, cursors, groups.membership(client, group, queue_name))
    after = backlog_after(client, queue, to)
    moves = {
        name: (after[name].above(before[name]), before[name].above(after[name])) for name in names
    }
    replayed = sum((again for again, _ in moves.values()), NOTHING)
    skipped = sum((never for _, never in moves.values()), NOTHING)
    if partition is None and to is not None and not (replayed.exact and skipped.exact):
        was, will_be = sum(before.values(), NOTHING), stored_since(client, queue_name, to)
        replayed, skipped = _by_the_total(replayed, skipped, was, will_be)
    details = [f"in all: {_move(replayed, skipped)}"]
    details += [f"{name}: {_move(*moves[name])}" for name in names[:_LISTED_PARTITIONS]]
    if len(names) > _LISTED_PARTITIONS:
        details.append(f"and {len(names) - _LISTED_PARTITIONS:,} more, which -o json lists")
    warnings = []
    if not cursors:
        warnings.append(f"group {group!r} has no cursor on {queue_name!r} yet: this creates it")
    if leased := sum(name in cursors and cursors[name].lease_active for name in names):
        warnings.append(f"this voids the group's leases on {plural(leased, 'partition')}")

    def apply() -> str | None:
        warning = groups.seek(client, group, queue_name, to, partition)
        with reading_back(f"the cursors of {group!r}"):
            if not set(names) <= set(groups.cursors(client, group).get(queue_name, {})):
                raise BackendError("a partition has none")
        return warning

    change = Change(
        "group reset-offset",
        _summary(group, queue_name, to, partition),
        apply,
        queues=(queue_name,),
        group=group,
        impact={
            "to": _position(to),
            **_counts(replayed, skipped),
            "partitions": [{"partition": name, **_counts(*moves[name])} for name in names],
        },
        details=tuple(details),
        warnings=tuple(warnings),
        identity=(queue.id,),
        again=lambda: plan_seek(client, group, queue_name, to, partition),
    )
    return Rules(client).doubted(change)


def plan_first_position(
    client: Client, group: str, queue: str, to: datetime | None
) -> Change[str | None]:
    """For a queue that nothing was pushed to yet, where the broker refuses a seek."""

    def apply() -> str | None:
        if queues.describe(client, queue).partitions:
            return groups.seek(client, group, queue, to)
        groups.subscribe(client, group, queue, to)
        return None

    def again() -> Change[str | None]:
        plan = plan_seek if queues.find(client, queue) else plan_first_position
        return plan(client, group, queue, to)

    return Change(
        "group reset-offset",
        _summary(group, queue, to, None),
        apply,
        queues=(queue,),
        group=group,
        impact={"to": _position(to), **_counts(NOTHING, NOTHING), "partitions": []},
        details=("the queue is empty, so this only sets where the group starts",),
        again=again,
    )


def plan_delete_group(
    client: Client, group: str, queue: str | None, *, metadata: bool
) -> Change[bool]:
    """Applying it says whether there was a cursor. A subscription without one cannot be seen."""
    held = {name: on for name, on in groups.cursors(client, group).items() if queue in (None, name)}
    cursors = [cursor for on in held.values() for cursor in on.values()]

    def apply() -> bool:
        groups.delete(client, group, queue, metadata=metadata)
        return bool(cursors)

    # The broker's own lag leaves out the partitions that the group has yet to touch.
    members = {row.queue_name: row for row in groups.memberships(client) if row.name == group}
    read = [queues.describe(client, name) for name in sorted(held)]
    backlogs = [backlog_now(client, one, held[one.name], members.get(one.name)) for one in read]
    unread = sum((left for backlog in backlogs for left in backlog.values()), NOTHING)
    amount = f"{'' if unread.exact else 'up to '}{unread.most:,}"
    change = Change(
        "group delete",
        f"delete cg={group}",
        apply,
        queues=tuple(sorted(held)),
        group=group,
        impact={"cursors": len(cursors), "unread": unread.most, "metadata": metadata},
        consent=f"this deletes {plural(len(cursors), 'cursor')} of group {group!r} on "
        f"{plural(len(held), 'queue')}, with {amount} unread",
        loses_unread=unread.most > 0,
        identity=tuple(one.id for one in read),
        again=lambda: plan_delete_group(client, group, queue, metadata=metadata),
    )
    return Rules(client).doubted(change)


def _by_the_total(
    replayed: Bounds, skipped: Bounds, was: Bounds, will_be: int | None
) -> tuple[Bounds, Bounds]:
    """Replayed less skipped is the backlog's growth, and the queue's new total is known."""
    if not was.exact or will_be is None:
        return replayed, skipped
    growth = will_be - was.most
    least, most = (
        max(skipped.least, replayed.least - growth),
        min(skipped.most, replayed.most - growth),
    )
    if least > most:  # messages arrived between the reads
        return replayed, skipped
    return Bounds(least + growth, most + growth), Bounds(least, most)


def _position(to: datetime | None) -> str:
    return "end" if to is None else format_instant(to)


def _summary(group: str, queue: str, to: datetime | None, partition: str | None) -> str:
    scope = f" partition={partition}" if partition else ""
    return f"seek cg={group} queue={queue}{scope} to={_position(to)}"


def _move(replayed: Bounds, skipped: Bounds) -> str:
    def amount(bounds: Bounds) -> str:
        return str(bounds.least) if bounds.exact else f"{bounds.least} to {bounds.most}"

    return f"replay {amount(replayed)}, skip {amount(skipped)}"


def _counts(replayed: Bounds, skipped: Bounds) -> Row:
    def count(bounds: Bounds) -> Row:
        if bounds.exact:
            return {"count": bounds.most, "accuracy": "exact"}
        return {"count": bounds.most, "accuracy": "upper-bound", "atLeast": bounds.least}

    return {"replayed": count(replayed), "skipped": count(skipped)}

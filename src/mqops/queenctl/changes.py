"""A management write, worked out but not yet made. Only `governed.Governor` makes one."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from mqops.queenctl.reports import Row

T_co = TypeVar("T_co", covariant=True)


@dataclass(frozen=True)
class Change(Generic[T_co]):
    # A row of the risk table.
    action: str
    # Completes "would ...".
    summary: str
    apply: Callable[[], T_co]
    # Every queue that it touches.
    queues: tuple[str, ...] = ()
    group: str | None = None
    # Facts for the preview and the audit record. Never a payload.
    impact: Row = field(default_factory=dict)
    # The same facts, in lines for a person.
    details: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    # Why it needs --yes on any server, if it does.
    consent: str | None = None
    # Whether the circumstance that its row of the risk table names applies.
    aggravated: bool = False
    # Whether it skips or destroys unread messages, and so owes the signature of an R3 write.
    loses_unread: bool = False
    # What else must not change while a person is asked, such as the id of its queue.
    identity: tuple[str, ...] = ()
    # Works it out anew, where what it takes depends on when it runs.
    again: "Callable[[], Change[object]] | None" = None

    @property
    def facts(self) -> tuple[str, ...]:
        return (*self.details, self.consent) if self.consent else self.details

"""What a broker can do, read from its /health answer. Nothing is ever probed with a write."""

import re
from typing import Self

import msgspec


class HealthAnswer(msgspec.Struct):
    status: str
    database: str | None = None
    version: str | None = None
    engine: str | None = None
    raft: object = None

    @property
    def healthy(self) -> bool:
        return self.status == "healthy" and self.database in (None, "connected")


class QueenVersion:
    """What a broker's version can do."""

    def __init__(self, number: tuple[int, int], label: str) -> None:
        self.number = number
        self.label = label
        # Configuring keeps the options left out, and describing shows them all.
        self.merges_options = number >= (1, 6)
        # A replay appends the copy and removes its one row in a single transaction.
        self.moves_dead_letters = number >= (1, 6)
        # Deleting by address takes the stored message, not only its dead letters.
        self.deletes_live_messages = number < (1, 0)
        self.has_fetch = number >= (2, 0)
        # Its analytics heed the queue and the time. Queen 2 answers with everything's total.
        self.counts_by_time = number < (2, 0)
        self.has_maintenance = number < (2, 0)

    @classmethod
    def of(cls, health: HealthAnswer) -> Self:
        """Reads the version. An unknown one counts as the oldest of its line, to be careful."""
        if health.engine is None:
            # The 0.x line reports a fixed "1.0.0".
            return cls((0, 15), "0.x")
        found = re.match(r"v?(\d{1,9})\.(\d{1,9})", health.version or "")
        number = (int(found[1]), int(found[2])) if found else (1, 0)
        if health.raft is not None:
            number = max(number, (2, 0))
        return cls(number, health.version or "of unknown version")

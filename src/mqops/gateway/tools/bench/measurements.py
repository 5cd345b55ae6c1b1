"""What a bench counts: stamps in payloads, duplicates, latencies, and the report of a run."""

import math
import secrets
import struct
import time
from collections import Counter
from dataclasses import dataclass, field

# A mark, the publisher, its sequence number, and the wall clock in nanoseconds or 0.
_STAMP = struct.Struct(">4sIIQ")
_MARK = b"mqgw"
STAMP_BYTES = _STAMP.size

PERCENTILES = {"p50": 0.5, "p90": 0.9, "p99": 0.99, "p999": 0.999, "max": 1.0}


class Stamper:
    """Makes one publisher's payloads. One that is too small for a stamp is only padding."""

    def __init__(self, size: int, *, timed: bool) -> None:
        self.publisher = secrets.randbits(32)
        self._size = size
        self._padding = b"x" * (size - STAMP_BYTES)
        self._timed = timed

    def payload(self, sequence: int) -> bytes:
        if self._size < STAMP_BYTES:
            return b"x" * self._size
        sent_at = time.time_ns() if self._timed else 0
        return _STAMP.pack(_MARK, self.publisher, sequence, sent_at) + self._padding


def read_stamp(payload: bytes) -> tuple[int, int, int] | None:
    """The publisher, the sequence number and the time sent."""
    if len(payload) < STAMP_BYTES or not payload.startswith(_MARK):
        return None
    return _STAMP.unpack_from(payload)[1:]


class StampSet:
    """Which stamps have been seen, at about a bit each."""

    def __init__(self) -> None:
        self._pages: dict[tuple[int, int], int] = {}

    def add(self, publisher: int, sequence: int) -> bool:
        """Add a stamp, and return whether it is new."""
        page, bit = (publisher, sequence >> 9), 1 << (sequence & 511)
        bits = self._pages.get(page, 0)
        self._pages[page] = bits | bit
        return not bits & bit

    def missing_from(self, other: "StampSet") -> int:
        pages = self._pages.items()
        return sum((bits & ~other._pages.get(page, 0)).bit_count() for page, bits in pages)


class Latencies:
    """Every sample, in microseconds, rounded up by at most 0.4% so that memory stays small."""

    def __init__(self) -> None:
        self._counts: Counter[int] = Counter()

    def add(self, nanoseconds: int) -> None:
        micros = max(nanoseconds, 0) // 1000
        self._counts[micros | (1 << max(micros.bit_length() - 9, 0)) - 1] += 1

    def percentiles(self) -> dict[str, int]:
        """By nearest rank; empty without samples."""
        total, seen, found = self._counts.total(), 0, {}
        for micros in sorted(self._counts):
            seen += self._counts[micros]
            for name, share in PERCENTILES.items():
                if name not in found and seen >= math.ceil(share * total):
                    found[name] = micros
        return found


@dataclass
class BenchReport:
    """The figures of one run. It fails with any failure, or if `done` is below `expected`."""

    mode: str
    clients: int
    unit: str = "msgs"
    expected: int = 0
    done: int = 0
    payload_bytes: int = 0
    started: float = 0.0
    finished: float = 0.0
    counts: dict[str, int] = field(default_factory=dict)
    latencies: Latencies = field(default_factory=Latencies)
    failures: list[str] = field(default_factory=list)

    @property
    def seconds(self) -> float:
        return max(self.finished - self.started, 0.0) if self.started else 0.0

    @property
    def ok(self) -> bool:
        return not self.failures and self.done >= self.expected

    def start(self) -> None:
        self.started = self.started or time.perf_counter()

    def count(self, size: int = 0, times: int = 1) -> None:
        self.done += times
        self.payload_bytes += size * times
        self.finished = time.perf_counter()

    def result(self) -> dict[str, str | int]:
        """The keys of the `result` line. A rate that cannot be known is left out."""
        fields: dict[str, str | int] = {"mode": self.mode, "ok": int(self.ok)}
        fields |= {"clients": self.clients, "expected": self.expected, self.unit: self.done}
        fields |= {**self.counts, "secs": f"{self.seconds:.3f}"}
        if self.seconds:
            fields[f"{self.unit}_per_s"] = round(self.done / self.seconds)
            if self.payload_bytes:
                fields["mb_per_s"] = f"{self.payload_bytes / self.seconds / 1e6:.2f}"
        return fields | {f"{name}_us": us for name, us in self.latencies.percentiles().items()}

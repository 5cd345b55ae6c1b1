"""What every benchmark shares: interleaved runs beside a peer, and one kind of result row.

A benchmark is a module here with `rows(scale)`, a generator of `Row`. `scale` is 1 for the
published figures; a fraction shrinks the work, to check that the benchmark still runs.
"""

import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass

REPEATS = 3

# Linux counts a parent's memory into its child's peak, so a small process starts the measured one.
_LAUNCHER = """
import os, signal, sys, time
started = time.perf_counter()
child = os.posix_spawnp(sys.argv[2], sys.argv[2:], os.environ, setsigdef=[signal.SIGPIPE])
_, status, usage = os.wait4(child, 0)
with open(sys.argv[1], "w") as report:
    print(time.perf_counter() - started, usage.ru_maxrss, file=report)
sys.exit(os.waitstatus_to_exitcode(status))
"""


@dataclass(frozen=True)
class Row:
    work: str
    peer: str  # with its version
    unit: str
    ours: list[float]
    theirs: list[float]
    higher_is_better: bool
    goal: float  # the advantage that we aim for

    @property
    def advantages(self) -> list[float]:
        """How many times better than the peer each run was; below 1, the peer won."""
        pairs = zip(self.ours, self.theirs, strict=True)
        return [ours / theirs if self.higher_is_better else theirs / ours for ours, theirs in pairs]

    @property
    def advantage(self) -> float:
        return statistics.median(self.advantages)


def side_by_side(
    ours: Callable[[], float], theirs: Callable[[], float], repeats: int = REPEATS
) -> tuple[list[float], list[float]]:
    """Takes turns, so that a change in the machine's load hits both alike."""
    runs = [(ours(), theirs()) for _ in range(repeats)]
    return [run[0] for run in runs], [run[1] for run in runs]


@dataclass(frozen=True)
class Usage:
    seconds: float
    peak_megabytes: float


def measure(command: list[str] | str, **options: object) -> Usage:
    """Wall time and peak memory of a whole process, or of a shell pipeline, that must succeed."""
    words = ["sh", "-c", command] if isinstance(command, str) else [str(word) for word in command]
    with tempfile.NamedTemporaryFile("r") as report:
        launcher = [sys.executable, "-ISc", _LAUNCHER, report.name]
        subprocess.run([*launcher, *words], check=True, **{"stdout": subprocess.DEVNULL, **options})
        seconds, kilobytes = map(float, report.read().split())
    return Usage(seconds, kilobytes / 1024)

"""What every benchmark shares: interleaved runs beside a peer, and one kind of result row.

A benchmark is a module here with `rows(scale)`, a generator of `Row`. `scale` is 1 for the
published figures; a fraction shrinks the work, to check that the benchmark still runs.
"""

import os
import statistics
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass

REPEATS = 3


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
    options = {"stdout": subprocess.DEVNULL, "shell": isinstance(command, str), **options}
    started = time.perf_counter()
    child = subprocess.Popen(command, **options)
    _, status, usage = os.wait4(child.pid, 0)
    seconds = time.perf_counter() - started
    child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode:
        raise subprocess.CalledProcessError(child.returncode, command)
    return Usage(seconds, usage.ru_maxrss / 1024)

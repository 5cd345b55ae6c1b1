"""mqgov by itself: starting up, and an audit log of a million records."""

import os
import platform
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Row, measure, side_by_side
from mqops.governance.audit import chain
from mqops.governance.audit.log import DEFAULT_MAX_BYTES, AuditLog
from mqops.governance.audit.log_files import LogFiles
from mqops.support import files, times

MQGOV = str(Path(sys.executable).with_name("mqgov"))
EVENT = {
    "id": "0123456789abcdef",
    "eventType": "mq.topic",
    "action": "topic describe",
    "operator": "oncall@bastion",
    "status": "success",
    "context": {"name": "prod"},
    "target": {"resourceType": "topic", "resource": "orders"},
}


def rows(scale: float) -> Iterator[Row]:
    python = f"`python -c pass` {platform.python_version()}"
    for word in ("--help", "version"):
        measure([MQGOV, word])  # the first run writes the bytecode
        runs = side_by_side(
            lambda word=word: measure([MQGOV, word]).seconds * 1000,
            lambda: measure([sys.executable, "-c", "pass"]).seconds * 1000,
            repeats=15,
        )
        yield Row(f"`mqgov {word}`", python, "ms", *runs, higher_is_better=False, goal=1 / 8)

    count = int(1_000_000 * scale)
    with tempfile.TemporaryDirectory() as full, tempfile.TemporaryDirectory() as empty:
        long_log, short_log = (Path(home, ".mqgov-cli", "audit.log") for home in (full, empty))
        _fill(long_log, count)
        _fill(short_log, 0)
        os.sync()
        runs = side_by_side(lambda: _append(long_log), lambda: _append(short_log), repeats=9)
        work = f"Append to an audit log of {count:,} records"
        yield Row(work, "an empty log", "ms", *runs, higher_is_better=False, goal=1)

        verify = [MQGOV, "audit", "verify", "--strict"]
        peaks = [measure(verify, env=os.environ | {"HOME": full}).peak_megabytes for _ in range(2)]
        work = f"`audit verify` of {count:,} records, peak memory"
        yield Row(work, "the limit", "MB", peaks, [100, 100], higher_is_better=False, goal=1)


def _append(path: Path, times_over: int = 100) -> float:
    started = time.perf_counter()
    for _ in range(times_over):
        AuditLog(path).append(EVENT)
    return (time.perf_counter() - started) / times_over * 1000


def _fill(path: Path, count: int) -> None:
    """A real chain, rotated as usual, written without a sync for each record."""
    AuditLog(path).append(EVENT)
    log = LogFiles(path)
    key = log.key()
    link, stamp = log.head(key), times.format_instant(times.now())
    while link.seq < count:
        with os.fdopen(
            files.open_private(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND), "ab"
        ) as out:
            size = 0
            while link.seq < count and size < DEFAULT_MAX_BYTES:
                opening = {"v": chain.VERSION, "seq": link.seq + 1, "timestamp": stamp}
                line = chain.seal(key, {**opening, **EVENT, "prev": link.mac})
                size += out.write(line + b"\n")
                link = chain.ChainLink(link.seq + 1, chain.mac_of(line))
        if link.seq < count:
            path.rename(log.next_rotated(times.now()))
    files.write_bytes(log.beside("head"), chain.seal_head(key, link))

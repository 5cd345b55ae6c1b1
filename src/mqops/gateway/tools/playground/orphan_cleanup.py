"""Clears up after a playground that was killed: its nats-server, then its temporary directory.

It runs as a process of its own and waits on a pipe, which the system closes however the
playground ends.
"""

import contextlib
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from mqops.embedded.server import kill_server
from mqops.support import files, system


@contextlib.contextmanager
def cleanup_if_killed(folder: Path) -> Iterator[None]:
    with files.io_errors(f"start {sys.executable}"):
        cleaner = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            **system.DETACHED,
        )
    with cleaner:
        try:
            yield
        finally:
            cleaner.kill()


if __name__ == "__main__":
    sys.stdin.buffer.read()
    kill_server(Path(sys.argv[1]))
    shutil.rmtree(sys.argv[1], ignore_errors=True)

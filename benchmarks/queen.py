"""`queenctl push` and `tail --auto-ack` beside the makers' Python client, on one real broker.

Both sides are whole processes, use the same batch size, keep one request in flight, and
acknowledge after writing. The broker's own count checks every run.
"""

import json
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

from benchmarks.harness import Row, measure, side_by_side
from tests.brokers.queen.outside import Outside
from tests.commands import executable
from tests.servers import queen

MESSAGES = 200_000
BATCH = 500


def _write_events(path, count):
    with path.open("w") as stream:
        for number in range(count):
            event = {"id": number, "user": f"u{number % 977}", "total": 19.99, "tags": ["a", "b"]}
            stream.write(json.dumps(event | {"note": "x" * 100}) + "\n")


class _Side:
    """Each `push` fills a new queue, which the next `tail` drains."""

    def __init__(self, broker, ours, events, count):
        self._broker, self._ours, self._events, self._count = broker, ours, events, count
        self._filled = []
        self.memory = {"push": [], "tail": []}

    def push(self):
        queue = self._broker.create()
        with self._events.open("rb") as events:
            rate = self._run("push", queue, [], [], stdin=events)
        assert self._broker.total(queue) == self._count
        self._filled.append(queue)
        return rate

    def tail(self):
        queue = self._filled.pop()
        flags = ["--cg", "bench", "--from", "all", "--auto-ack", "-n", self._count]
        rate = self._run("tail", queue, flags, [self._count])
        assert self._broker.pending(queue, "bench") == 0
        return rate

    def _run(self, job, queue, flags, peer_arguments, **options):
        url = self._broker.url
        if self._ours:
            command = [
                executable("queenctl"),
                job,
                queue,
                "--server",
                url,
                "--batch",
                BATCH,
                *flags,
            ]
        else:
            peer = [sys.executable, "-m", "benchmarks.queen_peer"]
            command = [*peer, job, url, queue, BATCH, *peer_arguments]
        usage = measure([str(word) for word in command], **options)
        self.memory[job].append(usage.peak_megabytes)
        return self._count / usage.seconds


def rows(scale):
    count = max(10, round(MESSAGES * scale))
    peer = f"queen-mq {version('queen-mq')}"
    with tempfile.TemporaryDirectory() as folder, queen.start(Path(folder)) as server:
        events, tenth = Path(folder, "events.ndjson"), Path(folder, "tenth.ndjson")
        _write_events(events, count)
        _write_events(tenth, count // 10)
        broker = Outside(server)
        ours, theirs = (_Side(broker, side, events, count) for side in (True, False))
        small = _Side(broker, True, tenth, count // 10)
        for job, work in (("push", "queenctl push"), ("tail", "queenctl tail --auto-ack")):
            rates = side_by_side(getattr(ours, job), getattr(theirs, job), repeats=2)
            work += f", {count:,} messages"
            yield Row(work, peer, "msg/s", *rates, higher_is_better=True, goal=1)
            getattr(small, job)()
            memory = [max(ours.memory[job])], small.memory[job]
            yield Row(f"{work}: peak memory", "itself, on a tenth", "MB", *memory, False, 0.9)

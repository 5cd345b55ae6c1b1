"""Runs the product's commands: in this process, or as a real one where that is the point."""

import io
import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from mqops.cli.common.console import Console


@dataclass(frozen=True)
class Result:
    status: int
    out: str
    err: str

    def __repr__(self):
        return f"exit {self.status}\nstdout: {self.out[:3000]}\nstderr: {self.err[:3000]}"

    @property
    def json(self):
        assert self.status == 0, self
        return json.loads(self.out)

    @property
    def data(self):
        """The payload of a successful mqgov envelope."""
        return self.json["data"]

    @property
    def error(self):
        """The payload of mqgov's error envelope, which notices may precede."""
        assert self.status != 0, self
        return json.loads(self.err[self.err.rindex('{\n  "apiVersion"') :])["error"]


class _Stream(io.TextIOWrapper):
    def __init__(self, data=b"", terminal=False):
        super().__init__(io.BytesIO(data), encoding="utf-8", errors="backslashreplace", newline="")
        self._terminal = terminal

    def isatty(self):
        return self._terminal

    def written(self):
        self.flush()
        return self.buffer.getvalue().decode("utf-8", "surrogateescape")


def in_process(run, *args, stdin=b"", terminal=False):
    """`run` is a program's `run(argv, console)`. With `terminal`, stdin claims to be one."""
    data = stdin.encode() if isinstance(stdin, str) else stdin
    console = Console(_Stream(data, terminal), _Stream(), _Stream())
    status = run([str(arg) for arg in args], console)
    result = Result(status, console.stdout.written(), console.stderr.written())
    assert "a fault in mqops" not in result.err, result
    return result


def executable(name):
    return str(Path(sys.executable).with_name(name))


def as_process(name, *args, stdin=b"", timeout=120, **options):
    done = subprocess.run(
        [executable(name), *map(str, args)],
        input=stdin.encode() if isinstance(stdin, str) else stdin,
        capture_output=True,
        timeout=timeout,
        **options,
    )
    return Result(done.returncode, done.stdout.decode(), done.stderr.decode())


def mqgov(*args, **options):
    from mqops.cli.mqgov import run

    return in_process(run, *args, **options)


def mqgov_json(*args, **options):
    return mqgov("-o", "json", *args, **options)

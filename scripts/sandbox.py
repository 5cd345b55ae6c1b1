"""A sandbox in a throwaway home, for the scripts that need real output."""

import io
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from unittest import mock

from mqops.cli import mqgov
from mqops.cli.common.console import Console
from mqops.embedded.binary import find_nats_server


def _run(words: str) -> str:
    console = Console(io.StringIO(), io.StringIO(), io.StringIO())
    if mqgov.run(words.split(), console) != 0:
        raise SystemExit(console.stderr.getvalue())
    return console.stdout.getvalue()


@contextmanager
def throwaway_sandbox() -> Iterator[Callable[[str], str]]:
    """Yields a function that runs mqgov and returns its output. Child processes share the home."""
    # Found under the real home, so that it is fetched only once.
    server = {"MQOPS_NATS_SERVER": str(find_nats_server(print))}
    with (
        tempfile.TemporaryDirectory() as home,
        mock.patch.dict(os.environ, server | {"HOME": home, "USERPROFILE": home}),
    ):
        try:
            yield _run
        finally:
            _run("sandbox stop")

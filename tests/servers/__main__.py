"""`make broker BROKER=kafka`: starts one test server and says how to reach it."""

import json
import os
import shlex
import signal
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest

from tests.servers import registry


def main(name):
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    print(f"Starting {name}; the first time, it is downloaded too.", flush=True)
    with tempfile.TemporaryDirectory() as directory, registry.start(name, directory) as server:
        state = Path(directory) / "reach.json"
        state.write_text(json.dumps(vars(server)))
        for key, value in vars(server).items():
            if key != "context_flags":
                print(f"  {key}: {value}")
        if flags := getattr(server, "context_flags", None):
            print(f"Use it:   mqgov ctx set {name} {shlex.join(flags)}")
        print(f"Test on it:   export {registry.reuse_variable(name)}={state}")
        print(f"Stop it with Ctrl-C, or: kill {os.getpid()}", flush=True)
        signal.pause()


if __name__ == "__main__":
    if len(sys.argv) != 2 or sys.argv[1] not in registry.server_names():
        sys.exit(f"Name a server, as in BROKER=nats. Known: {', '.join(registry.server_names())}")
    try:
        with suppress(KeyboardInterrupt):
            main(sys.argv[1])
    except pytest.skip.Exception as missing:
        sys.exit(str(missing))

"""A long run of the fault test: `python -m tests.gateway.faults --kills 50`."""

import argparse
import json
import tempfile
from pathlib import Path

from tests.gateway.faults.harness import run
from tests.gateway.faults.traffic import all_traffic

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--kills", type=int, default=50)
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--keep", type=Path, help="a new directory, in which to leave the logs")
arguments = parser.parse_args()
with tempfile.TemporaryDirectory() as scratch:
    directory = arguments.keep or Path(scratch)
    print(json.dumps(run(directory, all_traffic(), arguments.kills, arguments.seed), indent=2))

"""A long run of the fault test: `python -m tests.gateway.faults --faults 200 --seed 1`."""

import argparse
import functools
import json
import random
import sys
import tempfile
from pathlib import Path

from tests.gateway.faults.faults import KINDS, plan
from tests.gateway.faults.harness import run

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--faults", type=int, default=200)
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--only", action="append", choices=KINDS, help="a kind of fault; repeatable")
parser.add_argument("--keep", type=Path, help="a new directory, in which to leave the logs")
arguments = parser.parse_args()
choose = random.Random(arguments.seed)
if arguments.only:
    names = choose.choices(arguments.only, k=arguments.faults)
else:
    names = plan(arguments.faults, choose)
with tempfile.TemporaryDirectory() as scratch:
    tell = functools.partial(print, file=sys.stderr)
    figures = run(arguments.keep or Path(scratch), names, arguments.seed, tell)
print(json.dumps(figures, indent=2))
sys.exit(1 if figures["breaches"] else 0)

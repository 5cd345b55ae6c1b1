"""`make bench`: runs the benchmarks, and rewrites the table and the plot in the manual.

`make bench BENCH="kafka --scale 0.01"` runs some of them; at a smaller scale it only prints.
"""

import argparse
import importlib
import re
from pathlib import Path

from benchmarks import report


def names() -> list[str]:
    modules = sorted(Path(__file__).parent.glob("*.py"))
    return [path.stem for path in modules if re.search(r"^def rows\(", path.read_text(), re.M)]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("names", nargs="*", help=f"some of: {', '.join(names())}")
    parser.add_argument(
        "--scale", type=float, default=1.0, help="shrink the work, for a quick check"
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(names()):
        parser.error(f"there is no benchmark called {unknown.pop()}")
    print(report.HEADER, flush=True)
    for name in arguments.names or names():
        rows = []
        for row in importlib.import_module(f"benchmarks.{name}").rows(arguments.scale):
            print(report.line(row), flush=True)
            rows.append(row)
        if arguments.scale == 1:
            report.publish(name, rows)


if __name__ == "__main__":
    main()

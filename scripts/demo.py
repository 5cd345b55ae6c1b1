"""`make demo`: mqgov's main job on the sandbox, in a throwaway home, with its real output."""

import subprocess
import sys
from pathlib import Path

from scripts.sandbox import throwaway_sandbox

RESET = "group reset-offset billing orders --to latest"
APPROVALS = "--yes --ticket OPS-123 --allow-offset-reset"
# What is being shown, the command, and the exit status that it must have.
STEPS = [
    ("Choose the built-in sandbox: a real NATS server with a small shop", "ctx use sandbox", 0),
    ("List the topics", "topic list", 0),
    ("Peek: fingerprints only, and nothing is consumed", "message peek orders --count 3", 0),
    ("See how far behind billing is", "group lag billing orders", 0),
    ("Preview a reset", f"{RESET} --dry-run", 0),
    ("Try it without approvals", RESET, 8),
    ("Apply it with them", f"{RESET} {APPROVALS}", 0),
    ("Check the log, and read its newest records", "audit verify --strict", 0),
    ("", "audit query --limit 3", 0),
    ("It was a mistake: take it back", f"undo --last {APPROVALS}", 0),
]


def main() -> int:
    mqgov = Path(sys.executable).with_name("mqgov")
    with throwaway_sandbox():
        for caption, words, expected in STEPS:
            print(f"\n# {caption}" if caption else "", f"$ mqgov {words}", sep="\n", flush=True)
            command = [mqgov, *words.split()]
            done = subprocess.run(command, stdin=subprocess.DEVNULL, stderr=subprocess.STDOUT)
            if done.returncode != expected:
                print(f"The demo failed: exit status {done.returncode}", file=sys.stderr)
                return 1
    print(f"\nThe demo's home is gone. To go on by yourself: {mqgov} --context sandbox topic list")
    return 0


if __name__ == "__main__":
    sys.exit(main())

"""The keys that queenctl makes itself are promises: `promised_keys.txt` only ever grows.

A new key fails this test until it has a line there. Keys that are the broker's own are left out.
"""

import json
from pathlib import Path

import pytest
import yaml

from tests.cli.queenctl.running import data, lines, ok
from tests.contract.driver import unique

pytestmark = pytest.mark.broker("queen")

PROMISED = Path(__file__).with_name("promised_keys.txt")
# What lies below these is the user's or the broker's.
OPAQUE = {"data", "messages", "options", "partition"}


def keys(value, prefix=""):
    if isinstance(value, list):
        for item in value:
            yield from keys(item, prefix)
    elif isinstance(value, dict):
        for key, inner in value.items():
            path = f"{prefix}.{'*' if prefix == '.changes' else key}"
            yield path
            yield from () if key in OPAQUE else keys(inner, path)


def added(document, brokers):
    return {key: value for key, value in document.items() if key not in brokers}


def reads(queen, queue):
    yield "pop", lines("pop", queue, "--cg", "popper", "--from-mode", "all")
    yield "tail", lines("tail", queue, "--from", "all", "-n", 1)
    yield "status", data("status")
    yield "status QUEUE", data("status", queue, "--partitions")
    yield "ping", added(data("ping")[0], json.loads(queen.raw("GET", "/health")[1]))
    for label in ("namespace", "task"):
        # The broker's own counts join these rows once it has refreshed them.
        rows = [added(row, ("messages", "partitions")) for row in data(label, "list")]
        yield f"{label} list", rows
    sample = queen.get("messages", queue=queue)
    yield "partition describe", added(data("partition", "describe", queue, "Default"), sample)
    yield "dlq list -o raw", lines("dlq", "list", "--queue", queue, "-o", "raw")
    queen.push(queue, [1], "late")
    queen.age(queue, 1, listed=True)
    behind = data("lag", "--min-seconds", 60)
    yield "lag --min-seconds", [row for row in behind if row["partition_name"] == "late"]
    ok("pop", queue, "--cg", "newest", "--from-mode", "all", "--conflation")
    depth = ok("queue", "depth", queue, "--group", "newest", "-o", "table")
    yield "queue depth -o table", yaml.safe_load(depth)


def dry_runs(queue, address):
    manifest = f"name: {queue}\n---\n{{kind: cg, name: unseen, queue: {queue}, seek-to: end}}"
    bundle = json.dumps({"operations": [{"type": "push", "items": [{"queue": "q", "data": 1}]}]})
    # A group that never read the queue gets a range, which has more keys than an exact count.
    for command, words, stdin in [
        ("push", [queue], "1"),
        ("tx", ["-f", "-"], bundle),
        ("apply", ["-f", "-"], manifest),
        ("queue configure", [queue, "--lease-time", 5], ""),
        ("replay", [queue, "--cg", "unseen", "--to", "beginning"], ""),
        ("replay", [queue, "--cg", "unseen", "--to", "end"], ""),
        ("cg seek", ["unseen", queue, "--to", "beginning"], ""),
        ("cg seek", ["unseen", queue, "--to", "end"], ""),
        ("partition seek", [queue, "Default", "--cg", "g"], ""),
        ("dlq drain", ["--queue", queue], ""),
        ("dlq retry", address, ""),
    ]:
        yield f"{command} --dry-run", data(*command.split(), *words, "--dry-run", stdin=stdin)


def writes(queen, queue, address):
    # Nothing is sent for values that the queue has, and Queen 1.3.0 has no move to answer for.
    yield "queue configure", data("queue", "configure", queue, "--task", "t")
    yield "dlq retry", data("dlq", "retry", *address, "--yes")
    settings = ["--server", queen.url, "--token-ref", "env", "--insecure", "--protected"]
    ok("config", "set-context", "prod", *settings)
    yield "config view", data("config", "view")
    yield "config get-contexts", data("config", "get-contexts")


@pytest.mark.parametrize("queen", [True], indirect=True)  # a token gives messages a producer
def test_no_key_is_lost_and_none_is_new(queen):
    queue = unique("q")
    queen.call("POST", "configure", body={"queue": queue, "namespace": "n", "task": "t"})
    queen.push(queue, range(3))
    (dead,) = queen.kill(queue, "g")
    address = [dead["partitionId"], dead["transactionId"]]
    runs = [*reads(queen, queue), *dry_runs(queue, address), *writes(queen, queue, address)]
    seen = {f"{command} {key}" for command, document in runs for key in keys(document)}
    promised = set(PROMISED.read_text().splitlines())
    assert not promised - seen, "scripts rely on these keys: bring them back"
    assert not seen - promised, f"add to {PROMISED.name}:\n" + "\n".join(sorted(seen - promised))

"""The examples of the reference's manual, and those of ours, through a real shell."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from tests.cli.queenctl.running import lines, ndjson, ok
from tests.commands import executable
from tests.servers.processes import wait_until

pytestmark = pytest.mark.broker("queen")

DOCS = Path(__file__).parents[3] / "docs" / "queenctl"
MANIFEST = """\
kind: Queue
name: orders
namespace: billing
task: ingest
config:
  leaseTime: 60
  retryLimit: 5
  deadLetterQueue: false
---
kind: ConsumerGroup
name: analyzer
queue: orders
seek-to: beginning
"""


@pytest.fixture
def shell(tmp_path):
    def run(script):
        path = f"{Path(executable('queenctl')).parent}{os.pathsep}{os.environ['PATH']}"
        done = subprocess.run(
            ["bash", "-euo", "pipefail", "-c", script],
            cwd=tmp_path,
            env=os.environ | {"PATH": path},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=280,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


def test_pushing_a_file_by_key(queen, shell, tmp_path):
    (tmp_path / "events.ndjson").write_text(ndjson({"user_id": n % 3} for n in range(1200)))
    shell("cat events.ndjson | queenctl push events --batch 500 --partition-key user_id")
    totals = {name: one["stats"]["total"] for name, one in queen.partitions("events").items()}
    assert totals == {"0": 400, "1": 400, "2": 400}


def test_copying_one_queue_into_another(queen, shell):
    queen.push("src", range(5))
    queen.seek("queenctl-tail", "src")
    shell("queenctl tail src --auto-ack | queenctl push dst --batch 100")
    assert [line["data"] for line in queen.payloads("dst")] == list(range(5))


def test_acking_what_tail_wrote(queen, shell):
    queen.push("q", range(60))
    queen.push("q", range(60), "other")
    queen.seek("c", "q")
    assert shell("queenctl tail q --cg c -n 100 | queenctl ack --batch -") == "ok=100 failed=0\n"
    assert queen.pending("q", "c") == 20


def test_the_bundle(queen, tmp_path):
    queue = queen.filled(1)
    (line,) = lines("pop", queue)
    ack = {"type": "ack", "status": "completed"}
    ack |= {key: line[key] for key in ("transactionId", "partitionId")}
    push = {"type": "push", "items": [{"queue": "orders", "payload": {"id": 1}}]}
    bundle = tmp_path / "bundle.json"
    bundle.write_text(json.dumps({"operations": [ack, push], "requiredLeases": [line["leaseId"]]}))
    ok("tx", "-f", bundle)
    assert (queen.pending(queue, "__QUEUE_MODE__"), queen.payloads("orders")) == (0, [{"id": 1}])


def test_nudging_options(queen):
    columns = "lease_time, dead_letter_queue, dlq_after_max_retries"
    ok("queue", "configure", "orders", "--lease-time", "60")
    ok("queue", "configure", "orders", "--dlq=false", "--yes")
    assert queen.option("orders", columns) == "60|f|f"
    ok("queue", "configure", "orders", "--dlq", "--yes")
    assert queen.option("orders", columns) == "60|t|t"


def test_grepping_the_metrics(queen, shell):
    queen.consume(queen.filled(1), "g")
    wait_until(
        lambda: b"queue_pop_messages" in queen.raw("GET", "/metrics/prometheus")[1], "metrics", 120
    )
    assert "# TYPE queen_" in shell("queenctl metrics --prometheus | grep queue_pop_messages")


def test_the_manifest_on_a_queue_that_is_new(queen):
    out = ok("apply", "-f", "-", stdin=MANIFEST)
    assert out == 'applied Queue "orders"\napplied ConsumerGroup "analyzer"\n'
    columns = "namespace, task, lease_time, retry_limit, dead_letter_queue"
    assert queen.option("orders", columns) == "billing|ingest|60|5|f"
    queen.push("orders", ["before the first pop"])
    assert lines("pop", "orders", "--cg", "analyzer")[0]["data"] == "before the first pop"


@pytest.mark.parametrize("page", ["getting-started", "data", "managing", "security"])
def test_the_bash_blocks_of_our_own_pages(open_queen, shell, monkeypatch, page):
    monkeypatch.delenv("QUEEN_SERVER")
    blocks = re.findall(r"```bash\n(.*?)```", (DOCS / f"{page}.md").read_text(), re.S)
    assert blocks
    setup = "queenctl config set-context local --server http://localhost:6632\n"
    shell((setup + "".join(blocks)).replace("http://localhost:6632", open_queen.url))

import collections
import json
import os
import signal
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest

from mqops.contexts.paths import StatePaths
from mqops.embedded.server import running_server, start_server
from mqops.sandbox import shop as sandbox_shop
from mqops.sandbox.server import reset_sandbox, sandbox_context, sandbox_status, stop_sandbox
from tests.commands import mqgov, mqgov_json
from tests.contract.driver import Record
from tests.contract.drivers.nats import NatsDriver
from tests.servers.processes import wait_until


@pytest.fixture
def paths():
    paths = StatePaths()
    yield paths
    stop_sandbox(paths)


@contextmanager
def visiting(paths, notify=print):
    settings = sandbox_context(paths, notify).settings
    server = SimpleNamespace(url=settings["natsServers"][0])
    with closing(NatsDriver(server, token=settings["natsToken"])) as driver:
        yield driver


def lag(driver, group, topic):
    consumer = driver.consumer(group, topic)
    return consumer["num_pending"] + consumer["num_ack_pending"]


def test_first_use_opens_the_shop_and_says_so_once(paths):
    assert not sandbox_status(paths).running
    said = []
    with visiting(paths, said.append) as shop:
        assert (lag(shop, "billing", "orders"), lag(shop, "shipping", "orders")) == (1204, 0)
        stuck = shop.consumer("invoicing", "orders")
        assert (stuck["delivered"]["stream_seq"], stuck["num_ack_pending"]) == (2718, 1)
        assert stuck["num_redelivered"] == 1
        letters = [json.loads(record.body) for record in shop.stored("dead-letters")]
        assert collections.Counter((x["stream"], x["type"].split(".")[-1]) for x in letters) == {
            ("orders", "terminated"): 5,
            ("notifications", "terminated"): 3,
            ("notifications", "max_deliver"): 12,
        }
        assert {"payments", "KV_feature-flags"} <= set(shop.topic_names())
    context = sandbox_context(paths, said.append)
    assert context.policy.reveal and context.policy.protected_topics == ("payments",)
    assert len(said) == 1 and sandbox_status(paths).url in said[0]


def test_state_outlives_a_stop_and_a_crash_but_not_a_reset(paths):
    with visiting(paths) as shop:
        shop.send("orders", [Record(b"mine")])
    assert stop_sandbox(paths) and not stop_sandbox(paths)
    assert sandbox_status(paths).seeded and not sandbox_status(paths).running
    sandbox_context(paths, print)
    os.kill(sandbox_status(paths).pid, signal.SIGKILL)
    wait_until(lambda: not running_server(paths.sandbox), "the crash")
    with visiting(paths) as shop:
        assert lag(shop, "billing", "orders") == 1205
    assert reset_sandbox(paths, print).running
    with visiting(paths) as shop:
        assert lag(shop, "billing", "orders") == 1204


def test_a_seeding_that_was_cut_short_starts_over(paths, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(sandbox_shop._Shop, "consume", interrupt)
        sandbox_context(paths, print)
    assert not sandbox_status(paths).seeded
    with visiting(paths) as shop:
        assert (shop.state("orders")["messages"], shop.state("dead-letters")["messages"]) == (
            3000,
            20,
        )


def test_commands_that_start_together_share_one_server(paths):
    program = (
        "from mqops.sandbox.server import *\n"
        "print(sandbox_context(StatePaths(), print).settings['natsServers'][0])"
    )
    command = [sys.executable, "-c", program]
    children = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(4)]
    outputs = [child.communicate()[0].splitlines() for child in children]
    assert {lines[-1] for lines in outputs} == {sandbox_status(paths).url}
    assert sorted(map(len, outputs)) == [1, 1, 1, 2]
    with visiting(paths) as shop:
        assert shop.state("orders")["messages"] == 3000


def test_only_its_owner_can_log_in(paths, monkeypatch):
    with monkeypatch.context() as patch:
        for variable in ("NATS_TOKEN", "NATS_DOMAIN", "NATS_CREDS", "MQGOV_PASSWORD"):
            patch.setenv(variable, "meant-for-another-server")
        said = mqgov("--context", "sandbox", "doctor")
        assert "orders" in mqgov("--context", "sandbox", "topic", "list").out
    status = mqgov_json("sandbox", "status").data
    token = Path(status["tokenFile"])
    assert token.read_text() not in f"{said}{status}"
    for private in (token, token.parent, token.with_name("server.conf")):
        assert private.stat().st_mode & 0o077 == 0
    monkeypatch.setenv("NATS_URL", status["url"])
    assert mqgov_json("--backend", "nats", "topic", "list").error["code"] == "AUTH_FAILED"


def test_a_server_that_runs_without_a_login_is_started_again(paths):
    with visiting(paths) as shop:
        shop.send("orders", [Record(b"mine")])
    stop_sandbox(paths)
    unguarded = start_server(paths.sandbox, print)
    with visiting(paths) as shop:
        assert shop.state("orders")["messages"] == 3001
    assert running_server(paths.sandbox).needs_login() and not unguarded.is_running()

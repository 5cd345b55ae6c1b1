"""What a gateway of the first release wrote, for its peers and for other people's programs."""

import base64
import json
import re
from pathlib import Path

import pytest

from mqops.gateway.core import leases
from tests.cli.gateway.running import http, mq_gateway
from tests.gateway.rig import LOOPBACK, GatewayProcess, Observer, gateway_thread
from tests.servers import nats
from tests.servers.processes import wait_until

SAMPLES = Path(__file__).parent / "samples"


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    with nats.serve(tmp_path_factory.mktemp("nats")) as server, Observer(server.url) as observer:
        settings = {
            "nats": {"url": server.url},
            "bindings": [{"subjects": ["orders.>"], "stream": "ORDERS"}],
            "mqtt": {"listeners": [LOOPBACK]},
        }
        observer.provision(settings)
        yield settings


def keys_of(value, prefix=""):
    if isinstance(value, list):
        return {key for item in value for key in keys_of(item, prefix)}
    if isinstance(value, dict):
        paths = {f"{prefix}.{key}": inner for key, inner in value.items()}
        return set(paths).union(*(keys_of(inner, path) for path, inner in paths.items()))
    return set()


def test_a_peers_lease_counts_until_it_stands_still(settings, monkeypatch):
    monkeypatch.setattr(leases, "RENEW_EVERY", 0.05)
    monkeypatch.setattr(leases, "DEAD_AFTER", float("inf"))
    subject = "$KV.mqgw_sessions.gw.peer"
    with Observer(settings["nats"]["url"]) as observer:

        def stored():
            found = observer.api("STREAM.MSG.GET.KV_mqgw_sessions", {"last_by_subj": subject})
            return base64.b64decode(found.get("message", {}).get("data", ""))

        observer.request(subject, (SAMPLES / "gateway-lease-v1.json").read_bytes())
        with gateway_thread(settings) as running:
            ours = running.gateway.tenants[0].leases
            wait_until(lambda: "peer" in ours.live, "the peer to be seen")
            assert stored()
            monkeypatch.setattr(leases, "DEAD_AFTER", 0.5)
            wait_until(lambda: "peer" not in ours.live, "the peer to be given up")
            assert not stored()


def test_check_still_prints_every_key(settings, tmp_path):
    (tmp_path / "gateway.yaml").write_text(json.dumps(settings))
    result = mq_gateway("check", "--config", tmp_path / "gateway.yaml", "--timeout=60s", "--json")
    sample = json.loads((SAMPLES / "gateway-check-v1.json").read_text())
    assert keys_of(sample) - keys_of(json.loads(result.out)) == set()


def test_the_monitor_still_has_every_metric_and_label(settings, tmp_path):
    def series(text):
        lines = (line for line in text.splitlines() if not line.startswith("#"))
        return {re.sub(r'="[^"]*"| \d+$', "", line) for line in lines}

    with GatewayProcess(tmp_path, settings) as gateway:
        present = series(http(f"{gateway.monitor}/metrics")[1])
    assert series((SAMPLES / "gateway-metrics-v1.txt").read_text()) - present == set()

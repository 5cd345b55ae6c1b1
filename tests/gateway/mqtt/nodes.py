"""A `site` for the tests that run on one server and on three. Import it over the usual one."""

import contextlib

import pytest

from tests.gateway import streams
from tests.gateway.rig import LOOPBACK, gateway_thread, nats_nodes

STREAMS = {
    "DEMO": {},
    "INTEREST": {"retention": "interest"},
    "FULL": {"max_msgs": 1, "discard": "new"},
    "BRIEF": {"duplicate_window": 100_000_000},
    "SHORT": {"max_msgs": 200},
}


@pytest.fixture(scope="module", params=streams.ONE_AND_THREE)
def site(request, tmp_path_factory):
    with contextlib.ExitStack() as stack:
        nodes = stack.enter_context(nats_nodes(tmp_path_factory.mktemp("nats"), request.param))
        nodes.settings = {
            "nats": {"url": nodes.url},
            "bindings": [{"subjects": [f"{name.lower()}.>"], "stream": name} for name in STREAMS],
            "mqtt": {"listeners": [LOOPBACK]},
        }
        nodes.nats.provision(nodes.settings, replicas=nodes.replicas, **STREAMS)
        nodes.gateways = [stack.enter_context(gateway_thread(nodes.settings)) for _ in range(2)]
        nodes.ports = [each.ports["mqtt"][0] for each in nodes.gateways]
        yield nodes

import os

import pytest

from tests.gateway.tools.playground.rig import playground


@pytest.fixture(scope="module")
def served(tmp_path_factory, nats_binary):
    environment = os.environ | {"MQOPS_NATS_SERVER": str(nats_binary)}
    with playground(tmp_path_factory.mktemp("playground") / "log", env=environment) as running:
        yield running

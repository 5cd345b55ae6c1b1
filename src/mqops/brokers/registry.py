"""The backends. Adding one takes a folder whose `spec.py` defines `SPEC`, and a name here."""

import importlib

from mqops.brokers.backend import BackendSpec
from mqops.support.errors import NotSupportedError

BACKENDS = ("kafka", "rabbitmq", "pulsar", "rocketmq", "nats", "queen")


def backend_spec(name: str) -> BackendSpec:
    if name not in BACKENDS:
        raise NotSupportedError(
            f"there is no backend called {name!r}",
            suggestion=f"Choose one of: {', '.join(BACKENDS)}. "
            "To try mqgov without a broker, use --context sandbox.",
        )
    spec: BackendSpec = importlib.import_module(f"mqops.brokers.{name}.spec").SPEC
    return spec

"""`ctx test`: connects to a context's cluster, and logs in."""

import time

from mqops.contexts import clusters
from mqops.engine.audit import audited_read
from mqops.engine.invocation import Invocation
from mqops.engine.names import check_name
from mqops.engine.results import JsonResult
from mqops.engine.terminal import Terminal
from mqops.engine.verbs import Verb
from mqops.governance.risk import R0
from mqops.operations.contexts.flags import OptionalName
from mqops.support.times import format_duration

CTX_TEST = Verb("ctx test", R0, event="ctx.test", local=True, example="dev")


class ContextTestResult(JsonResult, frozen=True):
    """The cluster that answered, and the contexts that guard it."""

    name: str
    backend: str
    ok: bool
    latency: str
    cluster_id: str | None = None
    version: str | None = None
    nodes: tuple[str, ...] = ()
    guarded_by: tuple[str, ...] = ()


def try_context(invocation: Invocation) -> ContextTestResult:
    """Connects and logs in."""
    with audited_read(invocation, CTX_TEST, invocation.options.context or "") as audit:
        cluster = invocation.cluster
        audit.resource = cluster.context.name
        _ = cluster.backend
        started = time.monotonic()
        identity = cluster.identity
        latency = format_duration(time.monotonic() - started)
        guards = tuple(guard.name for guard in cluster.guards)
        clusters.check_same_cluster(invocation.store, cluster.context, identity)
        name, backend = cluster.context.name, cluster.context.backend
        return ContextTestResult(
            name, backend, True, latency, identity.id, identity.version, identity.nodes, guards
        )


@CTX_TEST.command()
def _command(terminal: Terminal, name: OptionalName = None) -> None:
    """Connect to a context's cluster, and log in."""
    if name is not None:
        check_name(name, "context")
        terminal.flags["context"] = name
    result = try_context(terminal.invocation)
    pairs = [
        ("Context", result.name),
        ("Backend", result.backend),
        ("Connected", result.latency),
        ("Cluster id", result.cluster_id),
        ("Version", result.version),
        ("Nodes", ", ".join(result.nodes)),
        ("Guarded by", ", ".join(result.guarded_by)),
    ]
    terminal.show("ContextTestResult", result, lambda: terminal.fields(pairs))

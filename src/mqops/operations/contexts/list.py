"""What can be asked about contexts without changing one."""

import time

from mqops.brokers.registry import BACKENDS
from mqops.contexts import clusters
from mqops.contexts.credentials import PLAIN
from mqops.contexts.model import SANDBOX, Context, Policy
from mqops.contexts.settings import CREDENTIAL_BACKEND, connection_settings
from mqops.contexts.showing import shown_document
from mqops.engine.audit import audited_read
from mqops.engine.invocation import Invocation
from mqops.engine.results import JsonResult, Listing, listing
from mqops.support.errors import UsageError
from mqops.support.times import format_duration

ContextItem = dict[str, object]

_UNSET: dict[str, object] = {"list": None, "switch": False, "number": 0}


class RoleItem(JsonResult, frozen=True):
    operator: str
    role: str


class ContextTestResult(JsonResult, frozen=True):
    name: str
    backend: str
    ok: bool
    latency: str
    cluster_id: str | None = None
    version: str | None = None
    nodes: tuple[str, ...] = ()
    guarded_by: tuple[str, ...] = ()


def context_item(context: Context, *, current: bool) -> ContextItem:
    """Every item has the keys of every backend, so that a script need not test for them."""
    shown, policy = shown_document(context), context.policy
    item: ContextItem = {
        "name": context.name,
        "current": current,
        "backend": context.backend,
        "cluster": context.cluster,
        "namespace": context.namespace,
        "env": context.env,
        "password": "",
        CREDENTIAL_BACKEND: shown.get(CREDENTIAL_BACKEND, PLAIN),
    }
    for setting in (each for backend in BACKENDS for each in connection_settings(backend)):
        if setting.kind == "secret":
            item[f"{setting.key}Set"] = setting.key in shown
        elif setting.kind != "file":
            item[setting.key] = shown.get(setting.key, _UNSET.get(setting.kind, ""))
    flags = {each.flag for each in connection_settings(context.backend) if each.key in shown}
    return item | {
        "caCertFilesConfigured": "--ca-cert" in flags,
        "clientCertsConfigured": "--client-cert" in flags,
        "protected": policy.protected,
        "guarded": policy.guarded,
        "protectedTopics": list(policy.protected_topics),
        "ticketPattern": policy.ticket_pattern,
        "ticketValidator": policy.ticket_validator,
        "approversSet": bool(policy.approvers),
        "requireApproval": policy.require_approval or "",
        "revealPolicy": policy.reveal,
    }


def list_contexts(invocation: Invocation) -> Listing[ContextItem]:
    config = invocation.store.read()
    contexts = sorted(config.contexts.items())
    return listing([context_item(each, current=name == config.current) for name, each in contexts])


def current_context(invocation: Invocation) -> Context:
    config = invocation.store.read()
    if not config.current:
        raise UsageError(
            "no context is chosen", suggestion="Choose one with: mqgov ctx use NAME (or sandbox)"
        )
    if config.current == SANDBOX:
        return Context(SANDBOX, "nats", policy=Policy(reveal=True))
    return config.named(config.current)


def list_roles(invocation: Invocation, name: str) -> Listing[RoleItem]:
    roles = invocation.store.read().named(name).policy.roles
    return listing([RoleItem(operator, role) for operator, role in sorted(roles.items())])


def try_context(invocation: Invocation) -> ContextTestResult:
    """Connects and logs in."""
    with audited_read(invocation, "ctx test", invocation.options.context or "") as audit:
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

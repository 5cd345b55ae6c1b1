"""Asks several contexts at once, each under its own policy, secrets and audit record.

One member's failure is a row of the answer, and never hides another's.
"""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, Literal, TypeVar

import msgspec

from mqops.contexts.credentials import ENCRYPTED_FILE
from mqops.contexts.credentials.keeper import Keeper, store_named_by
from mqops.contexts.model import SANDBOX
from mqops.contexts.settings import held
from mqops.engine.audit import audited_read
from mqops.engine.cluster import ClusterHandle
from mqops.engine.invocation import Invocation
from mqops.engine.names import matches
from mqops.engine.results import JsonResult, Listing, Target, listing
from mqops.operations.cluster.capabilities import capabilities_of
from mqops.operations.topics.describe import TopicDescription, summarize
from mqops.support.errors import MqopsError, PartialFailureError, UsageError
from mqops.support.redaction import redact
from mqops.support.text import plural

MAX_AT_ONCE = 64

Status = Literal["success", "denied", "unreachable", "error"]
_STATUSES: dict[str, Status] = {
    "AUTHORIZATION_REQUIRED": "denied",
    "AUTH_FAILED": "denied",
    "BACKEND_UNREACHABLE": "unreachable",
    "NETWORK_ERROR": "unreachable",
}


class Member(JsonResult, frozen=True, kw_only=True):
    context: str
    status: Status
    error: str = ""
    backend: str = ""
    cluster: str = ""
    namespace: str = ""
    warnings: tuple[str, ...] = ()


class MemberStatus(Member, frozen=True, kw_only=True):
    version: str | None = None
    capabilities: dict[str, Any]


class MemberTopics(Member, frozen=True, kw_only=True):
    """`count` is null where the context did not answer."""

    topics: tuple[TopicDescription, ...] = ()
    count: int | None
    truncated: bool = False


_Answer = TypeVar("_Answer")
_Row = TypeVar("_Row", bound=Member)


def fleet_status(invocation: Invocation, names: Sequence[str] | None) -> Listing[MemberStatus]:
    """With no `names`, every context is asked."""

    def row(member: Invocation) -> MemberStatus:
        known = capabilities_of(None)

        def ask(cluster: ClusterHandle) -> str | None:
            nonlocal known
            known = capabilities_of(cluster.backend)
            _ = cluster.guards
            return cluster.identity.version

        fields, version = _ask(member, "fleet status", ask)
        if fields["status"] == "denied":
            known = capabilities_of(None)
        capabilities = {"backend": fields.get("backend", ""), **msgspec.to_builtins(known)}
        return MemberStatus(**fields, version=version, capabilities=capabilities)

    return _gather(invocation, names, row)


def fleet_topics(
    invocation: Invocation, names: Sequence[str] | None, pattern: str = "", limit: int = 0
) -> Listing[MemberTopics]:
    """`limit` is for each context."""

    def ask(cluster: ClusterHandle) -> Listing[TopicDescription]:
        topics = sorted(cluster.topics.list_topics(), key=lambda topic: topic.name)
        return listing(
            [summarize(cluster, t) for t in topics if matches(t.name, pattern)], limit=limit
        )

    def row(member: Invocation) -> MemberTopics:
        fields, found = _ask(member, "fleet topics", ask)
        if found is None:
            return MemberTopics(**fields, count=None)
        return MemberTopics(
            **fields, topics=tuple(found.items), count=found.total, truncated=found.truncated
        )

    answer = _gather(invocation, names, row)
    return msgspec.structs.replace(answer, truncated=any(each.truncated for each in answer.items))


def failure_summary(members: Sequence[Member]) -> str | None:
    """How many failed, and which; None if all answered."""
    failed = [each.context for each in members if each.status != "success"]
    if not failed:
        return None
    return f"{len(failed)} of {plural(len(members), 'context')} failed: {', '.join(failed)}"


def require_all(members: Sequence[Member]) -> None:
    if failed := [each for each in members if each.status != "success"]:
        raise PartialFailureError(
            f"{len(failed)} of {plural(len(members), 'context')} failed",
            succeeded=[each.context for each in members if each.status == "success"],
            failed=[f"{each.context}: {each.error}" for each in failed],
            suggestion=f"Look closer with: mqgov --context {failed[0].context} doctor",
        )


def _ask(
    member: Invocation, action: str, ask: Callable[[ClusterHandle], _Answer]
) -> tuple[dict[str, Any], _Answer | None]:
    """The fields that every row has, and the answer if there was one."""
    name = member.options.context or ""
    fields: dict[str, Any] = {"context": name, "status": "success"}
    try:
        with audited_read(member, action, name):
            context = member.cluster.context
            fields |= {"backend": context.backend, "cluster": context.cluster or context.backend}
            fields["namespace"] = member.cluster.target.namespace
            answer = ask(member.cluster)
            fields["warnings"] = tuple(member.cluster.take_warnings())
    except MqopsError as error:
        status = _STATUSES.get(error.code, "error")
        return fields | {"status": status, "error": redact(f"{error.code}: {error}")}, None
    return fields, answer


def _chosen(invocation: Invocation, names: Sequence[str] | None) -> list[str]:
    config = invocation.store.read()
    chosen = sorted(config.contexts) if names is None else list(dict.fromkeys(names))
    if not chosen:
        raise UsageError(
            "there is no context to ask",
            suggestion="Add one with 'mqgov ctx set', or try --contexts sandbox.",
        )
    contexts = [config.named(name) for name in chosen if name != SANDBOX]
    # A question for the passphrase belongs to the main thread, where Ctrl-C can end it.
    keeper = Keeper(invocation.paths, invocation.options.timeout, invocation.ask_secret)
    for context in contexts if invocation.ask_secret else ():
        for setting, reference in held(context, "secret"):
            if store_named_by(reference) == ENCRYPTED_FILE:
                with suppress(MqopsError):
                    keeper.find(context, setting)
    return chosen


def _gather(
    invocation: Invocation, names: Sequence[str] | None, row: Callable[[Invocation], _Row]
) -> Listing[_Row]:
    chosen = _chosen(invocation, names)
    rows: dict[str, _Row] = {}
    faults: list[Exception] = []
    turns = threading.Semaphore(MAX_AT_ONCE)

    def visit(name: str) -> None:
        options = replace(invocation.options, context=name, backend=None, cluster="", namespace="")
        try:
            with (
                turns,
                Invocation(options, invocation.notify, ask_secret=invocation.ask_secret) as member,
            ):
                rows[name] = row(member)
        except Exception as fault:
            faults.append(fault)

    # Unlike a pool's, these threads do not hold up the exit after Ctrl-C.
    threads = [threading.Thread(target=visit, args=[name], daemon=True) for name in chosen]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    if faults:
        raise faults[0]
    target = Target(",".join(chosen), "fleet", "multiple", "multiple")
    warnings = [f"{name}: {warning}" for name in chosen for warning in rows[name].warnings]
    return listing([rows[name] for name in chosen], target, warnings)

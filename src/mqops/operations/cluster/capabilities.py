"""What a backend can do, derived from the protocols that its parts implement."""

from mqops.brokers import capabilities as can
from mqops.brokers.backend import Backend
from mqops.engine.results import JsonResult

# Each verb, and the capability without which it is NOT_IMPLEMENTED.
NEEDS: dict[str, type] = {
    "topic list": can.TopicReader,
    "topic describe": can.TopicReader,
    "topic create": can.TopicCreator,
    "topic alter": can.PartitionGrower,
    "topic config": can.TopicConfigurer,
    "topic purge": can.Purger,
    "topic delete": can.TopicDeleter,
    "group list": can.GroupReader,
    "group describe": can.GroupReader,
    "group lag": can.GroupReader,
    "group create": can.GroupManager,
    "group delete": can.GroupManager,
    "group reset-offset": can.GroupResetter,
    "message peek": can.LogReader,
    "message tail": can.LogReader,
    "message search": can.LogReader,
    "message export": can.LogReader,
    "message mirror": can.LogReader,
    "message produce": can.Producer,
    "message import": can.Producer,
    "dlq list": can.DlqLister,
    "dlq peek": can.DlqReader,
    "dlq redrive": can.Redriver,
    "dlq purge": can.DlqPurger,
    "acl list": can.AclManager,
    "acl grant": can.AclManager,
    "acl revoke": can.AclManager,
    "schema list": can.SchemaRegistry,
    "schema describe": can.SchemaRegistry,
    "schema check": can.SchemaRegistry,
    "schema register": can.SchemaRegistry,
    "schema delete": can.SchemaRegistry,
}


class Caps(JsonResult, frozen=True):
    """`commands` are the supported ones; `unsupported` gives the reason for each of the rest."""

    resource_types: list[str]
    verbs: list[str]
    supports_offsets: bool
    supports_partitions: bool
    supports_acl: bool
    supports_dlq_list: bool
    supports_dlq_peek: bool
    supports_dlq_redrive: bool
    supports_dlq_purge: bool
    supports_schema: bool
    commands: list[str]
    unsupported: dict[str, str]


def _short_verb(command: str) -> str:
    noun, _, verb = command.partition(" ")
    return (
        f"{verb}-{noun}" if noun in ("acl", "schema") and verb not in ("list", "describe") else verb
    )


def capabilities_of(backend: Backend | None) -> Caps:
    """Needs no connection. With no backend, nothing is supported."""
    commands = [name for name, need in NEEDS.items() if backend and backend.find(need)]
    reasons = backend.reasons if backend else {}
    offsets = "group reset-offset" in commands
    nouns = [*(name.partition(" ")[0] for name in commands), *["offset"] * offsets]
    return Caps(
        list(dict.fromkeys(nouns)),
        list(dict.fromkeys(map(_short_verb, commands))),
        offsets,
        "topic alter" in commands,
        supports_acl="acl list" in commands,
        supports_dlq_list="dlq list" in commands,
        supports_dlq_peek="dlq peek" in commands,
        supports_dlq_redrive="dlq redrive" in commands,
        supports_dlq_purge="dlq purge" in commands,
        supports_schema="schema list" in commands,
        commands=commands,
        unsupported={
            n: reasons.get(need, "") for n, need in NEEDS.items() if backend and n not in commands
        },
    )

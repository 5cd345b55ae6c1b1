"""Lists what programs may rely on: commands, flags, keys, variables, exit codes and requests.

`make docs` adds new lines to tests/promises.txt and never removes one; a test holds the two equal.
"""

import json
from collections.abc import Iterator
from pathlib import Path

import click
from msgspec import inspect

from mqops import api
from mqops.brokers.registry import BACKENDS
from mqops.cli import queenctl
from mqops.contexts.document import KEYS_OF_EVERY_CONTEXT
from mqops.contexts.settings import settings_of
from mqops.engine import saved_plans
from mqops.operations.acls import change
from mqops.operations.cluster import doctor
from mqops.operations.dlq import peek, redrive
from mqops.operations.fleet import members
from mqops.operations.groups import describe, lag, reset_offset
from mqops.operations.messages import import_, mirror, produce, search
from mqops.operations.schemas import register
from mqops.operations.shared import message_views, reading
from mqops.operations.tls import forget
from mqops.operations.topics import config, purge
from mqops.operations.topics import describe as topics
from mqops.support.errors import EXIT_STATUS
from scripts.reference import PROGRAMS
from scripts.sandbox import throwaway_sandbox

SNAPSHOT = Path(__file__).parents[1] / "tests" / "promises.txt"

# The typed `data` of a kind, or of a list's items: this finds the keys that are often absent.
TYPED = {
    "ACLBinding": change.AclView,
    "DLQList.items": peek.DlqDescription,
    "DLQPeekResult": peek.DlqPeekResult,
    "DLQPurgeResult": purge.DlqPurgeResult,
    "DLQRedriveResult": redrive.DlqRedriveResult,
    "DeleteResult": config.DeleteResult,
    "DoctorResult": doctor.Diagnosis,
    "FleetStatus.items": members.MemberStatus,
    "FleetTopics.items": members.MemberTopics,
    "GroupDescription": describe.GroupDiagnosis,
    "GroupList.items": lag.GroupLag,
    "LagResult": lag.LagResult,
    "MessageExportResult": import_.MessageExportResult,
    "MessageFingerprint": message_views.MessageView,
    "MessageImportResult": import_.MessageImportResult,
    "MessageMirrorResult": mirror.MessageMirrorResult,
    "MessagePeekResult": reading.MessagePeekResult,
    "MessageProduceResult": produce.MessageProduceResult,
    "MessageSearchResult": search.MessageSearchResult,
    "MessageTailResult": reading.MessageTailResult,
    "OffsetPlan": reset_offset.OffsetPlan,
    "PinList.items": forget.PinItem,
    "SavedPlan": saved_plans.PlanDescription,
    "SchemaCheckResult": register.SchemaCheckResult,
    "SchemaDeleteResult": register.SchemaDeleteResult,
    "SchemaDescription": register.SchemaDescription,
    "SchemaList.items": register.SubjectName,
    "TopicConfig": topics.TopicConfig,
    "TopicConfigChange": config.TopicConfigChange,
    "TopicDescription": topics.TopicDescription,
    "TopicPurgeResult": purge.TopicPurgeResult,
}
# Run on the sandbox, for the keys that are put together as the command runs.
RUN = (
    "ctx set dev --backend nats --servers 127.0.0.1:1",
    "ctx list",
    "ctx use sandbox",
    "ctx test",
    "topic list",
    "topic delete orders --dry-run",
    "topic purge orders --dry-run",
    "group reset-offset billing orders --to latest --yes --ticket T --allow-offset-reset",
    "audit query",
    "audit verify",
    "audit prune --keep-last 1",
    "capabilities",
    "version",
    "sandbox stop",
)
# Objects whose keys are data.
_MAPS = {"config", "unsupported"}


def _typed_keys(prefix: str, shape: inspect.Type, above: tuple[type, ...] = ()) -> Iterator[str]:
    if isinstance(shape, inspect.StructType) and shape.cls not in above:
        for field in shape.fields:
            yield f"{prefix}.{field.encode_name}"
            yield from _typed_keys(f"{prefix}.{field.encode_name}", field.type, (*above, shape.cls))
    for inner in (*getattr(shape, "types", ()), *filter(None, [getattr(shape, "item_type", None)])):
        yield from _typed_keys(prefix, inner, above)


def _seen_keys(prefix: str, value: object) -> Iterator[str]:
    if isinstance(value, list):
        for item in value:
            yield from _seen_keys(prefix, item)
    elif isinstance(value, dict):
        for key, inner in value.items():
            yield f"{prefix}.{key}"
            yield from () if key in _MAPS else _seen_keys(f"{prefix}.{key}", inner)


def _keys_of_real_runs() -> list[str]:
    with throwaway_sandbox() as mqgov:
        results = [json.loads(mqgov(f"{words} -o json")) for words in RUN]
    return [key for result in results for key in _seen_keys(result["kind"], result["data"])]


def _command_lines() -> Iterator[str]:
    for program in PROGRAMS:
        for context in program.walk():
            shared = program.global_flags if context.parent is None else ()
            path = context.command_path
            yield f"command {path}"
            yield from (
                f"command {path} {alias}" for alias in getattr(context.command, "aliases", ())
            )
            for param in (*context.command.params, *shared):
                if isinstance(param, click.Option):
                    yield from (f"flag {path} {name}" for name in param.opts)


def _context_settings() -> Iterator[str]:
    yield from (f"context {key}" for key in KEYS_OF_EVERY_CONTEXT)
    for backend in BACKENDS:
        for setting in settings_of(backend):
            yield f"context {backend} {setting.key}"
            if setting.variable:
                yield f"variable {backend} {setting.variable}"


def promises() -> set[str]:
    typed = (
        k for kind, shape in TYPED.items() for k in _typed_keys(kind, inspect.type_info(shape))
    )
    requests = saved_plans.request_types().items()
    return {
        *_command_lines(),
        *_context_settings(),
        *(f"json {key}" for key in (*typed, *_keys_of_real_runs())),
        *(f"exit queenctl {code} {status}" for code, status in queenctl.EXIT_STATUS.items()),
        *(f"exit mqgov {code} {status}" for code, status in EXIT_STATUS.items()),
        *(
            f"stored {k}"
            for tag, shape in requests
            for k in _typed_keys(tag, inspect.type_info(shape))
        ),
        *(f"python {name}" for name in api.__all__),
        *(f"python Client.{name}" for name in vars(api.Client) if not name.startswith("_")),
    }


def recorded() -> set[str]:
    return set(SNAPSHOT.read_text().splitlines()) if SNAPSHOT.exists() else set()


if __name__ == "__main__":
    SNAPSHOT.write_text("".join(f"{line}\n" for line in sorted(recorded() | promises())))

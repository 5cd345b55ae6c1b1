"""Writes and reads the file of `ctx export`, and tells apart the kinds that `ctx import` reads."""

from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from mqops.contexts import serialization
from mqops.contexts.credentials import PLAIN
from mqops.contexts.credentials.secret_store import store_named_by
from mqops.contexts.display import HIDDEN, known_document, redacted_document
from mqops.contexts.import_export.client_properties import decode_properties
from mqops.contexts.import_export.imported import ImportedContexts
from mqops.contexts.import_export.kafka_client import is_client_properties, read_client_properties
from mqops.contexts.import_export.nats_cli import is_nats_context, read_nats_context
from mqops.contexts.model import Context
from mqops.contexts.settings import values_of_kind
from mqops.support import documents
from mqops.support.errors import CredentialStoreError, UsageError, ValidationError

API_VERSION = "mqgov-cli.io/ctx-export/v1"
MAX_BYTES = 4 * 1024 * 1024

_KEYS = ("apiVersion", "name", "context", "contexts")


def export_text(contexts: Sequence[Context], *, several: bool, with_secrets: bool) -> str:
    entries = {
        each.name: _with_secrets(each) if with_secrets else _redacted(each) for each in contexts
    }
    if several:
        return documents.dump({"apiVersion": API_VERSION, "name": "", "contexts": entries})
    [(name, entry)] = entries.items()
    return documents.dump({"apiVersion": API_VERSION, "name": name, "context": entry})


def read_contexts(path: Path, data: bytes, brokers: list[str]) -> ImportedContexts:
    """Reads an export, a Kafka `client.properties` or a context of the NATS CLI."""
    text = decode_properties(data)
    if is_client_properties(path, text):
        return read_client_properties(path, text, brokers)
    if brokers:
        raise UsageError("--brokers goes only with a client.properties", suggestion="Leave it out.")
    parsed = documents.parse(data, str(path), stored=True)
    if isinstance(parsed, dict) and is_nats_context(parsed):
        return read_nats_context(path, parsed)
    return _read_export(path, parsed if isinstance(parsed, dict) else {})


def _redacted(context: Context) -> dict[str, object]:
    hidden = {setting.key: HIDDEN for setting, _ in values_of_kind(context, "secret")}
    return redacted_document(context) | hidden


def _with_secrets(context: Context) -> dict[str, object]:
    for _, value in values_of_kind(context, "secret"):
        if store_named_by(value) != PLAIN:
            raise CredentialStoreError(
                f"the context {context.name!r} keeps a secret in a store, which it never leaves",
                suggestion="Export without --include-credentials, and set it again after import.",
            )
    return known_document(context)


def _read_export(path: Path, parsed: object) -> ImportedContexts:
    where = str(path)
    keys = serialization.normalize_keys(parsed, _KEYS, _KEYS, where)
    serialization.check_version(keys, API_VERSION, where)
    contexts = serialization.parse_contexts(keys.get("contexts") or {}, where, None)
    if keys.get("context"):
        single = {keys.get("name", path.stem): keys["context"]}
        contexts |= serialization.parse_contexts(single, where, None)
    if not contexts:
        raise ValidationError(
            f"{path} holds no context",
            suggestion="Give a file from 'mqgov ctx export', a Kafka client.properties, "
            "or a context of the NATS CLI.",
        )
    ignored = {key for key in keys if key not in _KEYS}
    for name, context in contexts.items():
        unknown = context.settings.keys() - known_document(context).keys()
        ignored |= {key for key in unknown if context.settings[key]}
        settings = {key: value for key, value in context.settings.items() if key not in unknown}
        contexts[name] = replace(context, settings=settings)
    return ImportedContexts(list(contexts.values()), sorted(ignored))

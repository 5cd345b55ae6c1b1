"""Renders a context for display: with no secret, and no key that might hold one."""

import hashlib
import json
from typing import Any

from mqops.contexts.credentials.secret_store import store_named_by
from mqops.contexts.model import Context
from mqops.contexts.serialization import KEYS_OF_EVERY_CONTEXT, document_of
from mqops.contexts.settings import settings_of
from mqops.contexts.url_logins import without_login
from mqops.support.redaction import redact

HIDDEN = "<REDACTED>"


def known_document(context: Context) -> dict[str, Any]:
    """The context's keys that mqgov knows, secrets included."""
    known = {*KEYS_OF_EVERY_CONTEXT, *(each.key for each in settings_of(context.backend))}
    return {key: value for key, value in document_of(context).items() if key in known}


def redacted_document(context: Context | None) -> dict[str, Any]:
    """The context's known keys, with the name of its store in place of each secret."""
    if context is None:
        return {}
    shown = known_document(context)
    for setting in settings_of(context.backend):
        if (value := shown.get(setting.key)) is None:
            continue
        if setting.kind == "secret":
            shown[setting.key] = f"(in {store_named_by(value)[:40]})"
        elif setting.kind in ("url", "list"):
            shown[setting.key] = without_login(value, f"{HIDDEN}@")
        elif setting.kind == "command":
            shown[setting.key] = redact(value)
    return shown


def digest_of(context: Context | None) -> str:
    """A SHA-256 that changes whenever what is shown of the context does."""
    shown = json.dumps(redacted_document(context), sort_keys=True)
    return hashlib.sha256(shown.encode()).hexdigest()


def redacted_cells(context: Context | None) -> dict[str, str]:
    """`redacted_document`, with one line of text for each value."""
    return {key: _cell(value) for key, value in redacted_document(context).items()}


def _cell(value: object) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key}={item}" for key, item in value.items())
    if isinstance(value, list):
        return ",".join(value)
    if isinstance(value, str) and "\n" in value:
        lines = [line for line in value.splitlines() if line.strip()[:1] not in ("", "#")]
        digest = hashlib.sha256(value.encode()).hexdigest()
        return f"{', '.join(line.split()[0] for line in lines)} (sha256 {digest})"
    return "true" if value is True else str(value)

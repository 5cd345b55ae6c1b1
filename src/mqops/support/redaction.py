"""Removes secrets from text that is bound for an error, a log or a span.

Whoever reads a secret calls `remember`, so it is caught even when a library or a broker echoes it.
"""

import re

from mqops.support.errors import MqopsError

REDACTED = "[REDACTED]"
MAX_DIAGNOSTIC = 64 * 1024
_SHORTEST_SECRET = 4  # replacing anything shorter would shred ordinary words

_URL_USERINFO = re.compile(r"(?<=://)[^/\s]*@")
_ASSIGNMENT = re.compile(
    r"(?i)(password|passwd|passphrase|pwd|secret(?:[_-]?key)?|token|api[_-]?key)"
    r"""(["']?\s{0,3}=\s{0,3}|["']\s{0,3}:\s{0,3})("[^"]*"|'[^']*'|[^\s,;&]+)"""
)
_BEARER = re.compile(r"(?i)\b(bearer\s+)[\w.~+/=-]{16,}")
_known: set[str] = set()


def remember(secret: str) -> str:
    if len(secret) >= _SHORTEST_SECRET:
        _known.add(secret)
    return secret


def redact_url(text: str) -> str:
    return _URL_USERINFO.sub(f"{REDACTED}@", text)


def redact(text: str) -> str:
    for secret in sorted(_known, key=len, reverse=True):
        text = text.replace(secret, REDACTED)
    text = _ASSIGNMENT.sub(rf"\1\2{REDACTED}", redact_url(text[: 2 * MAX_DIAGNOSTIC]))
    return _BEARER.sub(rf"\1{REDACTED}", text)[:MAX_DIAGNOSTIC]


def error_fields(error: MqopsError) -> dict[str, object]:
    """An error as the keys of its JSON form."""

    def clean(value: object) -> object:
        if isinstance(value, list):
            return [clean(item) for item in value]
        return redact(value) if isinstance(value, str) else value

    texts = {"message": error.message, "suggestion": error.suggestion, "cause": error.cause}
    fields = {key: clean(value) for key, value in (texts | error.details).items()}
    return {"code": error.code} | {key: value for key, value in fields.items() if value is not None}

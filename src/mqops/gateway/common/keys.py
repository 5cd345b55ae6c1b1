"""Encodes any text as one token of a bucket key, or of a consumer or queue group name."""

import hashlib
import re
from typing import Final

_UNSAFE: Final = re.compile(rb"[^A-Za-z0-9_-]")
_ESCAPED: Final = re.compile(rb"=([0-9A-F]{2})")


def escape_token(text: str) -> str:
    """Each byte outside `A-Za-z0-9_-` becomes `=XX`, and empty text becomes `=`."""
    return _UNSAFE.sub(lambda found: b"=%02X" % found.group()[0], text.encode()).decode() or "="


def unescape_token(token: str) -> str:
    if token == "=":
        return ""
    escaped = token.encode(errors="surrogateescape")  # NATS takes subjects that are not UTF-8
    raw = _ESCAPED.sub(lambda found: bytes([int(found.group(1), 16)]), escaped)
    return raw.decode(errors="replace")


def digest(*parts: str) -> str:
    """The SHA-256 of the parts, which must not hold a NUL, in hex."""
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()

"""Seals and checks the lines of the audit log, without I/O.

A sealed line is a JSON object whose last key, `mac`, is the HMAC-SHA256 of all the bytes before
it. A record's `seq` and `prev` lie inside those bytes, which chains it to the one before.
"""

import hmac
import json
from collections.abc import Mapping
from typing import Any, NamedTuple

VERSION = 1
_MAC_PREFIX = b',"mac":"'
_MAC_LENGTH = len(_MAC_PREFIX) + 64 + len(b'"}')


class ChainLink(NamedTuple):
    """A place in the chain. Before the first record, `mac` is the digest of any plain lines."""

    seq: int
    mac: str


def seal(key: bytes, fields: Mapping[str, object]) -> bytes:
    body = json.dumps(fields, separators=(",", ":")).encode()[:-1]
    return body + _MAC_PREFIX + hmac.digest(key, body, "sha256").hex().encode() + b'"}'


def looks_sealed(line: bytes) -> bool:
    """Whether a line ends like a sealed one, authentic or not."""
    return line[-_MAC_LENGTH:].startswith(_MAC_PREFIX)


def mac_of(line: bytes) -> str:
    return line[-66:-2].decode("ascii", "replace")


def is_authentic(key: bytes, line: bytes) -> bool:
    expected = hmac.digest(key, line[:-_MAC_LENGTH], "sha256").hex().encode()
    return hmac.compare_digest(line[-_MAC_LENGTH:], _MAC_PREFIX + expected + b'"}')


def unseal(key: bytes, line: bytes) -> dict[str, Any] | None:
    return dict(json.loads(line)) if is_authentic(key, line) else None


def seal_head(key: bytes, link: ChainLink) -> bytes:
    """The head file's content, of one length so that it can be overwritten on a full disk."""
    return seal(key, {"v": VERSION, "head": link.seq, "last": link.mac}).ljust(255) + b"\n"


def unseal_head(key: bytes, content: bytes) -> ChainLink | None:
    fields = unseal(key, content.rstrip())
    return ChainLink(fields["head"], fields["last"]) if fields and "head" in fields else None

"""Checks an OpenSSH `allowed_signers` file before a policy takes it in.

A list that no signature can match would shut everyone out, its own repair included.
"""

import base64
import re
import struct

from mqops.support.errors import ValidationError

_KEY = re.compile(r"(?:^|\s)((?:ssh|ecdsa|sk)-[\w@.-]+)\s+(AAAA\S+)")


def checked_approvers(text: str, source: str) -> str:
    """Its lines without comments, each naming someone and then their public key."""
    lines = []
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if line[:1] in ("", "#"):
            continue
        key = _KEY.search(line)
        if key is None or key.start() == 0 or not _is_whole(key[1], key[2]):
            raise ValidationError(
                f"{source}, line {number}: not a name followed by a whole SSH public key",
                suggestion="Write each line like: approver@example.com ssh-ed25519 AAAA...",
            )
        lines.append(line + "\n")
    if not lines:
        raise ValidationError(f"{source} names no approver", suggestion="Add a line for each.")
    return "".join(lines)


def _is_whole(kind: str, encoded: str) -> bool:
    """A key is a run of fields, each after its length; the first is its kind."""
    try:
        blob, fields = base64.b64decode(encoded, validate=True), []
        while blob:
            [size] = struct.unpack_from(">I", blob)
            fields.append(struct.unpack_from(f"{size}s", blob, 4)[0])
            blob = blob[4 + size :]
    except (ValueError, struct.error):
        return False
    return len(fields) > 1 and fields[0] == kind.encode()

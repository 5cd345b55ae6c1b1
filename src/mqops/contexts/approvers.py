"""Checks an OpenSSH `allowed_signers` file before a policy takes it in.

A list that no signature can match would shut everyone out, its own repair included.
"""

import base64
import re
import struct
from collections.abc import Iterator
from datetime import UTC, datetime
from fnmatch import fnmatchcase

from mqops.support import times
from mqops.support.errors import ValidationError

# A signature made for anything else, such as a git commit, is no approval.
NAMESPACE = "mqgov-plan@mqops"

_LINE = re.compile(
    r"""(?P<principals>"[^"]+"|[^\s"]+)[ \t]+(?:(?P<options>(?:"[^"]*"|[^\s"])+)[ \t]+)??"""
    r"(?P<kind>(?:ssh|ecdsa|sk)-[\w@.-]+)[ \t]+(?P<key>AAAA\S+)"
)
_OPTION = re.compile(
    r'(?i)(cert-authority|(?:namespaces|valid-after|valid-before)(?==))(?:="([^"]*)")?(?:,(?!$)|$)'
)
_TIME = re.compile(r"(?i)(\d{8}(?:\d{4}(?:\d\d)?)?)(Z|UTC)?")
_MIN_RSA_BITS = 1024


def parse_approvers(text: str, source: str) -> str:
    """The file's lines without comments. Each must name someone, and then their public key."""
    lines = []
    for number, line in _entries(text):
        entry = _LINE.match(line)
        if entry is None or not _key_fields(entry):
            raise ValidationError(
                f"{source}, line {number}: not a name followed by a whole SSH public key",
                suggestion="Write each line like: approver@example.com ssh-ed25519 AAAA...",
            )
        lines.append(line + "\n")
    if not lines:
        raise ValidationError(f"{source} names no approver", suggestion="Add a line for each.")
    return "".join(lines)


def require_a_signer(text: str, source: str) -> None:
    """Refuses a list in which nobody could sign a plan today."""
    reasons = []
    for _, line in _entries(text):
        if (reason := _why_unusable(line)) is None:
            return
        reasons.append(f"{line.split()[0]} {reason}")
    raise ValidationError(
        f"none of {source} can sign a plan, so nothing could be approved",
        cause="; ".join(reasons[:10]),
        suggestion="One line needs a key that is valid now, and either no namespaces or ours "
        f'among them: namespaces="git,{NAMESPACE}"',
    )


def _entries(text: str) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if line[:1] not in ("", "#"):
            yield number, line


def _why_unusable(line: str) -> str | None:
    """Why ssh-keygen would accept no signature of ours by this line; None if it would."""
    entry = _LINE.match(line)
    if entry is None or not (fields := _key_fields(entry)):
        return "has no whole key"
    if entry["kind"] == "ssh-dss" or "-cert-" in entry["kind"]:
        return f"has a key of the type {entry['kind']}"
    if entry["kind"] == "ssh-rsa" and int.from_bytes(fields[-1]).bit_length() < _MIN_RSA_BITS:
        return "has a key that is too short"
    principals = entry["principals"].strip('"')
    if not any(_matches(name, principals) for name in principals.split(",") if name[:1] != "!"):
        return "names nobody"
    try:
        options = _options(entry["options"] or "")
        after = _parse_ssh_time(options.get("valid-after"))
        before = _parse_ssh_time(options.get("valid-before"))
    except ValueError:
        return "has options that ssh-keygen does not accept"
    if not _matches(NAMESPACE, options.get("namespaces", "*")):
        return f"may sign only for {options['namespaces']!r}"
    if before and before < times.now():
        return f"expired at {times.format_instant(before)}"
    if after and after > times.now():
        return f"is not valid until {times.format_instant(after)}"
    return None


def _options(text: str) -> dict[str, str]:
    options = {}
    while text:
        option = _OPTION.match(text)
        if option is None or (name := option[1].lower()) in options:
            raise ValueError
        if (option[2] is None) != (name == "cert-authority"):
            raise ValueError
        options[name], text = option[2] or "", text[option.end() :]
    return options


def _parse_ssh_time(text: str | None) -> datetime | None:
    """Parses a time of OpenSSH's, which is local unless it says otherwise."""
    if text is None:
        return None
    if (time := _TIME.fullmatch(text)) is None:
        raise ValueError
    digits = time[1].ljust(14, "0")
    read = datetime.fromisoformat(f"{digits[:8]}T{digits[8:]}")
    return read.replace(tzinfo=UTC) if time[2] else read.astimezone(UTC)


def _matches(name: str, patterns: str) -> bool:
    """Matches OpenSSH's pattern list: `*` and `?` are wildcards, and a `!` match overrules."""
    globs = patterns.replace("[", "[[]").split(",")  # a bracket stands for itself
    hits = [glob for glob in globs if fnmatchcase(name, glob.removeprefix("!"))]
    return bool(hits) and not any(glob.startswith("!") for glob in hits)


def _key_fields(entry: re.Match[str]) -> list[bytes]:
    """A key's length-prefixed fields, of which the first is its kind. Empty if it is broken."""
    try:
        blob, fields = base64.b64decode(entry["key"], validate=True), []
        while blob:
            [size] = struct.unpack_from(">I", blob)
            fields.append(struct.unpack_from(f"{size}s", blob, 4)[0])
            blob = blob[4 + size :]
    except (ValueError, struct.error):
        return []
    return fields if len(fields) > 1 and fields[0] == entry["kind"].encode() else []

"""What NATS accepts as a name or a subject. Nothing else may reach a protocol line."""

import re

NAME_RULE = "1 to 255 characters, with no space, dot, slash, backslash, * or >"
_NAME = re.compile(r"[^\x00-\x20\x7f.*>/\\\ud800-\udfff]+")
_TOKEN = re.compile(r"[^\x00-\x20\x7f.\ud800-\udfff]+")
_MAX_SUBJECT_BYTES = 3800  # the server closes a connection whose line passes 4,096


def is_name(text: str) -> bool:
    return bool(_NAME.fullmatch(text)) and len(text.encode()) <= 255


def is_pattern(text: str) -> bool:
    tokens = text.split(".")
    return (
        all(map(_TOKEN.fullmatch, tokens))
        and ">" not in tokens[:-1]
        and len(text.encode()) <= _MAX_SUBJECT_BYTES
    )


def is_subject(text: str) -> bool:
    """Whether one can publish to it: a pattern with no wildcard."""
    return is_pattern(text) and not {"*", ">"} & set(text.split("."))


def overlap(first: str, second: str) -> bool:
    """Whether some subject matches both patterns."""
    left, right = first.split("."), second.split(".")
    for pair in zip(left, right, strict=False):
        if ">" in pair:
            return True
        if pair[0] != pair[1] and "*" not in pair:
            return False
    return len(left) == len(right)

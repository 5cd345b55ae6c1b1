"""What NATS accepts as the name of a stream or a consumer. No other may reach a protocol line."""

import re

NAME_RULE = "1 to 255 characters, with no space, dot, slash, backslash, * or >"
_NAME = re.compile(r"[^\x00-\x20\x7f.*>/\\\ud800-\udfff]+")


def is_name(text: str) -> bool:
    return bool(_NAME.fullmatch(text)) and len(text.encode()) <= 255

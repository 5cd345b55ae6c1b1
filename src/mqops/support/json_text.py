"""JSON that is safe to print."""

import json

_MARKUP = str.maketrans({"<": "\\u003c", ">": "\\u003e", "&": "\\u0026", "\x7f": "\\u007f"})


def to_json(value: object, *, one_line: bool = False) -> str:
    """ASCII only, so that it is as safe in a terminal or a page as in a pipe."""
    text = json.dumps(value, separators=(",", ":")) if one_line else json.dumps(value, indent=2)
    return text.translate(_MARKUP)

"""JSON that is safe to print."""

import json

_MARKUP = str.maketrans({"<": "\\u003c", ">": "\\u003e", "&": "\\u0026", "\x7f": "\\u007f"})


def to_json(value: object, *, one_line: bool = False) -> str:
    """ASCII only, so that it is as safe in a terminal or a page as in a pipe."""
    if one_line:
        return json.dumps(value, separators=(",", ":")).translate(_MARKUP)
    return json.dumps(value, indent=2).translate(_MARKUP)

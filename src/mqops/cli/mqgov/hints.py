"""Makes a suggested command reach the cluster that the typed one reached."""

import re
import shlex
from collections.abc import Mapping
from typing import Any

_PLACE_FLAGS = ("config", "context", "backend", "namespace")
_BROKER_COMMAND = re.compile(r"(?<=[ '])mqgov (?=(?:topic|group|message|dlq|acl|schema) )")


def with_context_flags(text: str, flags: Mapping[str, Any]) -> str:
    """Repeats the flags that chose the cluster, without which the current context would be used."""
    words = [
        word for name in _PLACE_FLAGS if flags.get(name) for word in (f"--{name}", flags[name])
    ]
    return _BROKER_COMMAND.sub(lambda _: f"{shlex.join(['mqgov', *words])} ", text)

"""Finds a backend by its name: a folder beside this file, or a plug-in.

A plug-in is an entry point of the group `mqops.brokers` that names a `BackendSpec`. Reading the
entry points takes some 20 ms, so it waits until a name is not a built-in one.
"""

import importlib
import re
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from mqops.brokers.backend import BackendSpec, loading_plugin, plugin_error
from mqops.support.errors import NotSupportedError

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

ENTRY_POINT_GROUP = "mqops.brokers"
_SHARED_KEYS = ("username", "password")
# Results have always listed these in this order. Any other folder follows them.
_ORDER = ("kafka", "rabbitmq", "pulsar", "rocketmq", "nats", "queen")
_FOLDERS = sorted(path.parent.name for path in Path(__file__).parent.glob("*/spec.py"))
BUILT_IN_BACKENDS = tuple(dict.fromkeys([*_ORDER, *_FOLDERS]))


def backend_names() -> list[str]:
    """The built-in backends, then the installed plug-ins, broken ones too."""
    return list(dict.fromkeys([*BUILT_IN_BACKENDS, *_plugins()]))


def is_backend(name: str) -> bool:
    return name in BUILT_IN_BACKENDS or name in _plugins()


def backend_spec(name: str) -> BackendSpec:
    """The spec of a backend. NotSupportedError if there is none, or its plug-in is broken."""
    if name in BUILT_IN_BACKENDS:
        spec: BackendSpec = importlib.import_module(f"mqops.brokers.{name}.spec").SPEC
        return spec
    if name not in _plugins():
        raise NotSupportedError(
            f"there is no backend called {name!r}",
            suggestion=f"Choose one of: {', '.join(backend_names())}. "
            "To try mqgov without a broker, use --context sandbox.",
        )
    return _load_plugin(name)


def plugin_problems() -> list[str]:
    """A sentence for each installed plug-in that cannot be used."""
    problems = []
    for name in _plugins():
        try:
            _load_plugin(name)
        except NotSupportedError as error:
            problems.append(str(error))
    return problems


@cache
def _plugins() -> dict[str, list["EntryPoint"]]:
    from importlib.metadata import entry_points

    found: dict[str, list[EntryPoint]] = {}
    for entry in sorted(entry_points(group=ENTRY_POINT_GROUP), key=lambda each: each.name):
        if entry.module != f"mqops.brokers.{entry.name}.spec":
            found.setdefault(entry.name, []).append(entry)
    return found


@cache
def _load_plugin(name: str) -> BackendSpec:
    entries = _plugins()[name]
    package = " and ".join(sorted(each.dist.name for each in entries if each.dist))
    if name in BUILT_IN_BACKENDS:
        raise plugin_error(name, package, "a built-in backend has that name, and is used instead")
    if len(entries) > 1:
        raise plugin_error(name, package, "more than one package claims that name")
    if not re.fullmatch("[a-z][a-z0-9]*", name):
        raise plugin_error(name, package, "a name takes lower-case letters and digits only")
    with loading_plugin(name, package):
        spec = entries[0].load()
        if not isinstance(spec, BackendSpec):
            raise TypeError(f"{entries[0].value} is not a BackendSpec")
        if spec.name != name:
            raise ValueError(f"its spec has the name {spec.name!r}")
        for setting in spec.settings:
            if setting.key not in _SHARED_KEYS and not setting.key.startswith(name):
                raise ValueError(f"the key {setting.key} does not start with {name}")
            if not re.fullmatch("--[a-z][a-z0-9-]*", setting.flag):
                raise ValueError(f"{setting.flag} is not a flag like --my-setting")
    return replace(spec, package=package)

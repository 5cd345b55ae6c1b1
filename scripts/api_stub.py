"""Writes the types of `mqops.api`, whose reads and requests are derived from the verbs."""

import inspect
import re
import subprocess
import sys
import typing
from pathlib import Path

from mqops import api

PATH = Path(__file__).parents[1] / "src" / "mqops" / "api" / "__init__.pyi"


class _Source(str):
    __repr__ = str.__str__


def _method(name: str, method) -> str:
    hints = typing.get_type_hints(method)
    _, *parameters = inspect.signature(method).parameters.values()
    shown = [
        each.replace(
            annotation=hints[each.name],
            default=each.empty if each.default is each.empty else _Source("..."),
        )
        for each in parameters
    ]
    this = inspect.Parameter("self", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    return (
        f"    def {name}{inspect.Signature([this, *shown], return_annotation=hints['return'])}: ..."
    )


def _ruff(*words: str, source: str) -> str:
    command = [sys.executable, "-m", "ruff", *words, "--stdin-filename", str(PATH), "-"]
    return subprocess.run(command, input=source, text=True, capture_output=True, check=True).stdout


def text() -> str:
    reads = {name: value for name, value in vars(api.Client).items() if not name.startswith("_")}
    methods = "\n".join(_method(*each) for each in reads.items())
    public = set(api.__all__) - {"Client"}
    imports = {(getattr(api, name).__module__, name) for name in public}
    qualified = re.compile(r"(mqops[\w.]*)\.(\w+)")
    imports |= {*qualified.findall(methods), ("mqops.api.client", "BaseClient")}
    lines = [
        "# Generated from the verbs by `make docs`.",
        *(f"from {at} import {name}" + f" as {name}" * (name in public) for at, name in imports),
        "class Client(BaseClient):",
        qualified.sub(r"\2", methods),
    ]
    return _ruff("format", source=_ruff("check", "--fix-only", source="\n".join(lines) + "\n"))

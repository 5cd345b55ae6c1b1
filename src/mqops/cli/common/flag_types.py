"""Flag types, built from the parsers that the rest of mqops uses."""

from collections.abc import Callable
from typing import Any

import click

from mqops.support.errors import UsageError


class ParsedType(click.ParamType[Any]):
    """A flag whose text goes through `parse`; a UsageError from it gains the flag's name."""

    def __init__(self, name: str, parse: Callable[[str], object]) -> None:
        self.name = name
        self._parse = parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if not isinstance(value, str):
            return value
        try:
            return self._parse(value)
        except UsageError as error:
            flag = f"{max(param.opts, key=len)}: " if param else ""
            raise UsageError(flag + error.message, suggestion=error.suggestion) from None


def _seconds(text: str) -> float:
    from mqops.support.times import parse_duration

    return parse_duration(text)


DURATION = ParsedType("duration", _seconds)

"""The flag types and flags that several commands share, and the decorators that make commands."""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import click

from mqops.brokers.queen.options import LARGEST
from mqops.cli.common.flag_types import ParsedType
from mqops.cli.common.parsing import CommandGroup
from mqops.cli.queenctl.app import AppCommand
from mqops.queenctl import values
from mqops.support.errors import UsageError

Callback: TypeAlias = Callable[..., object]
Decorator: TypeAlias = Callable[[Callback], Callback]


def number(least: int, most: int) -> ParsedType:
    """A whole number in a range. click's own type would spell its bounds all over the help."""
    return ParsedType("n", lambda text: values.whole_number(text, least, most))


NAME = ParsedType("name", values.name)
# Scripts pass an empty value to mean "not set". Flags that narrow a deletion take NAME instead.
OPTIONAL_NAME = ParsedType("name", lambda text: values.name(text) if text else None)
TEXT = ParsedType("text", lambda text: text.encode(errors="replace").decode())
PARTITION_ID = ParsedType("id", values.partition_id)
SINCE = ParsedType("time", values.filter_time)
UNTIL = ParsedType("time", values.filter_end)
COUNT = number(0, LARGEST)
POSITIVE = number(1, LARGEST)

LIST = {"ls": "list"}
DESCRIBE = {"get": "describe", "show": "describe"}
DELETE = {"rm": "delete"}
TIME_HELP = "beginning, end, an age such as '5m ago', a date, or Unix seconds."


command = partial(click.command, cls=AppCommand)


def noun(name: str, text: str, aliases: dict[str, str] | None = None) -> CommandGroup:
    group = CommandGroup(name, help=text, aliases=aliases)
    group.command_class = AppCommand
    return group


def combine(*flags: Decorator) -> Decorator:
    def decorate(callback: Callback) -> Callback:
        for flag in reversed(flags):
            callback = flag(callback)
        return callback

    return decorate


dry_run = click.option(
    "--dry-run", is_flag=True, help="Show what would happen, and change nothing."
)
labels = combine(
    click.option("--namespace", type=OPTIONAL_NAME, help="The queues' namespace."),
    click.option("--task", type=OPTIONAL_NAME, help="The queues' task."),
)
address = combine(
    click.argument("partition_id", type=PARTITION_ID), click.argument("transaction_id", type=NAME)
)


def never_empty(kind: ParsedType) -> ParsedType:
    """Refuses an empty value, for a flag that narrows a deletion: it must not mean "all"."""

    def parse(text: str) -> object:
        if not text.strip():
            raise UsageError(f"the {kind.name} is empty", suggestion="Is a shell variable unset?")
        return kind.convert(text, None, None)

    return ParsedType(kind.name, parse)


def paging(limit: int, text: str = "Rows to show.") -> Decorator:
    return combine(
        click.option("--limit", type=COUNT, default=limit, show_default=True, help=text),
        click.option("--offset", type=COUNT, default=0, help="Rows to pass over first."),
    )

"""Flag types and flags that several commands share."""

from collections.abc import Callable
from typing import TypeVar

import click

from mqops.brokers.queen.options import LARGEST
from mqops.cli.common.flag_types import ParsedType
from mqops.cli.common.parsing import CommandGroup
from mqops.queenctl import values
from mqops.support.errors import UsageError

Command = TypeVar("Command", bound=Callable[..., object])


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


def noun(name: str, text: str, aliases: dict[str, str] | None = None) -> CommandGroup:
    return CommandGroup(name, help=text, aliases=aliases)


def together(*flags: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for flag in reversed(flags):
            command = flag(command)
        return command

    return decorate


def dry_run(command: Command) -> Command:
    text = "Show what would happen, and change nothing."
    return click.option("--dry-run", is_flag=True, help=text)(command)


def plannable(command: Command) -> Command:
    """Marks a command as a management write, which --plan-out can save."""
    vars(command)["plannable"] = True
    return command


def labels(command: Command) -> Command:
    command = click.option("--task", type=OPTIONAL_NAME, help="The queues' task.")(command)
    return click.option("--namespace", type=OPTIONAL_NAME, help="The queues' namespace.")(command)


def address(command: Command) -> Command:
    command = click.argument("transaction_id", type=NAME)(command)
    return click.argument("partition_id", type=PARTITION_ID)(command)


def never_empty(kind: ParsedType) -> ParsedType:
    """Refuses an empty value, for a flag that narrows a deletion: it must not mean "all"."""

    def parse(text: str) -> object:
        if not text.strip():
            raise UsageError(f"the {kind.name} is empty", suggestion="Is a shell variable unset?")
        return kind.convert(text, None, None)

    return ParsedType(kind.name, parse)


def paging(limit: int, text: str = "Rows to show.") -> Callable[[Command], Command]:
    return together(
        click.option("--limit", type=COUNT, default=limit, show_default=True, help=text),
        click.option("--offset", type=COUNT, default=0, help="Rows to pass over first."),
    )

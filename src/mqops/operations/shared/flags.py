"""Flags that several verbs share."""

import os
from collections.abc import Sequence

import click

from mqops.cli.common.values import Parsed
from mqops.support.errors import UsageError

POSITIONS = "earliest, latest, offset:N, datetime:<RFC 3339> or ago:<duration>"


def _pair(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise UsageError("a setting is written NAME=VALUE", suggestion="Try retention.ms=3600000.")
    return name, value


def _partitions(_: click.Context, __: click.Parameter, typed: Sequence[str]) -> tuple[str, ...]:
    if not all(typed):
        raise UsageError("--partition is empty", suggestion="Check the variable that gives it.")
    return tuple(name for name in typed if name != "-1")


NAME_VALUE = Parsed("NAME=VALUE", _pair)

pattern = click.option("--pattern", default="", metavar="GLOB", help="Only names that match.")
partitions = click.option(
    "--partition",
    "partitions",
    multiple=True,
    metavar="N",
    callback=_partitions,
    help="Only this partition; may be repeated.",
)
start = click.option(
    "--from", "start", default="earliest", metavar="POSITION", help=f"Where to start: {POSITIONS}."
)
until = click.option(
    "--until", default="latest", metavar="POSITION", help="Stop before this position."
)
backup = click.option(
    "--backup", metavar="FILE", help="First save the messages to this new file. Counts as a reveal."
)
reveal = click.option(
    "--reveal", is_flag=True, help="Show keys, headers and bodies. R1, and needs the reveal policy."
)
subject = click.option("--subject", help="The subject to publish on, for a NATS stream.")
offset = click.option("--offset", metavar="N", help="Start at this offset.")
count = click.option("--count", type=int, default=1, help="How many (1), up to 10,000.")


def _header(text: str) -> tuple[str, bytes | None]:
    name, equals, value = text.partition("=")
    if not name:
        raise UsageError("a header has no name", suggestion="Write it as NAME=VALUE.")
    return name, os.fsencode(value) if equals else None


headers = click.option(
    "--header",
    "headers",
    type=Parsed("NAME[=VALUE]", _header),
    multiple=True,
    help="A header; may be repeated. A name alone is a null to send, or any value to find.",
)

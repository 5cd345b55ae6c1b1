"""The `mq-gateway session` commands."""

import asyncio
import logging
from pathlib import Path

import click

from mqops.cli.common.console import Console
from mqops.cli.common.parsing import CommandGroup
from mqops.gateway.config.loader import load_config
from mqops.gateway.tools.free_session import free_client_id
from mqops.support.text import printable

session = CommandGroup("session", help="Act on stored MQTT sessions.")


@session.command()
@click.argument("client_id")
@click.option("--config", "path", metavar="FILE", required=True, help="A gateway's config file.")
@click.option("--account", metavar="NAME", help="The account, if the file has several.")
@click.pass_obj
def free(console: Console, client_id: str, path: str, account: str | None) -> None:
    """End the session of a client id, so that any user can take the id.

    A client that is connected is closed, and its will is published. The session's subscriptions
    and the messages that wait for it are given up. No gateway needs to be running.

    \b
    Example:
      mq-gateway session free sensor-7 --config gateway.yaml
    """
    # What would be logged is in the result.
    logging.getLogger("mqops").addHandler(logging.NullHandler())
    freed = asyncio.run(free_client_id(load_config(Path(path)), account, client_id))
    owner = "no recorded user" if freed.user is None else f'user "{freed.user}"'
    given_up = f"subscriptions: {freed.subscriptions}, undelivered messages: {freed.undelivered}"
    console.out(printable(f'Freed "{client_id}" from {owner}. Given up: {given_up}.'))

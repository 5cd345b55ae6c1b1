"""The `mq-gateway signal` commands."""

import os
import signal as signals

import click

from mqops.cli.common.parsing import CommandGroup
from mqops.support.errors import LocalIOError, NotSupportedError

signal = CommandGroup("signal", help="Signal a running gateway, where there is no kill command.")


@signal.command()
@click.option(
    "--pid",
    type=click.IntRange(1, 2**31 - 1),
    default=1,
    show_default=True,
    metavar="PID",
    help="Process ID of the gateway; 1 is the gateway in its own container.",
)
def ldm(pid: int) -> None:
    """Put a running gateway into lame duck mode, by sending it SIGUSR2.

    This returns at once, and does not wait for the gateway to stop. Use it in a Kubernetes preStop
    hook.
    """
    number = getattr(signals, "SIGUSR2", None)
    if number is None:
        fix = "Send a NATS request to $MQGW.admin.<id>.ldm instead."
        raise NotSupportedError("this system has no SIGUSR2", suggestion=fix)
    try:
        os.kill(pid, number)
    except OSError as error:
        raise LocalIOError(
            f"cannot signal process {pid}",
            cause=error.strerror,
            suggestion="Give the gateway's process ID with --pid, and run as the gateway's user.",
        ) from None

"""Turns any exception into a message and an exit status, and runs a program as a process."""

import contextlib
import gc
import os
import signal
import sys
from collections.abc import Callable, Sequence
from typing import NoReturn

import click

from mqops.cli.common.console import Console
from mqops.cli.common.parsing import usage_error
from mqops.support.errors import InterruptError, LocalIOError, MqopsError, describe_error


def as_mqops_error(error: BaseException) -> MqopsError:
    if isinstance(error, MqopsError):
        return error
    if isinstance(error, click.UsageError):
        return usage_error(error, error.ctx.command_path if error.ctx else "the command's")
    if isinstance(error, KeyboardInterrupt | click.Abort):
        return InterruptError("interrupted")
    if isinstance(error, BrokenPipeError):
        return LocalIOError(
            "the output was closed before everything was written",
            suggestion="If you need all of it, let the program after the pipe read to the end.",
        )
    if isinstance(error, OSError):
        from mqops.support.files import io_error

        return io_error(f"use {error.filename or 'a file or stream'}", error)
    return MqopsError(
        f"unexpected {type(error).__name__}, which is a fault in mqops",
        cause=describe_error(error),
        suggestion="Please report it, with the command that you ran.",
    )


def error_text(error: MqopsError, prefix: str) -> str:
    """An error as the redacted lines that a person reads."""
    from mqops.support.redaction import redact
    from mqops.support.text import printable

    lines = [prefix + printable(str(error))]
    for outcome in ("succeeded", "failed", "uncertain"):
        pieces = error.details.get(outcome)
        if isinstance(pieces, list):
            lines += [f"  {outcome}: {printable(str(piece))}" for piece in pieces]
    if error.suggestion:
        lines += ["", "Suggestion:", *(f"  {line}" for line in error.suggestion.split("\n"))]
    return redact("\n".join(lines))


def run_reporting_errors(action: Callable[[], int], report: Callable[[MqopsError], int]) -> int:
    """Runs `action`; on any failure, `report` prints it and chooses the exit status."""
    try:
        return action()
    except (Exception, KeyboardInterrupt) as error:
        failure = as_mqops_error(error)
        if failure is not error:
            failure.__cause__ = error
        return report(failure)


def run_process(run: Callable[[Sequence[str], Console], int]) -> NoReturn:
    """Runs a program as this process, where SIGTERM acts like Ctrl-C."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    gc.set_threshold(50_000)  # imports make many lasting objects, and next to no garbage
    try:
        status = run(sys.argv[1:], Console.of_process())
    except KeyboardInterrupt:  # a second one, while the first was being reported
        status = 130
    except OSError:  # stderr itself is closed or full
        status = 6
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except (OSError, AttributeError):
            # Otherwise the interpreter tries again at exit, and prints its own complaint.
            with contextlib.suppress(OSError, AttributeError):
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    gc.freeze()  # the collections at exit would take a tenth of a short command's time
    sys.exit(status)

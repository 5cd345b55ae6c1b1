"""What every command is handed: its streams, its flags, and the broker once it asks for it."""

import io
import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import click

from mqops.brokers.queen.client import QueenClient
from mqops.cli.common.console import Console
from mqops.cli.common.parsing import ParsedCommand
from mqops.cli.queenctl.formats import OutputFormat, TableColumn, for_terminal
from mqops.contexts import queenctl as config_file
from mqops.queenctl.output import CommandOutput
from mqops.queenctl.server_choice import ServerChoice, resolve
from mqops.support import files
from mqops.support.errors import UsageError
from mqops.support.redaction import redact_url
from mqops.support.text import printable

if TYPE_CHECKING:
    from mqops.queenctl.server import QueenctlInvocation

SERVER_ERROR = 2
NOTHING_TO_DO = 4


class AppCommand(click.Command):
    """A command whose callback takes the app first. --plan-out can save a `plannable` one."""

    def __init__(self, *args: Any, plannable: bool = False, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.plannable = plannable

    def invoke(self, ctx: click.Context) -> object:
        return self.callback and self.callback(ctx.obj, **ctx.params)


def no_plan_error(message: str) -> UsageError:
    return UsageError(message, suggestion="Leave out --plan-out.")


class QueenctlApp(ExitStack):
    """One run of a queenctl command. It closes its connections at the end."""

    def __init__(self, console: Console, parsed: ParsedCommand) -> None:
        super().__init__()
        self.console = console
        self.flags = parsed.flags
        self._terminal = console.stdout.isatty()
        default_format = "table" if self._terminal else "json"
        self.format = OutputFormat.parse(self.flags["output"] or default_format)
        self._writing = threading.Lock()
        self._warned: set[str] = set()
        plan_out, command = self.flags["plan_out"], parsed.context.command
        if plan_out is not None and not getattr(command, "plannable", False):
            raise no_plan_error(f"{command.name} is no management write: it has no plan to save")
        if plan_out == "":
            raise UsageError("--plan-out is empty", suggestion="Is a shell variable unset?")

    @cached_property
    def config(self) -> config_file.QueenConfig:
        return config_file.load(config_file.chosen_path(self.flags["config"]))

    @cached_property
    def target(self) -> ServerChoice:
        chosen = {name: self.flags[name] for name in ("context", "server", "token", "insecure")}
        return resolve(self.config, **chosen)

    @cached_property
    def client(self) -> QueenClient:
        return self.connect()

    def connect(self, *, anonymous: bool = False) -> QueenClient:
        if self.target.warning and not anonymous:
            self.warn(self.target.warning)
        client = self.target.connect(anonymous=anonymous)
        self.callback(client.close)
        return client

    @cached_property
    def invocation(self) -> "QueenctlInvocation":
        """The engine's view of the server. It is imported late, since a push or pop needs none."""
        from mqops.engine.environment import Options
        from mqops.queenctl.server import QueenctlInvocation

        typed = filter(self.flags.get, ("config", "context", "server"))
        choosing = [word for name in typed for word in (f"--{name}", redact_url(self.flags[name]))]
        options = Options(reason=self.flags["reason"] or "")
        return QueenctlInvocation(options, self.warn, self.target, lambda: self.client, choosing)

    def allow_leaseless_ack(self) -> None:
        self.invocation.cluster.check_leaseless_ack()

    def show_dry_run(self, text: str, facts: Mapping[str, object]) -> None:
        """Prints the dry run of a data-plane command, which has no approvals to show."""
        if self.wants_data:
            self.show(CommandOutput({"dryRun": True, **facts}))
        else:
            self.line(f"[dry-run] {text}")

    @property
    def wants_data(self) -> bool:
        return bool(self.flags["output"]) and not self.format.tabular

    def show(self, report: CommandOutput, columns: Sequence[TableColumn] = ()) -> None:
        self.warn(*report.warnings)
        headers = not self.flags["no_headers"]
        text = self.format.render(report, columns, headers=headers, color=self._color)
        if text or self.format.name == "jsonpath":
            # A table has escaped its cells, and may hold colour of its own.
            write = self.console.out if columns and self.format.tabular else self.text
            write(text)

    def text(self, text: str) -> None:
        """Prints data, as UTF-8 whatever the locale."""
        self.write_data(text.encode(errors="backslashreplace") + b"\n")

    def line(self, text: str) -> None:
        self.console.out(printable(text))

    def say(self, text: str) -> None:
        """Prints a confirmation or a summary, unless --quiet."""
        if not self.flags["quiet"]:
            self.line(text)

    def warn(self, *warnings: str) -> None:
        for warning in warnings:
            self.console.note(f"queenctl: warning: {printable(warning)}")

    def warn_once(self, *warnings: str) -> None:
        self.warn(*(warning for warning in warnings if warning not in self._warned))
        self._warned.update(warnings)

    def hint(self, text: str) -> None:
        """Names a next step on stderr, unless --quiet."""
        if not self.flags["quiet"]:
            self.console.note(f"queenctl: {printable(text)}")

    def write_data(self, lines: bytes) -> None:
        if self._terminal:
            lines = for_terminal(lines.decode(errors="replace")).encode()
        # Past the buffer, whose lock a blocked writer would still hold when the process ends.
        stream = getattr(self.console.stdout.buffer, "raw", self.console.stdout.buffer)
        with self._writing:
            unwritten = memoryview(lines)
            while unwritten:
                unwritten = unwritten[stream.write(unwritten) :]

    @contextmanager
    def open_input(self, path: str | None) -> Iterator[io.BufferedIOBase]:
        """A file, or stdin for `-` and None."""
        if path in (None, "", "-"):
            yield cast(io.BufferedIOBase, getattr(self.console.stdin, "buffer", io.BytesIO()))
            return
        with files.io_errors(f"read {path}"):
            stream = Path(str(path)).open("rb")  # noqa: SIM115
        with stream:
            yield stream

    def read_input(self, path: str, limit: int = files.MAX_FILE_BYTES) -> tuple[str, str]:
        """The text of a file or of `-`, and what to call it."""
        source = "stdin" if path in ("", "-") else path
        with self.open_input(path) as stream:
            data = stream.read(limit + 1)
        if len(data) > limit:
            raise UsageError(f"{source} is larger than the limit of {limit >> 20} MiB")
        return files.decode_text(data, source), source

    @property
    def _color(self) -> bool:
        if self.flags["no_color"] or self.flags["color"]:
            return not self.flags["no_color"]
        if os.environ.get("NO_COLOR") or os.environ.get("CLICOLOR") == "0":
            return False
        return bool(os.environ.get("CLICOLOR_FORCE")) or self._terminal

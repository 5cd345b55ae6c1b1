"""queenctl: Queen MQ's data and management plane."""

from collections.abc import Sequence
from typing import NoReturn

import click

from mqops.cli.common.console import Console
from mqops.cli.common.error_handling import error_text, run_process, run_reporting_errors
from mqops.cli.common.flag_rules import only_with
from mqops.cli.common.flag_types import DURATION
from mqops.cli.common.parsing import CommandGroup, LazyCommand, Program
from mqops.support.errors import MqopsError

# A command's name and its aliases -> its module, and its line of help.
_COMMANDS = {
    "push": ("data", "Push NDJSON lines to a queue."),
    "pop": ("data", "Pop once, and print the messages as NDJSON."),
    "tail": ("data", "Keep popping, and print the messages as NDJSON."),
    "ack": ("data", "Acknowledge popped messages."),
    "tx": ("data", "Commit acks and pushes in one transaction."),
    "lease": ("data", "Renew a lease."),
    "queue queues q": ("queues", "List, inspect, configure and delete queues."),
    "partition partitions p": ("queues", "Inspect a queue's partitions."),
    "namespace namespaces ns": ("queues", "List namespaces."),
    "task tasks": ("queues", "List tasks."),
    "cg consumer-group consumer-groups": ("groups", "Inspect, move and delete consumer groups."),
    "lag": ("groups", "Show how far each consumer group is behind."),
    "replay": ("groups", "Move a consumer group to a time."),
    "messages msg msgs": ("messages", "Look at stored messages without leasing them."),
    "dlq": ("messages", "List, retry and drain dead letters."),
    "traces": ("messages", "Read trace events."),
    "status": ("status", "Show depth and lag, of all queues or of one."),
    "ping": ("status", "Check that the broker is healthy."),
    "version": ("status", "Show the versions of queenctl and of the broker."),
    "metrics": ("status", "Print the broker's metrics."),
    "analytics a an": ("status", "Read the broker's time series."),
    "apply": ("admin", "Apply Queue and ConsumerGroup manifests."),
    "maintenance maint": ("admin", "Switch push or pop maintenance."),
    "bench": ("admin", "Push and drain test messages, and time both."),
    "plan": ("plans", "Apply a plan that --plan-out saved."),
    "undo": ("plans", "Put back what a write changed."),
    "config": ("contexts", "Manage contexts."),
    "login": ("contexts", "Store a token for a context."),
    "logout": ("contexts", "Forget a context's token."),
    "completion": ("utility", "Print a shell's completion script."),
    "docs": ("utility", "Print links to Queen's documentation."),
}
EXIT_STATUS = {
    "USAGE_ERROR": 1,
    "VALIDATION_FAILED": 1,
    "LOCAL_IO_ERROR": 1,
    "UNSUPPORTED_PROTOCOL": 1,
    "AUTH_FAILED": 3,
    "AUTHORIZATION_REQUIRED": 3,
    "CREDENTIAL_STORE_ERROR": 3,
}
_HELP = """Push to, read from and manage a Queen MQ broker.

\b
Start with:
  queenctl config set-context local --server http://localhost:6632
  queenctl push orders --data '{"id": 1}'
  queenctl pop orders --auto-ack

Exit status: 0 done, 1 bad input, 2 server error, 3 not allowed, 4 nothing to do.
"""


def context_names(context: click.Context, _param: click.Parameter, _start: str) -> list[str]:
    from mqops.contexts.queenctl import chosen_path, load

    return list(load(chosen_path(context.params.get("config"))).contexts)


def _format_names(*_: object) -> list[str]:
    from mqops.cli.queenctl.formats import FORMATS

    return list(FORMATS)


def _switch(*names: str, text: str) -> click.Option:
    return click.Option(names, is_flag=True, help=text)


def _approval(what: str, text: str) -> click.Option:
    return _switch(f"--allow-{what}", text=f"On a guarded server: approve {text}.")


_GLOBAL_FLAGS = (
    click.Option(
        ["--context"],
        metavar="NAME",
        help="Context to use. [$QUEEN_CONTEXT]",
        shell_complete=context_names,
    ),
    click.Option(["--server"], metavar="URL", help="The broker. [$QUEEN_SERVER]"),
    click.Option(["--token"], metavar="TOKEN", help="JWT or API key. [$QUEEN_TOKEN]"),
    click.Option(
        ["--config"], metavar="PATH", help="Instead of ~/.queen/config.yaml. [$QUEEN_CONFIG]"
    ),
    click.Option(
        ["-o", "--output"],
        metavar="FORMAT",
        help="table (on a terminal), json (elsewhere), wide, yaml, ndjson, raw or jsonpath=EXPR.",
        shell_complete=_format_names,
    ),
    _switch("--color", text="Use colour, also in a pipe."),
    _switch("--no-color", text="Use no colour."),
    _switch("--no-headers", text="Leave out a table's header row."),
    _switch("-q", "--quiet", text="Leave out confirmations and summaries."),
    click.Option(["--insecure"], is_flag=True, default=None, help="Do not verify TLS."),
    _switch("--yes", text="Confirm a deletion, or a write to a guarded server."),
    click.Option(["--ticket"], metavar="ID", help="Change ticket, for a guarded server."),
    click.Option(["--reason"], metavar="TEXT", help="Why, for the audit log."),
    click.Option(["--plan-out"], metavar="FILE", help="Preview a write, and save it as a plan."),
    click.Option(["--plan-ttl"], type=DURATION, help="How long that plan holds (1h; 24h at most)."),
    _approval("offset-reset", "a seek"),
    _approval("topic-delete", "deleting a queue"),
    _approval("topic-purge", "deleting messages"),
    _approval("context-change", "changing its protected context"),
    _approval("context-delete", "deleting its protected context"),
    _approval("protected", "any other write of the top tier"),
)


def _root() -> CommandGroup:
    root = CommandGroup("queenctl", help=_HELP)
    for names, (module, text) in _COMMANDS.items():
        name, *aliases = names.split()
        root.lazy[name] = LazyCommand(f"{__name__}.{module}:{name}", text)
        root.aliases |= dict.fromkeys(aliases, name)
    return root


PROGRAM = Program("queenctl", _root(), _GLOBAL_FLAGS, [only_with("--plan-out", "--plan-ttl")])


def run(argv: Sequence[str], console: Console) -> int:
    def action() -> int:
        words = ["version", "--short"] if list(argv) == ["--version"] else argv
        context, left = PROGRAM.locate(words)
        # A group on its own prints its help, as it does in Go tools.
        bare = isinstance(context.command, click.Group) and not left
        parsed = PROGRAM.parse([*words, "--help"] if bare else words)
        if parsed.help is not None:
            console.out(parsed.help)
            return 0
        from mqops.cli.queenctl.app import QueenctlApp

        with QueenctlApp(console, parsed) as app:
            return int(parsed.run(app) or 0)

    def report(error: MqopsError) -> int:
        console.note(error_text(error, "queenctl: "))
        return EXIT_STATUS.get(error.code, 2)

    return run_reporting_errors(action, report)


def main() -> NoReturn:
    run_process(run)

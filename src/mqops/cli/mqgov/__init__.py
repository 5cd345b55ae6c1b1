"""The `mqgov` command. Only what the chosen verb needs is imported, so that help stays quick."""

from collections.abc import Sequence

from mqops import __version__
from mqops.cli.common.boundary import guarded, run_process
from mqops.cli.common.console import Console
from mqops.cli.common.flag_rules import only_with
from mqops.cli.common.parsing import Group, Lazy, Program
from mqops.cli.mqgov.app import App
from mqops.cli.mqgov.flags import GLOBAL_FLAGS
from mqops.cli.mqgov.output import TOOL, report_error
from mqops.cli.mqgov.telemetry import reporting

_COMMANDS = {
    "topic": "List, describe, create, configure, purge and delete topics.",
    "group": "Inspect consumer groups, and reset their positions.",
    "message": "Peek, tail, search, produce, mirror, export and import messages.",
    "dlq": "List, peek, redrive and purge dead-letter queues.",
    "acl": "List, grant and revoke access rights.",
    "schema": "List, check, register and delete schemas.",
    "fleet": "Ask several contexts at once.",
    "plan": "Show, approve and apply saved plans.",
    "undo": "Put back what an earlier write changed.",
    "audit": "Query, verify and prune the audit log.",
    "ctx": "Manage contexts: how to reach a cluster, and its policy.",
    "tls": "List and forget pinned TLS keys.",
    "sandbox": "Manage the built-in broker with sample data.",
    "doctor": "Check the set-up, from the config file to each broker.",
    "capabilities": "Show what the backend can do, and the tier of each verb.",
    "mcp": "Serve reads, previews and signed plans to an AI agent.",
    "install": "Install the skill that teaches an AI agent to use mqgov.",
    "completion": "Print a shell's completion script.",
    "version": "Print the version.",
}

PROGRAM = Program(
    "mqgov",
    Group(
        "mqgov",
        help="Operate Kafka, RabbitMQ, Pulsar, RocketMQ, NATS JetStream and Queen MQ with exact "
        "previews, approvals by risk and a tamper-evident log.\n\n\b\n"
        "Try it with no broker of your own:\n"
        "  mqgov --context sandbox group reset-offset billing orders --to latest --dry-run",
        lazy={name: Lazy(f"{__name__}.{name}:{name}", text) for name, text in _COMMANDS.items()},
        aliases={"context": "ctx"},
    ),
    GLOBAL_FLAGS,
    [only_with("--plan-out", "--plan-ttl")],
)


def run(argv: Sequence[str], console: Console) -> int:
    return guarded(lambda: _run(argv, console), lambda error: report_error(error, argv, console))


def _run(argv: Sequence[str], console: Console) -> int:
    if list(argv) in (["-v"], ["--version"]):
        console.out(f"{TOOL} version {__version__}")
        return 0
    parsed = PROGRAM.parse(argv or ["--help"])
    if parsed.help is not None:
        console.out(parsed.help)
        return 0
    with (
        App(console, parsed.flags, parsed.context.command) as app,
        reporting(app, parsed.path),
    ):
        return int(parsed.run(app) or 0)


def main() -> None:
    run_process(run)

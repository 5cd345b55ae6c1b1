"""`mqgov sandbox`: shows, resets and stops the built-in broker."""

import msgspec

from mqops.cli.common.flag_rules import FlagRule
from mqops.cli.mqgov.app import App
from mqops.contexts.model import SANDBOX
from mqops.engine.verbs import local_verb
from mqops.sandbox.server import reset_sandbox, sandbox_status, stop_sandbox

STATUS = local_verb("sandbox status")
RESET = local_verb("sandbox reset")
STOP = local_verb("sandbox stop")
_only_sandbox = FlagRule(
    ("--context", "--backend"),
    lambda typed, flag: None if typed.value(flag) == SANDBOX else "it is about the sandbox",
)


def _show(app: App, headline: str = "") -> None:
    found = sandbox_status(app.invocation.paths)
    facts = [
        ("Running", found.running),
        ("Sample data", found.seeded),
        ("URL", found.url),
        ("Token file", found.token_file),
        ("Process", found.pid),
        ("nats-server", found.server_version),
        ("Directory", found.directory),
    ]
    data = {**msgspec.to_builtins(found), "dryRun": app.dry_run}
    if headline and app.format != "json":
        app.console.note(headline)
    app.show("SandboxStatus", data, lambda: app.fields(facts))


@STATUS.command()
@_only_sandbox
def status(app: App) -> None:
    """Say whether the sandbox is running, and where."""
    _show(app)


@RESET.command()
@_only_sandbox
def reset(app: App) -> None:
    """Throw away the sandbox's data, and fill it with the sample shop again."""
    if not app.dry_run:
        reset_sandbox(app.invocation.paths, app.invocation.notify)
    _show(app, "Would put the sample data back." if app.dry_run else "The sample data is back.")


@STOP.command()
@_only_sandbox
def stop(app: App) -> None:
    """Stop the sandbox's server. Its data stays for the next use."""
    if app.dry_run:
        _show(app, "Would stop the sandbox.")
    else:
        _show(app, "Stopped." if stop_sandbox(app.invocation.paths) else "It was not running.")

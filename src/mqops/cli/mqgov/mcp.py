"""`mqgov mcp`."""

import importlib.util

import click

from mqops import api
from mqops.agent.tools import Desk
from mqops.cli.common.flag_rules import never, not_with
from mqops.cli.common.values import COMMA_LIST
from mqops.cli.mqgov.app import App
from mqops.cli.mqgov.verbs import verb
from mqops.contexts.model import SANDBOX
from mqops.support.errors import UsageError, missing_extra


@verb(None, "mcp", "mqgov mcp --contexts staging,prod", tier="R0; a write needs a signed plan")
@click.option("--contexts", type=COMMA_LIST, help="The only contexts that the agent may reach.")
@click.option(
    "--plan-dir",
    default="~/mqgov-plans",
    metavar="DIR",
    help="Where proposed plans wait to be signed (~/mqgov-plans).",
)
@not_with("--contexts", "--context")
@never("--backend", because="an agent reaches only stored contexts")
@never("--dry-run", because="the server applies signed plans")
def mcp(app: App, contexts: list[str] | None, plan_dir: str) -> None:
    """Serve reads, previews and signed plans to an AI agent, over stdio."""
    invocation = app.invocation
    options = invocation.options
    names = contexts or ([options.context] if options.context else [])
    if not names:
        raise UsageError(
            "name the contexts that the agent may reach", suggestion="Try --contexts sandbox."
        )
    for name in set(names) - {SANDBOX}:
        invocation.store.get(name)
    if importlib.util.find_spec("mcp") is None:
        raise missing_extra("the MCP server", "mcp")
    from mqops.agent.server import serve

    def client(name: str) -> api.Client:
        return api.Client(
            name,
            config=options.config,
            timeout=options.timeout,
            exact=options.exact,
            reason=options.reason or "through the MCP server",
            reachable=names,
            notify=app.console.note,
        )

    serve(Desk(client, invocation.user_file(plan_dir)), names)

"""`mqgov mcp`: starts the MCP server for an AI agent."""

import importlib.util
from typing import Annotated

from mqops.agent.tools import AgentSettings
from mqops.cli.mqgov.app import App
from mqops.contexts.model import SANDBOX
from mqops.engine.environment import Options
from mqops.engine.verbs import Flag, Verb
from mqops.operations.shared import flags
from mqops.support.errors import UsageError, missing_extra

MCP = Verb(
    "mcp",
    tier_note="R0; a write needs a signed plan",
    audited=False,
    local=True,
    refuses={
        "--backend": "an agent reaches only stored contexts",
        "--dry-run": "the server applies signed plans",
    },
    example="--contexts staging,prod",
)


_CONTEXTS = flags.comma_separated(
    "--contexts", "The only contexts that the agent may reach.", not_with="--context"
)
_PLAN_DIR = Flag(
    "--plan-dir", "Where proposed plans wait to be signed (~/mqgov-plans).", metavar="DIR"
)


@MCP.command()
def mcp(
    app: App,
    contexts: Annotated[list[str] | None, _CONTEXTS] = None,
    plan_dir: Annotated[str, _PLAN_DIR] = "~/mqgov-plans",
) -> None:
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

    reason = options.reason or "through the MCP server"
    served = Options(
        config=options.config,
        timeout=options.timeout,
        exact=options.exact,
        reason=reason,
        reachable=frozenset(names),
    )
    serve(AgentSettings(served, app.note, invocation.user_file(plan_dir)), names)

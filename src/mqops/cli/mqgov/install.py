"""`mqgov install`: installs the skill for an AI agent."""

from typing import Annotated

from mqops.agent.skill import AGENTS, install_skill, skill_directory
from mqops.cli.mqgov.app import App
from mqops.engine.verbs import Flag, local_verb
from mqops.support.errors import UsageError
from mqops.support.text import printable

INSTALL = local_verb("install", example="claude --skills")


@INSTALL.command()
def install(
    app: App,
    agent: Annotated[str, Flag("AGENT", suggestions=AGENTS)],
    skills: Annotated[bool, Flag("--skills", "Install the skill. Required.")] = False,
) -> None:
    """Install the skill that teaches an AI agent to use mqgov.

    AGENT is claude, codex, opencode, copilot, cursor, windsurf, aider or cc-switch. Anything else
    is taken for a directory of skills.
    """
    if not (skills and agent):
        raise UsageError(
            "name an agent or a directory, and what to install",
            suggestion="For example: mqgov install claude --skills",
        )
    directory = app.invocation.user_file(skill_directory(agent))
    if not app.dry_run:
        install_skill(directory)
    did = "The skill would be installed" if app.dry_run else "✓ The skill is installed"
    line = printable(str(directory) if app.format == "plain" else f"{did} in {directory}")
    app.show("InstallResult", {"path": str(directory), "dryRun": app.dry_run}, lambda: line)

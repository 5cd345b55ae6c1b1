"""`mqgov install`."""

import click

from mqops.agent.skill import AGENTS, install_skill, skill_directory
from mqops.cli.mqgov.app import App
from mqops.cli.mqgov.verbs import verb
from mqops.support.errors import UsageError
from mqops.support.text import printable


@verb(None, "install", "mqgov install claude --skills")
@click.argument("agent", shell_complete=lambda *_: list(AGENTS))
@click.option("--skills", is_flag=True, help="Install the skill. Required.")
def install(app: App, agent: str, skills: bool) -> None:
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

"""`mqgov completion`."""

import click

from mqops.cli.common.completion import SHELLS, completion_text
from mqops.cli.mqgov import PROGRAM
from mqops.cli.mqgov.app import App
from mqops.cli.mqgov.verbs import verb


@verb(None, "completion", "mqgov completion bash")
@click.argument("shell", type=click.Choice(SHELLS))
@click.option("--no-descriptions", is_flag=True, help="Offer names without their summaries.")
def completion(app: App, shell: str, no_descriptions: bool) -> None:
    """Print a shell's completion script. Load it from the shell's start-up file:

    \b
      bash, zsh:   source <(mqgov completion SHELL)
      fish:        mqgov completion fish | source
      PowerShell:  mqgov completion powershell | Out-String | Invoke-Expression
    """
    text = completion_text(PROGRAM, shell, descriptions=not no_descriptions, aliases=["mqgov-cli"])
    app.console.out(text)

"""`mqgov completion`."""

from typing import Annotated

from mqops.cli.common.completion import SHELLS, completion_text
from mqops.cli.mqgov import PROGRAM
from mqops.cli.mqgov.app import App
from mqops.engine.verbs import Flag, local_verb

COMPLETION = local_verb("completion", example="bash")


@COMPLETION.command()
def completion(
    app: App,
    shell: Annotated[str, Flag("SHELL", choices=SHELLS)],
    no_descriptions: Annotated[
        bool, Flag("--no-descriptions", "Offer names without their summaries.")
    ] = False,
) -> None:
    """Print a shell's completion script. Load it from the shell's start-up file:

    \b
      bash, zsh:   source <(mqgov completion SHELL)
      fish:        mqgov completion fish | source
      PowerShell:  mqgov completion powershell | Out-String | Invoke-Expression
    """
    text = completion_text(PROGRAM, shell, descriptions=not no_descriptions, aliases=["mqgov-cli"])
    app.console.out(text)

"""Declares a verb, with the example and the tier that its help shows."""

from collections.abc import Callable
from typing import Any

import click

from mqops.governance.risk import ACTIONS, describe_risk


class Verb(click.Command):
    """`action` is its row in the risk table. One that `writes` can be previewed and planned."""

    def __init__(
        self, *args: Any, action: str, example: str, writes: bool, tier: str | None, **kwargs: Any
    ) -> None:
        self.action, self.example, self.writes = action, example, writes
        self.tier = tier or (describe_risk(action) if action in ACTIONS else "R0 (no approval)")
        examples = "\n".join(f"  {line}" for line in example.split("\n"))
        epilog = f"\b\nExample:\n{examples}\n\nTier: {self.tier}"
        super().__init__(*args, **{**kwargs, "epilog": epilog})


def verb(
    parent: click.Group | None,
    action: str,
    example: str,
    *,
    writes: bool = False,
    tier: str | None = None,
) -> Callable[[Callable[..., int | None]], Verb]:
    """Names the command after the last word of `action`, and passes it the App first."""

    def declare(function: Callable[..., int | None]) -> Verb:
        command = click.command(
            action.rpartition(" ")[2],
            Verb,
            action=action,
            example=example,
            writes=writes,
            tier=tier,
        )(click.pass_obj(function))
        if parent is not None:
            parent.add_command(command)
        return command

    return declare

"""Declares a verb, with the example and the tier that its help shows."""

from collections.abc import Callable, Collection
from typing import Any

import click

from mqops.cli.common.flag_rules import Rule, never
from mqops.governance.risk import ACTIONS, describe_risk

# Global flags that select nothing, so that an empty one can widen nothing.
_NOTES = (
    *("--ticket", "--reason", "--operator", "--cluster", "--namespace"),
    *("--otel-endpoint", "--otel-metrics-endpoint"),
)


def without_cluster(because: str) -> Rule:
    """For a verb that `--context` and `--backend` choose nothing in."""
    return never("--context", "--backend", because=because)


class Verb(click.Command):
    """`action` is its row in the risk table. One that `writes` can be previewed and planned."""

    def __init__(
        self,
        *args: Any,
        action: str,
        example: str,
        writes: bool,
        tier: str | None,
        may_be_empty: Collection[str] | None,
        **kwargs: Any,
    ) -> None:
        if writes and may_be_empty is not None:
            self.may_be_empty = {*may_be_empty, *_NOTES}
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
    may_be_empty: Collection[str] | None = (),
) -> Callable[[Callable[..., int | None]], Verb]:
    """Names the command after the last word of `action`, and passes it the App first.

    A write refuses an empty value in a flag, but for those that `may_be_empty`; None means all.
    """

    def declare(function: Callable[..., int | None]) -> Verb:
        command = click.command(
            action.rpartition(" ")[2],
            Verb,
            action=action,
            example=example,
            writes=writes,
            tier=tier,
            may_be_empty=may_be_empty,
        )(click.pass_obj(function))
        if parent is not None:
            parent.add_command(command)
        return command

    return declare

"""Refuses flags that a command would not honour, so that it does what was typed or nothing.

`Program.parse` applies these rules to every command of the three programs, before it runs. A
command declares which flags it would not honour, and when; typing one is then a usage error. A
command with a `may_be_empty` list refuses an empty value in any other flag: it could mean "all".
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import click

from mqops.support.errors import UsageError

_Callback = TypeVar("_Callback", bound=Callable[..., Any])


@dataclass(frozen=True)
class TypedFlags:
    """A parsed command line. Flags go by a spelling such as `--file`, arguments by their names."""

    params: Mapping[str, click.Parameter]
    values: Mapping[str, Any]
    names: Collection[str]

    def has(self, flag: str) -> bool:
        """Whether a flag was typed, and not as the default of a switch or as an empty value."""
        param = self.params.get(flag)
        if param is None or param.name not in self.names:
            return False
        if isinstance(param, click.Option) and param.is_flag:
            return bool(self.value(flag)) != (param.default is True)
        return self.value(flag) not in (None, "", ())

    def value(self, flag: str) -> Any:
        return self.values[str(self.params[flag].name)]


@dataclass(frozen=True)
class FlagRule:
    """A decorator that refuses `flags` where `objection` gives a reason, as a sentence's end."""

    flags: tuple[str, ...]
    objection: Callable[[TypedFlags, str], str | None]

    def __call__(self, callback: _Callback) -> _Callback:
        vars(callback)["flag_rules"] = (self, *vars(callback).get("flag_rules", ()))
        return callback


def rules_of(command: click.Command) -> tuple[FlagRule, ...]:
    return getattr(command.callback, "flag_rules", ())


def _shown(flag: str) -> str:
    return flag if flag.startswith("-") else flag.upper()


def never(*flags: str, because: str) -> FlagRule:
    """Refuses global flags that would select or bound nothing in this command."""
    return FlagRule(flags, lambda typed, flag: because)


def only_with(other: str, *flags: str) -> FlagRule:
    reason = f"it goes only with {_shown(other)}"
    return FlagRule(flags, lambda typed, flag: None if typed.has(other) else reason)


def not_with(other: str, *flags: str) -> FlagRule:
    reason = f"it cannot go together with {_shown(other)}"
    return FlagRule(flags, lambda typed, flag: reason if typed.has(other) else None)


def same_as(other: str, flag: str) -> FlagRule:
    """Refuses a global flag whose value differs from the argument that overrides it."""

    def objection(typed: TypedFlags, flag: str) -> str | None:
        differs = typed.has(other) and typed.value(other) != typed.value(flag)
        return f"the command names {typed.value(other)!r} instead" if differs else None

    return FlagRule((flag,), objection)


def check_rules(
    command: click.Command, more: Sequence[FlagRule], typed: TypedFlags, path: str
) -> None:
    for flag in _empty_flags(typed):
        if flag not in getattr(command, "may_be_empty", [flag]):
            raise UsageError(
                f"{flag} is empty", suggestion="If it came from a variable, check that it is set."
            )
    for rule in (*more, *rules_of(command)):
        for flag in filter(typed.has, rule.flags):
            if reason := rule.objection(typed, flag):
                raise UsageError(
                    f"{path} would not honour {_shown(flag)}: {reason}",
                    suggestion=f"Nothing was done. See: {path} --help",
                )


def check_repeats(given: Mapping[click.Option, Sequence[str | bool]]) -> None:
    """Refuses an option that was given different values, unless it is a list."""
    for option, values in given.items():
        is_preview = option.name == "dry_run" and values[-1] is True  # which writes nothing
        if len(set(values)) > 1 and not (option.multiple or option.count or is_preview):
            flag = max(option.opts, key=len)
            raise UsageError(
                f"{flag} is given {len(values)} times, with different values, and takes only one",
                suggestion=f"Give {flag} once."
                + " Separate the items of a list with commas." * ("," in option.type.name),
            )


def _empty_flags(typed: TypedFlags) -> Iterator[str]:
    """The flags that were typed with no text, where that is not their way to say "unset"."""
    for flag, param in typed.params.items():
        if param.name in typed.names and isinstance(param, click.Option) and param.default != "":
            value = typed.value(flag)
            texts = value if isinstance(value, tuple) else [value]
            blanks = (each == [] or (isinstance(each, str) and not each.strip()) for each in texts)
            if flag == max(param.opts, key=len) and any(blanks):
                yield flag

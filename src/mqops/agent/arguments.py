"""Turns a verb's flags into the arguments that an agent may give: never a file, nor an approval."""

import re
from collections.abc import Callable
from types import NoneType
from typing import Annotated, Any, Literal, get_args

from msgspec import Meta, Struct, defstruct, structs

from mqops.engine.verbs import NO_DEFAULT, FlagParameter, flag_parameters, summary_of


def is_for_agents(declared: Callable[..., object]) -> bool:
    """Whether an agent may give every argument that a verb requires."""
    return all(
        _is_allowed(each) or each.default is not NO_DEFAULT for each in flag_parameters(declared)
    )


def arguments_type(
    name: str, declared: Callable[..., object], base: type[Struct], tag: str | None = None
) -> type[Struct]:
    """A struct that checks an agent's JSON, with a field for each parameter that it may give."""
    allowed = list(filter(_is_allowed, flag_parameters(declared)))
    # A required argument goes by the word in the help, and any other by its parameter.
    words = {each.name: each.flag.spelling.lower() for each in allowed}
    return defstruct(
        "".join(map(str.capitalize, name.replace("-", " ").replace("_", " ").split())),
        [_field(each, is_change=tag is not None) for each in allowed],
        bases=(base,),
        namespace={"__doc__": summary_of(declared)},
        rename={name: word for name, word in words.items() if word.isidentifier()},
        tag=tag,
        kw_only=True,
    )


def keywords(arguments: Struct) -> dict[str, Any]:
    """What an agent gave, less the context, as the keywords of the verb's function."""
    return {name: value for name, value in structs.asdict(arguments).items() if name != "context"}


def _is_allowed(parameter: FlagParameter) -> bool:
    flag = parameter.flag
    return flag.for_agents and not re.search(
        "FILE|DIR|PATH", f"{flag.spelling} {flag.metavar}".upper()
    )


def _field(parameter: FlagParameter, *, is_change: bool) -> tuple[Any, ...]:
    """A field that is held to what the command line would check."""
    name, kind, default, flag = parameter
    is_optional = NoneType in get_args(kind) and len(get_args(kind)) == 2
    kind = get_args(kind)[0] if is_optional else kind
    if flag.choices:
        kind = Literal[tuple(flag.choices)]
    elif kind in (int, float):
        kind = Annotated[kind, Meta(ge=flag.at_least, le=flag.at_most)]
    elif kind is str and is_change and not flag.may_be_empty:
        kind = Annotated[str, Meta(min_length=1)]
    kind = kind | None if is_optional and not flag.required else kind
    kind = Annotated[kind, Meta(description=flag.help or None)]
    if flag.required or default is NO_DEFAULT:
        return name, kind
    return name, kind, default if flag.default is NO_DEFAULT else flag.default
